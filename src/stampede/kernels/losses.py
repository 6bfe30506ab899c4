"""Gradients of the built-in losses with respect to a network's outputs. `ops.losses` defines them, and is the oracle.

outputs, gradients  float32 [row, action, quantile]
targets             float32 [row, quantile]
scores              float32 [row, action]
actions             int64   [row]
"""

import numpy as np

from stampede.kernels.compiler import inlined, kernel


@inlined
def _size(row: np.ndarray) -> float:
    size = 0.0
    for value in row:
        size += abs(value)
    return size


@kernel
def thin_out(rows: np.ndarray, below: float, draws: np.ndarray) -> None:
    """Keep each small row with a chance in proportion to its size, and divide it by that, so that there is no bias.

    Small is `below` times the mean size. `draws` has a number from 0 to 1 for each row.
    """
    limit = 0.0
    for row in range(len(rows)):
        limit += below * _size(rows[row]) / len(rows)
    for row in range(len(rows)):
        size = _size(rows[row])
        if size < limit:
            factor = limit / size if draws[row] * limit < size else 0.0
            for column in range(rows.shape[1]):
                rows[row, column] *= factor


@kernel
def temporal_difference(
    outputs: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    limit: float,
    has_quantiles: bool,
    gradients: np.ndarray,
) -> None:
    """Fill in the chosen actions' part of zeroed `gradients`. Errors count up to `limit`: 1 for Huber's loss."""
    count = outputs.shape[2]
    bound = np.float32(limit)
    for row in range(len(outputs)):
        predictions = outputs[row, actions[row]]
        own = gradients[row, actions[row]]
        share = weights[row] / np.float32(targets.shape[1])
        for target in targets[row]:
            for quantile in range(count):
                error = target - predictions[quantile]
                level = (np.float32(quantile) + np.float32(0.5)) / np.float32(count)
                tilt = (np.float32(1) - level if error < 0 else level) if has_quantiles else np.float32(1)
                # Written so that NaN gets through, to be found in the gradient's norm.
                own[quantile] -= share * tilt * (bound if error > bound else -bound if error < -bound else error)


@inlined
def _bounded_log(log_probability: float, chance: float, floor: float, offset: float) -> tuple[float, float]:
    """log(max(π, floor) + offset), and its derivative with respect to log π."""
    if chance < floor:
        return np.log(floor + offset), 0.0
    if offset:
        return np.log(chance + offset), chance / (chance + offset)
    return log_probability, 1.0


@inlined
def _action_terms(
    log_probability: float, is_taken: bool, advantage: float, entropy_weight: float, floor: float, offset: float
) -> tuple[float, float, float]:
    """An action's π, its bounded log, and the loss's derivative with respect to log π."""
    chance = np.exp(log_probability)
    log, slope = _bounded_log(log_probability, chance, floor, offset)
    return chance, log, entropy_weight * chance * (log + slope) - advantage * slope * is_taken


@kernel
def actor_critic(
    scores: np.ndarray,
    values: np.ndarray,
    actions: np.ndarray,
    returns: np.ndarray,
    value_weight: float,
    entropy_weight: float,
    floor: float,
    offset: float,
    scale: float,
) -> tuple[float, float]:
    """Replace `scores` and `values` by their gradients. Return the mean squared error and the mean entropy."""
    errors = entropies = 0.0
    for row in range(len(scores)):
        own = scores[row]
        highest = own[0]
        for score in own:
            highest = max(highest, score)
        total = 0.0
        for score in own:
            total += np.exp(np.float64(score - highest))
        log_total = np.log(total)
        advantage = np.float64(returns[row] - values[row])
        summed = 0.0
        for action in range(len(own)):
            chance, log, gradient = _action_terms(
                own[action] - highest - log_total, action == actions[row], advantage, entropy_weight, floor, offset
            )
            summed += gradient
            entropies -= chance * log
        # The softmax's gradient needs that sum first, and a kernel has no room to keep the terms.
        for action in range(len(own)):
            chance, _, gradient = _action_terms(
                own[action] - highest - log_total, action == actions[row], advantage, entropy_weight, floor, offset
            )
            own[action] = scale * (gradient - chance * summed)
        values[row] = -2 * scale * value_weight * advantage
        errors += advantage**2
    return errors / len(scores), entropies / len(scores)
