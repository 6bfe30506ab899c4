"""Picks actions from scores."""

import numpy as np

from stampede.kernels.compiler import kernel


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
        for action in range(count):
            gap = np.float64(scores[row, action] - highest)
            weights[action] = np.float64(gap == 0) if greedy else np.exp(gap)
            total += weights[action]
        remaining = draws[row]
        actions[row], log_probabilities[row] = 0, np.nan  # stays if the scores are not numbers
        for action in range(count):
            probability = (1 - epsilons[row]) * weights[action] / total + epsilons[row] / count
            if probability > 0:
                actions[row], log_probabilities[row] = action, np.log(probability)
                remaining -= probability
                if remaining < 0:
                    break
