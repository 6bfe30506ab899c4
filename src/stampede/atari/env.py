"""ale-py's Gymnasium environment, with Stampede's console in it."""

from typing import Any

import ale_py
import numpy as np
from gymnasium.utils import seeding

from stampede.atari.console import Console
from stampede.atari.loading import load_game
from stampede.util.errors import InputError


class AtariEnv(ale_py.AtariEnv):
    # `gymnasium.make` adds a window of its own for render_mode="human".
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, game: str, **keywords: Any) -> None:
        if keywords.get("sound_obs"):
            raise InputError("Stampede's emulator has no sound, so sound_obs needs ale-py's own environment.")
        if keywords.get("render_mode") == "human":
            raise InputError('For render_mode="human", make the environment with gymnasium.make.')
        stickiness = keywords.get("repeat_action_probability", 0.25)
        self._console = Console(load_game(game), 0, stickiness, keywords.get("max_num_frames_per_episode") or 0)
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or it would print its own greeting
        super().__init__(game, **keywords)

    def seed_game(self, seed: int | None = None) -> tuple[int, int]:
        own_seed, self._console_seed = np.random.SeedSequence(seed).generate_state(2)
        self._np_random, _ = seeding.np_random(int(own_seed))
        return own_seed, self._console_seed

    def load_game(self) -> None:
        self.ale = self._console
        self.ale.reload(int(self._console_seed))
        if self._game_mode is not None:
            self.ale.setMode(self._game_mode)
        if self._game_difficulty is not None:
            self.ale.setDifficulty(self._game_difficulty)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        """One compiled call, which draws only the last frame."""
        if self.continuous:
            return super().step(action)
        skip = self._frameskip
        frames = skip if isinstance(skip, int) else int(self.np_random.integers(*skip))
        console = self._console
        reward = console.play(self._action_set[action].value, frames, draws=self._obs_type != "ram")
        terminated = console.game_over(with_truncation=False)
        return self._get_obs(), float(reward), terminated, console.game_truncated(), self._get_info()
