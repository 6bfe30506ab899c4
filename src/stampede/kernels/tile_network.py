"""The tile network. Every layer is one operation: add up the rows of weights of the inputs that are not zero.

    features → 10 × 10 blocks of 4 × 4 cells → a convolution of 4 × 4 with stride 2 → a dense layer

data, spans   uint8 [byte], int64 [sample, frame, (start, size)]: lists of features, as `kernels.tiles` makes them
own           float32 [colour, frame, place in a block, channel]
shared        float32 [frame, place in a block, channel]: every colour adds it to its own
convolution   float32 [row, column, channel, filter]
dense         float32 [position · filter, unit]; empty to give the convolution's output instead

`networks.tiles` computes the same in torch, and is the oracle.
"""

from typing import NamedTuple

import numpy as np

from stampede.kernels.blocks import Lanes, add_to_row, dot_row, load_row, plus_row, scatter, scatter_add, zero_block
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.simd import LANES, any_nonzero, load, lowest_bit, positive_bits, splat, store
from stampede.kernels.tiles import CELLS, COLOURS, FEATURE_BYTES, STILL

SPAN = 4  # cells along a block
BLOCKS = CELLS // SPAN
KERNEL = 4
STRIDE = 2
PAIRS = BLOCKS // STRIDE  # squares of 2 × 2 blocks along the screen. An output sees 2 × 2 of them
OUTPUTS = PAIRS - 1
LISTS = PAIRS * PAIRS + OUTPUTS * OUTPUTS


class Weights(NamedTuple):
    own: np.ndarray
    shared: np.ndarray
    convolution: np.ndarray
    dense: np.ndarray
    bias: np.ndarray


class Layout(NamedTuple):
    channels: Lanes  # all of a block's
    filters: Lanes  # as many as fit in registers, and likewise the units
    units: Lanes
    strengths: np.ndarray  # float32 [a feature's last byte]
    threshold: np.float32  # an activation up to this counts as 0
    sums: np.ndarray  # float32 [block, channel]: scratch space that is left at zero, as are the next two
    is_touched: np.ndarray  # bool [block]
    outputs: np.ndarray  # float32 [position, filter]


class Tape(NamedTuple):
    """The active units of each sample: a list for each square of blocks, and then one for each output position."""

    starts: np.ndarray  # int64 [sample, list + 1]
    rows: np.ndarray  # uint32 [entry]: the row of the next layer's weights
    values: np.ndarray  # float32 [entry]


@inlined
def _feature(data: np.ndarray, at: int, frame: int, frames: int) -> tuple[int, int, int]:
    """Its block, and its rows of shared and of own weights. They stay in bounds whatever a file held."""
    y = min(np.intp(data[np.uintp(at)]), CELLS - 1)
    x = min(np.intp(data[np.uintp(at + 1)]), CELLS - 1)
    shared = (frame * SPAN + (y & SPAN - 1)) * SPAN + (x & SPAN - 1)
    colour = data[np.uintp(at + 2)] & COLOURS - 1
    return (y >> 2) * BLOCKS + (x >> 2), shared, colour * frames * SPAN * SPAN + shared


@inlined
def _keep(sums: np.ndarray, offset: int, count: int, first_row: int, threshold: float, tape: Tape, end: int) -> int:
    """List the sums that are above the threshold, and clear them all."""
    for word in range(0, count, 4 * LANES):
        bits = 0
        for lane in range(word, min(word + 4 * LANES, count), LANES):
            bits |= positive_bits(load(sums, offset + lane) - splat(threshold)) << lane - word
        while bits:
            unit = word + lowest_bit(bits)
            bits &= bits - 1
            tape.rows[np.uintp(end)] = first_row + unit
            tape.values[np.uintp(end)] = sums[np.uintp(offset + unit)]
            end += 1
    for lane in range(0, count, LANES):
        store(sums, offset + lane, splat(0))
    return end


@inlined
def _sum_rows(block: Lanes, tape: Tape, begin: int, end: int, weights: np.ndarray, offset: int, width: int) -> Lanes:
    for entry in range(np.uintp(begin), np.uintp(end)):
        block = plus_row(block, tape.values[entry], weights, offset + tape.rows[entry] * width)
    return block


