"""The `Stampede/` ids give what ale-py's give."""

import pickle
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_atari_env

import stampede.atari
from stampede import InputError
from stampede.config.games import find_game


def assert_equal(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_equal(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def play_both(ours, theirs, steps):
    """Return how many episodes ended."""
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_equal(ours.reset(seed=4), theirs.reset(seed=4))
    theirs.action_space.seed(0)
    endings = 0
    for _ in range(steps):
        action = theirs.action_space.sample()
        outcomes = ours.step(action), theirs.step(action)
        has_ended = outcomes[1][2] | outcomes[1][3]
        for *_, info in outcomes:
            if "final_obs" in info:  # ale-py leaves the other rows unwritten
                info["final_obs"] = info["final_obs"][has_ended]
        assert_equal(*outcomes)
        endings += np.sum(has_ended)
        if np.ndim(has_ended) == 0 and has_ended:
            assert_equal(ours.reset(), theirs.reset())
    return endings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "keywords"),
    [
        ("Breakout", {}),
        ("Breakout", {"mode": 8, "difficulty": 1, "frameskip": (2, 5), "obs_type": "grayscale"}),
        ("Qbert", {"obs_type": "ram", "full_action_space": True, "max_num_frames_per_episode": 501}),
        ("Pong", {"continuous": True, "max_num_frames_per_episode": 700, "repeat_action_probability": 0.5}),
    ],
)
def test_one_environment(game, keywords):
    ours, theirs = (gymnasium.make(f"{space}/{game}-v5", **keywords) for space in ("Stampede", "ALE"))
    assert play_both(ours, theirs, 400) > 0
    assert ours.unwrapped.get_action_meanings() == theirs.unwrapped.get_action_meanings()


def test_gymnasiums_preprocessing_works_on_it():
    ids = "Stampede/BreakoutNoFrameskip-v4", "BreakoutNoFrameskip-v4"
    envs = (gymnasium.wrappers.AtariPreprocessing(gymnasium.make(each), terminal_on_life_loss=True) for each in ids)
    assert play_both(*envs, 150) > 0


def test_stable_baselines3s_wrappers_work_on_it():
    ours, theirs = (make_atari_env(f"{space}BreakoutNoFrameskip-v4", 2, seed=1) for space in ("Stampede/", ""))
    assert_equal(ours.reset(), theirs.reset())
    for actions in np.random.default_rng(0).integers(4, size=(100, 2)):
        assert_equal(ours.step(actions)[:3], theirs.step(actions)[:3])


def test_a_cloned_state_and_a_pickled_environment_play_on():
    env = gymnasium.make("Stampede/Pong-v5", render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    state = env.clone_state(include_rng=True)
    future = [env.step(action)[0] for action in [2, 3] * 20]
    twin = pickle.loads(pickle.dumps(env))
    twin.restore_state(state)
    assert_equal([twin.step(action)[0] for action in [2, 3] * 20], future)
    assert_equal(twin.render(), future[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "keywords"),
    [
        ("Breakout", {"num_threads": 2}),
        ("Breakout", {"episodic_life": True, "autoreset_mode": "SameStep", "use_fire_reset": False}),
        ("Qbert", {"life_loss_info": True, "reward_clipping": False, "grayscale": False, "img_height": 64}),
        ("Pong", {"img_height": 105, "img_width": 80, "maxpool": False, "max_num_frames_per_episode": 301}),
        ("Pong", {"img_height": 42, "img_width": 40, "stack_num": 1, "noop_max": 0, "max_num_frames_per_episode": 300}),
        ("Pong", {"continuous": True, "frameskip": 1, "max_num_frames_per_episode": 200}),
    ],
)
def test_a_vector_environment(game, keywords):
    ours, theirs = (gymnasium.make_vec(f"{space}/{game}-v5", 2, **keywords) for space in ("Stampede", "ALE"))
    assert play_both(ours, theirs, 220) > 0
    partly = {"seed": np.array([9]), "options": {"reset_mask": np.array([False, True])}}
    assert_equal(ours.reset(**partly), theirs.reset(**partly))


def test_batches_take_turns_and_each_game_plays_as_it_would_in_a_whole_batch():
    whole = gymnasium.make_vec("Stampede/Pong-v5", 3)
    expected = [whole.reset(seed=0)[0], *(whole.step(np.arange(3) + 1)[0] for _ in range(30))]
    batched = gymnasium.make_vec("Stampede/Pong-v5", 3, batch_size=2)
    observations, info = batched.reset(seed=0)
    steps = [0, 0, 0]
    for _ in range(45):
        for index, observation in zip(info["env_id"], observations, strict=True):
            assert_equal(observation, expected[steps[index]][index])
            steps[index] += 1
        batched.send(info["env_id"] + 1)
        observations, *_, info = batched.recv()
    assert steps == [30, 30, 30]


def test_closing_ends_the_threads():
    before = set(threading.enumerate())
    envs = gymnasium.make_vec("Stampede/Pong-v5", 4, num_threads=2)
    envs.reset()
    helpers = set(threading.enumerate()) - before
    envs.close()
    for helper in helpers:
        helper.join(30)
    assert not any(helper.is_alive() for helper in helpers)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gymnasium.make("Stampede/Pong-v5", sound_obs=True), "sound_obs"),
        (lambda: gymnasium.make("Stampede/Pong-v5", mode=7), "no mode 7"),
        (lambda: gymnasium.make_vec("Stampede/Pong-v5", 2, thread_affinity_offset=0), "thread_affinity_offset"),
        (lambda: gymnasium.make_vec("Stampede/Pong-v5", 2, img_width=200), "img_width"),
        (lambda: gymnasium.make_vec("Stampede/Pong-v5", 2).step(np.zeros(2, int)), "reset first"),
        (lambda: gymnasium.make("Stampede/Pong-v5").unwrapped.ale.getAudio(), "not support ale-py's getAudio"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(make, cause):
    with pytest.raises((InputError, AttributeError), match=cause):
        make()


@pytest.mark.parametrize("actions", [[0, 6], [-1, 0], [0.5, 1], [0]])
def test_wrong_actions_are_refused_and_the_games_go_on(actions):
    envs = gymnasium.make_vec("Stampede/Pong-v5", 2, noop_max=0, use_fire_reset=False)
    envs.reset(seed=0)
    with pytest.raises(InputError, match="action"):
        envs.step(np.array(actions))
    assert envs.step(np.zeros(2, int))[-1]["episode_frame_number"].tolist() == [4, 4]


def test_an_id_of_ours_names_the_same_game_to_train():
    assert stampede.atari.__name__ in gymnasium.spec("Stampede/Pong-v5").entry_point
    for name in "Stampede/Pong-v5", "stampede.atari:Stampede/Pong-v5":
        assert find_game(name) == find_game("ALE/Pong-v5")


def test_none_of_it_imports_torch():
    program = """
import sys, gymnasium, stampede, stampede.atari
for envs in gymnasium.make_vec("Stampede/Pong-v5", 2), stampede.make_env("pong", num_envs=2), stampede.make_env("pong"):
    envs.reset()
    envs.step(envs.action_space.sample())
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
