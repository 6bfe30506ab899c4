"""What roles tell the supervisor."""

from typing import Any, NamedTuple

import numpy as np


class Game(NamedTuple):
    actor: int
    score: float  # raw, for the whole game
    length: int  # in steps
    truncated: bool


class Games(NamedTuple):
    games: list[Game]


class Evaluated(NamedTuple):
    steps: int  # when the weights were taken
    updates: int
    weights: np.ndarray
    evaluation: Any
    mean_score_of_choices: float


class Filmed(NamedTuple):
    name: str
    content: bytes


class Notice(NamedTuple):
    text: str
