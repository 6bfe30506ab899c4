"""The first dense layer on changes, forward and backward.

Its weights outgrow the processor's caches, so the kernels go cell by cell over the whole batch: the
rows of a cell are fetched once, and rows of untouched cells never.
"""

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.products import add_to, weighted_rows, weighted_rows_backward
from stampede.kernels.vectors import BLOCK, LANES, load, splat, store

# Rows a power of two apart compete for the same cache sets. From this many samples in a cell on, it
# pays to copy them side by side first.
_TILE_FROM = 6


@kernel
def sort_by_cell(
    samples: int,
    starts: np.ndarray,
    origins: np.ndarray,
    cell_ends: np.ndarray,
    order: np.ndarray,
) -> None:
    """Fill `order` with (group, sample) pairs by cell; those of a cell end at `cell_ends[cell]`."""
    cell_ends[:] = 0
    for group in range(starts[samples]):
        cell_ends[origins[group]] += 1
    begin = 0
    for cell in range(len(cell_ends)):
        begin, cell_ends[cell] = begin + cell_ends[cell], begin
    for sample in range(samples):
        for group in range(starts[sample], starts[sample + 1]):
            slot = cell_ends[origins[group]]
            order[slot, 0], order[slot, 1] = group, sample
            cell_ends[origins[group]] += 1


@inlined
def _fill_tile(weights: np.ndarray, corner: int, tile: np.ndarray) -> None:
    for row in range(len(tile)):
        for lane in range(0, BLOCK, LANES):
            store(tile, row * BLOCK + lane, load(weights, corner + row * weights.shape[1] + lane))


@inlined
def _empty_tile(tile: np.ndarray, corner: int, gradients: np.ndarray) -> None:
    for row in range(len(tile)):
        for lane in range(0, BLOCK, LANES):
            add_to(gradients, corner + row * gradients.shape[1] + lane, load(tile, row * BLOCK + lane))
            store(tile, row * BLOCK + lane, splat(0))


@inlined
def _multiply_group(
    first: int,
    last: int,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    column: int,
    outputs: np.ndarray,
    offset: int,
) -> None:
    a, b, c, d = weighted_rows(first, last, rows, values, weights, column)
    add_to(outputs, offset, a)
    add_to(outputs, offset + LANES, b)
    add_to(outputs, offset + 2 * LANES, c)
    add_to(outputs, offset + 3 * LANES, d)


@kernel
def multiply(
    cell_ends: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    tile: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add changes·W to `outputs`. `tile` is scratch space for 64 columns of one cell's rows."""
    width = weights.shape[1]
    begin = 0
    for cell in range(len(cell_ends)):
        tiled = cell_ends[cell] - begin >= _TILE_FROM
        for column in range(0, width, BLOCK):
            source, shift = weights, column
            if tiled:
                _fill_tile(weights, cell * len(tile) * width + column, tile)
                source, shift = tile, -cell * tile.size
            for slot in range(begin, cell_ends[cell]):
                group, offset = order[slot, 0], order[slot, 1] * width + column
                _multiply_group(firsts[group], firsts[group + 1], rows, values, source, shift, outputs, offset)
        begin = cell_ends[cell]


@kernel
def multiply_backward(
    cell_ends: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    tile: np.ndarray,
    gradient_tile: np.ndarray,
    output_gradients: np.ndarray,
    weight_gradients: np.ndarray,
    value_gradients: np.ndarray,
) -> None:
    """Add to the gradients of the weights, and set those of the changes."""
    width = weights.shape[1]
    begin = 0
    for cell in range(len(cell_ends)):
        tiled = cell_ends[cell] - begin >= _TILE_FROM
        for column in range(0, width, BLOCK):
            corner = cell * len(tile) * width + column
            source, sink, shift = weights, weight_gradients, column
            if tiled:
                _fill_tile(weights, corner, tile)
                source, sink, shift = tile, gradient_tile, -cell * tile.size
            for slot in range(begin, cell_ends[cell]):
                group, offset = order[slot, 0], order[slot, 1] * width + column
                block = (
                    load(output_gradients, offset),
                    load(output_gradients, offset + LANES),
                    load(output_gradients, offset + 2 * LANES),
                    load(output_gradients, offset + 3 * LANES),
                )
                weighted_rows_backward(
                    firsts[group], firsts[group + 1], rows, values, source, shift,
                    block, sink, value_gradients, column == 0,
                )  # fmt: skip
            if tiled:
                _empty_tile(gradient_tile, corner, weight_gradients)
        begin = cell_ends[cell]
