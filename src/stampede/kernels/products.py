"""The two inner loops of every sparse layer: a group of changes against 64 weight columns."""

from typing import Any

import numpy as np

from stampede.kernels.compiler import inlined
from stampede.kernels.vectors import LANES, load, multiply_add, splat, store, total


@inlined
def add_to(array: np.ndarray, offset: int, vector: Any) -> None:
    store(array, offset, load(array, offset) + vector)


@inlined
def weighted_rows(
    first: int, last: int, rows: np.ndarray, values: np.ndarray, weights: np.ndarray, column: int
) -> tuple[Any, Any, Any, Any]:
    """Σ value·weights[row, column : column + 64] over entries first to last."""
    a = b = c = d = splat(0)
    for entry in range(first, last):
        value = splat(values[np.uintp(entry)])
        offset = rows[np.uintp(entry)] * weights.shape[1] + column
        a = multiply_add(value, load(weights, offset), a)
        b = multiply_add(value, load(weights, offset + LANES), b)
        c = multiply_add(value, load(weights, offset + 2 * LANES), c)
        d = multiply_add(value, load(weights, offset + 3 * LANES), d)
    return a, b, c, d


@inlined
def weighted_rows_backward(
    first: int,
    last: int,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    column: int,
    gradient: tuple[Any, Any, Any, Any],
    weight_gradients: np.ndarray,
    value_gradients: np.ndarray,
    is_first_block: bool,
) -> None:
    """The reverse of `weighted_rows`. An empty `value_gradients` means that none are wanted."""
    a, b, c, d = gradient
    for entry in range(first, last):
        value = splat(values[np.uintp(entry)])
        offset = rows[np.uintp(entry)] * weights.shape[1] + column
        second, third, fourth = offset + LANES, offset + 2 * LANES, offset + 3 * LANES
        store(weight_gradients, offset, multiply_add(value, a, load(weight_gradients, offset)))
        store(weight_gradients, second, multiply_add(value, b, load(weight_gradients, second)))
        store(weight_gradients, third, multiply_add(value, c, load(weight_gradients, third)))
        store(weight_gradients, fourth, multiply_add(value, d, load(weight_gradients, fourth)))
        if len(value_gradients):
            dot = multiply_add(b, load(weights, second), a * load(weights, offset))
            dot = multiply_add(d, load(weights, fourth), multiply_add(c, load(weights, third), dot))
            earlier = np.float32(0) if is_first_block else value_gradients[np.uintp(entry)]
            value_gradients[np.uintp(entry)] = earlier + total(dot)
