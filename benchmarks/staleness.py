"""`fast` on Pong under the staleness of many workers, simulated on one machine.

Each worker holds its gradients back, so that they are as old when applied as those of N workers that take turns.
"""

import argparse
from collections import deque
from pathlib import Path
from typing import Any
from unittest import mock

from common import header, row, usable_cores

import stampede
from stampede.roles.casting import Casting
from stampede.runtimes.learner import Learner
from stampede.settings.tables import parse_assignments


def delayed_casting(held_back: int) -> type[Casting]:
    class DelayedLearner(Learner):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self._waiting: deque[tuple[Any, float]] = deque()

        def _step(self, scale: float, rate: float, count: int, follow: bool) -> None:
            self._waiting.append((self.own.gradients.clone(), scale))
            if len(self._waiting) <= held_back:
                self.own.gradients.zero_()
                return
            gradient, scale = self._waiting.popleft()
            self.own.gradients.copy_(gradient)
            super()._step(scale, rate, max(count - held_back * usable_cores(), 1), follow)

    class DelayedCasting(Casting):
        def _learner(self, trains_on: list[int]) -> Learner:
            with mock.patch("stampede.roles.casting.Learner", DelayedLearner):
                return Casting._learner(self, trains_on)

    return DelayedCasting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--steps", default="500k")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    header("Simulated workers", "Seed", "Reached 18", "Steps", "Score")
    for workers in options.workers:
        for seed in options.seeds:
            with mock.patch("stampede.training.housing.Casting", delayed_casting(workers // usable_cores() - 1)):
                run = stampede.train(
                    "pong", until_score=18, steps=options.steps, seed=seed, progress=False,
                    settings=parse_assignments(options.set), out=options.out / f"{workers}-{seed}",
                )  # fmt: skip
            row(workers, seed, "yes" if run.stopped_by == "score" else "no", f"{run.steps:,}", f"{run.score:.1f}")


if __name__ == "__main__":
    main()
