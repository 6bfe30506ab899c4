"""The weights, optimiser moments and accumulated gradient that all workers share."""

from typing import Any

import numpy as np

from stampede.config.schema import Optimizer
from stampede.kernels.atomics import take_ticket
from stampede.kernels.optimizers import mark_used, pour
from stampede.kernels.simd import BLOCK
from stampede.util.shared import SharedArrays


def pool_size(setting: int, learners: int) -> int:
    """Gradients in an update. About half of the workers are taking one at any time."""
    return 1 if setting == 1 else max(setting, learners // 2, 1)


class GradientAccumulator:
    """Additions race, as updates do. The count does not, so exactly one worker makes each update."""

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
        """Say whether that completes an update."""
        return take_ticket(self._shared["count"]) % self.size == self.size - 1

    def get_state(self) -> dict[str, Any]:
        return {"gradient": self.gradient, "count": int(self._shared["count"][0]) % self.size}

    def set_state(self, state: dict[str, Any]) -> None:
        if state["gradient"].shape != self.gradient.shape or not np.isfinite(state["gradient"]).all():
            raise ValueError("its pool of gradients does not fit config.toml")
        self.gradient[:] = state["gradient"]
        self._shared["count"][0] = state["count"] % self.size


class SharedParameters:
    """Weights and optimiser moments, which workers update without locks, and their slow copies.

    Outside the blocks that are `used`, all of them are zero, and learners skip those. For colour tiles that is nearly
    half, since a game has few of the colours. Whoever writes to a vector other than by a `Learner` calls `use_all`.
    """

    def __init__(self, initial: np.ndarray, optimizer: Optimizer, has_target: bool, learners: int = 1) -> None:
        self.pool = GradientAccumulator(pool_size(optimizer.pool, learners), len(initial))
        has_mean = optimizer.name != "rmsprop" or optimizer.centered
        sizes = {"weights": 1, "mean": has_mean, "square": 1, "target": has_target, "average": optimizer.average > 0}
        layout: dict[str, Any] = {name: ((len(initial) * used,), np.float32) for name, used in sizes.items()}
        layout |= {f"{name}_number": ((1,), np.int64) for name in ("target", "average")}
        self._names = list(layout)
        self._shared = SharedArrays(layout | {"resets": ((1,), np.int64), "used": ((len(initial) // BLOCK,), np.bool_)})
        self._initial_square = optimizer.initial_square if optimizer.name == "rmsprop" else 0.0
        for name in "weights", "target", "average":
            self[name][:] = initial[: len(self[name])]
        if self._initial_square:
            self["square"][:] = self._initial_square
        self._mark_used()

    def _mark_used(self) -> None:
        for name in "weights", "mean", "square", "target", "average":
            mark_used(self[name], self["used"])

    def use_all(self) -> None:
        self["used"][:] = True

    @property
    def acting(self) -> np.ndarray:
        """The weights that play."""
        return self["average" if len(self["average"]) else "weights"]

    def __getitem__(self, name: str) -> np.ndarray:
        return self._shared[name]

    def reset(self, places: np.ndarray, values: np.ndarray, keep: float) -> None:
        """Move these weights and their slow copies towards `values`, and let the optimiser forget them."""
        for vector in filter(len, (self["weights"], self["target"], self["average"])):
            vector[places] = keep * vector[places] + (1 - keep) * values
        for vector in filter(len, (self["mean"], self.pool.gradient)):
            vector[places] = 0
        self["square"][places] = self._initial_square
        take_ticket(self["resets"])

    def get_state(self) -> dict[str, np.ndarray]:
        """All but the pool, which never leaves its machine."""
        return {name: self[name] for name in self._names}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        for name in self._names:
            if state[name].shape != self[name].shape:
                raise ValueError("its network or optimiser differs from that in config.toml")
            self[name][:] = state[name]
        self._mark_used()
