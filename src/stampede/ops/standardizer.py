"""Rewards in units in which values are about 0 ± 1, whatever the game pays.

With Q = mean + spread·q, the Bellman equation for q is the usual one, with the reward (r − (1 − d)·mean) ÷ spread for a
discount d. So the best actions stay the same, and a network under weight decay need not grow to reach large values.
"""

import math
from typing import Any

import numpy as np

_SPAN = 100_000  # steps that the statistics remember
_SHARE = 0.5  # of the returns' standard deviation. Values vary less, since they average over luck
_LEAST_SPREAD = 0.3


class Standardizer:
    """Running statistics of each actor's discounted sum of past rewards, whose mean is that of the returns."""

    def __init__(self, actors: int) -> None:
        self._sums = np.zeros(actors)
        self._moments = np.zeros(2)
        self._steps = 0

    def observe(self, actors: np.ndarray, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """Both are [time, actor]."""
        sums = np.empty(rewards.shape)
        carried = self._sums[actors]
        for t in range(len(rewards)):
            sums[t] = carried + rewards[t]
            carried = discounts[t] * sums[t]
        self._sums[actors] = carried
        self._steps = min(self._steps + sums.size, max(_SPAN, sums.size))
        self._moments += sums.size / self._steps * ([sums.mean(), np.square(sums).mean()] - self._moments)

    def __call__(self, rewards: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """`rewards` may be sums over several steps, whose `discounts` apply to what follows them."""
        mean, square = self._moments.tolist()
        spread = max(_SHARE * math.sqrt(max(square - mean**2, 0)), _LEAST_SPREAD)
        return (rewards - (1 - discounts) * mean) / spread

    def get_state(self) -> dict[str, Any]:
        return {"sums": self._sums, "moments": self._moments, "steps": self._steps}

    def set_state(self, state: dict[str, Any]) -> None:
        self._sums[:] = state["sums"]
        self._moments[:] = state["moments"]
        self._steps = int(state["steps"])
