"""The output layers and the choice of actions, where torch's cost per call would outweigh the arithmetic.

features  float32 [row, unit]
weights   float32 [unit, output]
outputs   float32 [row, action · quantile]    with one quantile unless the network has more
scores    float32 [row, action]
values    float32 [row]
"""

from typing import NamedTuple

import numpy as np

from stampede.kernels.activation import NORM_EPSILON
from stampede.kernels.compiler import inlined, kernel
from stampede.kernels.packing import copy
from stampede.kernels.simd import LANES, dot, load, multiply_add, splat, store

MASKED = -1e8  # the score of an action that is not allowed. Infinity would turn products with zero into NaN.


class Scratch(NamedTuple):
    active: np.ndarray  # int64 [unit + 1]
    sums: np.ndarray  # float32 [unit]
    value: np.ndarray  # float32 [quantile]
    lanes: np.ndarray  # float32 [lane]


@kernel
def rectify(sums: np.ndarray, gains: np.ndarray, shifts: np.ndarray) -> None:
    """LayerNorm, unless `gains` is empty, and ReLU, in place."""
    for row in range(len(sums)):
        own = sums[row]
        if len(gains):
            mean = variance = 0.0
            for unit in range(len(own)):
                mean += own[unit] / len(own)
            for unit in range(len(own)):
                variance += (own[unit] - mean) ** 2 / len(own)
            scale = 1 / np.sqrt(variance + NORM_EPSILON)
            for unit in range(len(own)):
                own[unit] = (own[unit] - mean) * scale * gains[unit] + shifts[unit]
        for unit in range(len(own)):
            own[unit] = 0 if own[unit] < 0 else own[unit]  # lets NaN through


@inlined
def _list_active(features: np.ndarray, takes_all: bool, active: np.ndarray) -> np.uintp:
    """Most features are zero after a ReLU. Return how many are not."""
    count = np.uintp(0)
    for unit in range(len(features)):
        active[count] = unit
        count += np.uintp((features[unit] != 0) | takes_all)
    return count


@inlined
def _linear(
    features: np.ndarray, weights: np.ndarray, biases: np.ndarray, scratch: Scratch, outputs: np.ndarray
) -> None:
    """The last vector of a row may reach into the padding of an engine's weights."""
    width = len(outputs)
    if width == 1:  # listing the active units would take longer than using them all
        outputs[0] = biases[0] + dot(features[: len(weights)], weights[:, 0])
        return
    active = scratch.active
    count = _list_active(features[: len(weights)], False, active)
    whole = width - width % (2 * LANES)
    for lane in range(0, whole, 2 * LANES):
        low = load(biases, lane)
        high = load(biases, lane + LANES)
        for unit in active[:count]:
            feature = splat(features[np.uintp(unit)])
            low = multiply_add(feature, load(weights, unit * width + lane), low)
            high = multiply_add(feature, load(weights, unit * width + lane + LANES), high)
        store(outputs, lane, low)
        store(outputs, lane + LANES, high)
    for lane in range(whole, width, LANES):
        sums = load(biases, lane)
        for unit in active[:count]:
            sums = sums + splat(features[np.uintp(unit)]) * load(weights, unit * width + lane)
        store(scratch.lanes, 0, sums)
        copy(scratch.lanes, outputs[lane : lane + LANES])


@kernel
def heads(
    features: np.ndarray,
    outputs: np.ndarray,
    scores: np.ndarray,
    values: np.ndarray,
    score_weights: np.ndarray,
    score_biases: np.ndarray,
    value_weights: np.ndarray,
    value_biases: np.ndarray,
    is_q: bool,
    scratch: Scratch,
) -> None:
    """Scores from the first features and the value from the last. An empty value layer is left out."""
    value = scratch.value
    actions = scores.shape[1]
    quantiles = len(score_biases) // actions
    for row in range(len(features)):
        own = outputs[row]
        _linear(features[row], score_weights, score_biases, scratch, own)
        if len(value_biases):
            _linear(
                features[row, features.shape[1] - len(value_weights) :], value_weights, value_biases, scratch, value
            )
            for quantile in range(quantiles if is_q else 0):
                mean = np.float32(0)
                for action in range(actions):
                    mean += own[action * quantiles + quantile] / np.float32(actions)
                for action in range(actions):
                    own[action * quantiles + quantile] += value[quantile] - mean
        highest = np.float32(-np.inf)
        for action in range(actions):
            summed = np.float32(0)
            for quantile in range(quantiles):
                summed += own[action * quantiles + quantile]
            scores[row, action] = summed / np.float32(quantiles)
            highest = max(highest, scores[row, action])
        values[row] = highest if is_q else value[0]


