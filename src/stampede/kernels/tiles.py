"""Colour tiles: a screen as a list of the colours that lie in each of 40 × 40 cells, apart from the background's.

A feature is four bytes: the cell's row and column, the colour, and a sum. That is the pixels that the colour covers
there, plus COMMON for each of 24, 96 and 384 that the colour's features in the frame exceed, plus STILL if the last
frame had just as many pixels. Those that moved come first. Only cells whose pixels changed are counted again.

The background follows the game's colours. Where most of a large area has taken on one other colour, as in a flash or a
new level, that colour is the area's background. Its first pixel keeps the usual one, so that the change still shows.

It shares `screen.Views`. There `pooled` is the foreground of both screens, since sprites flicker.
"""

from typing import NamedTuple

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import copy
from stampede.kernels.screen import KEEPS, STALE, WIDTH, WORDS, Views, chunk_start
from stampede.kernels.simd import STRIP_ROWS, count_bits, differing_fours, equal_in_strip, lowest_bit

CELLS = 40
COLOURS = 128
COLOURS_IN_A_CELL = 4  # any further ones are left out
MOST_FEATURES = 4096  # beyond them, still features are left out first
FEATURE_BYTES = 4
COMMON = 32
STILL = 128
NOTHING = 255  # in the foreground

_CELL_WIDTH = WIDTH // CELLS
_PAIR_BITS = 16  # a colour and its pixels
_PAIR = 2**_PAIR_BITS - 1


class Tiling(NamedTuple):
    background: np.ndarray  # uint8 [pixel]: the usual palette index. Empty where frames are not tiles
    probes: np.ndarray  # uint16 [area, probe]: pixels that are spread over each large area, from its first on
    area_colours: np.ndarray  # uint8 [view, slot, area]: in each of the two screens
    grounds: np.ndarray  # uint8 [view, pixel]: the background in the last screen's colours
    cells: np.ndarray  # int64 [view, row, column]: the bytes (colour, pixels) of each feature, and then zeros
    filled: np.ndarray  # int64 [view, row]: a bit for each cell that has features
    line: np.ndarray  # uint8 [pixel]: scratch space, as is all the rest
    moved: np.ndarray  # uint32 [feature]: its four bytes, with room for full cells everywhere
    still: np.ndarray
    counts: np.ndarray  # int64 [colour]


@inlined
def _area_colour(screen: np.ndarray, probes: np.ndarray, usual: int) -> int:
    """The colour of over three fifths of the probes, by Boyer and Moore's vote, or else the usual one."""
    leader = usual
    lead = 0
    for pixel in probes:
        leader = leader if lead else screen[pixel]
        lead += 1 if screen[pixel] == leader else -1
    votes = 0
    for pixel in probes:
        votes += screen[pixel] == leader
    return leader if 5 * votes > 3 * len(probes) else usual


@inlined
def _follow_colours(tiling: Tiling, views: Views, view: int) -> int:
    """Bring the view's background up to date. Return the slot of the earlier screen, or 0 if that is of no use."""
    colours = tiling.area_colours[view]
    ground = tiling.grounds[view]
    background = tiling.background
    earlier = 0 if views.flags[view, 1] else 1
    are_alike = True
    for area, probes in enumerate(tiling.probes):
        usual = background[probes[0]]
        now = _area_colour(views.screens[view, 0], probes, usual)
        before = _area_colour(views.screens[view, earlier], probes, usual)
        if now != colours[0, area]:
            for pixel in range(len(ground)):
                ground[pixel] = np.uint8(now) if background[pixel] == usual else ground[pixel]
            ground[probes[0]] = usual
        views.flags[view, STALE] |= (now != colours[0, area]) | (before != colours[1, area])
        colours[0, area] = now
        colours[1, area] = before
        are_alike &= now == before
    return earlier if are_alike else 0


@inlined
def _merge_row(tiling: Tiling, views: Views, view: int, slot: int, row: int) -> int:
    """Bring a row of the foreground up to date. Return a bit for each cell in which it changed."""
    start = row * WIDTH
    last = views.screens[view, 0, start : start + WIDTH]
    earlier = views.screens[view, slot, start : start + WIDTH]
    ground = tiling.grounds[view, start : start + WIDTH]
    kept = views.pooled[view, start : start + WIDTH]
    line = tiling.line
    for x in range(WIDTH):
        # Without the casts, numba would join a signed and an unsigned branch as floats.
        behind = np.uint8(earlier[x] >> 1) if earlier[x] != ground[x] else np.uint8(NOTHING)
        line[x] = np.uint8(last[x] >> 1) if last[x] != ground[x] else behind
    cells = 0
    for word in range(WORDS):
        cells |= differing_fours(line, chunk_start(word), kept, chunk_start(word)) << chunk_start(word) // _CELL_WIDTH
    for x in range(WIDTH):
        kept[x] = line[x]
    return cells


