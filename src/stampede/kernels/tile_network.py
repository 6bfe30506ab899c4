"""The tile network. Every layer is one operation: add up the rows of weights of the inputs that are not zero.

    features → 10 × 10 blocks of 4 × 4 cells → a convolution of 4 × 4 with stride 2 → a dense layer

data, spans   uint8 [byte], int64 [sample, frame, (start, size)]: lists of features, as `kernels.tiles` makes them
own           float32 [colour, frame, row in a block, column, channel]: the first layer's weights
by_…          float32: parts that are added to `own`, each without some of its axes
convolution   float32 [row, column, channel, filter]
lifts         float32 [channel], [filter], [unit]: biases that ignore the loss. Only blocks with features get theirs
dense         float32 [position · filter, unit]; empty to give the convolution's output instead
dense_…       float32 [a position's row or column, filter, unit]: added to `dense`, times GRID_SHARE

`networks.tiles` computes the same in torch, and is the oracle.
"""

from typing import Any, NamedTuple

import numpy as np

from stampede.kernels.blocks import Lanes, add_to_row, dot_row, load_row, plus_row, scatter, zero_block
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import copy
from stampede.kernels.simd import LANES, add_to, any_nonzero, load, lowest_bit, positive_bits, splat, store
from stampede.kernels.tiles import CELLS, COLOURS, COMMON, FEATURE_BYTES, STILL

SPAN = 4  # cells along a block
PLACES = SPAN * SPAN
BLOCKS = CELLS // SPAN
KERNEL = 4
STRIDE = 2
PAIRS = BLOCKS // STRIDE  # squares of 2 × 2 blocks along the screen. An output sees 2 × 2 of them
OUTPUTS = PAIRS - 1
SQUARES = PAIRS * PAIRS
POSITIONS = OUTPUTS * OUTPUTS
LISTS = SQUARES + POSITIONS
GRID_SHARE = 0.5  # so that the dense layer's shared parts learn at half the rate
_CHUNK = 64  # samples whose lists stay in the cache until the dense layer has read them


class Weights(NamedTuple):
    own: np.ndarray
    by_colour: np.ndarray
    by_row: np.ndarray
    by_column: np.ndarray
    by_place: np.ndarray
    block_lifts: np.ndarray
    convolution: np.ndarray
    filter_lifts: np.ndarray
    dense: np.ndarray
    dense_rows: np.ndarray
    dense_columns: np.ndarray
    bias: np.ndarray
    unit_lifts: np.ndarray


class Prepared(NamedTuple):
    """The weights as the kernels read them."""

    first: np.ndarray  # [colour, frame, place in a block, channel]: the sum of its parts
    block_lifts: np.ndarray
    convolution: np.ndarray
    filter_lifts: np.ndarray
    dense: np.ndarray  # [position, block of units, filter, unit], so that the rows of a block fit the fastest cache
    bias: np.ndarray  # with `unit_lifts` added


class Layout(NamedTuple):
    channels: Lanes  # all of a block's
    filters: Lanes  # as many as fit in registers, and likewise the units
    units: Lanes
    strengths: np.ndarray  # float32 [a feature's last byte]
    threshold: np.float32  # an activation up to this counts as 0
    places: np.ndarray  # uint16 [a feature's first two bytes]: its block · PLACES + its place
    sums: np.ndarray  # float32 [block, channel]: scratch space that is left at zero, as is all the rest
    is_touched: np.ndarray  # bool [block]
    outputs: np.ndarray  # float32 [position, filter]
    first_gradients: np.ndarray  # float32, as `Prepared.first`
    has_gradient: np.ndarray  # bool [colour]
    dense_gradients: np.ndarray  # float32 [filter, unit of a block]


class Tape(NamedTuple):
    """The active units of each sample: a list for each square of blocks, and then one for each output position."""

    starts: np.ndarray  # int64 [sample, list + 1]
    rows: np.ndarray  # uint32 [entry]: the row of the next layer's weights
    values: np.ndarray  # float32 [entry]
    gradients: np.ndarray  # float32 [entry], of the convolution's outputs
    blocks: np.ndarray  # int64 [sample]: how many have features
    samples: np.ndarray  # int64 [sample]: scratch space
    is_active: np.ndarray  # bool [sample, unit]: the caller's


