"""Statistics of scores, and their intervals (Agarwal et al. 2021).

Strata are the scores of one method, an array of runs for each game. A statistic reads runs from the last axis,
so that one call serves every resample of a bootstrap.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000

Interval = tuple[float, float]
Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: float
    interval: Interval | None  # 95%; None if no game has two runs

    @classmethod
    def of(cls, value: np.ndarray | float, resamples: np.ndarray, strata: Strata) -> "Estimate":
        low, high = np.percentile(resamples, [2.5, 97.5]).tolist()
        return cls(float(value), (low, high) if max(map(len, strata)) > 1 else None)


def interquartile_mean(strata: Strata) -> np.ndarray:
    """The mean of all runs without the lowest and the highest quarter. Every game weighs the same.

    If every game has as many runs, a quarter is rounded down to whole runs, as rliable does.
    """
    runs = np.concatenate(strata, -1)
    counts = [stratum.shape[-1] for stratum in strata]
    weights = np.repeat(max(counts) / np.array(counts), counts)
    total = max(counts) * len(counts)
    quarter = total // 4 if min(counts) == max(counts) else total / 4
    order = np.argsort(runs, -1)
    kept = np.diff(weights[order].cumsum(-1).clip(quarter, total - quarter), prepend=quarter)
    return (np.take_along_axis(runs, order, -1) * kept).sum(-1) / (total - 2 * quarter)


def mean(strata: Strata) -> np.ndarray:
    """Of the games' means."""
    return np.mean([stratum.mean(-1) for stratum in strata], 0)


def median(strata: Strata) -> np.ndarray:
    """Of the games' means."""
    return np.median([stratum.mean(-1) for stratum in strata], 0)


def _resampled(strata: Strata) -> list[np.ndarray]:
    """For each game, [resample, run]: its runs, drawn again with replacement."""
    random = np.random.default_rng(0)
    return [random.choice(stratum, (_RESAMPLES, len(stratum))) for stratum in strata]


def estimate(strata: Strata, statistic: Callable[[Strata], np.ndarray]) -> Estimate:
    """With a percentile bootstrap that redraws the runs within each game."""
    return Estimate.of(statistic(strata), statistic(_resampled(strata)), strata)


def performance_profile(strata: Strata, thresholds: np.ndarray) -> list[Estimate]:
    """For each threshold, the share of a game's runs that score above it, averaged over the games."""
    resamples = _resampled(strata)

    def share_above(level: float, games: Strata) -> np.ndarray:
        return mean([stratum > level for stratum in games])

    return [Estimate.of(share_above(level, strata), share_above(level, resamples), strata) for level in thresholds]


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """The chance that a run of the first method beats one of the second on a random game. A tie counts half."""
    random = np.random.default_rng(0)
    chances = []
    resamples = []
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        # A resample is the share of its draws that each run gets.
        rows, columns = (random.multinomial(n, np.full(n, 1 / n), _RESAMPLES) / n for n in wins.shape)
        chances.append(wins.mean())
        resamples.append((rows @ wins * columns).sum(-1))
    return Estimate.of(np.mean(chances), np.mean(resamples, 0), [*first, *second])


def bootstrap_interval(scores: Sequence[float]) -> Interval | None:
    """Of the mean. One resample at a time, because an evaluation may have a million games."""
    if len(scores) < 2:
        return None
    random = np.random.default_rng(0)
    values = np.array(scores)
    means = [values[random.integers(len(values), size=len(values))].mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high
