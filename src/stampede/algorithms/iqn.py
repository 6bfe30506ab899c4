"""Implicit quantile networks (Dabney et al. 2018): DQN that learns the return Z at randomly drawn quantile levels τ.

δ_ij = r + γ·Z_τ′j(s′, a*; θ⁻) − Z_τi(s, a)        loss = Σ_i mean_j |τ_i − [δ_ij < 0]|·huber(δ_ij)
"""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from stampede.algorithms.base import Context
from stampede.algorithms.dqn import DQN, Step
from stampede.algorithms.dqn_settings import DQNSettings
from stampede.config.base import Integer
from stampede.config.schema import Config
from stampede.networks.implicit import ImplicitNetwork
from stampede.ops.losses import huber
from stampede.replay.buffer import Batch


class IQNSettings(DQNSettings):
    samples: Integer = Field(default=64, ge=1, le=256)
    """N: the quantile levels at which a transition's return is predicted."""
    target_samples: Integer = Field(default=64, ge=1, le=256)
    """N′: the levels at which its target is taken."""


def implicit_quantile_loss(predictions: Tensor, levels: Tensor, targets: Tensor) -> Tensor:
    """One for each transition, from [batch, N] predictions at their levels, and [batch, N′] targets."""
    thetas, ys = torch.broadcast_tensors(predictions[:, :, None], targets[:, None])
    return ((levels[:, :, None] - (ys < thetas).float()).abs() * huber(thetas, ys)).mean(2).sum(1)


class IQN(DQN):
    Settings = IQNSettings
    network: ImplicitNetwork

    def __init__(self, settings: IQNSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.network.random = self.random
        self._target_quantiles = settings.target_samples

    @classmethod
    def _validate_network(cls, settings: Any, config: Config) -> str | None:
        if not config.network.cosines:
            return "it embeds quantile levels in network.cosines; use --preset iqn"
        return None if settings.loss == "huber" else "quantiles take Huber's loss; set algorithm.loss=huber"

    def _draw(self, network: Any, observations: Any, count: int) -> tuple[Tensor, np.ndarray]:
        """[batch, action, count] quantiles, and the [batch, count] levels that were drawn for them."""
        levels = self.random.random((len(observations), count), np.float32)
        with network.at_levels(levels):
            return network.q_values(observations), levels

    @torch.no_grad()
    def _next_values(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The next action is picked at K levels of its own, which share a pass with the N′ unless θ picks it."""
        valued = self.settings.target_samples
        picking = self.network.quantiles
        count = valued if self.settings.double else valued + picking
        outputs, _ = self._draw(self.context.target or self.network, batch.next_observations, count)
        picked_by = outputs[..., valued:]
        if self.settings.double:
            picked_by, _ = self._draw(self.network, batch.next_observations, picking)
        return outputs[..., :valued].numpy(force=True), picked_by.mean(2).numpy(force=True)

    def _step(self, batch: Batch, targets: Any) -> Step:
        network = self.network
        outputs, levels = self._draw(network, batch.observations, self.settings.samples)
        predictions = outputs[np.arange(len(outputs)), network.tensor(batch.actions)]
        goals, errors = self._goals_and_errors(batch, targets, outputs.numpy(force=True))
        losses = implicit_quantile_loss(predictions, network.tensor(levels), network.tensor(goals))
        return Step(losses, errors, outputs.mean(2))
