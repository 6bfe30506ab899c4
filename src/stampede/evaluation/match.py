"""Whole games played for their raw scores."""

import math
from collections.abc import Iterator

import numpy as np

from stampede.config.exploration import Selection
from stampede.envs.task import Task
from stampede.envs.vector import Driver
from stampede.evaluation.scores import Evaluation
from stampede.frames import Frames
from stampede.networks.engine import Player

_GAMES_AT_ONCE = 4


class Match:
    """Plays `games` games or, if `steps` is above 0, that many steps and at least one game.

    Every game that starts under a game budget is finished, so short games are not favoured.
    """

    def __init__(
        self,
        network: Player,
        task: Task,
        selection: Selection,
        seed: np.random.SeedSequence,
        games: int,
        steps: int,
        at_once: int = _GAMES_AT_ONCE,
    ) -> None:
        acting, *seeds = seed.spawn(1 + (1 if steps else min(games, at_once, _GAMES_AT_ONCE)))
        envs, self.env_spec = task.open(seeds, network.background)
        self._driver = Driver(envs, network.state_size, math.inf if steps else games - len(seeds))
        self.games = self._driver.games
        self._network = network
        self._selection = selection
        self._random = np.random.default_rng(acting)
        self._step_budget = steps
        self._steps = 0
        self._chosen_total = 0.0

    @property
    def mean_score_of_choices(self) -> float:
        """For a Q network, the mean Q of the actions taken."""
        return self._chosen_total / self._steps

    def play(self) -> Iterator[object]:
        """Yields after each step."""
        return self._driver.play(self._act)

    def _act(self, frames: Frames, states: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.games and 0 < self._step_budget <= self._steps:
            return None
        scores, _, states = self._network.predict(frames, states)
        epsilons = np.full(len(scores), self._selection.epsilon)
        actions, _ = self._network.distribution.sample(
            scores, self._selection.actions == "greedy", epsilons, self._random
        )
        self._steps += len(actions)
        if actions.ndim == 1:
            self._chosen_total += float(scores[np.arange(len(actions)), actions].sum())
        return actions, states

    def result(self) -> Evaluation:
        truncated = sum(game.truncated for game in self.games)
        return Evaluation.of([game.score for game in self.games], truncated, self.env_spec, self._selection, None)

    def close(self) -> None:
        self._driver.envs.close()
