"""Deep Q-learning from demonstrations (Hester et al. 2018): recorded transitions join DQN's batches.

Beside their usual loss they have one for the margin m:    max_a [Q(s, a) + m·(a ≠ a_E)] − Q(s, a_E)
The maximum is softened, since the hard one is least with all Q equal wherever the player's choice is unpredictable.
"""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from stampede.algorithms.base import Context
from stampede.algorithms.demonstration import demonstration_chance
from stampede.ops.losses import large_margin
from stampede.replay.buffer import Batch
from stampede.replay.demos import DemoBuffer

_PRETRAINING_STEPS = 2000
_SHARE = 0.25  # of a batch that is recorded transitions, at first


class DemoReplay:
    def __init__(self, demos: DemoBuffer, context: Context, as_stored: Callable[[np.ndarray], np.ndarray]) -> None:
        """`as_stored` gives raw rewards the form that they have in replay."""
        self._demos = demos
        self._context = context
        self._settings = context.config.demos
        self._as_stored = as_stored

    def pretraining_due(self, *steps: int) -> int:
        """The batches between two steps. They are spread out, so that the run can be watched and stopped meanwhile."""
        before, after = np.minimum(steps, _PRETRAINING_STEPS) * self._settings.pretraining // _PRETRAINING_STEPS
        return int(after - before)

    def count_in(self, batch_size: int) -> int:
        share = _SHARE * demonstration_chance(self._settings, self._context.steps())
        return min(math.ceil(share * batch_size), batch_size - 1)

    def draw(self, count: int, n_step: int) -> Batch:
        batch = self._demos.batch(self._context.random.integers(len(self._demos), size=count), n_step)
        self._context.record("demo_step_count", count)
        return batch._replace(rewards=self._as_stored(batch.rewards))

    def _weights(self, batch: Batch) -> np.ndarray:
        weights = np.zeros(len(batch.actions), np.float32)
        weights[len(weights) - batch.recorded :] = self._settings.margin_weight
        return weights

    def losses(self, q: Tensor, batch: Batch) -> Tensor:
        tensor = self._context.network.tensor
        shortfalls = large_margin(q, tensor(batch.actions), self._settings.margin, self._settings.temperature)
        return shortfalls * tensor(self._weights(batch))

    def add_gradients(self, q: np.ndarray, batch: Batch, weights: np.ndarray, gradients: np.ndarray) -> None:
        """Those of the weighted `losses`, to the [batch, action, quantile] ones of the outputs."""
        rows = np.arange(len(q))
        raised = q + self._settings.margin
        raised[rows, batch.actions] = q[rows, batch.actions]
        if temperature := self._settings.temperature:
            slopes = np.exp((raised - raised.max(1, keepdims=True)) / temperature)
            slopes /= slopes.sum(1, keepdims=True)
        else:
            slopes = np.eye(q.shape[1])[raised.argmax(1)]
        slopes[rows, batch.actions] -= 1
        gradients += (slopes * (weights * self._weights(batch))[:, None] / gradients.shape[2])[..., None]
