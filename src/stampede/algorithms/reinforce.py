"""REINFORCE (Williams 1992) on whole episodes, with returns standardised within each:

G_t = r_t + γ·G_{t+1}        Ĝ = (G − mean)/(std + 1e-8)        L = −Σ Ĝ_t·log π(a_t|s_t)
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from stampede.algorithms.base import Algorithm, Context
from stampede.algorithms.rollout import Rollout
from stampede.config.base import Count, Section
from stampede.config.schema import Config
from stampede.ops.returns import discounted_sums

_STEPS_AT_ONCE = 512  # an episode can be too long to hold as floats


class ReinforceSettings(Section):
    episodes: Count = 10
    """N, the episodes whose gradients make one update."""
    restart_at_reward: bool = False
    """Every nonzero reward ends a return, as a point in Pong does."""
    reduction: Literal["sum"] = "sum"
    """How the steps of an update combine."""


class Reinforce(Algorithm):
    Settings = ReinforceSettings
    head = "policy"
    takes_any_actions = True
    metrics = ("entropy",)
    keeps_weights = True

    def __init__(self, settings: ReinforceSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self._gradients = [torch.zeros_like(parameter) for parameter in self._trained]
        self._episodes = 0
        self._unfinished: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)

    @classmethod
    def validate(cls, settings: Any, config: Config) -> str | None:
        return "episodes are kept without their recurrent state; set network.lstm=0" if config.network.lstm else None

    def losses(self, rollout: Rollout) -> Iterator[Tensor]:
        actors = rollout.actors[0].tolist()
        rewards = self.rewards(rollout)
        ended = rollout.ended
        for place in np.ndindex(ended.shape):
            actor = actors[place[1]]
            if rollout.firsts[place]:  # a resumed run may have had to start new games
                self._unfinished.pop(actor, None)
            self._unfinished[actor].append((rollout.observations[place].copy(), rollout.actions[place], rewards[place]))
            if ended[place]:
                self._add_episode(*map(np.array, zip(*self._unfinished.pop(actor), strict=True)))
                if self._episodes == self.settings.episodes:
                    yield self._summed_loss()

    def advantages(self, rewards: np.ndarray) -> np.ndarray:
        restarts = (rewards != 0) & self.settings.restart_at_reward
        returns = discounted_sums(rewards, self.bellman.discounts(restarts))
        return ((returns - returns.mean()) / (returns.std() + 1e-8)).astype(np.float32)

    def _add_episode(self, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        advantages = self.advantages(rewards)
        for begin in range(0, len(actions), _STEPS_AT_ONCE):
            part = slice(begin, begin + _STEPS_AT_ONCE)
            scores = self.network(self.network.inputs(observations[part])).scores
            log_probabilities, entropies = self.network.distribution.terms(scores, self.network.tensor(actions[part]))
            self.record("entropy", entropies.detach().mean().item())
            (-self.network.tensor(advantages[part]) @ log_probabilities).backward()
        # Other roles may update in between, and must not take this gradient with them.
        for total, parameter in zip(self._gradients, self._trained, strict=True):
            assert parameter.grad is not None
            total += parameter.grad
            parameter.grad.zero_()
        self._episodes += 1

    def _summed_loss(self) -> Tensor:
        """A loss whose gradient is the sum of the episodes' gradients."""
        terms = [(parameter * total).sum() for parameter, total in zip(self._trained, self._gradients, strict=True)]
        self._gradients = [torch.zeros_like(total) for total in self._gradients]
        self._episodes = 0
        return torch.stack(terms).sum()

    def state(self) -> dict[str, Any]:
        unfinished = {
            str(actor): [*map(np.array, zip(*steps, strict=True))] for actor, steps in self._unfinished.items()
        }
        gradients = [total.numpy(force=True) for total in self._gradients]
        return {"episodes": self._episodes, "gradients": gradients, "unfinished": unfinished}

    def load_state(self, state: dict[str, Any]) -> None:
        self._episodes = state["episodes"]
        self._gradients = [self.network.tensor(total.copy()) for total in state["gradients"]]
        for actor, columns in state["unfinished"].items():
            self._unfinished[int(actor)] = list(zip(*columns, strict=True))
