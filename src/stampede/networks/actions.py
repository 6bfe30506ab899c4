"""From a network's scores to actions."""

import numpy as np

from stampede.kernels.selection import select


def select_actions(
    scores: np.ndarray, greedy: bool, epsilons: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An action for each row, and the log of the chance that it had. Greedy ties break uniformly."""
    rows, count = scores.shape
    actions, log_probabilities = np.empty(rows, np.int64), np.empty(rows, np.float32)
    draws = random.random((rows,))
    select(np.ascontiguousarray(scores), greedy, epsilons, draws, np.empty(count), actions, log_probabilities)
    return actions, log_probabilities