@inlined
def _count(foreground: np.ndarray, top: int, bottom: int, column: int) -> int:
    """A cell, as in `Tiling.cells`. Its colours come in the order of their first pixels."""
    first = min(top, len(foreground) // WIDTH - STRIP_ROWS)  # the strip stays on the screen
    start = first * WIDTH + column * _CELL_WIDTH
    remaining = (1 << _CELL_WIDTH * (bottom - first)) - (1 << _CELL_WIDTH * (top - first))
    remaining &= ~equal_in_strip(foreground, start, WIDTH, NOTHING)
    cell = shift = 0
    while remaining and shift < COLOURS_IN_A_CELL * _PAIR_BITS:
        pixel = lowest_bit(remaining)
        colour = foreground[np.uintp(start + pixel // _CELL_WIDTH * WIDTH + pixel % _CELL_WIDTH)]
        alike = equal_in_strip(foreground, start, WIDTH, colour) & remaining
        cell |= (np.int64(colour) | count_bits(alike) << 8) << shift
        remaining ^= alike
        shift += _PAIR_BITS
    return cell


@inlined
def _has(cell: int, pair: int) -> bool:
    found = False
    for feature in range(COLOURS_IN_A_CELL):
        found |= cell >> feature * _PAIR_BITS & _PAIR == pair
    return found


@inlined
def _write(features: np.ndarray, counts: np.ndarray, frame: np.ndarray) -> None:
    """As bytes, with COMMON added."""
    counts[:] = 0
    for feature in features:
        counts[feature >> 16 & 255] += 1
    for colour in range(COLOURS):
        count = counts[colour]
        counts[colour] = COMMON * (np.int64(count > 24) + np.int64(count > 96) + np.int64(count > 384))
    for index in range(len(features)):
        feature = features[index] + (counts[features[index] >> 16 & 255] << 24)
        for byte in range(FEATURE_BYTES):
            frame[index * FEATURE_BYTES + byte] = feature >> 8 * byte


@kernel
def update_tiles(tiling: Tiling, views: Views, view: int, is_first: bool) -> int:
    """Write the view's frame from its screens, and return its size. In a game's first frame, everything has moved."""
    flags = views.flags[view]
    changed = views.changed[view]
    cells = tiling.cells[view]
    if is_first:
        cells[:] = 0
    slot = _follow_colours(tiling, views, view)
    moved = still = 0
    for row in range(CELLS):
        top = row * len(changed) // CELLS
        bottom = (row + 1) * len(changed) // CELLS
        dirty = 0
        if not flags[KEEPS]:
            for y in range(top, bottom):
                if flags[STALE] or changed[y, 0] | changed[y, 1] | changed[y, 2]:
                    dirty |= _merge_row(tiling, views, view, slot, y)
            dirty |= (1 << CELLS) - 1 if flags[STALE] or is_first else 0
        remaining = dirty | tiling.filled[view, row]
        filled = 0
        while remaining:
            column = lowest_bit(remaining)
            remaining &= remaining - 1
            before = cells[row, np.uintp(column)]
            cell = _count(views.pooled[view], top, bottom, column) if dirty >> column & 1 else before
            cells[row, np.uintp(column)] = cell
            filled |= np.int64(cell != 0) << column
            while cell:
                # Both lists take it, and one keeps it, since a branch here could not be predicted.
                feature = row | column << 8 | (cell & _PAIR) << 16
                tiling.moved[np.uintp(moved)] = feature
                tiling.still[np.uintp(still)] = feature + (STILL << 24)
                is_still = _has(before, cell & _PAIR)
                moved += not is_still
                still += is_still
                cell >>= _PAIR_BITS
        tiling.filled[view, row] = filled
    features = tiling.moved[: min(moved + still, MOST_FEATURES)]
    copy(tiling.still, features[moved:])
    _write(features, tiling.counts, views.frames[view])
    changed[:] = 0
    flags[STALE] = flags[KEEPS]
    flags[KEEPS] = False
    return len(features) * FEATURE_BYTES
