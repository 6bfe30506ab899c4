"""ale-py's settings: what each does to the time of a frame, and whether the game stays the same.

Under a sampling profiler, such as `perf record`, `--only default` shows where a frame's time goes.
"""

import argparse
import time
import zlib

import ale_py
import numpy as np
from ale_py import roms
from common import header, row

SETTINGS = {
    "default": {},
    "frame_skip=4": {"frame_skip": 4},
    "cpu=high": {"cpu": "high"},
    "color_averaging": {"color_averaging": True},
}


class Player:
    """Plays given actions, and keeps checksums of the memory and of the screen after each step."""

    def __init__(self, game: str, settings: dict) -> None:
        self.emulator, self.calls = ale_py.ALEInterface(), 4 // settings.get("frame_skip", 1)
        setters = {bool: "setBool", int: "setInt", float: "setFloat", str: "setString"}
        for key, value in {"random_seed": 0, "repeat_action_probability": 0.0, **settings}.items():
            getattr(self.emulator, setters[type(value)])(key, value)
        self.emulator.loadROM(str(roms.get_rom_path(game)))
        self.actions = [action.value for action in self.emulator.getMinimalActionSet()]
        self.seconds, self.memory, self.screen = 0.0, 0, 0

    def play(self, draws: list[float]) -> None:
        for draw in draws:
            start, action = time.perf_counter(), self.actions[int(draw * len(self.actions))]
            for _ in range(self.calls):
                self.emulator.act(action)
            self.seconds += time.perf_counter() - start
            self.memory = zlib.crc32(self.emulator.getRAM(), self.memory)
            self.screen = zlib.crc32(self.emulator.getScreen(), self.screen)
            if self.emulator.game_over():
                self.emulator.reset_game()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=["pong", "breakout", "space_invaders"])
    parser.add_argument("--only", choices=SETTINGS, nargs="+", default=list(SETTINGS))
    options = parser.parse_args()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    header("Game", "Setting", "Time ÷ the first", "Same memory", "Same screens")
    for game in options.games:
        players = [Player(game, SETTINGS[name]) for name in options.only]
        for draws in np.random.default_rng(0).random((30, 50)).tolist():  # in turns, as the machine's speed drifts
            for player in players:
                player.play(draws)
        for name, player in zip(options.only, players, strict=True):
            alike = player.memory == players[0].memory, player.screen == players[0].screen
            row(game, name, f"{player.seconds / players[0].seconds:.2f}", *("yes" if same else "no" for same in alike))


if __name__ == "__main__":
    main()
