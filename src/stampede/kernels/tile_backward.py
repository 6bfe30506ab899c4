"""The tile network's backward pass, which visits only the units on the tape."""

import numpy as np

from stampede.kernels.blocks import add_to_row, dot_row, load_row, plus_row, scatter, zero_block
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import copy
from stampede.kernels.simd import LANES, add_to, any_nonzero, load, splat, store, where_positive
from stampede.kernels.tile_network import (
    CORNERS,
    GRID_SHARE,
    LISTS,
    PLACES,
    POSITIONS,
    SQUARES,
    Layout,
    Prepared,
    Tape,
    Weights,
    dense_offset,
    embed,
    grid_offsets,
    kernel_place,
    part_offsets,
    position_of,
)
from stampede.kernels.tiles import COLOURS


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
            offset = dense_offset(position, lane, filters, units, width)
            for sample in samples:
                starts = tape.starts[sample]
                above = load_row(upstream, sample * units + lane, layout.units)
                for entry in range(np.uintp(starts[SQUARES + position]), np.uintp(starts[SQUARES + position + 1])):
                    row = np.intp(tape.rows[entry])
                    tape.gradients[entry] += dot_row(above, weights.dense, offset + row * width)
                    add_to_row(above, tape.values[entry], layout.dense_gradients, (row - position * filters) * width)
            for source in range(filters):
                gathered = load_row(layout.dense_gradients, source * width, layout.units)
                whole, in_row, in_column = grid_offsets(position, source, filters, units)
                add_to_row(gathered, 1, gradients.dense, whole + lane)
                add_to_row(gathered, GRID_SHARE, gradients.dense_rows, in_row + lane)
                add_to_row(gathered, GRID_SHARE, gradients.dense_columns, in_column + lane)
                scatter(layout.dense_gradients, source * width, layout.units, zero_block(layout.units))


@inlined
def _square_backward(layout: Layout, tape: Tape, starts: np.ndarray, square: int) -> None:
    """The convolution's pass for one square of a sample. The gradients of its blocks go to `layout.sums`.

    It goes through the active outputs, which are usually fewer than the active inputs.
    """
    width = len(layout.inputs)
    filters = layout.outputs.shape[1]
    for entry in range(np.uintp(starts[square]), np.uintp(starts[square + 1])):
        layout.inputs[tape.rows[entry]] = tape.values[entry]
    for lane in range(0, width, len(layout.square) * LANES):
        inputs = load_row(layout.inputs, lane, layout.square)
        sums = zero_block(layout.square)
        for corner in range(CORNERS):
            position = position_of(square, corner)
            if position < 0:
                continue
            for output in range(np.uintp(starts[SQUARES + position]), np.uintp(starts[SQUARES + position + 1])):
                offset = (np.intp(tape.rows[output]) + (corner - position) * filters) * width + lane
                sums = plus_row(sums, tape.gradients[output], layout.transposed, offset)
                add_to_row(inputs, tape.gradients[output], layout.transposed_gradients, offset)
        scatter(layout.sums, square * width + lane, layout.square, sums)
    for lane in range(0, width, LANES):
        offset = square * width + lane
        store(layout.sums, offset, where_positive(load(layout.inputs, lane), load(layout.sums, offset)))
        store(layout.inputs, lane, splat(0))


@inlined
def _transpose(weights: Prepared, layout: Layout) -> None:
    for corner in range(CORNERS):
        for output in range(layout.outputs.shape[1]):
            copy(weights.convolution[corner, :, output], layout.transposed[corner, output])


@inlined
def _add_transposed_gradients(layout: Layout, gradients: Weights) -> None:
    channels = len(layout.channels) * LANES
    for corner in range(CORNERS):
        for block in range(CORNERS):
            rows = gradients.convolution[kernel_place(corner, block)]
            for output in range(rows.shape[1]):
                for channel in range(channels):
                    rows[channel, output] += layout.transposed_gradients[corner, output, block * channels + channel]
    layout.transposed_gradients[:] = 0


@inlined
def _first_backward(layout: Layout, gradients: Weights) -> None:
    frames = len(gradients.by_place)
    channels = len(layout.channels) * LANES
    for colour in range(COLOURS):
        for frame in range(frames if layout.has_gradient[colour] else 0):
            for place in range(PLACES):
                whole, by_colour, by_row, by_column, by_place = part_offsets(colour, frame, place, frames, channels)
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
    _transpose(weights, layout)
    for sample in tape.samples[:count]:
        starts = tape.starts[sample]
        for square in range(SQUARES):
            if starts[square] < starts[square + 1]:
                _square_backward(layout, tape, starts, square)
        embed(data, spans[sample], weights.first, layout, True)
        layout.sums[:] = 0
    _add_transposed_gradients(layout, gradients)
    _first_backward(layout, gradients)
