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
from stampede.kernels.screen import KEEPS, STALE, WIDTH, WORDS, Views, chunk_start
from stampede.kernels.simd import differing_bytes, lowest_bit

CELLS = 40
COLOURS = 128
COLOURS_IN_A_CELL = 4  # any further ones are left out
MOST_FEATURES = 4096  # beyond them, still features are left out first
FEATURE_BYTES = 4
COMMON = 32
STILL = 128
NOTHING = 255  # in the foreground

_CELL_WIDTH = WIDTH // CELLS
_FIRST_OF_EACH_CELL = 0x1111111111111111


class Tiling(NamedTuple):
    background: np.ndarray  # uint8 [pixel]: the usual palette index. Empty where frames are not tiles
    probes: np.ndarray  # uint16 [area, probe]: pixels that are spread over each large area, from its first on
    area_colours: np.ndarray  # uint8 [view, slot, area]: in each of the two screens
    grounds: np.ndarray  # uint8 [view, pixel]: the background in the last screen's colours
    cells: np.ndarray  # uint8 [view, row, column, feature, (colour, pixels)]; 0 pixels end a cell's features
    filled: np.ndarray  # int64 [view, row]: a bit for each cell that has features
    line: np.ndarray  # uint8 [pixel]: scratch space, as is all the rest
    cell: np.ndarray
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
        behind = earlier[x] >> 1 if earlier[x] != ground[x] else NOTHING
        line[x] = last[x] >> 1 if last[x] != ground[x] else behind
    cells = 0
    for word in range(WORDS):
        bits = differing_bytes(line, chunk_start(word), kept, chunk_start(word))
        bits |= bits >> 1
        bits = (bits | bits >> 2) & _FIRST_OF_EACH_CELL
        while bits:
            cells |= 1 << (chunk_start(word) + lowest_bit(bits)) // _CELL_WIDTH
            bits &= bits - 1
    for x in range(WIDTH):
        kept[x] = line[x]
    return cells


@inlined
def _count(foreground: np.ndarray, top: int, bottom: int, column: int, cell: np.ndarray) -> None:
    for feature in range(COLOURS_IN_A_CELL):
        cell[feature, 0] = NOTHING
        cell[feature, 1] = 0
    for row in range(top, bottom):
        for x in range(_CELL_WIDTH):
            colour = foreground[np.uintp(row * WIDTH + column * _CELL_WIDTH + x)]
            if colour != NOTHING:
                for feature in range(COLOURS_IN_A_CELL):
                    if cell[feature, 0] == colour or cell[feature, 1] == 0:
                        cell[feature, 0] = colour
                        cell[feature, 1] += 1
                        break


@inlined
def _list(features: np.ndarray, end: int, row: int, column: int, colour: int, value: int) -> int:
    if end == len(features):
        return end
    at = np.uintp(end)
    features[at] = row
    features[at + np.uintp(1)] = column
    features[at + np.uintp(2)] = colour
    features[at + np.uintp(3)] = value
    return end + FEATURE_BYTES


@inlined
def _mark_common(features: np.ndarray, counts: np.ndarray) -> None:
    counts[:] = 0
    for at in range(2, len(features), FEATURE_BYTES):
        counts[features[np.uintp(at)]] += 1
    for colour in range(COLOURS):
        count = counts[colour]
        counts[colour] = COMMON * (np.int64(count > 24) + np.int64(count > 96) + np.int64(count > 384))
    for at in range(2, len(features), FEATURE_BYTES):
        features[np.uintp(at + 1)] += counts[features[np.uintp(at)]]


@kernel
def update_tiles(tiling: Tiling, views: Views, view: int, is_first: bool) -> int:
    """Write the view's frame from its screens, and return its size. In a game's first frame, everything has moved."""
    flags = views.flags[view]
    changed = views.changed[view]
    frame = views.frames[view]
    cell = tiling.cell
    if is_first:
        tiling.cells[view] = 0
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
            before = tiling.cells[view, row, column]
            if dirty >> column & 1:
                _count(views.pooled[view], top, bottom, column, cell)
                for feature in range(COLOURS_IN_A_CELL):
                    colour, pixels = cell[feature]
                    if pixels == 0:
                        break
                    is_same = False
                    for old in range(COLOURS_IN_A_CELL):
                        is_same |= (before[old, 0] == colour) & (before[old, 1] == pixels)
                    if is_same:
                        still = _list(tiling.still, still, row, column, colour, pixels + STILL)
                    else:
                        moved = _list(frame, moved, row, column, colour, pixels)
                for feature in range(COLOURS_IN_A_CELL):
                    before[feature, 0] = cell[feature, 0]
                    before[feature, 1] = cell[feature, 1]
            else:
                for feature in range(COLOURS_IN_A_CELL):
                    if before[feature, 1] == 0:
                        break
                    still = _list(tiling.still, still, row, column, before[feature, 0], before[feature, 1] + STILL)
            filled |= np.int64(before[0, 1] != 0) << column
        tiling.filled[view, row] = filled
    still = min(still, len(frame) - moved)
    rest = frame[moved:]
    for at in range(still):
        rest[at] = tiling.still[at]
    _mark_common(frame[: moved + still], tiling.counts)
    changed[:] = 0
    flags[STALE] = flags[KEEPS]
    flags[KEEPS] = False
    return moved + still
