"""Asynchronous one-step Sarsa (Mnih et al. 2016): y = r + d·Q(s′, a′; θ⁻), with a′ the action taken next."""

from typing import Any

import numpy as np

from stampede.algorithms.async_q import AsyncQ, ValueSettings
from stampede.algorithms.base import Context
from stampede.algorithms.rollout import Rollout


class Sarsa(AsyncQ):
    """A rollout's last target needs the next rollout's first action, so that one is chosen early."""

    Settings = ValueSettings

    def __init__(self, settings: ValueSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._promised: list[np.ndarray] = []
        self._epsilons = np.zeros(0)

    @classmethod
    def validate_runtime(cls, settings: Any, has_trainers: bool) -> str | None:
        reason = "its target needs the action that the actor takes next, which a separate trainer cannot know"
        return reason if has_trainers else None

    def act(self, scores: np.ndarray, epsilons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._epsilons = epsilons
        promised = self._promised
        self._promised = []
        return (promised[0], promised[1]) if promised else super().act(scores, epsilons)

    def targets(self, rollout: Rollout) -> np.ndarray:
        self._promised = list(super().act(self._player.predict(rollout.frames[-1])[0], self._epsilons))
        actions = np.concatenate([rollout.actions, self._promised[0][None]])
        values = np.take_along_axis(self._rollout_scores(rollout), actions[..., None], -1)[..., 0]
        epsilons = np.broadcast_to(self._epsilons, rollout.actions.shape)[rollout.truncated]

        def final_value(observations: np.ndarray, states: np.ndarray) -> np.ndarray:
            """No action follows a truncation, so take the one that would have."""
            unplayed, _ = self.choose(self._player.predict(observations)[0], epsilons, self.random)
            return self._target_scores(observations)[np.arange(len(unplayed)), unplayed]

        return self.returns(rollout, rollout.next_values(values, final_value), 0.0)

    def state(self) -> dict[str, Any]:
        return {"promised": self._promised}

    def load_state(self, state: dict[str, Any]) -> None:
        self._promised = state["promised"]
