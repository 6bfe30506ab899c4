"""Fused optimiser steps: scale the gradient, update, and clear the gradient in one pass.

All vectors are float32 [weight], with a length that is a multiple of 64. Weights first shrink by the share `decay`. New
weights also go to `mirror`, unless it is empty, which saves a worker from copying them back out of
shared memory.

`used` is bool [block of 64 weights], and passes skip the blocks that it leaves out.
"""

from typing import Any

import numpy as np

from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.simd import (
    BLOCK,
    LANES,
    absolute,
    any_nonzero,
    load,
    multiply_add,
    splat,
    sqrt,
    store,
    total,
    where_positive,
)

_TINY = 1e-30


@inlined
def _flushed(vector: Any) -> Any:
    """Idle weights and their moments decay into denormals, which many processors handle very slowly."""
    return where_positive(absolute(vector) - splat(_TINY), vector)


@inlined
def _shrunk(weights: Any, decay: float) -> Any:
    return _flushed(multiply_add(splat(-decay), weights, weights))


@inlined
def _least_root_share(beta1: float, beta2: float) -> float:
    """Whatever the gradients, √square is at least this share of |mean|, by Cauchy–Schwarz. 1% is left for rounding."""
    return 0.99 * np.sqrt((1 - beta2) * (1 - beta1**2 / beta2)) / (1 - beta1) if beta1**2 < beta2 else 0.0


@inlined
def _mended(square: Any, least_root: Any) -> Any:
    """A race can keep a gradient in the mean and lose it from the square, which would give a step of mean ÷ ε."""
    least_root = where_positive(least_root - splat(_TINY**0.5), least_root)
    lack = least_root * least_root - square
    return square + where_positive(lack, lack)


@inlined
def _is_unused(used: np.ndarray, offset: int) -> bool:
    return not used[np.uintp(offset // BLOCK)]


@kernel
def mark_used(vector: np.ndarray, used: np.ndarray) -> None:
    """Add the blocks in which the vector is not all zero."""
    for offset in range(0, len(vector), BLOCK):
        if _is_unused(used, offset):
            sizes = splat(0)
            for lane in range(offset, offset + BLOCK, LANES):
                sizes = sizes + absolute(load(vector, lane))
            if any_nonzero(sizes):
                used[offset // BLOCK] = True


@kernel
def copy_used(source: np.ndarray, destination: np.ndarray, used: np.ndarray) -> None:
    for offset in range(0, len(destination), LANES):
        if not _is_unused(used, offset):
            store(destination, offset, load(source, offset))


@kernel
def norm(gradient: np.ndarray, used: np.ndarray) -> float:
    a = b = c = d = splat(0)
    for offset in range(0, len(gradient), BLOCK):
        if _is_unused(used, offset):
            continue
        w = load(gradient, offset)
        x = load(gradient, offset + LANES)
        y = load(gradient, offset + 2 * LANES)
        z = load(gradient, offset + 3 * LANES)
        a = multiply_add(w, w, a)
        b = multiply_add(x, x, b)
        c = multiply_add(y, y, c)
        d = multiply_add(z, z, d)
    return np.sqrt(total((a + b) + (c + d)))


@kernel
def pour(gradient: np.ndarray, scale: float, pool: np.ndarray) -> None:
    """Add a scaled gradient to a pool, and clear it. Untouched rows leave the pool's cache lines where they are."""
    for offset in range(0, len(gradient), LANES):
        g = load(gradient, offset)
        if any_nonzero(g):
            store(pool, offset, multiply_add(splat(scale), g, load(pool, offset)))
            store(gradient, offset, splat(0))


@kernel
def mix(slow: np.ndarray, weights: np.ndarray, share: float, used: np.ndarray) -> None:
    """Move `slow` that share of the way to `weights`. It counts from the nearer end, so that 1 gives an exact copy."""
    for offset in range(0, len(slow), LANES):
        if _is_unused(used, offset):
            continue
        start = load(slow, offset)
        end = load(weights, offset)
        if share < 0.5:
            store(slow, offset, multiply_add(splat(share), end - start, start))
        else:
            store(slow, offset, multiply_add(splat(share) - splat(1), end - start, end))


@kernel
def adam(
    weights: np.ndarray,
    mirror: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    used: np.ndarray,
    scale: float,
    decay: float,
    rate: float,
    beta1: float,
    beta2: float,
    root_factor: float,
    epsilon: float,
) -> None:
    """θ ← θ − rate·mean/(root_factor·√square + ε). The caller folds bias corrections into the scalars."""
    share = splat(_least_root_share(beta1, beta2))
    for offset in range(0, len(weights), LANES):
        if _is_unused(used, offset):
            continue
        g = load(gradient, offset) * splat(scale)
        m = _flushed(multiply_add(splat(beta1), load(mean, offset), splat(1 - beta1) * g))
        v = _flushed(multiply_add(splat(beta2), load(square, offset), splat(1 - beta2) * g * g))
        v = _mended(v, share * absolute(m))
        store(gradient, offset, splat(0))
        store(mean, offset, m)
        store(square, offset, v)
        if decay or any_nonzero(m):
            step = splat(rate) * m / multiply_add(splat(root_factor), sqrt(v), splat(epsilon))
            store(weights, offset, _shrunk(load(weights, offset), decay) - step)
        if len(mirror):
            store(mirror, offset, load(weights, offset))


@kernel
def rmsprop(
    weights: np.ndarray,
    mirror: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    used: np.ndarray,
    scale: float,
    decay: float,
    rate: float,
    alpha: float,
    inner_epsilon: float,
    outer_epsilon: float,
) -> None:
    """θ ← θ − rate·g/(√(square − mean² + inner ε) + outer ε). An empty `mean` is left out."""
    for offset in range(0, len(weights), LANES):
        if _is_unused(used, offset):
            continue
        raw = load(gradient, offset)
        g = raw * splat(scale)
        v = _flushed(multiply_add(splat(alpha), load(square, offset), splat(1 - alpha) * g * g))
        store(square, offset, v)
        if len(mean):
            m = _flushed(multiply_add(splat(alpha), load(mean, offset), splat(1 - alpha) * g))
            store(mean, offset, m)
            v = v - m * m
            v = where_positive(v, v)
        if decay or any_nonzero(raw):
            step = splat(rate) * g / (sqrt(v + splat(inner_epsilon)) + splat(outer_epsilon))
            store(weights, offset, _shrunk(load(weights, offset), decay) - step)
            store(gradient, offset, splat(0))
        if len(mirror):
            store(mirror, offset, load(weights, offset))
