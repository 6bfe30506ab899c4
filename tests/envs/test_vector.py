"""A worker's Atari games, which step in one compiled call."""

import zlib

import numpy as np
import pytest
from harness import atari

import stampede
from stampede import InputError
from stampede.config.atari import Atari
from stampede.envs.task import Task
from stampede.envs.vector import Driver, LoopedEnvs


@pytest.mark.parametrize(
    ("rom", "settings", "checksum"),
    [
        ("pong", {}, 2901826707),
        ("breakout", {"fire_reset": True, "sticky": 0.25, "skip": 3, "skip_spread": 2}, 2095446343),
        ("qbert", {"size": 64, "zero_fill": True, "frame_cap": 1001}, 2197269471),
        ("pong", {"preprocessing": "diff80"}, 2412072574),
        ("pong", {"preprocessing": "pong80", "skip": 1}, 945437504),
        ("ms_pacman", {"preprocessing": "crop84"}, 1209803121),
        ("air_raid", {"size": 160}, 1930433924),
    ],
)
def test_frames_are_those_that_stored_policies_were_trained_on(rom, settings, checksum):
    """The checksums come from the last release that played on ale-py."""
    env = atari(rom, training=True, **settings)
    found = 0
    for step in range(500):
        if env.step(step // 3 % 4).game_over:
            found = zlib.crc32(env.observation, found)
            env.reset()
        found = zlib.crc32(env.observation, found)
    assert found == checksum


def test_games_side_by_side_play_as_each_does_alone_until_the_restarts_run_out():
    task = Task("breakout", Atari(sticky=0.25, frame_cap=700), None)
    seeds = np.random.SeedSequence(0).spawn(3)
    together, _ = task.open(seeds, training=True)
    alone = LoopedEnvs([task.make(seed, training=True) for seed in seeds], together.layout)
    drivers = [Driver(envs, restarts=2) for envs in (together, alone)]
    random = np.random.default_rng(0)
    while together.is_playing.any():
        actions = random.integers(4, size=together.is_playing.sum())
        assert len({driver.step(actions, driver.states) for driver in drivers}) == 1
        assert together.outcomes.tolist() == alone.outcomes.tolist()
        assert np.array_equal(together.frames, alone.frames)
        assert np.array_equal(together.finals[together.game_over], alone.finals[alone.game_over])
    assert drivers[0].games == drivers[1].games
    assert sorted({game.truncated for game in drivers[0].games}) == [False, True]
    assert len(drivers[0].games) == 5


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [0], [0, 0, 0]])
def test_wrong_actions_move_no_game(actions):
    envs, _ = Task("breakout", Atari(), None).open(np.random.SeedSequence(0).spawn(2))
    with pytest.raises(InputError, match="action from 0 to 3"):
        envs.step(np.array(actions))
    assert envs.progress(0) == envs.progress(1) == (0, 0)


@pytest.mark.parametrize(("options", "endings"), [({}, 5), ({"training": False}, 1), ({"protocol": "dopamine"}, 1)])
def test_make_env_ends_an_episode_with_each_life_where_training_does(options, endings):
    env = stampede.make_env("breakout", **options)
    observation, _ = env.reset(seed=0)
    assert env.observation_space.contains(observation)
    total = 0
    ended = []
    while True not in ended:
        _, reward, terminated, _, info = env.step(1)
        total += reward
        if terminated:
            ended.append(info["game_over"])
            env.reset()
    assert (len(ended), info["score"]) == (endings, total)


def test_make_env_gives_a_vector_environment_that_resets_in_the_same_step():
    settings = {"atari.size": 32, "atari.frame_cap": 40}
    envs = stampede.make_env("ALE/Pong-v5", protocol="machado", num_envs=2, settings=settings)
    first, _ = envs.reset(seed=0)
    assert (first.shape, envs.single_action_space.n) == ((2, 4, 32, 32), 18)
    for step in range(10):
        before, *_ = last = envs.step(np.zeros(2, int))
        assert last[3].tolist() == [step == 9] * 2
        if step == 8:
            newest = before[:, -1]
    assert np.array_equal(last[0], first)
    assert np.array_equal(last[-1]["final_obs"][:, -2], newest)


@pytest.mark.parametrize(
    ("game", "options", "cause"),
    [
        ("pung", {}, "Did you mean 'pong'"),
        ("CartPole-v1", {}, "makes Atari games"),
        ("pong", {"num_envs": 0}, "num_envs"),
        ("pong", {"protocol": "mine"}, "protocol"),
        ("pong", {"settings": {"actors": 2}}, "Only atari settings"),
    ],
)
def test_make_env_says_what_is_wrong(game, options, cause):
    with pytest.raises(InputError, match=cause):
        stampede.make_env(game, **options)
