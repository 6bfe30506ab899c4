"""Proximal policy optimisation (Schulman et al. 2017), with w = π/π_old:

L = −min(w·A, clamp(w, 1−ε, 1+ε)·A) + c·(G − V)² − β·H        A is standardised within each minibatch
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field
from torch import Tensor

from stampede.algorithms.base import Algorithm
from stampede.algorithms.rollout import Rollout
from stampede.config.base import Count, Integer, Section, Weight
from stampede.config.schedule import ScheduledPositive, ScheduledShare, ScheduledWeight
from stampede.networks.network import Outputs
from stampede.ops.losses import clipped_surrogate, clipped_value_error, squared_error


class PPOSettings(Section):
    epochs: Integer = Field(default=4, ge=1, le=1000)
    """Passes over each rollout."""
    minibatches: Count = 4
    """Updates in a pass."""
    gae_lambda: ScheduledShare = 0.95
    """λ of generalised advantage estimation."""
    clip: ScheduledPositive = 0.1
    """ε, how far the ratio may move from 1 before it gets no more gradient."""
    value_clip: Weight = 0.1
    """How far the value may move before it gets no more gradient; 0 for no limit."""
    value_weight: ScheduledWeight = 0.25
    """c, the weight of the squared value error."""
    entropy_weight: ScheduledWeight = 0.01
    """β, the weight of the entropy bonus."""


class PPO(Algorithm):
    Settings = PPOSettings
    head = "policy"
    takes_any_actions = True
    metrics = "value_error", "entropy", "clipped_share", "approx_kl", "clip_fraction", "explained_variance"

    def targets(self, rollout: Rollout) -> np.ndarray:
        """G for each step."""
        return self.returns(rollout, rollout.next_values(rollout.values, self.value_of), self.settings.gae_lambda)

    def losses(self, rollout: Rollout) -> Iterator[Tensor]:
        returns = self._checked(self.targets(rollout), rollout)
        if (variance := returns.var()) > 0:
            self.record("explained_variance", float(1 - (returns - rollout.values).var() / variance))
        for outputs, rows_of in self.minibatches(rollout, self.settings.epochs, self.settings.minibatches):
            yield self.loss(
                outputs, *map(rows_of, (rollout.actions, returns, rollout.values, rollout.log_probabilities))
            )

    def loss(
        self, outputs: Outputs, actions: Tensor, returns: Tensor, old_values: Tensor, old_log_probabilities: Tensor
    ) -> Tensor:
        settings = self.settings
        advantages = returns - old_values
        if len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probabilities, entropies = self.network.distribution.terms(outputs.scores, actions)
        log_ratios = log_probabilities - old_log_probabilities
        if settings.value_clip:
            error = clipped_value_error(outputs.values, old_values, returns, settings.value_clip).mean()
        else:
            error = squared_error(outputs.values, returns).mean()
        entropy = entropies.mean()
        self.record("value_error", error.item())
        self.record("entropy", entropy.item())
        self._record_ratios(log_ratios.numpy(force=True))
        surrogate = clipped_surrogate(log_ratios.exp(), advantages, settings.clip).mean()
        return surrogate + settings.value_weight * error - settings.entropy_weight * entropy

    def _record_ratios(self, log_ratios: np.ndarray) -> None:
        changes = np.expm1(log_ratios)
        clipped = np.count_nonzero(np.abs(changes) > self.settings.clip) / changes.size
        self.record("clipped_share", clipped)
        self.record("clip_fraction", clipped)  # the same, under the name that other libraries use
        self.record("approx_kl", float((changes - log_ratios).mean()))
