"""ale-py, which supplies the ROMs and is the standard that the emulator is held to."""

from pathlib import Path
from typing import Any

import ale_py
import numpy as np
from ale_py import roms

from stampede.util.errors import InputError, TrainingError, suggest
from stampede.util.roms import games


class MismatchError(TrainingError):
    """Stampede's emulator and ale-py have played the same actions differently."""


def rom_path(name: str) -> Path:
    if name not in games():
        raise InputError(f"There is no one-player game '{str(name)[:100]}'.{suggest(str(name), games())}")
    return Path(roms.get_rom_path(name))


def open_ale(rom: Path, seed: int = 0, stickiness: float = 0.0) -> Any:
    """One frame to an action, and no cap."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", seed)
    ale.setFloat("repeat_action_probability", stickiness)
    ale.loadROM(rom)
    return ale


def difference(ours: Any, theirs: Any, with_screen: bool = True) -> str | None:
    """The first thing in which two consoles differ."""
    readings = "getRAM", "lives", "game_over", "getEpisodeFrameNumber", *["getScreen"] * with_screen
    return next((name for name in readings if not np.array_equal(getattr(ours, name)(), getattr(theirs, name)())), None)


def lockstep(ours: Any, theirs: Any, frames: int, seed: int = 0, longest_game: int = 108_000) -> None:
    """Play the same random actions on both, through resets, and raise at the first difference.

    Screens are compared after a random half of the frames, since those that nobody looks at are not drawn.
    """
    random = np.random.default_rng(seed)
    action = 0
    played = longest_game
    for frame, (change, look) in enumerate(random.random((frames, 2)).tolist()):
        if theirs.game_over() or played == longest_game:
            ours.reset_game()
            theirs.reset_game()
            played = 0
            cause = difference(ours, theirs)
        else:
            action = int(random.integers(18)) if change < 0.15 else action
            is_equal = ours.play(action, draws=look < 0.4) == theirs.act(action)
            played += 1
            cause = difference(ours, theirs, look < 0.5) if is_equal else "the reward"
        if cause:
            raise MismatchError(
                f"In {ours.game.name}, {cause} differs from ale-py's at frame {frame:,} of random play."
            )
