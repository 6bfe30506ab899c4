"""When a copy that trails the weights moves towards them, and how far."""

from dataclasses import dataclass

_MIXES_PER_SPAN = 25  # mixing after every update would cost as much as the optimiser


@dataclass(frozen=True)
class Trail:
    name: str  # in `SharedParameters`
    every: int
    unit: str = "updates"  # or "steps"
    first_step: int = 0  # steps count from here
    span: int = 1  # the moves that it averages over; 1 is a plain copy

    @classmethod
    def average(cls, updates: int) -> "Trail":
        every = max(updates // _MIXES_PER_SPAN, 1)
        return cls("average", every, span=updates // every)

    def number(self, steps: int, updates: int) -> int:
        return (updates if self.unit == "updates" else steps - self.first_step) // self.every

    def share(self, number: int) -> float:
        """An average starts short, so that it soon forgets the initial weights."""
        return 1 / min(self.span, 1 + number / 8)
