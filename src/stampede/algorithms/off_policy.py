"""Actor-critic updates on steps that the run's actors did not play."""

import dataclasses

import numpy as np

from stampede.algorithms.actor_critic import ActorCritic, LossSettings
from stampede.algorithms.base import Algorithm
from stampede.frames import Observations
from stampede.ops.returns import Bellman
from stampede.optim.learner import Learner

_CHUNK = 256  # steps in one pass, so that a long rollout needs no more memory than a short one


class OffPolicyUpdater:
    """Takes the loss settings of the run's algorithm, or a mean with its weights if it is PPO."""

    def __init__(self, algorithm: Algorithm, learner: Learner, entropy_weight: float | None = None) -> None:
        self._algorithm = algorithm
        self._own = {} if entropy_weight is None else {"entropy_weight": entropy_weight}
        unrecorded = dataclasses.replace(algorithm.context, record=lambda name, value: None)
        self._critic = ActorCritic(LossSettings(), unrecorded)
        self.learner = learner
        self.config = algorithm.context.config

    @property
    def bellman(self) -> Bellman:
        return self._algorithm.bellman

    def update(self, observations: Observations, actions: np.ndarray, returns: np.ndarray) -> None:
        """One update on all the steps."""
        network = self.learner.network
        present = self._algorithm.settings.model_dump(include=set(LossSettings.model_fields))
        self._critic.settings = LossSettings(**{"reduction": "mean"} | present | self._own)
        for begin in range(0, len(actions), _CHUNK):
            part = slice(begin, begin + _CHUNK)
            outputs = network(network.inputs(observations[part]))
            loss = self._critic.loss(outputs, network.tensor(actions[part]), network.tensor(returns[part]))
            if self._critic.settings.reduction == "mean":
                loss = loss * (len(actions[part]) / len(actions))
            if part.stop < len(actions):
                loss.backward()
            else:
                self.learner.apply(loss, follow=True)
