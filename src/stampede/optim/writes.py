"""What a user's algorithm writes into its network. That is a private copy, which the next update would overwrite."""

from __future__ import annotations

import numpy as np

from stampede.networks.engine import Engine
from stampede.util.errors import TrainingError
from stampede.util.lazy import torch


def _have_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    """This runs at every update, and numpy takes half of torch's time."""
    first, second = first.view(torch.int64), second.view(torch.int64)
    return np.array_equal(first.numpy(), second.numpy()) if first.is_cpu else torch.equal(first, second)


class Writes:
    def __init__(self, engine: Engine, shared: np.ndarray | None) -> None:
        """Without `shared` weights in this machine's memory, a write is refused."""
        self._engine = engine
        self._shared = shared
        self._weights = engine.tensors[0]
        self._known = self._weights.clone()
        self._places = self._addresses()

    def _addresses(self) -> list[int]:
        return [parameter.data_ptr() for parameter in self._engine.network.parameters()]

    @property
    def can_share(self) -> bool:
        return self._shared is not None

    def forget(self) -> None:
        """After the runtime's own change to the private weights."""
        self._known.copy_(self._weights)

    def share(self) -> None:
        weights = self._weights
        if self._addresses() != self._places:
            raise TrainingError(
                "The algorithm replaced a layer or a parameter of its network, which would then never be trained. "
                "Change its values in place, as with parameter.copy_(...) under torch.no_grad()."
            )
        if _have_same_bits(weights, self._known):
            return
        if self._shared is None:
            raise TrainingError("The algorithm wrote to its network's weights, which needs one machine and the CPU.")
        np.copyto(self._shared, weights.numpy(), where=(weights != self._known).numpy())
        self._engine.changed()
        self.forget()