@inlined
def _square_of(position: int, corner: int) -> tuple[int, int]:
    """One of the four squares that an output sees, and the place in the kernel where it begins."""
    down = corner >> 1
    right = corner & 1
    return (position // OUTPUTS + down) * PAIRS + position % OUTPUTS + right, STRIDE * (down * KERNEL + right)


@inlined
def _block_of(square: int, row: int, column: int) -> int:
    return (STRIDE * (square // PAIRS) + row) * BLOCKS + STRIDE * (square % PAIRS) + column


@kernel
def forward(
    data: np.ndarray, spans: np.ndarray, weights: Weights, layout: Layout, tape: Tape, results: np.ndarray
) -> None:
    """`results` gets each sample's sums of the dense layer."""
    channels = len(layout.channels) * LANES
    filters = weights.convolution.shape[3]
    units = results.shape[1]
    frames = spans.shape[1]
    end = 0
    for sample in range(len(spans)):
        for frame in range(frames):
            first, size = spans[sample, frame]
            for at in range(first, first + size - FEATURE_BYTES + 1, FEATURE_BYTES):
                value = data[np.uintp(at + 3)]
                if value >= STILL and frame < frames - 1:  # older frames give only what moved
                    break
                block, shared, own = _feature(data, at, frame, frames)
                row = plus_row(
                    load_row(weights.shared, shared * channels, layout.channels), 1, weights.own, own * channels
                )
                add_to_row(row, layout.strengths[value], layout.sums, block * channels)
                layout.is_touched[np.uintp(block)] = True
        starts = tape.starts[sample]
        for square in range(PAIRS * PAIRS):
            starts[square] = end
            for corner in range(STRIDE * STRIDE):
                block = _block_of(square, corner >> 1, corner & 1)
                if layout.is_touched[np.uintp(block)]:
                    layout.is_touched[np.uintp(block)] = False
                    first_row = ((corner >> 1) * KERNEL + (corner & 1)) * channels
                    end = _keep(layout.sums, block * channels, channels, first_row, layout.threshold, tape, end)
        starts[PAIRS * PAIRS] = end
        for position in range(OUTPUTS * OUTPUTS):
            for lane in range(0, filters, len(layout.filters) * LANES):
                sums = zero_block(layout.filters)
                for corner in range(4):
                    square, place = _square_of(position, corner)
                    offset = place * channels * filters + lane
                    sums = _sum_rows(
                        sums, tape, starts[square], starts[square + 1], weights.convolution, offset, filters
                    )
                scatter(layout.outputs, lane, layout.filters, sums)
            end = _keep(layout.outputs, 0, filters, position * filters, layout.threshold, tape, end)
            starts[PAIRS * PAIRS + position + 1] = end
        if not len(weights.dense):
            results[sample] = 0
            for entry in range(starts[PAIRS * PAIRS], end):
                results[sample, tape.rows[entry]] = tape.values[entry]
            continue
        for lane in range(0, units, len(layout.units) * LANES):
            totals = load_row(weights.bias, lane, layout.units)
            totals = _sum_rows(totals, tape, starts[PAIRS * PAIRS], end, weights.dense, lane, units)
            scatter(results, sample * units + lane, layout.units, totals)


@inlined
def _is_zero(array: np.ndarray, offset: int, count: int) -> bool:
    for lane in range(offset, offset + count, LANES):  # noqa: SIM110  (numba has no generators here)
        if any_nonzero(load(array, lane)):
            return False
    return True


@kernel
def backward(
    data: np.ndarray,
    spans: np.ndarray,
    weights: Weights,
    layout: Layout,
    tape: Tape,
    upstream: np.ndarray,
    gradients: Weights,
) -> None:
    """Add to `gradients`, given those of `forward`'s results. A sample whose gradient is zero costs nothing."""
    channels = len(layout.channels) * LANES
    filters = weights.convolution.shape[3]
    units = upstream.shape[1]
    frames = spans.shape[1]
    for sample in range(len(spans)):
        if _is_zero(upstream, sample * units, units):
            continue
        starts = tape.starts[sample]
        entries = range(np.uintp(starts[PAIRS * PAIRS]), np.uintp(starts[LISTS]))
        for lane in range(0, units if len(weights.dense) else 0, len(layout.units) * LANES):
            above = load_row(upstream, sample * units + lane, layout.units)
            scatter_add(gradients.bias, lane, layout.units, above)
            for entry in entries:
                offset = tape.rows[entry] * units + lane
                layout.outputs[tape.rows[entry]] += dot_row(above, weights.dense, offset)
                add_to_row(above, tape.values[entry], gradients.dense, offset)
        if not len(weights.dense):
            for entry in entries:
                layout.outputs[tape.rows[entry]] = upstream[sample, tape.rows[entry]]
        for position in range(OUTPUTS * OUTPUTS):
            if starts[PAIRS * PAIRS + position] == starts[PAIRS * PAIRS + position + 1]:
                continue
            for lane in range(0, filters, len(layout.filters) * LANES):
                below = load_row(layout.outputs, position * filters + lane, layout.filters)
                scatter(layout.outputs, position * filters + lane, layout.filters, zero_block(layout.filters))
                for corner in range(4):
                    square, place = _square_of(position, corner)
                    first_block = _block_of(square, 0, 0)
                    for entry in range(np.uintp(starts[square]), np.uintp(starts[square + 1])):
                        row = np.intp(tape.rows[entry])
                        offset = (place * channels + row) * filters + lane
                        # A row of the kernel is narrower than one of the screen.
                        skipped = (BLOCKS - KERNEL) * channels if row >= KERNEL * channels else 0
                        unit = np.uintp(first_block * channels + row + skipped)
                        layout.sums[unit] += dot_row(below, weights.convolution, offset)
                        add_to_row(below, tape.values[entry], gradients.convolution, offset)
        for frame in range(frames):
            first, size = spans[sample, frame]
            for at in range(first, first + size - FEATURE_BYTES + 1, FEATURE_BYTES):
                value = data[np.uintp(at + 3)]
                if value >= STILL and frame < frames - 1:
                    break
                block, shared, own = _feature(data, at, frame, frames)
                of_block = load_row(layout.sums, block * channels, layout.channels)
                add_to_row(of_block, layout.strengths[value], gradients.shared, shared * channels)
                add_to_row(of_block, layout.strengths[value], gradients.own, own * channels)
        layout.sums[:] = 0
