"""Asynchronous one-step and n-step Q-learning (Mnih et al. 2016).

y = r + d·max Q(s′, ·; θ⁻), or the n-step return that ends in it        L = Σ (y − Q(s, a))²
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from stampede.algorithms.base import Algorithm, Reduction, TargetSettings, reduce
from stampede.algorithms.rollout import Rollout
from stampede.config.base import Section, Whole
from stampede.config.schema import Config
from stampede.frames import Observations
from stampede.ops.losses import chosen, squared_error

if TYPE_CHECKING:
    from torch import Tensor


class ValueSettings(TargetSettings):
    reduction: Reduction = "sum"
    """How the steps of an update combine."""
    actors_per_update: Whole = 1
    """Actors whose steps make one update; 0 for all of a worker's."""


class AsyncQSettings(ValueSettings):
    n_step: bool = False
    """Use the return to the end of the rollout, rather than one step."""


class AsyncQ(Algorithm):
    Settings: ClassVar[type[Section]] = AsyncQSettings
    head = "q"
    metrics = ("value_error",)
    follows_updates = False

    @classmethod
    def validate(cls, settings: Any, config: Config) -> str | None:
        return "the target network keeps no recurrent state; set network.lstm=0" if config.network.lstm else None

    def losses(self, rollout: Rollout) -> Iterator[Tensor]:
        targets = self.network.tensor(self._checked(self.targets(rollout), rollout))
        actions = self.network.tensor(rollout.actions)
        for columns in rollout.groups(self.settings.actors_per_update):
            scores = rollout.unroll(self.network, columns).scores
            errors = squared_error(chosen(scores, actions[:, columns]), targets[:, columns])
            self.record("value_error", errors.detach().mean().item())
            yield reduce(errors, self.settings.reduction)

    def updates(self, rollout: Rollout | None) -> Iterator[Tensor | None]:
        if rollout is None or not self._suits_kernels(AsyncQ, "losses"):
            return super().updates(rollout)
        return starmap(
            self._add_gradient,
            rollout.flat_groups(self.settings.actors_per_update, self._checked(self.targets(rollout), rollout)),
        )

    def _add_gradient(self, observations: Observations, actions: np.ndarray, targets: np.ndarray) -> None:
        """The gradient of one of `losses`, by kernels."""
        scores = self.context.engine.forward(observations, record=True)[0]
        taken = np.arange(len(actions)), actions
        errors = scores[taken] - targets
        self.record("value_error", float(errors @ errors) / len(errors))
        gradients = np.zeros_like(scores)
        gradients[taken] = 2 * errors / (1 if self.settings.reduction == "sum" else len(errors))
        self.context.engine.backward(gradients)

    def targets(self, rollout: Rollout) -> np.ndarray:
        if self.settings.n_step:
            # Only the last and the final observations count, and those come from the target network.
            return self.returns(rollout, rollout.next_values(rollout.values, self.target_value_of), 1.0)
        values = self._rollout_scores(rollout).max(-1)
        return self.returns(rollout, rollout.next_values(values, self.target_value_of), 0.0)

    def target_value_of(self, observations: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self._target_scores(observations).max(-1)

    def _target_scores(self, observations: Observations) -> np.ndarray:
        assert self.context.target_engine is not None
        return self.context.target_engine.forward(observations)[0]

    def _rollout_scores(self, rollout: Rollout) -> np.ndarray:
        """The target network's [time, actor, action] values, with those after the last step."""
        frames = rollout.frames
        return self._target_scores(frames.reshape(-1, *frames.shape[2:])).reshape(*frames.shape[:2], -1)
