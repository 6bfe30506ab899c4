"""A convolution of changes, forward and backward.

A group scatters into a square of output cells on a scratch grid. The grid has a margin, so that the
inner loop needs no bounds logic, and is all zero between samples. `networks.geometry` builds the
tables.
"""

import numpy as np

from stampede.kernels.compiler import kernel
from stampede.kernels.products import add_to, weighted_rows, weighted_rows_backward
from stampede.kernels.vectors import BLOCK, LANES, load, splat, store


@kernel
def pack_weights(weights: np.ndarray, offsets: np.ndarray, packed: np.ndarray) -> None:
    for row in range(len(weights)):
        for column in range(weights.shape[1]):
            packed[np.uintp(offsets[row] + column)] = weights[row, column]


@kernel
def unpack_gradients(packed: np.ndarray, offsets: np.ndarray, gradients: np.ndarray) -> None:
    """Add packed gradients to `gradients`, and clear them."""
    for row in range(len(gradients)):
        for column in range(gradients.shape[1]):
            gradients[row, column] += packed[np.uintp(offsets[row] + column)]
    packed[:] = 0


@kernel
def convolve(
    samples: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    base: np.ndarray,
    everywhere: bool,
    lane_offsets: np.ndarray,
    reached: np.ndarray,
    grid_cells: np.ndarray,
    grid: np.ndarray,
    touched: np.ndarray,
    cell_starts: np.ndarray,
    cells: np.ndarray,
    outputs: np.ndarray,
) -> int:
    """List the touched cells (or all cells) of the given samples, with base + W∗changes. Return their number."""
    width = outputs.shape[1]
    count = 0
    for sample in range(len(samples)):
        cell_starts[sample] = count
        for group in range(starts[samples[sample]], starts[samples[sample] + 1]):
            origin = origins[group]
            corner = origin * width
            for column in range(0, weights.shape[1], BLOCK):
                a, b, c, d = weighted_rows(firsts[group], firsts[group + 1], rows, values, weights, column)
                lane = column // LANES
                add_to(grid, corner + lane_offsets[lane], a)
                add_to(grid, corner + lane_offsets[lane + 1], b)
                add_to(grid, corner + lane_offsets[lane + 2], c)
                add_to(grid, corner + lane_offsets[lane + 3], d)
            for step in reached:
                touched[np.uintp(origin + step)] = True
        for place in range(len(grid_cells)):
            if touched[place] or everywhere:
                touched[place] = False
                cell = grid_cells[place]
                for lane in range(0, width, LANES):
                    if cell >= 0:
                        output = load(base, cell * width + lane) + load(grid, place * width + lane)
                        store(outputs, count * width + lane, output)
                    store(grid, place * width + lane, splat(0))
                if cell >= 0:
                    cells[count] = cell
                    count += 1
    cell_starts[len(samples)] = count
    return count


@kernel
def convolve_backward(
    samples: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    lane_offsets: np.ndarray,
    cell_places: np.ndarray,
    grid: np.ndarray,
    cell_starts: np.ndarray,
    cells: np.ndarray,
    output_gradients: np.ndarray,
    base_gradients: np.ndarray,
    weight_gradients: np.ndarray,
    value_gradients: np.ndarray,
) -> None:
    """Add to the gradients of the base and the packed weights, and set those of the changes."""
    width = output_gradients.shape[1]
    for sample in range(len(samples)):
        for index in range(cell_starts[sample], cell_starts[sample + 1]):
            cell = cells[index]
            for lane in range(0, width, LANES):
                gradient = load(output_gradients, index * width + lane)
                store(grid, cell_places[cell] * width + lane, gradient)
                add_to(base_gradients, cell * width + lane, gradient)
        for group in range(starts[samples[sample]], starts[samples[sample] + 1]):
            corner = origins[group] * width
            for column in range(0, weights.shape[1], BLOCK):
                lane = column // LANES
                block = (
                    load(grid, corner + lane_offsets[lane]),
                    load(grid, corner + lane_offsets[lane + 1]),
                    load(grid, corner + lane_offsets[lane + 2]),
                    load(grid, corner + lane_offsets[lane + 3]),
                )
                weighted_rows_backward(
                    firsts[group], firsts[group + 1], rows, values, weights, column,
                    block, weight_gradients, value_gradients, column == 0,
                )  # fmt: skip
        for index in range(cell_starts[sample], cell_starts[sample + 1]):
            for lane in range(0, width, LANES):
                store(grid, cell_places[cells[index]] * width + lane, splat(0))
