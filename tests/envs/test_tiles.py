"""Colour tiles against their definition, worked out from ale-py's screens."""

import zlib
from collections import Counter

import numpy as np
import pytest
from harness import atari

from stampede.atari.background import background
from stampede.atari.oracle import open_ale, rom_path
from stampede.envs.tiling import area_probes


def recoloured(usual, screen):
    ground = usual.copy()
    for probes in area_probes(usual.ravel()):
        ((colour, votes),) = Counter(screen.flat[probes].tolist()).most_common(1)
        if votes > 0.6 * len(probes):
            ground.flat[np.flatnonzero(usual == usual.flat[probes[0]])[1:]] = colour
    return ground


def counted(earlier, last, usual):
    """The pixels of each (row, column, colour), for the first four colours that a cell shows."""
    ground = recoloured(usual, last)
    if (recoloured(usual, earlier) != ground).any():
        earlier = last
    foreground = np.where(last != ground, last, np.where(earlier != ground, earlier, -2)) // 2
    counts = {}
    for row in range(40):
        band = foreground[row * len(last) // 40 : (row + 1) * len(last) // 40]
        for column in np.flatnonzero((band >= 0).any(0).reshape(40, 4).any(1)).tolist():
            cell = band[:, 4 * column : 4 * column + 4]
            colours = list(Counter(cell[cell >= 0].tolist()).items())[:4]
            counts |= {(row, column, colour): pixels for colour, pixels in colours}
    return counts


def listed(now, before):
    cells = Counter(colour for _, _, colour in now)
    values = {key: pixels + 32 * sum(cells[key[2]] > limit for limit in (24, 96, 384)) for key, pixels in now.items()}
    moved = [[*key, values[key]] for key in now if before.get(key) != now[key]]
    return moved + [[*key, values[key] + 128] for key in now if before.get(key) == now[key]]


@pytest.mark.slow
@pytest.mark.parametrize("rom", ["pong", "zaxxon", "qbert", "bank_heist"])
def test_frames_follow_the_definition_into_a_second_game(rom):
    env = atari(rom, preprocessing="tiles", noops=0)
    ale = open_ale(rom_path(rom))
    ground = background(rom).reshape(-1, 160).astype(int)
    random = np.random.default_rng(0)
    for steps in 110, 10:
        ale.reset_game()
        screens = [ale.getScreen().astype(int)] * 2
        before = {}
        for _ in range(steps):
            now = counted(*screens[-2:], ground)
            frame = env.observation[-1]
            assert frame[: len(now)].tolist() == listed(now, before)
            assert not frame[len(now) :].any()
            before = now
            action = int(random.integers(len(env.actions)))
            env.step(action)
            for _ in range(4):
                ale.act(env.actions[action])
                screens.append(ale.getScreen().astype(int))
        assert now
        env.reset()


@pytest.mark.parametrize(("rom", "checksum"), [("pong", 2209895434), ("ms_pacman", 462501798)])
def test_the_background_that_stored_policies_were_trained_on_stays(rom, checksum):
    assert zlib.crc32(background(rom)) == checksum


def test_a_screen_in_other_colours_has_no_more_features():
    """Pong's first screen has the colours of its demonstration, and differs from the background in every pixel."""
    env = atari("pong", preprocessing="tiles", noops=0)
    assert (env.emulator.getScreen().ravel() != background("pong")).mean() > 0.9
    assert np.count_nonzero(env.observation[-1, :, 3]) < 200


def test_a_state_and_even_a_packed_one_give_the_same_next_frames():
    env, other = (atari("breakout", seed, preprocessing="tiles") for seed in (0, 1))
    for action in [1, 2, 3, 0] * 20:
        env.step(action)
    state = env.get_state()
    future = [env.step(action) and env.observation.copy() for action in [1, 2, 3] * 5]
    for frames in state["frames"], {"stack": state["frames"]["stack"]}:
        other.set_state(state | {"frames": frames})
        assert np.array_equal([other.step(action) and other.observation.copy() for action in [1, 2, 3] * 5], future)
