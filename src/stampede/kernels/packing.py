"""Frames as their differences from a reference frame, where that is smaller.

A packed frame is a run of changes. One as long as the frame itself is a plain copy.
"""

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.vectors import BYTE_LANES, count_bits, differing_bytes, lowest_bit

CHANGE_BYTES = 3  # two for the position and one for the value
MOST_SPARSE_BYTES = 2**16
ZEROS = -1  # the size that stands for a black frame


@inlined
def changed_bits(images: np.ndarray, image: int, background: np.ndarray, offset: int) -> int:
    """Which of up to 64 bytes from `offset` on differ between `images[image]` and the background."""
    size = len(background)
    if offset + BYTE_LANES <= size:
        return differing_bytes(images, image * size + offset, background, offset)
    bits = 0
    for pixel in range(offset, size):
        bits |= np.int64(images[image, pixel] != background[pixel]) << (pixel - offset)  # type: ignore[assignment]
    return bits


@inlined
def copy(source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(destination)):
        destination[index] = source[index]


@inlined
def change_at(packed: np.ndarray, at: int) -> tuple[int, int]:
    """The position and the value."""
    position = np.int64(packed[np.uintp(at)]) | np.int64(packed[np.uintp(at + 1)]) << 8
    return position, packed[np.uintp(at + 2)]  # type: ignore[return-value]


@kernel
def pack(frames: np.ndarray, frame: int, reference: np.ndarray, packed: np.ndarray) -> int:
    """Pack `frames[frame]` and return its size."""
    size = len(reference)
    changes = 0
    for offset in range(0, size, BYTE_LANES):
        changes += count_bits(changed_bits(frames, frame, reference, offset))
    if changes * CHANGE_BYTES >= size or size > MOST_SPARSE_BYTES:
        copy(frames[frame], packed)
        return size
    at = 0
    for offset in range(0, size, BYTE_LANES):
        bits = changed_bits(frames, frame, reference, offset)
        while bits:
            pixel = offset + lowest_bit(bits)
            bits &= bits - 1
            packed[at], packed[at + 1], packed[at + 2] = pixel & 255, pixel >> 8, frames[frame, pixel]
            at += CHANGE_BYTES
    return at


@kernel
def unpack(packed: np.ndarray, spans: np.ndarray, reference: np.ndarray, frames: np.ndarray) -> None:
    """`spans` holds each frame's start and size."""
    for index in range(len(frames)):
        frame, start, size = frames[index], spans[index, 0], spans[index, 1]
        if size == ZEROS:
            frame[:] = 0
        elif size == len(frame):
            copy(packed[start:], frame)
        else:
            copy(reference, frame)
            for at in range(start, start + size - 2, CHANGE_BYTES):
                pixel, shade = change_at(packed, at)
                if pixel < len(frame):
                    frame[np.uintp(pixel)] = shade
