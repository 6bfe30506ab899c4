"""The independent random streams of a run."""

from enum import IntEnum


class Stream(IntEnum):
    GAMES = 0
    ACTING = 1
    LEARNING = 2
    EVALUATION = 3
    IMITATION = 4
    REFRESHING = 5
    DEMONSTRATING = 6
