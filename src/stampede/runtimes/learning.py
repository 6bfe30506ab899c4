"""The roles that learn from rollouts. `ActorLearner` also collects them, and is the whole of `local` and `hogwild`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from stampede.algorithms.base import Algorithm
from stampede.algorithms.role import Role
from stampede.algorithms.rollout import Rollout
from stampede.optim.learner import Learner
from stampede.runtimes.collector import RolloutCollector
from stampede.util.errors import TrainingError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Learning(Role):
    name = "learner"
    algorithm: Algorithm
    learner: Learner
    companions: list[Role]  # share the learner, and see each rollout
    _told: int = field(
        default=-1, init=False
    )  # the last update that the algorithm has been told of, if it is told at all

    def follow_updates(self) -> None:
        """From now on, call the algorithm's `after_update`. Exactly one worker does."""
        self._told = self.learner.counters.updates

    def _tell_of_updates(self) -> None:
        if self._told >= 0:
            updates = self.learner.counters.updates
            for number in range(self._told + 1, updates + 1):
                self.algorithm.after_update(number)
            self._told = max(self._told, updates)

    def learn(self, rollout: Rollout) -> None:
        self.algorithm.follow_schedules()
        for companion in self.companions:
            companion.observe(rollout)
        if (bonus := self.algorithm.bonus(rollout)) is not None:
            if np.shape(bonus) != rollout.rewards.shape or not np.isfinite(bonus).all():
                raise TrainingError(f"bonus(rollout) must return finite numbers of shape {rollout.rewards.shape}.")
            rollout.bonuses = rollout.bonuses + np.asarray(bonus, np.float32)
        self.apply(self.algorithm.updates(rollout), sum(rollout.versions[:, 0].tolist()) / len(rollout.versions))

    def apply(self, losses: Iterator[Tensor | None], version: float | None) -> bool:
        """Apply each loss, noting its lag behind the `version` of the weights that acted. Say if there were any."""
        applied = False
        for loss in losses:
            if version is not None:
                self.learner.counters.metrics.record("policy_lag", self.learner.counters.updates - version)
            self.learner.apply(loss, self.algorithm.follows_updates)
            self._tell_of_updates()
            applied = True
        if applied:
            for path, samples in self.learner.own.samples_by_path.items():
                self.learner.counters.metrics.record("sparse_share", path == "sparse", samples)
            self.learner.own.samples_by_path.clear()
        return applied

    def get_state(self) -> dict[str, Any]:
        self._tell_of_updates()
        self.learner.share_writes()
        self.learner.publish()
        return {"random": self.algorithm.random.bit_generator.state, "algorithm": self.algorithm.state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.algorithm.random.bit_generator.state = state["random"]
        self.algorithm.load_state(state["algorithm"])


@dataclass
class ActorLearner(Learning):
    """Copy the shared weights, act for a rollout, and apply its gradients to the shared weights."""

    collector: RolloutCollector
    buffers: dict[str, np.ndarray]

    def turn(self) -> bool:
        if not (self.learner.counters.is_open and self.collector.steps_left):
            return False
        rollout = self.collect()
        if self.algorithm.follows_updates and not self.algorithm.keeps_weights:
            self.learner.pull()
        self.learn(rollout)
        return True

    def collect(self) -> Rollout:
        if self.learner.version < 0 or not self.algorithm.keeps_weights:
            self.learner.pull()
        rollout = self.collector.begin(self.buffers)
        player = self.learner.acting
        while not self.collector.advance(*player.predict(*self.collector.inputs()), self.learner.version):
            pass
        return rollout

    def get_state(self) -> dict[str, Any]:
        return {"actors": self.collector.get_state(), **super().get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.collector.set_state(state["actors"])
        super().set_state(state)

    def close(self) -> None:
        self.collector.close()
