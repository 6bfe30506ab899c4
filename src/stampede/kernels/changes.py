"""Sparse inputs of a layer: how a batch differs from the background.

Changes come in *groups* that reach the same output cells, so that a kernel can keep those cells in
registers while it runs through the group. The arrays of a batch of changes are:

    starts[sample]     the sample's first group
    origins[group]     where the group lands in the layer's output
    firsts[group]      the group's first entry
    rows[entry]        the weight row that the entry multiplies
    values[entry]      the difference from the background
"""

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import CHANGE_BYTES, change_at, changed_bits
from stampede.kernels.vectors import BYTE_LANES, LANES, count_bits, load, lowest_bit, splat, store, where_positive


@kernel
def changed_share(images: np.ndarray, background: np.ndarray, most_images: int) -> float:
    """The share of pixels that differ from the background, counted on evenly spaced images."""
    counted = min(len(images), most_images)
    changed = 0
    for index in range(counted):
        image = index * len(images) // counted
        for offset in range(0, len(background), BYTE_LANES):
            changed += count_bits(changed_bits(images, image, background, offset))
    return changed / (counted * len(background))


@inlined
def _empty_buckets(
    image: np.ndarray,
    background: np.ndarray,
    scale: float,
    pixel_rows: np.ndarray,
    bucket_sizes: np.ndarray,
    buckets: np.ndarray,
    group: int,
    entry: int,
    origins: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int]:
    """Make a group of each origin's bucket of changed pixels. Return the next free group and entry."""
    for origin in range(len(bucket_sizes)):
        if bucket_sizes[origin]:
            origins[group] = origin
            firsts[group] = entry
            group += 1
            for index in range(bucket_sizes[origin]):
                pixel = buckets[origin, index]
                rows[np.uintp(entry)] = pixel_rows[pixel]
                difference = np.int32(image[pixel]) - np.int32(background[pixel])
                values[np.uintp(entry)] = np.float32(difference) * np.float32(scale)
                entry += 1
            bucket_sizes[origin] = 0
    return group, entry


@kernel
def find_changes(
    images: np.ndarray,
    background: np.ndarray,
    scale: float,
    pixel_origins: np.ndarray,
    pixel_rows: np.ndarray,
    chunks: np.ndarray,
    bucket_sizes: np.ndarray,
    buckets: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> None:
    """List the pixels of flat images that differ from the background, grouped by origin."""
    group = entry = 0
    for image in range(len(images)):
        starts[image] = group
        # Where changes lie cannot be predicted, so neither of these two loops branches on it.
        found = 0
        for offset in range(0, len(background), BYTE_LANES):
            bits = changed_bits(images, image, background, offset)
            chunks[np.uintp(found), 0], chunks[np.uintp(found), 1] = offset, bits
            found += bits != 0
        chunk = 0
        while chunk < found:
            bits = chunks[np.uintp(chunk), 1]
            pixel = np.uintp(chunks[np.uintp(chunk), 0] + lowest_bit(bits))
            bits &= bits - 1
            chunks[np.uintp(chunk), 1] = bits
            chunk += bits == 0
            bucket = pixel_origins[pixel]
            buckets[bucket, bucket_sizes[bucket]] = pixel
            bucket_sizes[bucket] += 1
        group, entry = _empty_buckets(
            images[image], background, scale, pixel_rows, bucket_sizes, buckets,
            group, entry, origins, firsts, rows, values,
        )  # fmt: skip
    starts[len(images)] = group
    firsts[group] = entry


@kernel
def list_packed_changes(
    packed: np.ndarray,
    spans: np.ndarray,
    background: np.ndarray,
    scale: float,
    pixel_origins: np.ndarray,
    pixel_rows: np.ndarray,
    shades: np.ndarray,
    bucket_sizes: np.ndarray,
    buckets: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> None:
    """`find_changes` for images whose frames are already runs of changes from the background."""
    group = entry = 0
    frame_size = len(background) // spans.shape[1]
    for image in range(len(spans)):
        starts[image] = group
        for frame in range(spans.shape[1]):
            start, previous = spans[image, frame, 0], -1
            for at in range(start, start + spans[image, frame, 1] - 2, CHANGE_BYTES):
                position, shade = change_at(packed, at)
                if previous < position < frame_size:  # whatever a file held, no bucket can overflow
                    previous, pixel = position, np.uintp(frame * frame_size + position)
                    shades[pixel], bucket = shade, pixel_origins[pixel]
                    buckets[bucket, bucket_sizes[bucket]] = pixel
                    bucket_sizes[bucket] += 1
        group, entry = _empty_buckets(
            shades, background, scale, pixel_rows, bucket_sizes, buckets, group, entry, origins, firsts, rows, values
        )
    starts[len(spans)] = group
    firsts[group] = entry


@kernel
def rectify(
    count: int,
    cells: np.ndarray,
    inputs: np.ndarray,
    base: np.ndarray,
    cell_origins: np.ndarray,
    cell_rows: np.ndarray,
    scratch: np.ndarray,
    origins: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> None:
    """Turn touched cells into the next layer's changes: relu(input) − relu(base), a group for each cell.

    A channel is listed when it is active in the sample or in the background, even if the two are
    equal, because the backward pass needs its gradient. Padding channels are zero, so never listed.
    """
    width = inputs.shape[1]
    entry = np.uintp(0)
    for group in range(count):
        cell = cells[group]
        origins[group] = cell_origins[cell]
        firsts[group] = entry
        first_row = cell_rows[cell]
        for lane in range(0, width, LANES):
            sample, background = load(inputs, group * width + lane), load(base, cell * width + lane)
            sample, background = where_positive(sample, sample), where_positive(background, background)
            store(scratch, 0, sample - background)
            store(scratch, LANES, sample + background)
            # Write every channel and step past the active ones: a branch here would be a coin toss.
            for channel in range(LANES):
                rows[entry] = first_row + lane + channel
                values[entry] = scratch[channel]
                entry += np.uintp(scratch[LANES + channel] > 0)
    firsts[count] = entry


@kernel
def rectify_backward(
    count: int,
    cells: np.ndarray,
    inputs: np.ndarray,
    cell_rows: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    value_gradients: np.ndarray,
    base_gradients: np.ndarray,
    is_background: bool,
    input_gradients: np.ndarray,
) -> None:
    """Carry gradients from listed changes back to their cells.

    Each change subtracted relu(base), so samples leave minus their gradient in `base_gradients`, and
    the background, which comes last, picks it up.
    """
    width = inputs.shape[1]
    for group in range(count):
        cell = cells[group]
        for lane in range(0, width, LANES):
            store(input_gradients, group * width + lane, splat(0))
        for entry in range(firsts[group], firsts[group + 1]):
            channel = np.uintp(rows[np.uintp(entry)] - cell_rows[cell])
            input_gradients[group, channel] = value_gradients[np.uintp(entry)]
        for lane in range(0, width, LANES):
            here, there = group * width + lane, cell * width + lane
            gradient = load(input_gradients, here)
            if is_background:
                gradient = gradient + load(base_gradients, there)
            else:
                store(base_gradients, there, load(base_gradients, there) - gradient)
            store(input_gradients, here, where_positive(load(inputs, here), gradient))
