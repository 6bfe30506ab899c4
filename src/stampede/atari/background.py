"""A game's usual screen, which colour tiles leave out. Stored policies depend on it, so it must never change."""

import functools

import numpy as np

from stampede.atari import cache
from stampede.atari.console import Console, twister
from stampede.atari.loading import load_game

_GAMES = 2
_GLANCES = 160  # at each game
_HOLDS = 9, 9, 9, 10  # the frames of each action between two glances, an odd number so that flickering sprites show


def _most_frequent_colours(console: Console) -> np.ndarray:
    actions = console.game.minimal_actions
    random = twister(0)
    pixels = np.arange(console.getScreen().size)
    counts = np.zeros((len(pixels), 256), np.uint16)
    for _ in range(_GAMES):
        console.reset_game()
        for _ in range(_GLANCES):
            counts[pixels, console.getScreen().ravel()] += 1
            for frames in _HOLDS:
                console.play(actions[random.random_raw() % len(actions)], frames, draws=False)
            if console.game_over():
                console.reset_game()
    return counts.argmax(1).astype(np.uint8)


@functools.cache
def background(rom: str) -> np.ndarray:
    """Each pixel's most frequent palette index in random play, which is the same in every run and on every machine.

    It is kept on disk, since finding it would take a quarter of a run's start.
    """
    name = f"{rom}.background"
    entry = cache.load(name)
    if entry is None:
        entry = {"colours": _most_frequent_colours(Console(load_game(rom)))}
        cache.save(name, entry)
    return entry["colours"]
