"""Copies that trail the shared weights: the target network, and the moving average."""

from collections.abc import Callable

import torch

from stampede.kernels.ordering import observe, publish
from stampede.networks.network import Network
from stampede.runtimes.parameters import FlatWeights, SharedParameters
from stampede.runtimes.tally import Tally
from stampede.runtimes.trail import Trail


class TrailingCopy:
    """A worker's private view of a trailing copy. Exactly one worker `leads`, moving the shared one."""

    def __init__(self, network: Network, trail: Trail, shared: SharedParameters, tally: Tally, leads: bool) -> None:
        self.network, self._own = network, FlatWeights(network, trained=False)
        self._trail, self._tally, self._leads = trail, tally, leads
        self._weights, self._copy = (torch.from_numpy(shared[name]) for name in ("weights", trail.name))
        self._shared_number, self._number = shared[f"{trail.name}_number"], -1

    def follow(self, update_shared_weights: Callable[[], None]) -> None:
        due = self._trail.number(self._tally.steps, self._tally.updates) if self._leads else 0
        if due > self._shared_number[0]:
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
