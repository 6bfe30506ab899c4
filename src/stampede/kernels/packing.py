"""Frames as their differences from a reference frame, where that is smaller.

frames     uint8 [frame, byte]
reference  uint8 [byte]
packed     uint8 [byte]             for each change, its position (low byte, high byte) and its value
spans      int64 [frame, (start, size)]    in `packed`. A frame as long as the reference is a plain copy.

A frame that `is_list` has entries of four bytes, and then zeros. It is packed as its entries alone.
"""

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.simd import BYTE_LANES, count_bits, differing_bytes, lowest_bit

CHANGE_BYTES = 3  # two for the position and one for the value
_ENTRY_BYTES = 4
MOST_SPARSE_BYTES = 2**16
ZEROS = -1  # the size that stands for a black frame


@inlined
def changed_bits(a: np.ndarray, a_start: int, b: np.ndarray, b_start: int, offset: int, size: int) -> int:
    """Compare two runs of `size` bytes in flat arrays. Bit i is set where byte `offset` + i differs."""
    if size >= BYTE_LANES:
        back = max(offset + BYTE_LANES - size, 0)  # the last chunk overlaps the one before
        bits = differing_bytes(a, a_start + offset - back, b, b_start + offset - back)
        return np.int64(np.uint64(bits) >> np.uint64(back))  # type: ignore[return-value]
    bits = 0
    for at in range(size):
        bits |= np.int64(a[a_start + at] != b[b_start + at]) << at
    return bits


@inlined
def copy(source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(destination)):
        destination[index] = source[index]


@inlined
def _pack_list(source: np.ndarray, packed: np.ndarray) -> int:
    size = len(source)
    while size and not source[size - 1]:
        size -= 1
    size += -size % _ENTRY_BYTES
    copy(source, packed[:size])
    return size


@inlined
def _pack(source: np.ndarray, reference: np.ndarray, is_list: bool, packed: np.ndarray) -> int:
    """Return the packed size."""
    if is_list:
        return _pack_list(source, packed)
    size = len(reference)
    changes = 0
    for offset in range(0, size, BYTE_LANES):
        changes += count_bits(changed_bits(source, 0, reference, 0, offset, size))
    if changes * CHANGE_BYTES >= size or size > MOST_SPARSE_BYTES:
        copy(source, packed[:size])
        return size
    at = 0
    for offset in range(0, size, BYTE_LANES):
        bits = changed_bits(source, 0, reference, 0, offset, size)
        while bits:
            pixel = offset + lowest_bit(bits)
            bits &= bits - 1
            packed[np.uintp(at)] = pixel & 255
            packed[np.uintp(at + 1)] = pixel >> 8
            packed[np.uintp(at + 2)] = source[np.uintp(pixel)]
            at += CHANGE_BYTES
    return at


@kernel
def pack_all(frames: np.ndarray, reference: np.ndarray, is_list: bool, packed: np.ndarray, spans: np.ndarray) -> int:
    """Pack frames end to end, and return their size."""
    end = 0
    for frame in range(len(frames)):
        spans[frame, 0] = end
        spans[frame, 1] = _pack(frames[frame], reference, is_list, packed[end:])
        end += spans[frame, 1]
    return end


@kernel
def push_frame(frame: np.ndarray, reference: np.ndarray, is_list: bool, packed: np.ndarray, spans: np.ndarray) -> None:
    """Pack a frame as the newest of a stack. It takes the slot of the oldest."""
    last = len(spans) - 1
    start = spans[0, 0]
    for place in range(last):
        copy(spans[place + 1], spans[place])
    spans[last, 0] = start
    spans[last, 1] = _pack(frame, reference, is_list, packed[start:])


@kernel
def copy_frames(source: np.ndarray, source_spans: np.ndarray, packed: np.ndarray, spans: np.ndarray, end: int) -> int:
    """Copy packed frames end to end, from `end` on. Return the new end."""
    for frame in range(len(source_spans)):
        size = max(source_spans[frame, 1], 0)
        copy(source[source_spans[frame, 0] :], packed[end : end + size])
        spans[frame, 0] = end
        spans[frame, 1] = source_spans[frame, 1]
        end += size
    return end


@inlined
def change_position(packed: np.ndarray, at: int) -> int:
    return np.uintp(packed[np.uintp(at)]) | np.uintp(packed[np.uintp(at + 1)]) << np.uintp(8)  # type: ignore[return-value]


@inlined
def unpack_frame(packed: np.ndarray, start: int, size: int, reference: np.ndarray, frame: np.ndarray) -> None:
    if size == ZEROS:
        frame[:] = 0
    elif size == len(frame):
        copy(packed[start:], frame)
    else:
        copy(reference, frame)
        for at in range(start, start + size - 2, CHANGE_BYTES):
            pixel = change_position(packed, at)
            if pixel < np.uintp(len(frame)):  # whatever a file held
                frame[pixel] = packed[np.uintp(at + 2)]


@kernel
def unpack(packed: np.ndarray, spans: np.ndarray, reference: np.ndarray, is_list: bool, frames: np.ndarray) -> None:
    for index in range(len(frames)):
        start, size = spans[index]
        if is_list:
            frames[index] = 0
            copy(packed[start:], frames[index, : max(size, 0)])
        else:
            unpack_frame(packed, start, size, reference, frames[index])
