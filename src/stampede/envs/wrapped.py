"""An Atari game behind the user's Gymnasium wrappers, which see single frames. Stacking comes after them."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from stampede.atari.play import ACTION_NAMES
from stampede.envs.atari import AtariEnvironment
from stampede.envs.base import Step
from stampede.envs.gym import GymnasiumEnvironment
from stampede.envs.scoring import Wrapper
from stampede.envs.spaces import Encoding
from stampede.util.errors import InputError


class AtariFrames(gymnasium.Env):
    """It has what wrappers look for in ale-py's own environment: `ale`, `get_action_meanings` and `info["lives"]`."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: AtariEnvironment) -> None:
        self._game = game
        self.ale = game.emulator
        self.observation_space = gymnasium.spaces.Box(0, 255, game.stack.shape[1:], np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(game.actions))

    def get_action_meanings(self) -> list[str]:
        return [ACTION_NAMES[code] for code in self._game.actions]

    def _info(self) -> dict[str, Any]:
        return {"lives": self._game.lives, "episode_frame_number": self._game.frame_count}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.reset()
        return self._game.stack[-1].copy(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        step = self._game.step(int(action))
        return self._game.stack[-1].copy(), step.reward, step.terminated, step.truncated, self._info()

    def render(self) -> Any:
        return self._game.picture()


class WrappedAtari(GymnasiumEnvironment):
    """Its score and lives are the emulator's, whatever the wrappers do."""

    def __init__(
        self,
        game: AtariEnvironment,
        seed: np.random.SeedSequence,
        training: bool,
        wrappers: Sequence[Wrapper],
        is_masked: bool | None = None,
    ) -> None:
        """`game` must not end an episode at a lost life."""
        rom = game.emulator.game.name
        self.settings = settings = game.settings
        self.step_cap = settings.frame_cap
        self._game = game
        self._ends_with_life = training and settings.life_loss
        super().__init__(rom, AtariFrames(self._game), seed, wrappers, None, is_masked)
        if self.action_space is not None:
            raise InputError(f"The wrappers give '{rom}' {self.action_space.kind} actions. Leave them as one choice.")
        space = self._env.observation_space
        shape = self._game.stack.shape[1:]
        if not isinstance(space, gymnasium.spaces.Box) or (space.dtype, len(space.shape)) != (np.uint8, len(shape)):
            raise InputError(
                f"The wrappers turn a frame of '{rom}' from bytes of shape {shape} into {str(space)[:100]}. "
                "Leave it as bytes with as many axes, because Stampede stacks and scales frames itself."
            )
        kind: Any = "image" if len(shape) == 2 else "vector"
        self.encoding = Encoding(kind=kind, shape=[1] * (len(shape) - 1) + list(space.shape), is_bytes=True)
        self._stack = np.zeros((settings.stack, *space.shape), np.uint8)
        self.observation = self._stack.reshape(-1) if kind == "vector" else self._stack

    @property
    def frames_played(self) -> int:
        return self._game.steps * self.settings.skip

    def _observe(self, encoded: np.ndarray, starts_game: bool) -> None:
        if starts_game:
            self._stack[:] = 0 if self.settings.zero_fill else encoded
            assert self._meter is not None
            self.score = self._meter.score = self._game.score  # the no-ops may have scored
        self._stack[:-1] = self._stack[1:]
        self._stack[-1:] = encoded

    def step(self, action: int) -> Step:
        lives = self._game.lives
        step = super().step(action)
        if self._ends_with_life and self._game.lives < lives and self._next_game is None:
            return step._replace(terminated=True, truncated=False)
        return step

    def get_state(self, whole: bool = True) -> None:
        return None
