"""A learning bug is silent, so every algorithm has to solve a probe on every runtime that takes it."""

import pytest
from harness import rows, solves, train
from probes import Catch, Delayed, Memory, greedy_score
from recipes import RECIPES, on_runtime, probe_for

import stampede
from stampede.algorithms import known_algorithms
from stampede.config.layers import load_preset, preset_names

pytestmark = pytest.mark.slow


def test_the_recipes_cover_every_algorithm():
    assert {load_preset(preset)["algorithm"]["name"] for preset in RECIPES} == set(known_algorithms())


@pytest.mark.parametrize("runtime", ["local", "hogwild", "batched"])
@pytest.mark.parametrize("preset", RECIPES)
def test_every_pairing_learns_or_says_why_not(preset, runtime):
    steps = 3000 if preset in ("rainbow", "iqn") else 6000
    options = {"runtime": runtime, "workers": 1 if runtime == "local" else 2, "steps": steps}
    settings = on_runtime(runtime, RECIPES[preset])
    if (preset, runtime) == ("async-sarsa", "batched"):
        with pytest.raises(stampede.InputError, match="action that the actor takes next"):
            train(Delayed, preset, settings, **options)
        return
    assert solves(train(probe_for(preset), preset, settings, **options), probe_for(preset))


@pytest.mark.parametrize("runtime", ["local", "hogwild"])
def test_free_running_dqn_is_refused_where_nothing_runs_beside_the_actor(runtime):
    with pytest.raises(stampede.InputError, match="update_every"):
        train(Delayed, "dqn-nips", runtime=runtime)


@pytest.mark.parametrize(("preset", "runtime"), [("a3c", "local"), ("ppo", "local"), ("impala", "batched")])
def test_an_lstm_remembers(preset, runtime):
    run = train(Memory, preset, {**RECIPES[preset], "network.lstm": 16}, runtime=runtime, workers=1, steps=8000)
    assert solves(run, Memory)


def test_a_feed_forward_network_cannot():
    run = train(Memory, "a3c", RECIPES["a3c"], runtime="local", steps=8000)
    assert greedy_score(stampede.load_policy(run), Memory()) < 0.4


@pytest.mark.parametrize("preset", ["fast", "async-ppo"])
def test_the_sparse_path_learns_catch(preset):
    settings = RECIPES["fast"] if preset == "fast" else {"rollout": 32}
    run = train(Catch, preset, settings, runtime="local", steps=5000)
    assert run.network_path == "sparse"
    assert greedy_score(stampede.load_policy(run), Catch()) > 0.9


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_trains_on_pong(preset, monkeypatch):
    monkeypatch.setattr("stampede.envs.task._SURVEY_STEPS", 20)
    values = load_preset(preset)
    settings = {"actors": min(values["actors"], 2), "rollout": min(values["rollout"], 16)}
    settings |= {"replay.warmup": 60} if "replay" in values else {}
    settings |= {"imitation.batch": 16} if preset == "a2c-sil" else {}
    settings |= {"algorithm.pool": 64} if preset == "ga3c-shuffled" else {}
    settings |= (
        {"algorithm.batch": 2, "algorithm.update_every": 16}
        if preset in ("rainbow", "iqn", "fast", "der", "drq")
        else {}
    )
    if values["algorithm"]["name"] == "reinforce":  # which learns from whole games that have a reward
        settings |= {"algorithm.episodes": 1, "atari.frame_cap": 400}
    # `hogwild` runs the same role as `local`, which saves starting a process.
    runtime = "batched" if values["runtime"] == "batched" else "local"
    run = train("pong", preset, settings, runtime=runtime, workers=1, steps=96)
    assert run.updates > 0
    assert run.frames == 4 * run.steps
    assert float(rows(run.path / "metrics.csv")[-1]["gradient_norm"]) > 0
    assert stampede.load_policy(run).card.preset == preset


@pytest.mark.parametrize(("preset", "steps"), [("fast-gray", 12_000), ("fast", 70_000)])
def test_an_atari_game_is_being_learned(preset, steps):
    """Probes bypass the emulator, its preprocessing and its lives. In Ms. Pac-Man, learning shows soonest."""
    run = stampede.train(
        "ms_pacman", preset=preset, protocol="dopamine", runtime="local", steps=steps, seed=1, progress=False
    )
    random_play = stampede.evaluate(run, games=10, epsilon=1).mean
    assert stampede.evaluate(run, games=10).mean > 1.5 * random_play
