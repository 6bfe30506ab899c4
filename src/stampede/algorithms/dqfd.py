"""Deep Q-learning from demonstrations (Hester et al. 2018): recorded transitions join DQN's batches.

Beside their usual loss they have one for the margin m:    max_a [Q(s, a) + m·(a ≠ a_E)] − Q(s, a_E)
The maximum is softened, since the hard one is least with all Q equal wherever the player's choice is unpredictable.
A cut-out screen no longer shows what its state is worth, so with cutout they have the margin loss alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stampede.algorithms.base import Context
from stampede.algorithms.demonstration import demonstration_chance
from stampede.ops.cutout import cut_out
from stampede.ops.losses import large_margin
from stampede.replay.buffer import Batch
from stampede.replay.demos import DemoBuffer

if TYPE_CHECKING:
    from torch import Tensor

_PRETRAINING_STEPS = 2000
_SHARE = 0.25  # of a batch that is recorded transitions, at first
_RATE_SPAN = 10_000  # a worker's steps over which its reward per step is averaged


class DemoReplay:
    def __init__(self, demos: DemoBuffer, context: Context, as_stored: Callable[[np.ndarray], np.ndarray]) -> None:
        """`as_stored` gives raw rewards the form that they have in replay."""
        self._demos = demos
        self._context = context
        self._settings = context.config.demos
        self._as_stored = as_stored
        self._recorded_rate = float(demos["rewards"].mean())
        self._own_rate = 0.0
        self._observed = 0

    def observe(self, rewards: np.ndarray) -> None:
        """The raw rewards of the agent's own steps."""
        self._observed = min(self._observed + rewards.size, max(_RATE_SPAN, rewards.size))
        self._own_rate += rewards.size / self._observed * (float(rewards.mean()) - self._own_rate)

    def pretraining_due(self, *steps: int) -> int:
        """The batches between two steps. They are spread out, so that the run can be watched and stopped meanwhile."""
        before, after = np.minimum(steps, _PRETRAINING_STEPS) * self._settings.pretraining // _PRETRAINING_STEPS
        return int(after - before)

    def count_in(self, batch_size: int) -> int:
        if self._own_rate > self._recorded_rate:  # a worse player would hold the agent back
            return 0
        share = _SHARE * demonstration_chance(self._settings, self._context.steps())
        return min(math.ceil(share * batch_size), batch_size - 1)

    def draw(self, count: int, n_step: int) -> Batch:
        batch = self._demos.batch(self._context.random.integers(len(self._demos), size=count), n_step)
        self._context.record("demo_step_count", count)
        if cutout := self._settings.cutout:
            seen = batch.observations.format.pack(cut_out(batch.observations, cutout, self._context.random))
            batch = batch._replace(observations=seen, weights=np.zeros(count, np.float32))
        return batch._replace(rewards=self._as_stored(batch.rewards))

    def _weights(self, batch: Batch) -> np.ndarray:
        """Of the margin loss, which is scaled like the mean played transition's loss."""
        played = len(batch.actions) - batch.recorded
        usual = batch.weights[:played].mean() if played and batch.weights is not None else 1
        weights = np.zeros(len(batch.actions), np.float32)
        weights[played:] = usual * self._settings.margin_weight
        return weights

    def losses(self, q: Tensor, batch: Batch) -> Tensor:
        tensor = self._context.network.tensor
        shortfalls = large_margin(q, tensor(batch.actions), self._settings.margin, self._settings.temperature)
        return shortfalls * tensor(self._weights(batch))

    def add_gradients(self, q: np.ndarray, batch: Batch, scale: float, gradients: np.ndarray) -> None:
        """Those of `scale` times the sum of `losses`, to the [batch, action, quantile] ones of the outputs."""
        rows = np.arange(len(q))
        raised = q + self._settings.margin
        raised[rows, batch.actions] = q[rows, batch.actions]
        if temperature := self._settings.temperature:
            slopes = np.exp((raised - raised.max(1, keepdims=True)) / temperature)
            slopes /= slopes.sum(1, keepdims=True)
        else:
            slopes = np.eye(q.shape[1])[raised.argmax(1)]
        slopes[rows, batch.actions] -= 1
        gradients += (slopes * (scale * self._weights(batch))[:, None] / gradients.shape[2])[..., None]

    def get_state(self) -> dict[str, Any]:
        return {"own_rate": self._own_rate, "observed": self._observed}

    def set_state(self, state: dict[str, Any]) -> None:
        self._own_rate = float(state["own_rate"])
        self._observed = int(state["observed"])
