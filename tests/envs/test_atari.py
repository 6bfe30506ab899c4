import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
from harness import atari

from stampede import InputError
from stampede.config.games import find_game
from stampede.training.resolve import resolve
from stampede.util.roms import games


def within_a_level(a, b):
    return np.abs(a.astype(int) - b).max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Pong", "Breakout", "SpaceInvaders", "MsPacman", "Seaquest", "AirRaid"])
def test_matches_gymnasium_for_a_whole_game_and_into_the_next(game):
    ours = atari(find_game(game).rom, noops=0, training=True)
    reference = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"{game}NoFrameskip-v4"), noop_max=0)
    theirs = gymnasium.wrappers.FrameStackObservation(reference, 4)
    observation, info = theirs.reset(seed=0)
    random = np.random.default_rng(1)
    endings = 0
    steps_since = 0
    total = 0.0
    while steps_since < 20:
        assert within_a_level(ours.observation, observation)
        action = int(random.integers(theirs.action_space.n))
        lives = info["lives"]
        step = ours.step(action)
        observation, reward, terminated, truncated, info = theirs.step(action)
        total += reward
        assert (step.reward, step.game_over, step.truncated) == (reward, terminated, truncated)
        assert ours.lives == info["lives"]
        assert step.terminated == (terminated or info["lives"] < lives)
        steps_since += endings
        if terminated:
            assert within_a_level(ours.observation, observation)
            assert ours.score == total
            endings += 1
            ours.reset()
            observation, info = theirs.reset()


def test_a_hundred_classic_steps_advance_400_frames():
    env = atari("pong")
    start = env.emulator.getEpisodeFrameNumber()
    for _ in range(100):
        env.step(0)
    assert env.emulator.getEpisodeFrameNumber() - start == 400


def test_games_start_with_one_to_thirty_noops():
    env = atari("breakout", noops=4)
    starts = set()
    for _ in range(30):
        env.reset()
        starts.add(env.emulator.getEpisodeFrameNumber())
    assert starts == {1, 2, 3, 4}


def test_random_skip_covers_two_to_four():
    env = atari("pong", skip=3, skip_spread=1)
    skips = set()
    for _ in range(50):
        before = env.emulator.getEpisodeFrameNumber()
        env.step(0)
        skips.add(env.emulator.getEpisodeFrameNumber() - before)
    assert skips == {2, 3, 4}


def test_sticky_actions_repeat_at_the_stated_rate():
    env = atari("pong", sticky=0.25, skip=1, action_set="full")
    repeats = 0
    for _ in range(2000):
        held = env.games.counters["held"][0]
        env.step((held + 1) % 18)
        repeats += env.games.counters["held"][0] == held
    assert repeats / 2000 == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("zero_fill", [False, True])
def test_a_new_game_holds_nothing_of_the_last(zero_fill):
    env = atari("breakout", noops=0, zero_fill=zero_fill)
    first = env.observation.copy()
    for action in [1, 2, 2, 3] * 10:
        env.step(action)
    env.reset()
    assert (env.observation == first).all()
    assert first[-1].any()
    assert (first[:-1] == (0 if zero_fill else first[-1])).all()


def test_a_lost_life_ends_the_return_in_training_only_and_the_game_goes_on():
    for training in True, False:
        env = atari("breakout", training=training)
        while env.lives == 5:
            step = env.step(1)
        assert (step.terminated, step.game_over, env.lives) == (training, False, 4)


def test_fire_reset_serves_the_ball_after_each_life():
    env = atari("breakout", fire_reset=True, frame_cap=4000)
    while not (step := env.step(0)).game_over:
        pass
    assert step.terminated


def test_the_cap_truncates():
    env = atari("breakout", noops=0, frame_cap=42)
    steps = [env.step(0) for _ in range(11)]
    assert [step.game_over for step in steps] == [False] * 10 + [True]
    assert (steps[-1].truncated, steps[-1].terminated, env.emulator.getEpisodeFrameNumber()) == (True, False, 42)


@pytest.mark.parametrize("rom", ["pong", "ms_pacman"])
def test_snapshots_restore_exactly_under_sticky_actions(rom):
    env = atari(rom, sticky=0.5)
    random = np.random.default_rng(0)
    for action in random.integers(6, size=150):
        env.step(action)
    snapshot = env.get_state()
    first = env.observation.copy()
    actions = random.integers(6, size=900)

    def future(env):
        history = []
        for action in actions:
            history.append((env.step(action), env.observation.tobytes(), env.lives, env.score, env.frame_count))
            if history[-1][0].game_over:
                env.reset()
        return history

    expected = future(env)
    other = atari(rom, seed=5, sticky=0.5)
    assert any(step.game_over for step, *_ in expected)
    for action in [2, 3, 4] * 5:
        other.step(action)
    for restored in env, other:
        restored.set_state(snapshot)
        assert (restored.observation == first).all()
        assert future(restored) == expected


