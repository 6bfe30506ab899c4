"""Demonstration workers (de la Cruz et al. 2018): ordinary actor-critic updates on recorded steps."""

from typing import Any

import numpy as np

from stampede.algorithms.rollout import Rollout
from stampede.demos.lessons import Lessons
from stampede.ops.bellman import Bellman
from stampede.roles.rehearsal import Rehearsal
from stampede.runtimes.learner import Learner
from stampede.runtimes.worker import Role
from stampede.settings.guidance import Demonstrating

METRICS = ("demo_step_count",)


def demonstration_chance(settings: Demonstrating, steps: int) -> float:
    return max(1 - steps / settings.until, settings.floor) if steps < settings.until else 0.0


class Demonstrator(Role):
    """Recorded steps cost no emulation, and do not count against the run's budget."""

    def __init__(
        self,
        settings: Demonstrating,
        lessons: Lessons,
        warmup: int,
        bellman: Bellman,
        learner: Learner,
        rehearsal: Rehearsal,
        random: np.random.Generator,
    ) -> None:
        self._settings, self._lessons, self._bellman = settings, lessons, bellman
        self._learner, self._rehearsal, self._random = learner, rehearsal, random
        self._warmup, self._due = warmup, 0  # this worker's remaining steps of warm-up, and demonstrations

    def observe(self, rollout: Rollout) -> None:
        chance = demonstration_chance(self._settings, self._learner.tally.steps)
        self._due += int(self._random.binomial(np.count_nonzero(rollout.ended), chance))

    def turn(self) -> bool:
        had_work = self._due > 0
        while self._due:
            self._due -= 1
            self._play(len(self._lessons))
        while self._warmup > 0 and self._learner.tally.is_open:
            self._warmup -= self._play(self._warmup)
            had_work = True
        return had_work

    def _play(self, most_steps: int) -> int:
        """From a random step to the end of its episode. Return the number of steps."""
        lessons, first = self._lessons, int(self._random.integers(len(self._lessons)))
        end = min(lessons.episode_end(first), first + most_steps)
        for begin in range(first, end, self._settings.rollout):
            self.update(np.arange(begin, min(begin + self._settings.rollout, end)))
        self._learner.tally.record("demo_step_count", end - first)
        return end - first

    def update(self, steps: np.ndarray) -> None:
        lessons, learner = self._lessons, self._learner
        learner.pull()
        is_terminal = lessons["terminated"][steps[-1]]
        value = 0.0 if is_terminal else learner.network.predict(lessons.next_observations(steps[-1:]))[1][0]
        returns = self._bellman.episode_returns(lessons["rewards"][steps], value)
        self._rehearsal.update(lambda part: lessons.observations(steps[part]), lessons["actions"][steps], returns)

    def state(self) -> dict[str, Any]:
        return {"random": self._random.bit_generator.state, "warmup": self._warmup}

    def load_state(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state, self._warmup = state["random"], state["warmup"]
