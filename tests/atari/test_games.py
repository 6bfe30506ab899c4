"""Every game against ale-py, briefly. `benchmarks/atari.py lockstep` is the long comparison.

Most run in the interpreter, which needs no translation.
"""

import functools
import re

import numpy as np
import pytest

from stampede import InputError
from stampede.atari import game as games
from stampede.atari.console import Console
from stampede.atari.loading import load_game
from stampede.atari.oracle import MismatchError, difference, lockstep, open_ale, rom_path
from stampede.util.roms import games as names


@functools.lru_cache(1)
def interpreted(name):
    return games.Game(name, rom_path(name), games.describe(name, rom_path(name)))


def pair(game, seed=0, stickiness=0.0):
    return Console(game, seed, stickiness), open_ale(game.rom, seed, stickiness)


def disturb_rules(ours, theirs, trials):
    """Write the bytes that a game's rules read, often with the values that they look for."""
    text = " ".join(map(str, games.table()[ours.game.name].values()))
    numbers = [int(each, 0) for each in re.findall(r"\b(?:0x\w+|\d{1,2})\b", text)]
    addresses = [number - 128 for number in numbers if number >= 128] or range(128)
    random = np.random.default_rng(0)
    for _ in range(trials):
        for address in random.choice(addresses, random.integers(1, 5)).tolist():
            value = int(random.choice([*numbers, 0, 0, 1, 0x99, 255, random.integers(256), random.integers(256)]))
            ours.setRAM(address, value)
            theirs.setRAM(address, value)
        assert ours.act(0) == theirs.act(0)
        has_crashed = ours.state["jammed"]
        assert difference(ours, theirs, with_screen=not has_crashed) is None
        if has_crashed:
            return
        if theirs.game_over():
            ours.reset_game()
            theirs.reset_game()


@pytest.mark.slow
@pytest.mark.parametrize("name", names())
def test_a_game_plays_as_on_ale_py(name):
    ours, theirs = pair(interpreted(name), 7, 0.25)
    assert ours.getFrameNumber() == theirs.getFrameNumber()
    for console in ours, theirs:
        console.setMode(theirs.getAvailableModes()[-1])
        console.setDifficulty(theirs.getAvailableDifficulties()[-1])
    lockstep(ours, theirs, 120, longest_game=80)
    assert np.array_equal(ours.getScreenRGB(), theirs.getScreenRGB())
    assert np.array_equal(ours.getScreenGrayscale(), theirs.getScreenGrayscale())
    # From here on, a console that has only ale-py's saved state.
    ours = Console(ours.game, stickiness=0.25)
    ours.restoreState(theirs.cloneState(include_rng=True))
    assert difference(ours, theirs, with_screen=False) is None
    for console in ours, theirs:
        console.reset_game()
    disturb_rules(ours, theirs, 25)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pong", "breakout", "qbert", "ms_pacman"])
def test_a_translation_plays_as_ale_py_through_resets(name):
    lockstep(*pair(load_game(name), 3, 0.25), 2500, longest_game=900)


def test_lockstep_notices_one_wrong_byte():
    ours, theirs = pair(load_game("pong"))
    ours.setDifficulty(1)
    with pytest.raises(MismatchError, match=r"In pong, \w+ differs"):
        lockstep(ours, theirs, 100)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qbert", "breakout", "riverraid", "beam_rider", "pitfall2"])
def test_a_state_of_ale_pys_goes_on_as_it_does_there(name):
    ours, theirs = pair(interpreted(name))
    random = np.random.default_rng(0)
    for frames in 0, 700, 700:
        for action in random.integers(18, size=frames // 10).repeat(10).tolist():
            theirs.act(action)
        ours.restoreState(theirs.cloneState())
        for action in random.integers(18, size=15).repeat(10).tolist():
            assert ours.act(action) == theirs.act(action)
            assert difference(ours, theirs, with_screen=False) is None


@pytest.mark.parametrize(
    ("field", "value"), [("position", 160), ("bank", 1), ("line", 0), ("painted", -1), ("mode", 9), ("due", 5)]
)
def test_a_state_that_would_lead_the_machine_code_astray_is_refused(field, value):
    console = Console(load_game("pong"))
    kept = console.cloneState()
    console.state[field] = value
    damaged = console.cloneState()
    console.restoreState(kept)
    with pytest.raises(ValueError, match=f"impossible {field}"):
        console.restoreState(damaged)
    assert np.array_equal(console.cloneState()["chips"], kept["chips"])


def test_another_games_state_and_a_wrong_action_are_refused():
    console = Console(load_game("pong"))
    for other in pair(load_game("breakout")):
        with pytest.raises(InputError, match="'pong'"):
            console.restoreState(other.cloneState())
    with pytest.raises(InputError, match="0 to 17"):
        console.act(18)