@inlined
def _narrow_backward(
    features: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    scratch: Scratch,
    count: np.uintp,
    weight_gradients: np.ndarray,
    sum_gradients: np.ndarray,
) -> None:
    """With few outputs, the inner loop is better spent on the active units."""
    scratch.sums[:count] = 0
    for output in range(np.uintp(len(gradient))):
        slope = gradient[output]
        for entry in range(count):
            unit = np.uintp(scratch.active[entry])
            scratch.sums[entry] += slope * weights[unit, output]
            weight_gradients[unit, output] += features[unit] * slope
    for entry in range(count):
        sum_gradients[np.uintp(scratch.active[entry])] += scratch.sums[entry]


@inlined
def _single_backward(
    features: np.ndarray,
    is_rectified: bool,
    weights: np.ndarray,
    slope: np.float32,
    weight_gradients: np.ndarray,
    sum_gradients: np.ndarray,
) -> None:
    """With one output, such as a value, a loop over all units becomes a few vector operations."""
    for unit in range(len(weights)):
        weight_gradients[unit, 0] += features[unit] * slope
        sum_gradients[unit] += slope * weights[unit, 0] * np.float32((features[unit] != 0) | (not is_rectified))


@kernel
def head_backward(
    features: np.ndarray,
    is_rectified: bool,
    first: int,
    weights: np.ndarray,
    upstream: np.ndarray,
    weight_gradients: np.ndarray,
    sum_gradients: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add to the gradients of a head that reads the features from `first` on, and of the features before any ReLU."""
    for row in range(len(features)):
        gradient = upstream[row]
        has_gradient = False
        for output in range(len(gradient)):
            has_gradient |= gradient[output] != 0
        if not has_gradient:
            continue
        own = features[row, first:]
        if len(gradient) == 1:
            _single_backward(own, is_rectified, weights, gradient[0], weight_gradients, sum_gradients[row, first:])
            continue
        count = _list_active(own[: len(weights)], not is_rectified, scratch.active)
        if len(gradient) < 2 * LANES:
            _narrow_backward(own, weights, gradient, scratch, count, weight_gradients, sum_gradients[row, first:])
            continue
        for unit in scratch.active[:count]:
            sum_gradients[row, first + unit] += dot(gradient, weights[unit])
            feature = own[unit]
            for output in range(len(gradient)):
                weight_gradients[unit, output] += feature * gradient[output]


@kernel
def select(
    scores: np.ndarray,
    greedy: bool,
    epsilons: np.ndarray,
    draws: np.ndarray,
    weights: np.ndarray,
    actions: np.ndarray,
    log_probabilities: np.ndarray,
) -> None:
    """Draw from (1−ε)·π + ε·uniform, where π is a softmax or is uniform over the highest scores."""
    count = scores.shape[1]
    for row in range(len(scores)):
        highest = scores[row, 0]
        for action in range(count):
            highest = max(highest, scores[row, action])
        total = 0.0
        allowed = 0
        for action in range(count):
            allowed += scores[row, action] > MASKED / 2
            gap = np.float64(scores[row, action] - highest)
            weights[action] = np.float64(gap == 0) if greedy else np.exp(gap)
            total += weights[action]
        remaining = draws[row]
        actions[row] = 0  # stays if the scores are not numbers
        log_probabilities[row] = np.nan
        for action in range(count):
            uniform = epsilons[row] / allowed if scores[row, action] > MASKED / 2 else 0.0
            probability = (1 - epsilons[row]) * weights[action] / total + uniform
            if probability > 0:
                actions[row] = action
                log_probabilities[row] = np.log(probability)
                remaining -= probability
                if remaining < 0:
                    break


@kernel
def hold(
    draws: np.ndarray, epsilons: np.ndarray, count: int, longest: int, holds: np.ndarray, actions: np.ndarray
) -> None:
    """Replace actions by uniform ones that last. `holds` are each row's action, and the steps left of it."""
    for row in range(len(actions)):
        if holds[1, row] == 0 and draws[row, 0] < epsilons[row]:
            holds[0, row] = int(draws[row, 1] * count)
            holds[1, row] = int(min(1 / (1 - draws[row, 2]), longest))
        if holds[1, row]:
            actions[row] = holds[0, row]
            holds[1, row] -= 1
