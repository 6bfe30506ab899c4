"""From the emulator's palette indices to a small gray frame, redoing only what changed."""

import numpy as np

from stampede.kernels.compiler import kernel

WORD = 8  # screens are compared eight pixels at a time


@kernel
def capture(
    words: np.ndarray,
    screen: np.ndarray,
    shades: np.ndarray,
    slot: int,
    seen: np.ndarray,
    grays: np.ndarray,
    changed: np.ndarray,
) -> bool:
    """Bring `grays[slot]` up to date with a screen, given both as bytes and as words.

    Return False on meeting a colour whose shade is negative, that is, not known yet.
    """
    for word in range(len(words)):
        if words[word] != seen[slot, word]:
            changed[word] = True
            for pixel in range(word * WORD, (word + 1) * WORD):
                shade = shades[screen[np.uintp(pixel)]]
                if shade < 0:
                    return False
                grays[slot, np.uintp(pixel)] = shade
            seen[slot, word] = words[word]
    return True


@kernel
def pool(grays: np.ndarray, changed: np.ndarray, pooled: np.ndarray, stale_rows: np.ndarray) -> None:
    """Keep `pooled` equal to the pixelwise maximum of two gray screens."""
    words_per_row = len(changed) // len(stale_rows)
    for word in range(len(changed)):
        if changed[word]:
            changed[word] = False
            stale_rows[word // words_per_row] = True
            for pixel in range(word * WORD, (word + 1) * WORD):
                pooled[np.uintp(pixel)] = max(grays[0, np.uintp(pixel)], grays[1, np.uintp(pixel)])


@kernel
def resize_and_stack(
    pooled: np.ndarray,
    stale_rows: np.ndarray,
    row_taps: np.ndarray,
    row_weights: np.ndarray,
    column_taps: np.ndarray,
    column_weights: np.ndarray,
    line: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Push a resized frame on a flat stack. Rows whose sources did not change carry over."""
    width, size = len(column_taps), len(column_taps) * len(row_taps)
    for frame in range(len(stack) - 1):
        older, newer = stack[frame], stack[frame + 1]
        for pixel in range(size):
            older[pixel] = newer[pixel]
    newest = stack[len(stack) - 1]
    for y in range(len(row_taps)):
        stale = False
        for tap in range(row_taps.shape[1]):
            stale |= stale_rows[row_taps[y, tap]]
        if not stale:
            continue
        line[:] = 0
        for tap in range(row_taps.shape[1]):
            source, weight = pooled[row_taps[y, tap] * len(line) :], row_weights[y, tap]
            for x in range(len(line)):
                line[x] += weight * np.float32(source[x])
        for x in range(width):
            value = np.float32(0.5)
            for tap in range(column_taps.shape[1]):
                value += column_weights[x, tap] * line[column_taps[x, tap]]
            newest[np.uintp(y * width + x)] = np.int32(value)
    stale_rows[:] = False
