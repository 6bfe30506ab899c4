"""The tile network's forward pass, which lists the active units on a tape."""

from typing import Any

import numpy as np

from stampede.kernels.blocks import Lanes, add_to_row, load_row, plus_row, scatter
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import copy
from stampede.kernels.simd import LANES, append_above, has_avx512, load, lowest_bit, positive_bits, splat, store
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
    square_of,
)
from stampede.kernels.tiles import COLOURS

_CHUNK = 64  # samples whose lists stay in the cache until the dense layer has read them
_COMPRESSES = has_avx512()


@kernel
def prepare(weights: Weights, layout: Layout, prepared: Prepared) -> None:
    frames = len(weights.by_place)
    channels = len(layout.channels) * LANES
    for colour in range(COLOURS):
        for frame in range(frames if layout.has_seen[colour] else 0):
            for place in range(PLACES):
                whole, by_colour, by_row, by_column, by_place = part_offsets(colour, frame, place, frames, channels)
                sums = load_row(weights.own, whole, layout.channels)
                sums = plus_row(sums, 1, weights.by_colour, by_colour)
                sums = plus_row(sums, 1, weights.by_row, by_row)
                sums = plus_row(sums, 1, weights.by_column, by_column)
                sums = plus_row(sums, 1, weights.by_place, by_place)
                scatter(prepared.first, whole, layout.channels, sums)
    for corner in range(CORNERS):
        for block in range(CORNERS):
            for channel in range(channels):
                rows = weights.convolution[kernel_place(corner, block)]
                copy(rows[channel], prepared.convolution[corner, block * channels + channel])
    filters = layout.outputs.shape[1]
    units = weights.dense.shape[1]
    width = len(layout.units) * LANES
    for position in range(POSITIONS if len(weights.dense) else 0):
        for source in range(filters):
            whole, row, column = grid_offsets(position, source, filters, units)
            for lane in range(0, units, width):
                sums = load_row(weights.dense, whole + lane, layout.units)
                sums = plus_row(sums, GRID_SHARE, weights.dense_rows, row + lane)
                sums = plus_row(sums, GRID_SHARE, weights.dense_columns, column + lane)
                offset = dense_offset(position, lane, filters, units, width) + (position * filters + source) * width
                scatter(prepared.dense, offset, layout.units, sums)


@inlined
def _keep(sums: np.ndarray, offset: int, count: int, first_row: int, threshold: Any, tape: Tape, end: int) -> int:
    """List the sums that are above the threshold, and clear them all."""
    if _COMPRESSES:
        for lane in range(0, count, LANES):
            end = append_above(load(sums, offset + lane), threshold, first_row + lane, tape.rows, tape.values, end)
    else:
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
def _convolve(weights: Prepared, layout: Layout, tape: Tape, sample: int, end: int) -> int:
    """From one sample's `layout.sums` to its lists. Return where they end."""
    starts = tape.starts[sample]
    channels = len(layout.channels) * LANES
    width = CORNERS * channels
    filters = layout.outputs.shape[1]
    lifts = load_row(weights.block_lifts, 0, layout.channels)
    tape.blocks[sample] = 0
    for square in range(SQUARES):
        starts[square] = end
        blocks = range(np.uintp(square * CORNERS), np.uintp((square + 1) * CORNERS))
        touched = 0
        for block in blocks:
            touched += layout.is_touched[block]
        if touched:
            for block in blocks:
                add_to_row(lifts, layout.is_touched[block], layout.sums, block * channels)
                layout.is_touched[block] = False
            tape.blocks[sample] += touched
            end = _keep(layout.sums, square * width, width, 0, layout.threshold, tape, end)
    starts[SQUARES] = end
    for position in range(POSITIONS):
        copy(weights.filter_lifts, layout.outputs[position])
    # A quarter of the kernel fits the fastest cache, so it serves all positions before the next is read.
    for corner in range(CORNERS):
        for lane in range(0, filters, len(layout.filters) * LANES):
            for position in range(POSITIONS):
                square = square_of(position, corner)
                if starts[square] == starts[square + 1]:
                    continue
                offset = corner * width * filters + lane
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
            offset = dense_offset(position, lane, layout.outputs.shape[1], units, width)
            for sample in samples:
                begin = tape.starts[sample, SQUARES + position]
                end = tape.starts[sample, SQUARES + position + 1]
                if begin < end:
                    sums = load_row(results, sample * units + lane, layout.units)
                    sums = _sum_rows(sums, tape, begin, end, weights.dense, offset, width)
                    scatter(results, sample * units + lane, layout.units, sums)


@inlined
def _colours_seen(layout: Layout) -> int:
    """With an array's own `sum`, loading the kernel would import SciPy, which takes a fifth of a second."""
    count = 0
    for colour in range(COLOURS):
        count += layout.has_seen[colour]
    return count


@kernel
def forward(
    data: np.ndarray, spans: np.ndarray, weights: Prepared, layout: Layout, tape: Tape, results: np.ndarray
) -> bool:
    """`results` gets each sample's sums of the dense layer. False means that a new colour must be prepared first."""
    colours = _colours_seen(layout)
    end = 0
    tape.units[:] = 0
    for first in range(0, len(spans), _CHUNK):
        samples = range(first, min(first + _CHUNK, len(spans)))
        for sample in samples:
            embed(data, spans[sample], weights.first, layout, False)
            end = _convolve(weights, layout, tape, sample, end)
            if len(weights.dense):
                copy(weights.bias, results[sample])
            else:
                results[sample] = 0
                for entry in range(tape.starts[sample, SQUARES], end):
                    results[sample, tape.rows[entry]] = tape.values[entry]
        if len(weights.dense):
            _dense(weights, layout, tape, samples, results)
        for sample in samples:
            for unit in range(np.uintp(len(tape.units))):
                tape.units[unit] += np.int32(results[sample, unit] > 0)
    return _colours_seen(layout) == colours


@kernel
def count_active(tape: Tape, samples: int, channels: np.ndarray, filters: np.ndarray) -> None:
    """Add to the counts for each row of the convolution's weights, and of the dense layer's."""
    for sample in range(samples):
        starts = tape.starts[sample]
        for entry in range(np.uintp(starts[0]), np.uintp(starts[SQUARES])):
            channels[tape.rows[entry]] += 1
        for entry in range(np.uintp(starts[SQUARES]), np.uintp(starts[LISTS])):
            filters[tape.rows[entry]] += 1
