"""Rainbow (Hessel et al. 2018): DQN that learns each return's distribution over fixed atoms z, with noisy layers.

m = Φ(Σ_{k<n} γ^k·r_{t+k} + γ^n·z,  p(s_{t+n}, a*; θ⁻))        loss = priority = KL(m ‖ p(s_t, a_t))
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stampede.algorithms.base import Context
from stampede.algorithms.checks import checked_array
from stampede.algorithms.dqn import DQN, Step
from stampede.algorithms.dqn_settings import DQNSettings
from stampede.config.exploration import parse_mixture
from stampede.config.schema import Config
from stampede.networks.categorical import CategoricalNetwork
from stampede.replay.buffer import Batch
from stampede.util.errors import TrainingError

_SLACK = 1.01


def project(returns: np.ndarray, probabilities: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Φ: each return's probability goes to the two atoms around it, and more to the nearer. Both are [batch, atom]."""
    rows = len(returns)
    atoms = len(support)
    places = np.interp(returns, support, np.arange(atoms))  # which stops at either end
    lower = np.minimum(places.astype(np.int64), atoms - 2)
    upper_shares = probabilities * (places - lower)
    cells = (lower + atoms * np.arange(rows)[:, None]).ravel()
    sums = np.bincount(cells, (probabilities - upper_shares).ravel(), rows * atoms)
    sums += np.bincount(cells + 1, upper_shares.ravel(), rows * atoms)
    return sums.reshape(rows, atoms)


class Rainbow(DQN):
    network: CategoricalNetwork

    def __init__(self, settings: DQNSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.network.random = self.random
        self._support = self.network.support.numpy(force=True)

    @classmethod
    def _validate_network(cls, settings: Any, config: Config) -> str | None:
        if not config.network.atoms:
            return "it learns a distribution over network.atoms; use --preset rainbow"
        if settings.action_gap or settings.actor_priorities or settings.loss != "huber":
            return "its loss is the KL divergence; leave algorithm.loss, action_gap and actor_priorities unset"
        if config.network.noise and config.optimizer.average:
            return "averaged weights would play without noise; set optimizer.average=0"
        has_epsilon = any(any(each.epsilon.values) for each in parse_mixture(config.exploration.mixture))
        if not (config.network.noise or has_epsilon):
            return "without network.noise nothing explores; set, for one, exploration.mixture=1:1:0.01:62500"
        return None

    def _distributions(self, network: Any, observations: Any) -> tuple[Tensor, Tensor]:
        """Each pass has its own noise, which the transitions of a batch share."""
        with network.noisy(self.random):
            return network.distributions(observations)

    @torch.no_grad()
    def targets(self, batch: Batch) -> np.ndarray:
        """m for each transition: [batch, atom] probabilities."""
        logs, q = self._distributions(self.context.target or self.network, batch.next_observations)
        if self.settings.double:
            _, q = self._distributions(self.network, batch.next_observations)
        probabilities = logs[np.arange(len(q)), q.argmax(1)].exp().numpy(force=True)
        rewards, discounts = self.n_step(batch)
        returns = self.bellman.squash(rewards[:, None] + discounts[:, None] * self.bellman.expand(self._support))
        self._check_within_limit((returns * probabilities).sum(1))
        return project(returns, probabilities, self._support).astype(np.float32)

    def _check_within_limit(self, values: np.ndarray) -> None:
        """The paper lets sums of clipped rewards stop at the last atom. Any other value would be silently wrong."""
        furthest = np.abs(values).max()
        limit = self._support[-1]
        if furthest > _SLACK * limit and self.bellman.transform != "clip":
            raise TrainingError(
                f"A value of size {furthest:.3g} lies beyond network.value_limit={limit:g}, so Rainbow cannot learn "
                "it. Start again with a limit above the largest discounted return, or with --preset iqn."
            )

    def _step(self, batch: Batch, targets: Any) -> Step:
        network = self.network
        targets = checked_array(targets, "targets(batch)", (len(batch.actions), len(self._support)))
        taken = np.arange(len(batch.actions)), network.tensor(batch.actions)
        logs, q = self._distributions(network, batch.observations)
        losses = functional.kl_div(logs[taken], network.tensor(targets), reduction="none").sum(1)
        errors = np.abs(targets @ self._support - q[taken].numpy(force=True))
        return Step(losses, errors, q, losses.numpy(force=True).clip(0))  # rounding can take one below 0
