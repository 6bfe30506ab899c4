"""Named sets of games, and the one score that stands for each."""

from collections.abc import Mapping, Sequence

import numpy as np

from stampede.evaluation import statistics
from stampede.evaluation.scores import random_and_human

TUNING_SUITE = "atari-12"  # the games on which the default preset was tuned
_TUNING_GAMES = [
    "asterix", "bank_heist", "breakout", "enduro", "kangaroo", "ms_pacman", "qbert", "space_invaders", "up_n_down",
    "wizard_of_wor", "yars_revenge", "zaxxon",
]  # fmt: skip

# The weights with which a few games estimate the median of all 57 (Aitchison et al. 2022). Ours are equal.
WEIGHTS = {
    "atari-3": {"battle_zone": 0.3706, "name_this_game": 0.5133, "phoenix": 0.1015},
    "atari-3-val": {"assault": 0.3353, "ms_pacman": 0.4236, "yars_revenge": 0.1916},
    "atari-5": {
        "battle_zone": 0.3820, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805,
    },
    TUNING_SUITE: dict.fromkeys(_TUNING_GAMES, 1 / len(_TUNING_GAMES)),
}  # fmt: skip

# Kaiser et al. 2020.
_ATARI_100K = [
    "alien", "amidar", "assault", "asterix", "bank_heist", "battle_zone", "boxing", "breakout", "chopper_command",
    "crazy_climber", "demon_attack", "freeway", "frostbite", "gopher", "hero", "jamesbond", "kangaroo", "krull",
    "kung_fu_master", "ms_pacman", "pong", "private_eye", "qbert", "road_runner", "seaquest", "up_n_down",
]  # fmt: skip

SUITES: dict[str, list[str]] = {
    **{name: list(weights) for name, weights in WEIGHTS.items()},
    "atari-100k": _ATARI_100K,
    "atari-57": list(random_and_human()),
}


def suite_score(suite: str, strata: Sequence[np.ndarray]) -> np.ndarray:
    """From the human-normalised scores of each of the suite's games, in its order, with runs on the last axis.

    With weights c, and each game's mean h in per cent, it is 10^(Σ c·log₁₀(1 + max(0, h))) − 1 per cent.
    Without weights, it is the median of the games' means.
    """
    means = np.stack([stratum.mean(-1) for stratum in strata], -1)
    if suite not in WEIGHTS:
        return np.median(means, -1)
    logarithms = np.log10(1 + np.maximum(100 * means, 0))
    return (10 ** (logarithms @ list(WEIGHTS[suite].values())) - 1) / 100


def summary_measures(by_game: Mapping[str, float]) -> dict[str, float]:
    """The median, the IQM and each whole suite's score, from one human-normalised score a game."""
    strata = {game: np.array([score]) for game, score in by_game.items()}
    if not strata:
        return {}
    everything = list(strata.values())
    measures = {"median": statistics.median(everything), "IQM": statistics.interquartile_mean(everything)}
    untuned = [strata[game] for game in strata if game not in SUITES[TUNING_SUITE]]
    if 0 < len(untuned) < len(strata):
        measures[f"median outside {TUNING_SUITE}"] = statistics.median(untuned)
    for suite, games in WEIGHTS.items():
        if games.keys() <= strata.keys():
            measures[suite] = suite_score(suite, [strata[game] for game in games])
    return {name: float(value) for name, value in measures.items()}


def games_above_human(by_game: Mapping[str, float]) -> int:
    return sum(score > 1 for score in by_game.values())
