"""Several consoles with the same game, side by side in memory so that one kernel can play them all."""

from collections.abc import Sequence

import numpy as np

from stampede.atari.console import Console, allocate
from stampede.atari.game import Game
from stampede.atari.state import CONSOLE, SCREEN_BYTES
from stampede.kernels.consoles import Consoles

_FIELDS = ["over", "lives_left", "newest", "frame_number", "episode_frame_number"]


def open_consoles(game: Game, seeds: Sequence[int], stickiness: float = 0.0) -> tuple[list[Console], Consoles]:
    """The objects, and the same consoles as kernels see them."""
    memory = allocate(len(seeds))
    consoles = [Console(game, seed, stickiness, memory=memory[index : index + 1]) for index, seed in enumerate(seeds)]
    rows = memory.view(np.uint8).reshape(len(seeds), -1)
    screens = CONSOLE.fields["screens"][1]  # type: ignore[index]
    return consoles, Consoles(
        rows, memory[_FIELDS], screens, SCREEN_BYTES, *map(game.address, ("act", "reset", "show"))
    )
