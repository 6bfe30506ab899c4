"""What the kernels need to turn a game's screens into colour tiles."""

import numpy as np

from stampede.atari.background import background
from stampede.kernels.screen import WIDTH
from stampede.kernels.tiles import CELLS, COLOURS, COLOURS_IN_A_CELL, COMMON, Tiling

# Stored policies depend on these.
_LARGE_AREA = 0.1  # of the screen
_PROBES = 48


def area_probes(ground: np.ndarray) -> np.ndarray:
    """`Tiling.probes`. Steps of the golden ratio do not fall in with the screen's rows or patterns."""
    colours = np.flatnonzero(np.bincount(ground) >= _LARGE_AREA * len(ground))
    shares = np.arange(_PROBES) * (1 + 5**0.5) / 2 % 1
    areas = (np.flatnonzero(ground == colour) for colour in colours)
    return np.array([area[(shares * len(area)).astype(int)] for area in areas], np.uint16).reshape(-1, _PROBES)


def new_tiling(count: int, rom: str | None) -> Tiling:
    """For so many games of a ROM. Without one, it tells the kernels that frames are not tiles."""
    count *= rom is not None
    ground = np.zeros(0, np.uint8) if rom is None else background(rom)
    probes = area_probes(ground)
    return Tiling(
        background=ground,
        probes=probes,
        area_colours=np.tile(ground[probes[:, 0]], (count, 2, 1)),
        grounds=np.tile(ground, (count, 1)),
        cells=np.zeros((count, CELLS, CELLS), np.int64),
        filled=np.zeros((count, CELLS), np.int64),
        line=np.zeros(WIDTH, np.uint8),
        moved=np.zeros(CELLS * CELLS * COLOURS_IN_A_CELL, np.uint32),
        still=np.zeros(CELLS * CELLS * COLOURS_IN_A_CELL, np.uint32),
        counts=np.zeros(COLOURS, np.int64),
    )


def restore_cells(tiling: Tiling, index: int, frame: np.ndarray) -> None:
    """The newest frame tells what the next one is compared with."""
    tiling.cells[index] = 0
    cells = tiling.cells[index].view(np.uint8).reshape(CELLS, CELLS, COLOURS_IN_A_CELL, 2)
    for row, column, colour, value in frame[frame[:, 3] != 0].tolist():
        cell = cells[row, column]
        cell[np.count_nonzero(cell[:, 1])] = colour, value % COMMON
    tiling.filled[index] = (tiling.cells[index] != 0) @ (1 << np.arange(CELLS))
