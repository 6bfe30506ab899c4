"""What a policy's scores mean: how actions are drawn from them, and each action's log-probability.

`sample` draws from (1−ε)·π + ε·uniform and returns the log of that chance. `terms` gives log π(a|s) and the entropy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stampede.ops.actions import select_actions
from stampede.ops.losses import policy_terms
from stampede.ops.shapes import same_shape
from stampede.util.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

Choices = tuple[np.ndarray, np.ndarray]

_HALF_LOG_TAU = math.log(math.tau) / 2


class Categorical:
    """One choice. Its scores are logits, or Q values."""

    shape: tuple[int, ...] = ()
    dtype: type = np.int64

    def sample(self, scores: np.ndarray, greedy: bool, epsilons: np.ndarray, random: np.random.Generator) -> Choices:
        return select_actions(scores, greedy, epsilons, random)

    def terms(self, scores: Tensor, actions: Tensor, floor: float = 0.0, offset: float = 0.0) -> tuple[Tensor, Tensor]:
        return policy_terms(scores, actions, floor, offset)


@dataclass(frozen=True)
class Categoricals:
    """Several independent choices, whose logits lie side by side. Each explores on its own."""

    sizes: tuple[int, ...]
    dtype = np.int64

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    def sample(self, scores: np.ndarray, greedy: bool, epsilons: np.ndarray, random: np.random.Generator) -> Choices:
        parts = np.split(scores, np.cumsum(self.sizes)[:-1], 1)
        actions, logs = zip(*(select_actions(part, greedy, epsilons, random) for part in parts), strict=True)
        return np.stack(actions, 1), np.sum(logs, 0)

    def terms(self, scores: Tensor, actions: Tensor, floor: float = 0.0, offset: float = 0.0) -> tuple[Tensor, Tensor]:
        pairs = zip(scores.split_with_sizes(self.sizes, -1), actions.unbind(-1), strict=True)
        logs, entropies = zip(*(policy_terms(*pair, floor, offset) for pair in pairs), strict=True)
        return torch.stack(logs).sum(0), torch.stack(entropies).sum(0)


@dataclass(frozen=True)
class Gaussian:
    """Independent numbers. The scores are their means, then the logs of their standard deviations.

    A space's bounds lie at ±1, which is also where a uniform action falls. Actions are clipped only as they are played.
    """

    size: int
    dtype = np.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def sample(self, scores: np.ndarray, greedy: bool, epsilons: np.ndarray, random: np.random.Generator) -> Choices:
        means = scores[:, : self.size]
        log_deviations = scores[:, self.size :]
        deviations = np.exp(log_deviations)
        actions = means.copy() if greedy else means + deviations * random.standard_normal(means.shape, np.float32)
        explores = epsilons.any()
        if explores:
            rows = random.random(len(actions)) < epsilons
            actions[rows] = random.uniform(-1, 1, (np.count_nonzero(rows), self.size))
        logs = -(((actions - means) / deviations) ** 2 / 2 + log_deviations + _HALF_LOG_TAU).sum(1)
        if explores:
            with np.errstate(divide="ignore"):
                uniform = np.log(epsilons * (np.abs(actions) <= 1).all(1)) - self.size * math.log(2)
                logs = np.logaddexp(np.log1p(-epsilons) + logs, uniform)
        return actions, logs

    def terms(self, scores: Tensor, actions: Tensor, floor: float = 0.0, offset: float = 0.0) -> tuple[Tensor, Tensor]:
        """A density has no floor or offset: its logarithm is never taken."""
        means, log_deviations = scores.chunk(2, -1)
        same_shape(means=means, actions=actions)
        logs = -(((actions - means) / log_deviations.exp()).square() / 2 + log_deviations + _HALF_LOG_TAU).sum(-1)
        return logs, (log_deviations + (0.5 + _HALF_LOG_TAU)).sum(-1)


Distribution = Categorical | Categoricals | Gaussian
