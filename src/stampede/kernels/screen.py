"""From the emulator's palette indices to a small frame, redoing only the pixels that changed.

A view follows one channel of one game. A frame is a shade for each index, the maximum of two screens, and a resize.
"""

from typing import NamedTuple

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.simd import BYTE_LANES, copy_bytes, differing_bytes, lowest_bit

WIDTH = 160
WORDS = 3  # of 64 bits, for a row of pixels
_LAST_CHUNK = WIDTH - BYTE_LANES  # a row's third chunk overlaps its second
# In `Views.flags`, after whether each of the two screens counts as black.
STALE = 2  # the next frame must be made afresh
KEEPS = 3  # the previous maximum stands in for the last screen
FLAGS = 4


class Resize(NamedTuple):
    """Each output row or column averages the same number of sources, some perhaps with a weight of 0."""

    shades: np.ndarray  # uint8 [channel, palette index], and a last channel of zeros
    rows: np.ndarray  # uint32 [output row, source]
    row_weights: np.ndarray  # float32
    columns: np.ndarray
    column_weights: np.ndarray
    reach: np.ndarray  # int64 [source column, word]: a bit for each output column that it bears on
    # Sums of floats depend on their order, and stored policies and OpenCV each have their own.
    sums_rows_first: bool
    rounds_to_even: bool
    scale: np.float32


class Views(NamedTuple):
    screens: np.ndarray  # uint8 [view, slot, pixel]: palette indices of a step's last screen, and of the one before
    changed: np.ndarray  # int64 [view, row, word]: a bit for each pixel, since the last frame
    pooled: np.ndarray  # uint8 [view, pixel]
    frames: np.ndarray  # uint8 [view, output pixel]
    flags: np.ndarray  # bool [view, flag]


@inlined
def chunk_start(word: int) -> int:
    return min(word * BYTE_LANES, _LAST_CHUNK)


@kernel
def capture(views: Views, view: int, slot: int, screen: np.ndarray) -> None:
    """Take a screen as a step's last (slot 0) or last but one (slot 1)."""
    kept = views.screens[view, slot]
    changed = views.changed[view]
    views.flags[view, STALE] |= views.flags[view, slot]
    views.flags[view, slot] = False
    for row in range(len(changed)):
        start = row * WIDTH
        first = differing_bytes(screen, start, kept, start)
        second = differing_bytes(screen, start + BYTE_LANES, kept, start + BYTE_LANES)
        third = differing_bytes(screen, start + _LAST_CHUNK, kept, start + _LAST_CHUNK) & -(1 << 32)
        if first | second | third:
            changed[row, 0] |= first
            changed[row, 1] |= second
            changed[row, 2] |= third
            for word in range(WORDS):
                copy_bytes(screen, start + chunk_start(word), kept, start + chunk_start(word))


@inlined
def blank(views: Views, view: int, slot: int) -> None:
    """Count a screen as black, until it is captured again."""
    views.flags[view, STALE] |= not views.flags[view, slot]
    views.flags[view, slot] = True


def forget(views: Views, view: int) -> None:
    """After a restored state, nothing that was captured counts."""
    views.flags[view, :KEEPS] = True


@inlined
def keep_pooled(views: Views, view: int) -> None:
    """Let the previous maximum stand in for a last screen that never came, as Gymnasium and ale-py do."""
    views.flags[view, KEEPS] = True


@inlined
def _pool(resize: Resize, views: Views, view: int) -> None:
    """Afterwards `changed` holds only the pixels whose maximum did change."""
    flags = views.flags[view]
    black = len(resize.shades) - 1
    last_shades = resize.shades[black if flags[0] else view % black]
    earlier_shades = resize.shades[black if flags[1] else view % black]
    last = views.screens[view, 0]
    earlier = views.screens[view, 1]
    pooled = views.pooled[view]
    changed = views.changed[view]
    if flags[STALE] or flags[KEEPS]:
        for at in range(len(pooled)):
            pooled[at] = max(pooled[at] if flags[KEEPS] else last_shades[last[at]], earlier_shades[earlier[at]])
        return
    for row in range(len(changed)):
        if changed[row, 0] | changed[row, 1] | changed[row, 2]:
            for word in range(WORDS):
                bits = changed[row, word]
                differing = 0
                while bits:
                    bit = lowest_bit(bits)
                    bits &= bits - 1
                    pixel = np.uintp(row * WIDTH + chunk_start(word) + bit)
                    shade = max(last_shades[last[pixel]], earlier_shades[earlier[pixel]])
                    differing |= np.int64(shade != pooled[pixel]) << bit
                    pooled[pixel] = shade
                changed[row, word] = differing


@inlined
def _average(resize: Resize, pooled: np.ndarray, y: int, x: int, taps: int) -> int:
    total = np.float32(0 if resize.rounds_to_even else 0.5)
    for outer in range(taps):
        part = np.float32(0)
        for inner in range(taps):
            if resize.sums_rows_first:
                shade = pooled[np.uintp(resize.rows[y, inner] * WIDTH + resize.columns[x, outer])]
                part += resize.row_weights[y, inner] * np.float32(shade)
            else:
                shade = pooled[np.uintp(resize.rows[y, outer] * WIDTH + resize.columns[x, inner])]
                part += resize.column_weights[x, inner] * np.float32(shade)
        total += part * (resize.column_weights[x, outer] if resize.sums_rows_first else resize.row_weights[y, outer])
    return np.int32(np.rint(total * resize.scale) if resize.rounds_to_even else total)  # type: ignore[return-value]


@inlined
def _resize_changes(resize: Resize, views: Views, view: int, taps: int) -> None:
    changed = views.changed[view]
    pooled = views.pooled[view]
    frame = views.frames[view]
    width = len(resize.columns)
    for y in range(np.uintp(len(resize.rows))):
        first = second = third = 0
        for word in range(WORDS):
            bits = 0
            for tap in range(taps):
                bits |= changed[resize.rows[y, tap], word]
            while bits:
                column = np.uintp(chunk_start(word) + lowest_bit(bits))
                bits &= bits - 1
                first |= resize.reach[column, 0]
                second |= resize.reach[column, 1]
                third |= resize.reach[column, 2]
        if first | second | third:
            for word in range(WORDS):
                bits = first if word == 0 else second if word == 1 else third
                while bits:
                    x = np.uintp(word * BYTE_LANES + lowest_bit(bits))
                    bits &= bits - 1
                    frame[np.uintp(y * width + x)] = _average(resize, pooled, y, x, taps)  # type: ignore[arg-type]


@kernel
def update_frame(resize: Resize, views: Views, view: int) -> None:
    """Bring the view's frame up to date with its screens."""
    flags = views.flags[view]
    _pool(resize, views, view)
    if flags[STALE] or flags[KEEPS]:
        views.changed[view] = -1
    taps = resize.rows.shape[1]
    if taps == 3:  # the usual number, for which the loops are unrolled
        _resize_changes(resize, views, view, 3)
    else:
        _resize_changes(resize, views, view, taps)
    views.changed[view] = 0
    flags[STALE] = flags[KEEPS]
    flags[KEEPS] = False
