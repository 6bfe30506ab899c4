"""Runs and datasets that releases wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import FIXTURES, rows, train
from probes import Delayed

import stampede
from stampede.storage import archive, migrations
from stampede.storage.checkpoints import Checkpoints
from stampede.studies.design import read_design
from stampede.studies.trials import trials_of
from stampede.viz.labels import by_method, read_runs

RUNS = FIXTURES / "format-1-runs"


def game_steps(run):
    """How far each actor is into its game."""
    checkpoints = Checkpoints(Path(run))
    roles = [role for worker in checkpoints.load(checkpoints.find(None))["workers"] for role in worker]
    return np.array([env["counters"][1] for role in roles if "actors" in role for env in role["actors"]["envs"]])


@pytest.mark.parametrize(
    ("stored", "resumed", "steps"),
    [
        (RUNS / "fast", RUNS / "fast-resumed.safetensors", 160),
        (RUNS / "lider", RUNS / "lider-resumed.safetensors", 160),
        # LiDER with sticky actions. Q*bert's games begin in the middle of a frame.
        (FIXTURES / "format-1-qbert/run", FIXTURES / "format-1-qbert/resumed.safetensors", 300),
        (FIXTURES / "format-2-qbert/run", FIXTURES / "format-2-qbert/resumed.safetensors", 300),
    ],
    ids=["fast", "lider", "format 1", "format 2"],
)
def test_a_local_run_goes_on_as_that_release_went_on(stored, resumed, steps):
    """The weights depend on the games, the replay, the optimiser and every random generator."""
    shutil.copytree(stored, "run")
    before = stampede.load_policy("run")
    run = stampede.resume("run", steps=before.card.steps + steps, progress=False)
    expected = stampede.load_policy(resumed)
    assert run.steps == expected.card.steps
    assert not torch.allclose(before.network.scores.weight, expected.network.scores.weight, atol=1e-4)
    torch.testing.assert_close(
        stampede.load_policy(run).network.state_dict(), expected.network.state_dict(), atol=1e-5, rtol=0
    )


def test_a_run_that_holds_states_of_both_emulators_resumes_again():
    shutil.copytree(FIXTURES / "format-1-qbert/run", "run")
    steps = stampede.load_policy("run").card.steps
    for more in 100, 300:
        stampede.resume("run", steps=steps + more, progress=False)
    expected = stampede.load_policy(FIXTURES / "format-1-qbert/resumed.safetensors").network.state_dict()
    torch.testing.assert_close(stampede.load_policy("run").network.state_dict(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("is_reordered", [False, True])
def test_a_batched_run_resumes_mid_game_whatever_the_order_of_its_roles(is_reordered):
    shutil.copytree(RUNS / "batched", "run")
    if is_reordered:
        (file,) = Path("run").glob("checkpoints/*/state.safetensors")
        state = archive.load(file, "checkpoint", 1)
        archive.save(file, "checkpoint", 1, {**state, "workers": [roles[::-1] for roles in state["workers"]]})
    before = game_steps("run")
    run = stampede.resume("run", steps=200, progress=False)
    assert game_steps(run).sum() - before.sum() == run.steps - 120 > 0


@pytest.mark.parametrize("name", ["fast", "lider", "batched"])
def test_its_policy_plays(name):
    assert stampede.evaluate(RUNS / name, games=1).games == 1


def test_its_dataset_trains():
    assert [(game["steps"], game["score"]) for game in stampede.describe_demos(RUNS / "dataset").games] == [(209, 3)]
    run = train("breakout", "a2c", {"actors": 1, "demos.warmup": 40}, demos=RUNS / "dataset", steps=5)
    assert rows(run.path / "metrics.csv")[-1]["demo_step_count"] == "40"


def test_a_studys_record_of_its_source_still_shows_a_change():
    def wrap(env):
        return env

    record = {"code": {"wrappers": "ced61afbfd106574"}}
    assert migrations.changed_source(record, {"wrappers": [wrap]}) is None
    assert migrations.changed_source(record, {"wrappers": [game_steps]}) == "the code of its wrappers has changed"


@pytest.mark.parametrize("version", [1, 2])
def test_schedules_go_on_as_they_did_in_that_format(version):
    """The learning rate, weight decay, γ, the action gap and β all move during these steps."""
    stored = FIXTURES / f"format-{version}-schedules"
    shutil.copytree(stored / "run", "run")
    for steps in 192, 320:  # the second time, from the config that the first has written
        stampede.resume("run", steps=steps, env=Delayed, progress=False)
    expected = stampede.load_policy(stored / "resumed.safetensors").network.state_dict()
    torch.testing.assert_close(stampede.load_policy("run").network.state_dict(), expected, atol=1e-5, rtol=0)


def test_a_run_with_a_setting_that_is_gone_opens_and_says_so(capsys):
    for name in "plain", "soft":
        shutil.copytree(FIXTURES / "format-1-schedules/run", name)
    config = Path("soft/config.toml")
    config.write_text(config.read_text().replace("temperature = 0.0\n", "temperature = 0.03\n"))
    assert len(by_method(read_runs([Path("plain"), Path("soft")]))) == 2
    with pytest.raises(stampede.InputError, match=r"algorithm\.temperature=0\.03"):
        stampede.train(Delayed, config=config)
    assert stampede.resume("soft", steps=160, env=Delayed).steps == 160
    assert "used algorithm.temperature=0.03" in capsys.readouterr().err


def test_a_runs_switches_are_converted_and_a_changed_constant_is_listed():
    config = shutil.copytree(RUNS / "lider", Path("run")) / "config.toml"
    text = config.read_text().replace("advice = true", "advice = false").replace("longest = 10000", "longest = 50")
    config.write_text(text)
    (run,) = read_runs([Path("run")])
    assert (run.config.adviser.decay, run.config.adviser.shaping_factor) == (0, 1)
    assert run.config.retired == ["refresher.longest=50"]


def test_a_users_file_may_hold_a_constant_at_its_value_and_at_no_other():
    Path("mine.toml").write_text('preset = "a2c"\nbatched.prediction_batch = 128\n')
    assert stampede.train(Delayed, config="mine.toml", steps=80, progress=False).steps == 80
    Path("mine.toml").write_text('preset = "a2c"\nbatched.prediction_batch = 64\n')
    with pytest.raises(stampede.InputError, match=r"prediction_batch' is gone.*always 128"):
        stampede.train(Delayed, config="mine.toml")


def test_an_own_algorithm_keeps_settings_that_are_named_like_those_that_are_gone():
    own = {"algorithm": {"name": "mine:Soft", "temperature": 0, "standardize": True}}
    assert migrations.settings(own) == own


def test_a_users_file_with_a_preset_and_a_setting_that_are_gone_trains():
    Path("mine.toml").write_text('preset = "a3c-lstm"\nruntime = "local"\noptimizer.final_lr_share = 0.5\n')
    (run,) = read_runs([stampede.train(Delayed, config="mine.toml", steps=5, progress=False).path])
    assert (run.config.network.lstm, run.settings["optimizer.lr_scale"]) == (256, "1 to 0.5 by 100%")


def test_a_study_of_a_preset_that_is_gone_asks_for_the_runs_that_it_has():
    Path("study.toml").write_text('games = "CartPole-v1"\nseeds = 1\nsteps = 5\npresets = "a3c-lstm"\n')
    (trial,) = trials_of(read_design(Path("study.toml")))
    recorded = {"preset": "a3c-lstm", "steps": 5, "env": "CartPole-v1", "workers": 1, "seed": 1}
    assert (trial.method, trial.settings) == ("a3c-lstm", migrations.settings(recorded))
    assert trial.config.network.lstm == 256


def test_a_policy_of_fast_names_the_preset_that_has_its_network():
    assert stampede.load_policy(RUNS / "fast").card.preset == "fast-gray"
    assert stampede.load_policy(FIXTURES / "format-1").card.preset == "fast-gym"
