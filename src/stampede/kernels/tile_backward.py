"""The tile network's backward pass, which visits only the units on the tape."""

import numpy as np

from stampede.kernels.blocks import add_to_row, dot_row, load_row, scatter, zero_block
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.simd import LANES, add_to, any_nonzero, load
from stampede.kernels.tile_network import (
    BLOCKS,
    GRID_SHARE,
    KERNEL,
    LISTS,
    PLACES,
    POSITIONS,
    SQUARES,
    Layout,
    Prepared,
    Tape,
    Weights,
    block_of,
    dense_offset,
    embed,
    grid_offsets,
    part_offsets,
    square_of,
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
                square, place = square_of(position, corner)
                above = load_row(layout.outputs, position * filters + lane, layout.filters)
                first_unit = block_of(square, 0, 0) * channels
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
    for sample in tape.samples[:count]:
        _convolution_backward(weights, layout, tape, tape.starts[sample], gradients)
        embed(data, spans[sample], weights.first, layout, True)
        layout.sums[:] = 0
    _first_backward(layout, gradients)
