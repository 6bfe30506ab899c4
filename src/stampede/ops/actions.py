"""Each actor's ε, drawn from a mixture of linear schedules (Mnih et al. 2016)."""

import numpy as np

from stampede.config.exploration import Exploration, parse_mixture
from stampede.config.schedule import Position
from stampede.kernels.heads import hold, select

_LOW_VALUE_SHARE = 0.2
_LONGEST_WAIT = 10  # times a schedule's length, since some rewards come only with a steady policy


def select_actions(
    scores: np.ndarray, greedy: bool, epsilons: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An action for each row, and the log of the chance that it had. Greedy ties break uniformly."""
    rows, count = scores.shape
    actions = np.empty(rows, np.int64)
    log_probabilities = np.empty(rows, np.float32)
    draws = random.random((rows,))
    select(np.ascontiguousarray(scores), greedy, epsilons, draws, np.empty(count), actions, log_probabilities)
    return actions, log_probabilities


def paced_steps(steps: int, rewards: int, steps_per_reward: int) -> int:
    """How far ε's schedules have come. An agent that stops exploring before it has seen rewards never learns."""
    return min(steps, max(rewards * steps_per_reward, steps // _LONGEST_WAIT))


class Explorer:
    def __init__(self, settings: Exploration, actors: int, random: np.random.Generator) -> None:
        self._components = parse_mixture(settings.mixture or "1:0:0:1")
        probabilities = np.array([component.probability for component in self._components])
        self._probabilities = probabilities / probabilities.sum()
        self._redraws = settings.redraw and len(self._components) > 1
        self._random = random
        self.schedules = self._draw(actors)
        self._low_value_epsilon = settings.low_value_epsilon
        self.longest_hold = settings.longest_hold
        self.holds = np.zeros((2, actors), np.int64)  # each one's action, and the steps left of it

    def _draw(self, count: int) -> np.ndarray:
        return self._random.choice(len(self._probabilities), count, p=self._probabilities)

    def epsilons(self, position: Position) -> np.ndarray:
        return np.array([component.epsilon.at(position) for component in self._components])[self.schedules]

    def raised_where_low(self, epsilons: np.ndarray, values: np.ndarray) -> np.ndarray:
        """An actor that expects little has least to lose by exploring, and most to find."""
        if not self._low_value_epsilon:
            return epsilons
        lowest = values.argsort(kind="stable")[: int(_LOW_VALUE_SHARE * len(values))]
        raised = epsilons.copy()
        raised[lowest] = np.maximum(epsilons[lowest], self._low_value_epsilon)
        return raised

    def hold(self, actions: np.ndarray, epsilons: np.ndarray, count: int) -> None:
        """Replace greedy actions by uniform ones that last (Dabney et al. 2021)."""
        hold(self._random.random((len(actions), 3)), epsilons, count, self.longest_hold, self.holds, actions)

    def episode_ended(self, actor: int) -> None:
        self.holds[1, actor] = 0
        if self._redraws:
            self.schedules[actor] = self._draw(1)[0]
