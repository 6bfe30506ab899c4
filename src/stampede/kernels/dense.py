"""The first dense layer on changes, forward and backward.

Its weights outgrow the processor's caches, so the kernels go cell by cell over the whole batch: the
rows of a cell are fetched once, and rows of untouched cells never.
"""

import numpy as np

from stampede.kernels.compiler import kernel
from stampede.kernels.products import add_to, weighted_rows, weighted_rows_backward
from stampede.kernels.vectors import BLOCK, LANES, load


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


@kernel
def multiply(
    cell_ends: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add changes·W to `outputs`."""
    width = weights.shape[1]
    begin = 0
    for cell in range(len(cell_ends)):
        for column in range(0, width, BLOCK):
            for slot in range(begin, cell_ends[cell]):
                group, offset = order[slot, 0], order[slot, 1] * width + column
                a, b, c, d = weighted_rows(firsts[group], firsts[group + 1], rows, values, weights, column)
                add_to(outputs, offset, a)
                add_to(outputs, offset + LANES, b)
                add_to(outputs, offset + 2 * LANES, c)
                add_to(outputs, offset + 3 * LANES, d)
        begin = cell_ends[cell]


@kernel
def multiply_backward(
    cell_ends: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    output_gradients: np.ndarray,
    weight_gradients: np.ndarray,
    value_gradients: np.ndarray,
) -> None:
    """Add to the gradients of the weights, and set those of the changes."""
    width = weights.shape[1]
    begin = 0
    for cell in range(len(cell_ends)):
        for column in range(0, width, BLOCK):
            for slot in range(begin, cell_ends[cell]):
                group, offset = order[slot, 0], order[slot, 1] * width + column
                block = (
                    load(output_gradients, offset),
                    load(output_gradients, offset + LANES),
                    load(output_gradients, offset + 2 * LANES),
                    load(output_gradients, offset + 3 * LANES),
                )
                first, last = firsts[group], firsts[group + 1]
                weighted_rows_backward(
                    first, last, rows, values, weights, column, block, weight_gradients, value_gradients
                )
        begin = cell_ends[cell]
