"""Gets a game from the cache, or translates its ROM and checks the result against ale-py."""

import logging
import threading

import numpy as np

from stampede.atari import cache
from stampede.atari.console import Console
from stampede.atari.game import Game, describe
from stampede.atari.oracle import MismatchError, lockstep, open_ale, rom_path

_EXPLORED_STEPS = 1200
_CHECKED_FRAMES = 400

_GAMES: dict[str, Game] = {}
_LOCK = threading.Lock()


def explore(game: Game) -> None:
    """Random play shows the interpreter where computed jumps land, which reading the ROM does not."""
    console = Console(game)
    for action in np.random.default_rng(0).choice(game.minimal_actions, _EXPLORED_STEPS).tolist():
        console.play(action, frames=5, draws=False)
        if console.game_over():
            console.reset_game()


def _translated(name: str) -> Game:
    rom = rom_path(name)
    entry = cache.load(name)
    if entry is not None:
        game = Game(name, rom, entry)
        game.link(entry)
        return game
    logging.getLogger("stampede").warning(f"Translating {name} for this processor. That takes a few seconds, once.")
    entry = describe(name, rom)
    game = Game(name, rom, entry)
    explore(game)
    entry |= game.translate()
    game.link(entry)
    try:
        lockstep(Console(game), open_ale(rom), _CHECKED_FRAMES, longest_game=_CHECKED_FRAMES // 2)
    except MismatchError as error:
        raise MismatchError(
            f"{error} The emulator is wrong on this machine, so it is not used. Please report it."
        ) from None
    cache.save(name, entry)
    return game


def load_game(name: str) -> Game:
    """By ale-py's name for its ROM, such as `ms_pacman`."""
    with _LOCK:
        if name not in _GAMES:
            _GAMES[name] = _translated(name)
        return _GAMES[name]