def screens(env, action, count=4):
    """Step a bare twin of the emulator, to see the colour screens behind our next frame."""
    state = env.emulator.cloneState(include_rng=True)
    seen = []
    for _ in range(count):
        env.emulator.act(env.actions[action])
        seen.append((env.emulator.getScreenRGB(), env.emulator.getScreenGrayscale()))
    env.emulator.restoreState(state)
    return seen


@pytest.mark.parametrize("variant", ["gray", "crop84", "pong80", "diff80"])
def test_variants_follow_their_definitions(variant):
    env = atari("pong", preprocessing=variant, size=88)
    for action in [0] * 30:
        env.step(action)
    for action in [2, 2, 3, 0] * 5:
        *_, (earlier, earlier_gray), (last, last_gray) = screens(env, action)
        env.step(action)
        gray = np.maximum(earlier_gray, last_gray)
        if variant == "gray":
            expected = cv2.resize(gray, (88, 88), interpolation=cv2.INTER_AREA)
        elif variant == "crop84":
            expected = cv2.resize(gray, (84, 110), interpolation=cv2.INTER_AREA)[26:110]
        elif variant == "pong80":
            small = cv2.resize(np.maximum(earlier, last)[35:193], (80, 80), interpolation=cv2.INTER_NEAREST)
            expected = 255 * (small != (144, 72, 17)).any(-1)
        else:
            expected = 255 * ~np.isin(last[35:195:2, ::2, 0], (144, 109))
        assert expected.any()
        assert within_a_level(env.observation[-1], expected)


def test_pongs_subset_moves_the_paddle_both_ways():
    def paddle_after(action):
        env = atari("pong", noops=0, action_subset=[1, 2, 3])
        for _ in range(25):
            env.step(action)
        return int(env.emulator.getRAM()[51])

    assert paddle_after(1) < paddle_after(0) < paddle_after(2)


def test_a_subset_beyond_the_game_is_refused():
    with pytest.raises(InputError, match="4 actions of 'breakout'"):
        atari("breakout", action_subset=[0, 4])


@pytest.mark.parametrize("name", ["ms-pacman", "MsPacman", "ms_pacman", "MSPACMAN", "Ms. Pac-Man", "ALE/MsPacman"])
def test_spellings(name):
    assert find_game(name) == ("ms_pacman", {})


def test_every_registered_id_stands_for_gymnasiums_settings():
    specs = [spec for spec in gymnasium.registry.values() if str(spec.entry_point).startswith(ale_py.__name__)]
    assert {spec.kwargs["game"] for spec in specs} == set(games())
    for spec in specs:
        rom, rules = find_game(spec.id)
        skip = spec.kwargs["frameskip"]
        low, high = (skip, skip) if isinstance(skip, int) else (skip[0], skip[1] - 1)
        assert (rom, rules["sticky"]) == (spec.kwargs["game"], spec.kwargs["repeat_action_probability"])
        assert (rules["skip"] - rules["skip_spread"], rules["skip"] + rules["skip_spread"]) == (low, high)
        assert (rules["noops"], rules["life_loss"], rules["frame_cap"]) == (0, False, 108_000)


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ({"env": "Pong"}, "classic"),
        ({"env": "PongDeterministic-v4"}, "classic+noops=0"),
        ({"env": "PongNoFrameskip-v4"}, "classic+noops=0+skip=1"),
        ({"env": "PongNoFrameskip-v4", "atari": {"skip": 4}}, "classic+noops=0"),
        ({"env": "ALE/Pong-v5"}, "classic+sticky=0.25+noops=0"),
        ({"env": "ale_py:ALE/Pong-v5"}, "classic+sticky=0.25+noops=0"),
        ({"env": "ALE/Pong-ram-v5"}, "classic+sticky=0.25+noops=0+observation=ram"),
        ({"env": "pong", "env_kwargs": {"mode": 1, "frameskip": [2, 5]}}, "classic+skip=3+skip_spread=1+mode=1"),
        ({"env": "Pong-v0"}, "classic+sticky=0.25+noops=0+skip=3+skip_spread=1"),
        ({"env": "Pong-v4", "atari": {"protocol": "Machado"}}, "machado"),
    ],
)
def test_ids_and_protocols_are_labelled(flags, label):
    assert resolve([flags]).atari.label == label


def test_machado_rules():
    rules = resolve([{"env": "pong", "atari": {"protocol": "machado"}}]).atari
    assert (rules.sticky, rules.noops, rules.life_loss, rules.frame_cap) == (0.25, 0, False, 108_000)
    assert len(atari("pong", **rules.model_dump()).actions) == 18


@pytest.mark.parametrize(
    ("name", "cause"), [("Tetris-v0", "Nothing is registered"), ("combat", "two players"), ("ALE/Pong-v9", "v5")]
)
def test_ids_that_cannot_work_say_why(name, cause):
    with pytest.raises(InputError, match=cause):
        resolve([{"env": name}])


def test_gymnasiums_own_blackjack_is_not_the_cartridge():
    assert find_game("Blackjack-v1") is None
    assert find_game("blackjack").rom == "blackjack"
