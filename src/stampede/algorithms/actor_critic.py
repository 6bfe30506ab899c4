"""Advantage actor-critic: A3C, A2C (Mnih et al. 2016) and GA3C (Babaeizadeh et al. 2017).

L_t = −A_t·log π(a_t|s_t) + c·(G_t − V(s_t))² − β·H_t        A_t = sg(G_t − V(s_t))
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import starmap
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from stampede.algorithms.base import Algorithm, Reduction, reduce
from stampede.algorithms.rollout import Rollout
from stampede.config.base import Section, Share, Whole
from stampede.config.schedule import ScheduledShare, ScheduledWeight
from stampede.frames import Observations
from stampede.kernels import losses as kernels
from stampede.ops.losses import squared_error

if TYPE_CHECKING:
    from torch import Tensor

    from stampede.networks.network import Outputs


class LossSettings(Section):
    reduction: Reduction = "sum"
    """How the steps of an update combine. It sets the step size together with the optimiser's ε and clip."""
    value_weight: ScheduledWeight = 0.5
    """c, the weight of the squared value error."""
    entropy_weight: ScheduledWeight = 0.01
    """β, the weight of the entropy bonus."""
    probability_floor: Share = 0.0
    """Logarithms take at least this probability."""
    probability_offset: Share = 0.0
    """Added to probabilities inside logarithms."""


class ActorCriticSettings(LossSettings):
    actors_per_update: Whole = 1
    """Actors whose steps make one update; 0 for all of a worker's."""
    gae_lambda: ScheduledShare = 1.0
    """λ of generalised advantage estimation; 1 is the n-step return."""


class ActorCritic(Algorithm):
    Settings: ClassVar[type[Section]] = ActorCriticSettings
    head = "policy"
    takes_any_actions = True
    metrics = "value_error", "entropy"
    follows_updates = False  # each actor's gradient is taken at the weights that it acted with

    def targets(self, rollout: Rollout) -> np.ndarray:
        """G for each step."""
        return self.returns(rollout, rollout.next_values(rollout.values, self.value_of), self.settings.gae_lambda)

    def updates(self, rollout: Rollout | None) -> Iterator[Tensor | None]:
        if rollout is None or not self._suits_kernels(ActorCritic, "losses", "loss"):
            return super().updates(rollout)
        size = self.settings.actors_per_update
        groups = rollout.flat_groups(size, self._checked(self.targets(rollout), rollout))
        if not self._player.state_size:
            return starmap(self._add_gradient, groups)
        memories = [(rollout.states[0, columns], rollout.ended[:, columns]) for columns in rollout.groups(size)]
        return starmap(self._add_gradient, map(operator.add, groups, memories))

    def _add_gradient(
        self, frames: Observations, actions: np.ndarray, returns: np.ndarray, *memory: np.ndarray
    ) -> None:
        """The gradient of `loss`, by kernels. An LSTM's `memory` is the first states and the endings."""
        settings = self.settings
        engine = self.context.engine
        scores, values, _ = engine.unroll(frames, *memory) if memory else engine.forward(frames, record=True)
        scores, values = map(np.array, (scores, values))  # torch may still need the originals
        error, entropy = kernels.actor_critic(
            scores, values, actions, returns, settings.value_weight, settings.entropy_weight,
            settings.probability_floor, settings.probability_offset,
            1.0 if settings.reduction == "sum" else 1 / len(values),
        )  # fmt: skip
        self.record("value_error", error)
        self.record("entropy", entropy)
        engine.backward(scores, values)

    def losses(self, rollout: Rollout) -> Iterator[Tensor]:
        returns = self.network.tensor(self._checked(self.targets(rollout), rollout))
        actions = self.network.tensor(rollout.actions)
        for columns in rollout.groups(self.settings.actors_per_update):
            yield self.loss(rollout.unroll(self.network, columns), actions[:, columns], returns[:, columns])

    def loss(self, outputs: Outputs, actions: Tensor, returns: Tensor) -> Tensor:
        settings = self.settings
        advantages = returns - outputs.values.detach()
        log_probabilities, entropies = self.network.distribution.terms(
            outputs.scores, actions, settings.probability_floor, settings.probability_offset
        )
        errors = squared_error(outputs.values, returns)
        self.record("value_error", errors.detach().mean().item())
        self.record("entropy", entropies.detach().mean().item())
        losses = (errors * settings.value_weight).addcmul(advantages, log_probabilities, value=-1)
        return reduce(losses.sub(entropies, alpha=settings.entropy_weight), settings.reduction)
