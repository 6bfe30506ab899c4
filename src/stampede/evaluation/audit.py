"""Checks games as they are played, by playing every frame again on plain ale-py."""

import numpy as np

from stampede.atari.console import Console
from stampede.atari.oracle import MismatchError, difference, open_ale
from stampede.kernels.protocol import RESET


class Audit:
    """A listener to one console. It shares nothing with it but the seed, the switches and the actions."""

    def __init__(self, console: Console, seed: int) -> None:
        self._console = console
        self._ale = open_ale(console.game.rom, seed)
        self._ale.setMode(int(console.state["mode"]))
        self._ale.setDifficulty(int(console.state["difficulty"]))

    def __call__(self, trace: np.ndarray) -> None:
        for action, reward in trace.tolist():
            if action == RESET:
                self._ale.reset_game()
            elif (theirs := self._ale.act(action)) != reward:
                raise self._mismatch(f"the reward is {reward}, and ale-py gives {theirs}")
        if cause := difference(self._console, self._ale, with_screen=False):
            raise self._mismatch(f"{cause} differs from ale-py's")

    def _mismatch(self, cause: str) -> MismatchError:
        frame = self._ale.getEpisodeFrameNumber()
        return MismatchError(f"At frame {frame:,} of a game of {self._console.game.name}, {cause}.")
