"""Atari games under Stampede's protocols, for loops that are written against Gymnasium."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space
from pydantic import Field

from stampede.config.base import Integer, Section
from stampede.config.games import find_game
from stampede.config.layers import atari_rules
from stampede.envs.spec import EnvSpec
from stampede.envs.task import Task, describe_game, unknown_environment
from stampede.envs.vector import VectorEnv
from stampede.util.errors import InputError


def _spaces(spec: EnvSpec) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Discrete]:
    least = min(spec.actions)
    actions = gymnasium.spaces.Discrete(max(spec.actions) + 1 - least, start=least)
    return gymnasium.spaces.Box(0, 255, spec.encoding.shape, np.uint8), actions


def _indices(spec: EnvSpec, actions: Any) -> np.ndarray:
    matches = np.asarray(actions)[..., None] == spec.actions
    if not matches.any(-1).all():
        raise InputError(f"These rules allow the actions {spec.actions}, not {actions}.")
    return matches.argmax(-1)


class AtariView(gymnasium.Env):
    """Observations are stacks of frames, and actions are those that `Policy.act` returns. Rewards are raw.

    In `training`, a lost life may end an episode. The next reset then goes on with the same game.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, task: Task, spec: EnvSpec, training: bool = False) -> None:
        self._task = task
        self._spec = spec
        self._training = training
        self._game = task.make(np.random.SeedSequence(), training)
        self._goes_on = False
        self.observation_space, self.action_space = _spaces(spec)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._game.close()
            self._game = self._task.make(np.random.SeedSequence(seed), self._training)
        if seed is not None or not self._goes_on:
            self._game.reset()
        self._goes_on = False
        return self._game.observation.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        step = self._game.step(int(_indices(self._spec, action)))
        self._goes_on = step.terminated and not step.game_over
        info = {"game_over": step.game_over, "score": self._game.score}
        return self._game.observation.copy(), float(step.reward), step.terminated, step.truncated, info

    def render(self) -> Any:
        return self._game.picture()

    def close(self) -> None:
        self._game.close()


class AtariVectorView(gymnasium.vector.VectorEnv):
    """`AtariView`s side by side. A game that ends starts again in the same step."""

    metadata = {"render_modes": ["rgb_array"], "autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, task: Task, spec: EnvSpec, training: bool, count: int) -> None:
        self._task = task
        self._spec = spec
        self._training = training
        self._games: VectorEnv | None = None
        self.num_envs = count
        self.single_observation_space, self.single_action_space = _spaces(spec)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

    @property
    def _started(self) -> VectorEnv:
        if self._games is None:
            raise InputError("Call reset first.")
        return self._games

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise InputError(f"This environment resets all of its games at once, and takes no {', '.join(options)}.")
        super().reset(seed=seed)
        seeds = np.random.SeedSequence(self.np_random.integers(2**63)).spawn(self.num_envs)
        self._games, _ = self._task.open(seeds, training=self._training)
        return np.asarray(self._games.frames), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        games = self._started
        has_ended = games.step(_indices(self._spec, actions))
        observations = np.asarray(games.frames)
        info = {"game_over": games.game_over.copy(), "score": games.outcomes["score"].copy()}
        if has_ended:
            info["final_obs"] = observations.copy()
            info["final_obs"][games.game_over] = games.finals[games.game_over]
            info["_final_obs"] = games.terminated | games.truncated
        return observations, games.rewards.copy(), games.terminated.copy(), games.truncated.copy(), info

    def render(self) -> Any:
        return tuple(self._started.picture(index) for index in range(self.num_envs))


class _Request(Section):
    num_envs: Integer | None = Field(ge=1, le=65_536)


def make_env(
    game: str,
    *,
    protocol: str | None = None,
    num_envs: int | None = None,
    training: bool = True,
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """The Atari game that `train` plays, as a Gymnasium environment. Rewards are raw. It does not import torch.

    `info["game_over"]` tells the end of a game from a lost life, and `info["score"]` is that game's raw score so far.

    Args:
        game: its name or id.
        protocol: `classic`, `machado`, `dopamine` or `atari100k`.
        num_envs: with a number, a vector environment that resets in the same step.
        training: whether a lost life ends an episode, where the protocol says so.
        settings: `atari` settings, as in `{"atari.size": 64}`.
    """
    count = _Request.read({"num_envs": num_envs}).num_envs
    if find_game(game) is None:
        raise InputError(f"{unknown_environment(game)} make_env makes Atari games.")
    task = Task.find(game, atari_rules(game, protocol, settings or {}))
    assert task.atari is not None
    spec = describe_game(task.name, task.atari)
    return AtariView(task, spec, training) if count is None else AtariVectorView(task, spec, training, count)
