"""Actor-critic on a shuffled pool: gather samples, train once on each minibatch, discard them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from stampede.algorithms.actor_critic import ActorCritic, LossSettings
from stampede.algorithms.base import Context
from stampede.algorithms.rollout import Rollout
from stampede.config.base import Count, Integer
from stampede.config.schema import Config

if TYPE_CHECKING:
    from torch import Tensor


class ShuffledSettings(LossSettings):
    pool: Integer = Field(default=1024, ge=1, le=65_536)
    """Samples gathered before training."""
    batch: Count = 32
    """Samples in an update."""


class Shuffled(ActorCritic):
    Settings = ShuffledSettings
    follows_updates = True

    def __init__(self, settings: ShuffledSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._waiting: list[list[np.ndarray]] = []  # observations, actions and returns of each rollout

    @classmethod
    def validate(cls, settings: Any, config: Config) -> str | None:
        return "shuffling breaks the sequences that an LSTM needs" if config.network.lstm else None

    def losses(self, rollout: Rollout) -> Iterator[Tensor]:
        for batch in self._batches(rollout):
            observations, actions, returns = map(self.network.tensor, batch)
            yield self.loss(self.network(observations), actions, returns)

    def updates(self, rollout: Rollout | None) -> Iterator[Tensor | None]:
        if rollout is None or not self._suits_kernels(Shuffled, "losses", "loss"):
            return super().updates(rollout)
        return starmap(self._add_gradient, self._batches(rollout))

    def _batches(self, rollout: Rollout) -> Iterator[list[np.ndarray]]:
        """Add a rollout to the pool. Once that is full, deal out its observations, actions and returns."""
        returns = self.returns(rollout, rollout.next_values(rollout.values, self.value_of), 1.0)
        arrays = rollout.observations[:-1], rollout.actions, returns
        self._waiting.append([array.reshape(-1, *array.shape[2:]).copy() for array in arrays])
        size = self.settings.pool
        while sum(len(actions) for _, actions, _ in self._waiting) >= size:
            pool = [np.concatenate(parts) for parts in zip(*self._waiting, strict=True)]
            self._waiting = [[array[size:].copy() for array in pool]]
            for rows in np.split(self.random.permutation(size), range(self.settings.batch, size, self.settings.batch)):
                yield [array[rows] for array in pool]

    def state(self) -> dict[str, Any]:
        return {"waiting": self._waiting}

    def load_state(self, state: dict[str, Any]) -> None:
        self._waiting = state["waiting"]
