"""Demonstration workers (de la Cruz et al. 2018): ordinary actor-critic updates on recorded steps."""

from typing import Any

import numpy as np

from stampede.algorithms.off_policy import OffPolicyUpdater
from stampede.algorithms.role import Role
from stampede.algorithms.rollout import Rollout
from stampede.config.guidance import Demonstrating
from stampede.replay.demos import DemoBuffer

METRICS = ("demo_step_count",)

_LEAST_CHANCE = 1 / 30
_ROLLOUT = 20  # recorded steps in an update


def demonstration_chance(settings: Demonstrating, steps: int) -> float:
    return max(1 - steps / settings.until, _LEAST_CHANCE) if steps < settings.until else 0.0


class Demonstrator(Role):
    """Recorded steps cost no emulation, and do not count against the run's budget."""

    name = "demonstrator"
    ENTROPY_WEIGHT = 0.01

    def __init__(self, demos: DemoBuffer, warmup: int, updater: OffPolicyUpdater, random: np.random.Generator) -> None:
        self._demos = demos
        self._updater = updater
        self._learner = updater.learner
        self._settings = updater.config.demos
        self._random = random
        self._warmup = warmup  # this worker's remaining steps of it
        self._due = 0  # demonstrations

    def observe(self, rollout: Rollout) -> None:
        chance = demonstration_chance(self._settings, self._learner.counters.steps)
        self._due += int(self._random.binomial(np.count_nonzero(rollout.ended), chance))

    def turn(self) -> bool:
        had_work = self._due > 0
        while self._due:
            self._due -= 1
            self._play(len(self._demos))
        while self._warmup > 0 and self._learner.counters.is_open:
            self._warmup -= self._play(self._warmup)
            had_work = True
        return had_work

    def _play(self, most_steps: int) -> int:
        """From a random step to the end of its episode. Return the number of steps."""
        first = int(self._random.integers(len(self._demos)))
        end = min(self._demos.episode_end(first), first + most_steps)
        for begin in range(first, end, _ROLLOUT):
            self.update(np.arange(begin, min(begin + _ROLLOUT, end)))
        self._learner.counters.metrics.record("demo_step_count", end - first)
        return end - first

    def update(self, steps: np.ndarray) -> None:
        demos = self._demos
        self._learner.pull()
        is_terminal = demos["terminated"][steps[-1]]
        value = 0.0 if is_terminal else self._learner.network.predict(demos.next_observations(steps[-1:]))[1][0]
        returns = self._updater.bellman.episode_returns(demos["rewards"][steps], value)
        self._updater.update(demos.observations(steps), demos["actions"][steps], returns)

    def get_state(self) -> dict[str, Any]:
        return {"random": self._random.bit_generator.state, "warmup": self._warmup}

    def set_state(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        self._warmup = state["warmup"]
