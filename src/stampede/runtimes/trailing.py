"""Copies that trail the shared weights: the target network, and the moving average."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from stampede.kernels.ordering import observe, publish
from stampede.networks.network import Network
from stampede.runtimes.parameters import FlatWeights, SharedParameters
from stampede.runtimes.tally import Tally

_MIXES_PER_SPAN = 25  # mixing after every update would cost as much as the optimiser


@dataclass(frozen=True)
class Trail:
    """When a shared copy moves towards the weights, and how far."""

    name: str  # in `SharedParameters`
    every: int
    unit: str = "updates"  # or "steps"
    first_step: int = 0  # steps count from here
    span: int = 1  # the moves that it averages over; 1 is a plain copy

    @classmethod
    def average(cls, updates: int) -> "Trail":
        every = max(updates // _MIXES_PER_SPAN, 1)
        return cls("average", every, span=updates // every)

    def number(self, tally: Tally) -> int:
        return (tally.updates if self.unit == "updates" else tally.steps - self.first_step) // self.every

    def share(self, number: int) -> float:
        """An average starts short, so that it soon forgets the initial weights."""
        return 1 / min(self.span, 1 + number / 8)


class TrailingCopy:
    """A worker's private view of a trailing copy. Exactly one worker `leads`, moving the shared one."""

    def __init__(self, network: Network, trail: Trail, shared: SharedParameters, tally: Tally, leads: bool) -> None:
        self.network, self._own = network, FlatWeights(network, trained=False)
        self._trail, self._tally, self._leads = trail, tally, leads
        self._weights, self._copy = (torch.from_numpy(shared[name]) for name in ("weights", trail.name))
        self._shared_number, self._number = shared[f"{trail.name}_number"], -1

    def follow(self, update_shared_weights: Callable[[], None]) -> None:
        if self._leads and (due := self._trail.number(self._tally)) > self._shared_number[0]:
            update_shared_weights()
            if self._trail.span == 1:
                self._copy.copy_(self._weights)
            else:
                self._copy.lerp_(self._weights, self._trail.share(due))
            publish(self._shared_number, 0, due)
        number = observe(self._shared_number, 0)
        if number != self._number:
            self._number = number
            self._own.load(self._copy)
