"""The first layer's input: a list of the pixels that differ from the background.

A pixel that has the same shade in every frame of an image is listed once, against the sum of the frames' weights.
Most changes are of that kind: a broken brick, an eaten pellet, another level's colours.
"""

from typing import NamedTuple

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import changed_bits, unpack_frame
from stampede.kernels.vectors import BYTE_LANES, count_bits, lowest_bit

_AT_ONCE = 8
SPARE_POSITIONS = _AT_ONCE


class Pixels(NamedTuple):
    starts: np.ndarray  # [sample]: its first entry
    origins: np.ndarray  # [entry]: where it lands on the layer's grid
    rows: np.ndarray  # the row of packed weights that it multiplies
    values: np.ndarray  # its difference from the background


class Finder(NamedTuple):
    """An image has a *plane* for each channel. The plane after the last stands for all of them."""

    background: np.ndarray  # flat
    alike: np.ndarray  # [chunk of 64 pixels]: those where the background is the same in every plane
    places: np.ndarray  # [position, (origin, the first plane's row)]
    scale: float
    # Scratch space.
    bits: np.ndarray  # [plane]
    chunk_counts: np.ndarray  # [plane]
    chunks: np.ndarray  # [plane, chunk, (offset, changed bits)]
    positions: np.ndarray


@inlined
def _find_chunks(images: np.ndarray, start: int, finder: Finder) -> None:
    """List each plane's chunks that hold changes. Where those lie cannot be predicted, so there is no branch on it."""
    size, planes, bits = len(finder.places), len(finder.bits) - 1, finder.bits
    finder.chunk_counts[:] = 0
    for chunk in range(len(finder.alike)):
        offset, common = chunk * BYTE_LANES, finder.alike[chunk]
        for plane in range(planes):
            bits[plane] = changed_bits(images, start + plane * size, finder.background, plane * size, offset, size)
            common &= bits[plane]
        if common:
            for plane in range(1, planes):
                common &= ~changed_bits(images, start + plane * size, images, start, offset, size)
        for plane in range(planes + 1):
            own, slot = common if plane == planes else bits[plane] & ~common, np.uintp(finder.chunk_counts[plane])
            finder.chunks[plane, slot, 0], finder.chunks[plane, slot, 1] = offset, own
            finder.chunk_counts[plane] += own != 0


@inlined
def _find_positions(finder: Finder, plane: int) -> int:
    """Writing a few positions too many is cheaper than a branch for each (Langdale and Lemire 2019)."""
    count = 0
    for slot in range(finder.chunk_counts[plane]):
        offset, bits, at = finder.chunks[plane, slot, 0], finder.chunks[plane, slot, 1], count
        count += count_bits(bits)
        while bits:
            for step in range(_AT_ONCE):
                finder.positions[np.uintp(at + step)] = offset + lowest_bit(bits)
                bits &= bits - 1
            at += _AT_ONCE
    return count


@kernel
def _list_image(images: np.ndarray, start: int, finder: Finder, found: Pixels, entry: int) -> int:
    size, planes, scale = len(finder.places), len(finder.bits) - 1, np.float32(finder.scale)
    _find_chunks(images, start, finder)
    for plane in range(planes + 1):
        source = plane % planes * size
        image, background = images[start + source :], finder.background[source:]
        for index in range(_find_positions(finder, plane)):
            position, at = finder.positions[index], np.uintp(entry)
            found.origins[at], found.rows[at] = finder.places[position, 0], finder.places[position, 1] + plane
            found.values[at] = np.float32(np.int32(image[position]) - np.int32(background[position])) * scale
            entry += 1
    return entry


@inlined
def _is_too_busy(entries: int, image: int, images: int, most: int) -> bool:
    """The first few images share their allowance, so that one busy image does not decide for a batch."""
    return entries > most * min(image + 8, images)


@kernel
def list_pixels(images: np.ndarray, count: int, most: int, finder: Finder, found: Pixels) -> bool:
    """Fill `found` from flat images, or give up once they average more than `most` entries."""
    for image in range(count):
        found.starts[image + 1] = _list_image(
            images, image * len(finder.background), finder, found, found.starts[image]
        )
        if _is_too_busy(found.starts[image + 1], image, count, most):
            return False
    return True


@kernel
def list_packed_pixels(
    packed: np.ndarray,
    spans: np.ndarray,
    reference: np.ndarray,
    scratch: np.ndarray,
    most: int,
    finder: Finder,
    found: Pixels,
) -> bool:
    """`list_pixels` for packed images. Unpacked one at a time, they never leave the nearest caches."""
    for image in range(len(spans)):
        for frame in range(spans.shape[1]):
            destination = scratch[frame * len(reference) : (frame + 1) * len(reference)]
            unpack_frame(packed, spans[image, frame, 0], spans[image, frame, 1], reference, destination)
        found.starts[image + 1] = _list_image(scratch, 0, finder, found, found.starts[image])
        if _is_too_busy(found.starts[image + 1], image, len(spans), most):
            return False
    return True
