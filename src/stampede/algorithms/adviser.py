"""A frozen policy that guides actors, by advice and by look-back shaping (de la Cruz et al. 2018)."""

from dataclasses import dataclass

import numpy as np

from stampede.config.guidance import Advising
from stampede.frames import Observations
from stampede.networks.engine import Player
from stampede.util.counters import Counters

METRICS = "psi", "adviser_confidence", "advice_count", "shaping_count"

_LEAST_PSI = 0.001
_POTENTIAL = 0.001  # φ of an action that the adviser is confident of
_LOOK_BACK = 0.85  # the discount in F


def psi(settings: Advising, steps: int) -> float:
    """The chance that an actor asks for advice."""
    chance = settings.decay**steps
    return chance if settings.decay and chance > _LEAST_PSI else 0.0


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


@dataclass
class Adviser:
    """Serves one group of actors. `advise` comes before each step, and `bonuses` after it."""

    model: Player
    settings: Advising
    noop: int | None
    actors: int
    random: np.random.Generator
    counters: Counters

    def __post_init__(self) -> None:
        self.potentials = np.zeros(self.actors)  # φ_{t−1}
        self._approved = np.zeros(self.actors, np.bool_)

    def advise(
        self, observations: Observations, scores: np.ndarray, actions: np.ndarray, log_probabilities: np.ndarray
    ) -> None:
        """Replace some of the actions. They count as the agent's own, with the chance that it gave them."""
        settings = self.settings
        rows = np.arange(len(actions))
        chance = psi(settings, self.counters.steps)
        self.counters.metrics.record("psi", chance)
        if not chance and not settings.shaping_factor:
            return
        probabilities = np.exp(_log_softmax(self.model.predict(observations)[0]))
        self.counters.metrics.record("adviser_confidence", float(probabilities.max(1).mean()))
        confident = probabilities >= settings.confidence
        best = probabilities.argmax(1)
        if self.noop is not None and not settings.noop:
            confident[:, self.noop] = False
        advised = (self.random.random(len(actions)) < chance) & confident[rows, best]
        if advised.any():
            actions[advised] = best[advised]
            log_probabilities[advised] = _log_softmax(scores)[rows, best][advised]
            self.counters.metrics.record("advice_count", int(advised.sum()))
        self._approved = confident[rows, actions] & (settings.shaping_factor > 0)

    def bonuses(self, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """F_t = φ_t/discount − φ_{t−1}, and 0 on terminal or rewarded steps."""
        potentials = _POTENTIAL * self._approved
        bonuses = np.where(terminated | (rewards != 0), 0.0, potentials / _LOOK_BACK - self.potentials)
        self.potentials = np.where(terminated | truncated, 0.0, potentials)
        self.counters.metrics.record("shaping_count", int(np.count_nonzero(bonuses)))
        return self.settings.shaping_factor * bonuses