def place_table() -> np.ndarray:
    """`Layout.places`. Features stay in bounds whatever a file held."""
    x, y = np.minimum(np.indices((256, 256)), CELLS - 1)
    return ((y // SPAN * BLOCKS + x // SPAN) * PLACES + y % SPAN * SPAN + x % SPAN).astype(np.uint16).ravel()


@inlined
def _part_offsets(colour: int, frame: int, place: int, frames: int, channels: int) -> tuple[int, int, int, int, int]:
    """Where a row of `Prepared.first` begins, as in `own`, and then where each of its shared parts does."""
    table = colour * frames + frame
    return (
        (table * PLACES + place) * channels,
        table * channels,
        (table * SPAN + place // SPAN) * channels,
        (table * SPAN + place % SPAN) * channels,
        (frame * PLACES + place) * channels,
    )


@kernel
def prepare(weights: Weights, layout: Layout, prepared: Prepared) -> None:
    frames = len(weights.by_place)
    channels = len(layout.channels) * LANES
    for colour in range(COLOURS):
        for frame in range(frames):
            for place in range(PLACES):
                whole, by_colour, by_row, by_column, by_place = _part_offsets(colour, frame, place, frames, channels)
                sums = load_row(weights.own, whole, layout.channels)
                sums = plus_row(sums, 1, weights.by_colour, by_colour)
                sums = plus_row(sums, 1, weights.by_row, by_row)
                sums = plus_row(sums, 1, weights.by_column, by_column)
                sums = plus_row(sums, 1, weights.by_place, by_place)
                scatter(prepared.first, whole, layout.channels, sums)
    filters = layout.outputs.shape[1]
    units = weights.dense.shape[1]
    width = len(layout.units) * LANES
    for position in range(POSITIONS if len(weights.dense) else 0):
        for source in range(filters):
            whole, row, column = _grid_offsets(position, source, filters, units)
            for lane in range(0, units, width):
                sums = load_row(weights.dense, whole + lane, layout.units)
                sums = plus_row(sums, GRID_SHARE, weights.dense_rows, row + lane)
                sums = plus_row(sums, GRID_SHARE, weights.dense_columns, column + lane)
                offset = _dense_offset(position, lane, filters, units, width) + (position * filters + source) * width
                scatter(prepared.dense, offset, layout.units, sums)


@inlined
def _grid_offsets(position: int, source: int, filters: int, units: int) -> tuple[int, int, int]:
    """Where the weights of one filter at a position begin in `dense`, `dense_rows` and `dense_columns`."""
    return (
        (position * filters + source) * units,
        (position // OUTPUTS * filters + source) * units,
        (position % OUTPUTS * filters + source) * units,
    )


@inlined
def _dense_offset(position: int, lane: int, filters: int, units: int, width: int) -> int:
    """In `Prepared.dense`, where row 0 would be if all rows lay as those of this position and block do."""
    return (position * (units - width) + lane) * filters


@inlined
def _keep(sums: np.ndarray, offset: int, count: int, first_row: int, threshold: Any, tape: Tape, end: int) -> int:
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


@inlined
def _embed(data: np.ndarray, spans: np.ndarray, first: np.ndarray, layout: Layout, back: bool) -> None:
    """Add one sample's features to `layout.sums`. Going `back`, it holds gradients for the features' rows."""
    channels = len(layout.channels) * LANES
    for frame in range(len(spans)):
        start, size = spans[frame]
        most = STILL if frame < len(spans) - 1 else 2 * STILL  # older frames give only what moved
        for at in range(start, start + size - FEATURE_BYTES + 1, FEATURE_BYTES):
            value = data[np.uintp(at + 3)]
            if value >= most:
                break
            cell = layout.places[np.uintp(data[np.uintp(at)]) | np.uintp(data[np.uintp(at + 1)]) << np.uintp(8)]
            block = np.intp(cell >> 4)
            colour = np.intp(data[np.uintp(at + 2)] & COLOURS - 1)
            row = ((colour * len(spans) + frame) * PLACES + (cell & PLACES - 1)) * channels
            if back:
                above = load_row(layout.sums, block * channels, layout.channels)
                add_to_row(above, layout.strengths[value], layout.first_gradients, row)
                layout.has_gradient[np.uintp(colour)] = True
            else:
                add_to_row(
                    load_row(first, row, layout.channels), layout.strengths[value], layout.sums, block * channels
                )
                layout.is_touched[np.uintp(block)] |= value % COMMON != 0


@inlined
def _convolve(weights: Prepared, layout: Layout, tape: Tape, sample: int, end: int) -> int:
    """From one sample's `layout.sums` to its lists. Return where they end."""
    starts = tape.starts[sample]
    tape.blocks[sample] = 0
    channels = len(layout.channels) * LANES
    filters = weights.convolution.shape[3]
    for square in range(SQUARES):
        starts[square] = end
        for corner in range(STRIDE * STRIDE):
            block = _block_of(square, corner >> 1, corner & 1)
            if layout.is_touched[np.uintp(block)]:
                layout.is_touched[np.uintp(block)] = False
                tape.blocks[sample] += 1
                add_to_row(load_row(weights.block_lifts, 0, layout.channels), 1, layout.sums, block * channels)
                first_row = ((corner >> 1) * KERNEL + (corner & 1)) * channels
                end = _keep(layout.sums, block * channels, channels, first_row, layout.threshold, tape, end)
    starts[SQUARES] = end
    for position in range(POSITIONS):
        copy(weights.filter_lifts, layout.outputs[position])
    # A quarter of the kernel fits the fastest cache, so it serves all positions before the next is read.
    for corner in range(4):
        for lane in range(0, filters, len(layout.filters) * LANES):
            for position in range(POSITIONS):
                square, place = _square_of(position, corner)
                offset = place * channels * filters + lane
                sums = load_row(layout.outputs, position * filters + lane, layout.filters)
                sums = _sum_rows(sums, tape, starts[square], starts[square + 1], weights.convolution, offset, filters)
                scatter(layout.outputs, position * filters + lane, layout.filters, sums)
    for position in range(POSITIONS):
        end = _keep(layout.outputs[position], 0, filters, position * filters, layout.threshold, tape, end)
        starts[SQUARES + position + 1] = end
    return end


@inlined
def _dense(weights: Prepared, layout: Layout, tape: Tape, samples: range, results: np.ndarray) -> None:
    """The layer outgrows the processor's caches, so each part of it serves all these samples at once."""
    units = results.shape[1]
    width = len(layout.units) * LANES
    for position in range(POSITIONS):
        for lane in range(0, units, width):
            offset = _dense_offset(position, lane, layout.outputs.shape[1], units, width)
            for sample in samples:
                begin = tape.starts[sample, SQUARES + position]
                end = tape.starts[sample, SQUARES + position + 1]
                if begin < end:
                    sums = load_row(results, sample * units + lane, layout.units)
                    sums = _sum_rows(sums, tape, begin, end, weights.dense, offset, width)
                    scatter(results, sample * units + lane, layout.units, sums)


@kernel
def forward(
    data: np.ndarray, spans: np.ndarray, weights: Prepared, layout: Layout, tape: Tape, results: np.ndarray
) -> None:
    """`results` gets each sample's sums of the dense layer."""
    end = 0
    for first in range(0, len(spans), _CHUNK):
        samples = range(first, min(first + _CHUNK, len(spans)))
        for sample in samples:
            _embed(data, spans[sample], weights.first, layout, False)
            end = _convolve(weights, layout, tape, sample, end)
            if len(weights.dense):
                copy(weights.bias, results[sample])
            else:
                results[sample] = 0
                for entry in range(tape.starts[sample, SQUARES], end):
                    results[sample, tape.rows[entry]] = tape.values[entry]
        if len(weights.dense):
            _dense(weights, layout, tape, samples, results)


@inlined
def _dense_backward(
    weights: Prepared, layout: Layout, tape: Tape, samples: np.ndarray, upstream: np.ndarray, gradients: Weights
) -> None:
    units = upstream.shape[1]
    filters = layout.outputs.shape[1]
    width = len(layout.units) * LANES
    for sample in samples:
        for entry in range(tape.starts[sample, SQUARES], tape.starts[sample, LISTS]):
            tape.gradients[entry] = 0 if len(weights.dense) else upstream[sample, tape.rows[entry]]
        for lane in range(0, len(weights.bias), LANES):
            add_to(gradients.bias, lane, load(upstream, sample * units + lane))
    for position in range(POSITIONS if len(weights.dense) else 0):
        for lane in range(0, units, width):
            offset = _dense_offset(position, lane, filters, units, width)
            for sample in samples:
                starts = tape.starts[sample]
                above = load_row(upstream, sample * units + lane, layout.units)
                for entry in range(np.uintp(starts[SQUARES + position]), np.uintp(starts[SQUARES + position + 1])):
                    row = np.intp(tape.rows[entry])
                    tape.gradients[entry] += dot_row(above, weights.dense, offset + row * width)
                    add_to_row(above, tape.values[entry], layout.dense_gradients, (row - position * filters) * width)
            for source in range(filters):
                gathered = load_row(layout.dense_gradients, source * width, layout.units)
                whole, in_row, in_column = _grid_offsets(position, source, filters, units)
                add_to_row(gathered, 1, gradients.dense, whole + lane)
                add_to_row(gathered, GRID_SHARE, gradients.dense_rows, in_row + lane)
                add_to_row(gathered, GRID_SHARE, gradients.dense_columns, in_column + lane)
                scatter(layout.dense_gradients, source * width, layout.units, zero_block(layout.units))


@inlined
def _convolution_backward(
    weights: Prepared, layout: Layout, tape: Tape, starts: np.ndarray, gradients: Weights
) -> None:
    """For one sample. The gradients of its blocks go to `layout.sums`."""
    channels = len(layout.channels) * LANES
    filters = weights.convolution.shape[3]
    for position in range(POSITIONS):
        for output in range(np.uintp(starts[SQUARES + position]), np.uintp(starts[SQUARES + position + 1])):
            layout.outputs[position, np.uintp(tape.rows[output] - position * filters)] = tape.gradients[output]
    for corner in range(4):
        for lane in range(0, filters, len(layout.filters) * LANES):
            for position in range(POSITIONS):
                square, place = _square_of(position, corner)
                above = load_row(layout.outputs, position * filters + lane, layout.filters)
                first_unit = _block_of(square, 0, 0) * channels
                for entry in range(np.uintp(starts[square]), np.uintp(starts[square + 1])):
                    row = np.intp(tape.rows[entry])
                    offset = (place * channels + row) * filters + lane
                    # A row of the kernel is narrower than one of the screen.
                    skipped = (BLOCKS - KERNEL) * channels if row >= KERNEL * channels else 0
                    layout.sums[np.uintp(first_unit + row + skipped)] += dot_row(above, weights.convolution, offset)
                    add_to_row(above, tape.values[entry], gradients.convolution, offset)
    layout.outputs[:] = 0


@inlined
def _first_backward(layout: Layout, gradients: Weights) -> None:
    frames = len(gradients.by_place)
    channels = len(layout.channels) * LANES
    for colour in range(COLOURS):
        for frame in range(frames if layout.has_gradient[colour] else 0):
            for place in range(PLACES):
                whole, by_colour, by_row, by_column, by_place = _part_offsets(colour, frame, place, frames, channels)
                gradient = load_row(layout.first_gradients, whole, layout.channels)
                add_to_row(gradient, 1, gradients.own, whole)
                add_to_row(gradient, 1, gradients.by_colour, by_colour)
                add_to_row(gradient, 1, gradients.by_row, by_row)
                add_to_row(gradient, 1, gradients.by_column, by_column)
                add_to_row(gradient, 1, gradients.by_place, by_place)
                scatter(layout.first_gradients, whole, layout.channels, zero_block(layout.channels))
        layout.has_gradient[colour] = False


@kernel
def backward(
    data: np.ndarray,
    spans: np.ndarray,
    weights: Prepared,
    layout: Layout,
    tape: Tape,
    upstream: np.ndarray,
    gradients: Weights,
) -> None:
    """Add to `gradients`, given those of `forward`'s results. A sample whose gradient is zero costs nothing."""
    units = upstream.shape[1]
    count = 0
    for sample in range(len(spans)):
        has_gradient = False
        for lane in range(0, units, LANES):
            has_gradient |= any_nonzero(load(upstream, sample * units + lane))
        tape.samples[count] = sample
        count += has_gradient
    _dense_backward(weights, layout, tape, tape.samples[:count], upstream, gradients)
    for sample in tape.samples[:count]:
        _convolution_backward(weights, layout, tape, tape.starts[sample], gradients)
        _embed(data, spans[sample], weights.first, layout, True)
        layout.sums[:] = 0
    _first_backward(layout, gradients)


@kernel
def count_active(tape: Tape, samples: int, channels: np.ndarray, filters: np.ndarray) -> None:
    """Add to the counts for each row of the convolution's weights, and of the dense layer's."""
    for sample in range(samples):
        starts = tape.starts[sample]
        for entry in range(np.uintp(starts[0]), np.uintp(starts[SQUARES])):
            channels[tape.rows[entry]] += 1
        for entry in range(np.uintp(starts[SQUARES]), np.uintp(starts[LISTS])):
            filters[tape.rows[entry]] += 1
