"""Slow copies of the weights. `number` counts how often one should have moved, and `share` says how far."""

from dataclasses import dataclass

_MIXES_PER_SPAN = 25  # mixing after every update would cost as much as the optimiser
_COPIES_PER_INTERVAL_OF_SPAN = 200


@dataclass(frozen=True)
class TargetNetwork:
    name = "target"  # in `SharedParameters`
    every: int
    unit: str = "updates"  # or "steps"
    first_step: int = 0  # steps count from here
    span: int = 1

    def number(self, steps: int, updates: int) -> int:
        return (updates if self.unit == "updates" else steps - self.first_step) // self.every

    def share(self, number: int) -> float:
        """A long span holds values back while they still change quickly, so it starts at 2."""
        return 1 / min(self.span, 2 + number / _COPIES_PER_INTERVAL_OF_SPAN)


class WeightAverage:
    name = "average"

    def __init__(self, updates: int) -> None:
        self._every = max(updates // _MIXES_PER_SPAN, 1)
        self._span = updates // self._every

    def number(self, steps: int, updates: int) -> int:
        return updates // self._every

    def share(self, number: int) -> float:
        """An average starts short, so that it soon forgets the initial weights."""
        return 1 / min(self._span, 1 + number / 8)


SlowCopy = TargetNetwork | WeightAverage


def catch_up_share(slow_copy: SlowCopy, number: int, due: int) -> float:
    """How far a copy moves in one go from `number` to `due`. With many workers, several moves fall due at once."""
    return 1 - (1 - slow_copy.share(due)) ** int(due - number)
