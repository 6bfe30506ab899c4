"""How the emulator's screen becomes a frame.

Every variant is a shade for each palette colour, a maximum over two screens, and a separable resize.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stampede.atari import palette
from stampede.atari.game import Game
from stampede.config.atari import Atari
from stampede.kernels.screen import FLAGS, WIDTH, WORDS, Resize, Views
from stampede.kernels.simd import aligned_zeros


class Taps(NamedTuple):
    """For each output row or column, the sources that it averages."""

    sources: np.ndarray
    weights: np.ndarray

    def padded(self, count: int) -> "Taps":
        padding = (0, 0), (0, count - self.sources.shape[1])
        return Taps(np.pad(self.sources, padding, "edge"), np.pad(self.weights, padding))


def _area(size: int, outputs: int, keep: slice = slice(None)) -> Taps:
    edges = np.arange(outputs + 1)[:, None] * size / outputs
    sources = np.floor(edges[:-1]) + np.arange(math.ceil(size / outputs) + 1)
    overlaps = (np.minimum(sources + 1, edges[1:]) - np.maximum(sources, edges[:-1])).clip(0)
    used = overlaps.max(0) > 1e-9
    return Taps(
        np.ascontiguousarray(sources.clip(0, size - 1)[keep][:, used], np.uint32),
        np.ascontiguousarray(overlaps[keep][:, used] * outputs / size, np.float32),
    )


def _nearest(first: int, size: int, outputs: int) -> Taps:
    sources = first + np.arange(outputs)[:, None] * size // outputs
    return Taps(sources.astype(np.uint32), np.ones((outputs, 1), np.float32))


def _taps(settings: Atari, height: int, width: int) -> tuple[Taps, Taps]:
    match settings.preprocessing:
        case "gray" | "tiles":  # tiles take in the whole screen too
            return _area(height, settings.size), _area(width, settings.size)
        case "crop84":
            return _area(height, 110, slice(26, 110)), _area(width, 84)
        case "pong80":
            return _nearest(35, 158, 80), _nearest(0, width, 80)
        case "diff80":
            return _nearest(35, 160, 80), _nearest(0, width, 80)


def rows_seen(settings: Atari, height: int) -> tuple[float, float]:
    """Where a frame begins and ends on the screen, as shares of its height."""
    sources = _taps(settings, height, 160)[0].sources
    return int(sources.min()) / height, (int(sources.max()) + 1) / height


def resized(grays: np.ndarray, settings: Atari) -> np.ndarray:
    """Gray [image, height, width] screens as frames of the `gray` or `crop84` kind."""
    matrices = []
    for size, taps in zip(grays.shape[1:], _taps(settings, *grays.shape[1:]), strict=True):
        matrices.append(np.zeros((len(taps.sources), size), np.float32))
        np.add.at(matrices[-1], (np.arange(len(taps.sources))[:, None], taps.sources), taps.weights)
    return np.stack([(matrices[0] @ gray @ matrices[1].T + 0.5).astype(np.uint8) for gray in grays])


def screens_pooled(settings: Atari) -> int:
    return 0 if settings.observation == "ram" else 1 if settings.preprocessing == "diff80" else 2


def _resize(shades: np.ndarray, rows: Taps, columns: Taps, **arithmetic: Any) -> Resize:
    """`shades` is [channel, palette index]."""
    count = max(rows.sources.shape[1], columns.sources.shape[1])
    rows, columns = (taps.padded(count) for taps in (rows, columns))
    reach = np.zeros((WIDTH, 64 * WORDS), np.bool_)
    outputs, used = np.nonzero(columns.weights)
    reach[columns.sources[outputs, used], outputs] = True
    bits = np.packbits(reach, axis=1, bitorder="little").view("<i8")
    return Resize(np.pad(shades.astype(np.uint8, order="C"), ((0, 1), (0, 0))), *rows, *columns, bits, **arithmetic)


def resize_for(settings: Atari, game: Game) -> Resize:
    """The two binary variants store 1 as 255, like any other white."""
    is_pal = bool(game.facts["is_pal"])
    shades = palette.grays(is_pal)
    if settings.preprocessing == "pong80":
        shades = 255 * (palette.colours(is_pal) != (144, 72, 17)).any(-1)
    elif settings.preprocessing == "diff80":
        shades = 255 * ~np.isin(palette.colours(is_pal)[:, 0], (144, 109))
    taps = _taps(settings, game.facts["height"], WIDTH)
    return _resize(shades[None], *taps, sums_rows_first=True, rounds_to_even=False, scale=np.float32(1))


def _blocks(size: int, outputs: int) -> Taps:
    sources = np.arange(size, dtype=np.uint32).reshape(outputs, -1)
    return Taps(sources, np.ones(sources.shape, np.float32))


def opencv_resize(game: Game, height: int, width: int, is_gray: bool) -> Resize:
    """OpenCV's INTER_AREA to the last bit, for shrinking. It sums whole blocks of pixels in a way of their own."""
    is_pal = bool(game.facts["is_pal"])
    shades = palette.grays(is_pal)[None] if is_gray else palette.colours(is_pal).T
    sizes = (game.facts["height"], height), (WIDTH, width)
    if any(size % outputs for size, outputs in sizes):
        taps = (_area(*pair) for pair in sizes)
        return _resize(shades, *taps, sums_rows_first=False, rounds_to_even=True, scale=np.float32(1))
    rows, columns = (_blocks(*pair) for pair in sizes)
    block = rows.sources.shape[1], columns.sources.shape[1]
    if block == (2, 2):
        rows = rows._replace(weights=rows.weights / 4)
    scale = np.float32(1) / np.float32(math.prod(block))
    return _resize(shades, rows, columns, sums_rows_first=False, rounds_to_even=block != (2, 2), scale=scale)


def new_views(count: int, frame_bytes: int, game: Game) -> Views:
    height = game.facts["height"]
    flags = np.zeros((count, FLAGS), np.bool_)
    flags[:, :2] = True  # nothing has been captured
    return Views(
        screens=aligned_zeros(count * 2 * height * WIDTH // 4).view(np.uint8).reshape(count, 2, -1),
        changed=np.zeros((count, height, WORDS), np.int64),
        pooled=np.zeros((count, height * WIDTH), np.uint8),
        frames=np.zeros((count, frame_bytes), np.uint8),
        flags=flags,
    )
