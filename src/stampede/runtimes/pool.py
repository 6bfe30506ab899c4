"""Gradients from any workers, averaged into one update (the softsync of Zhang et al. 2016).

Under plain Hogwild, a gradient is as many updates old as there are workers learning at once, and a high learning rate
stands little of that. With a pool of that many gradients it is at most about one update old, and still nobody waits.
"""

from typing import Any

import numpy as np

from stampede.kernels.optimizers import pour
from stampede.kernels.ordering import take_ticket
from stampede.shared import SharedArrays


def pool_size(setting: int, learners: int) -> int:
    """A worker spends about half of its time on gradients."""
    return max(setting, learners // 2) if setting > 1 else 1


class Pool:
    """Additions race, as updates do. The count does not, so exactly one worker applies each full pool."""

    def __init__(self, size: int, weights: int) -> None:
        self.size = size
        self._shared = SharedArrays({"gradient": ((weights * (size > 1),), np.float32), "count": ((1,), np.int64)})

    @property
    def gradient(self) -> np.ndarray:
        return self._shared["gradient"]

    def add(self, gradient: np.ndarray, scale: float) -> None:
        """This clears `gradient`."""
        pour(gradient, scale / self.size, self.gradient)

    def count_one(self) -> bool:
        """Say whether that fills the pool."""
        return take_ticket(self._shared["count"]) % self.size == self.size - 1

    def state(self) -> dict[str, Any]:
        return {"gradient": self.gradient, "count": int(self._shared["count"][0]) % self.size}

    def load_state(self, state: dict[str, Any]) -> None:
        if state["gradient"].shape != self.gradient.shape or not np.isfinite(state["gradient"]).all():
            raise ValueError("its pool of gradients does not fit config.toml")
        self.gradient[:], self._shared["count"][0] = state["gradient"], state["count"] % self.size
