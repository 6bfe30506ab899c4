"""From rewards as replay holds them to the units of a Q network's values."""

from typing import Any

import numpy as np

from stampede.algorithms.rollout import Rollout
from stampede.ops.returns import Bellman, root_rewards
from stampede.ops.standardizer import Standardizer
from stampede.replay.buffer import ReplayBuffer


class RewardUnits:
    """Both steps depend on the rewards seen so far, so they are taken when a reward is used, not when it is stored."""

    def __init__(self, replay: ReplayBuffer, stored_raw: bool, standardizes: bool) -> None:
        self._replay = replay
        self._stored_raw = stored_raw
        self._standardizer = Standardizer(len(replay.spans)) if standardizes else None

    def observe(self, rollout: Rollout, stored: np.ndarray, bellman: Bellman) -> np.ndarray:
        """Learn the sizes of a rollout's [time, actor] rewards, and return them transformed."""
        self._replay.note_rewards(rollout.actors[0], stored)
        rewards = self.transformed(stored, bellman)
        if self._standardizer:
            self._standardizer.observe(rollout.actors[0], rewards, bellman.discounts(rollout.ended))
        return rewards

    def transformed(self, stored: np.ndarray, bellman: Bellman) -> np.ndarray:
        """The first step, on single rewards: that of the setting `returns.rewards`."""
        rewards = bellman.rewards(stored) if self._stored_raw else stored
        return root_rewards(rewards, self._replay.smallest_reward) if bellman.transform == "root" else rewards

    def standardized(self, sums: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """The second, on sums of transformed rewards, whose `discounts` apply to what follows them."""
        return self._standardizer(sums, discounts) if self._standardizer else sums

    def get_state(self) -> dict[str, Any]:
        return {"returns": self._standardizer.get_state()} if self._standardizer else {}

    def set_state(self, state: dict[str, Any]) -> None:
        if self._standardizer:
            self._standardizer.set_state(state["returns"])
