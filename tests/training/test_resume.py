import gc
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
from harness import contents, rows, train
from probes import Catch, Counting, Delayed

import stampede
from stampede import InputError, TrainingError
from stampede.storage import archive
from stampede.storage.checkpoints import CHECKPOINT_FORMAT, Checkpoints

FAST = {"replay.warmup": 50, "replay.capacity": 200, "algorithm.target_every": 3, "algorithm.batch": 8}


def resume(run, env, **options):
    return stampede.resume(run, env=env, progress=False, **options)


def flatten(tree, name=""):
    if isinstance(tree, dict | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {key: leaf for index, item in items for key, leaf in flatten(item, f"{name}/{index}").items()}
    return {name: tree.tobytes() if isinstance(tree, np.ndarray) else tree}


def saved(run, keys=("parameters", "workers", "reference")):
    checkpoints = Checkpoints(Path(run))
    state = checkpoints.load(checkpoints.find(None))
    counts = [state["tally"]["steps"], state["tally"]["updates"], state["journal"]["games"], state["journal"]["recent"]]
    return flatten([counts, *(state[key] for key in keys)])


def games(run):
    return [(row["steps"], row["actor"], row["score"]) for row in rows(Path(run, "games.csv"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset", "settings"),
    [
        ("ALE/Breakout-v5", "fast-gray", {**FAST, "atari.frame_cap": 400}),
        ("ALE/Breakout-v5", "fast", {**FAST, "algorithm.update_every": 20, "atari.frame_cap": 400}),
        ("Pong-v0", "async-ppo", {"rollout": 16}),
        (Catch, "a3c", {"network.lstm": 8, "network.units": 64}),
        (Counting, "fast", FAST),
        (Delayed, "a2c", {}),
        (Delayed, "a2c-sil", {"imitation.warmup": 10}),
        (Counting, "lider", {"imitation.every": 40, "imitation.warmup": 10, "imitation.capacity": 100}),
        (Delayed, "async-sarsa", {"algorithm.target_every": 70}),
        (Delayed, "async-q", {"algorithm.n_step": True, "algorithm.target_every": 70}),
        (Delayed, "reinforce", {}),
        (Delayed, "pqn", {"rollout": 16}),
        (Delayed, "impala", {"rollout": 8}),
        (Delayed, "ga3c-shuffled", {"algorithm.pool": 96}),
    ],
    ids=lambda value: getattr(value, "__name__", value if isinstance(value, str) else ""),
)
def test_n_steps_and_n_more_equal_2n_bit_for_bit(env, preset, settings):
    settings = {**settings, "actors": 2, "follow_budget": False}
    whole = train(env, preset, settings, runtime="local", steps=640, seed=3, out="whole")
    half = train(env, preset, settings, runtime="local", steps=320, seed=3, out="parts")
    halfway = saved(half)
    parts = resume(half, env, steps=640)
    assert halfway != saved(parts) == saved(whole)
    assert games(parts) == games(whole)
    assert (parts.path / "policy.safetensors").stat().st_size == (whole.path / "policy.safetensors").stat().st_size


@pytest.mark.slow
def test_lider_resumes_with_both_buffers_and_its_snapshots():
    settings = {"actors": 2, "rollout": 32, "imitation.every": 64, "imitation.batch": 8, "refresher.add_all": True}
    whole = train("breakout", "async-ppo-lider", settings, runtime="local", steps=1200, out="whole")
    half = train("breakout", "async-ppo-lider", settings, runtime="local", steps=600, out="parts")
    for name in "replay", "refreshed", "bookmarks":
        assert archive.load(Checkpoints(half.path).find(None) / f"{name}.safetensors", "replay", CHECKPOINT_FORMAT)[
            "added"
        ].any()
    assert saved(resume(half, "breakout", steps=1200)) == saved(whole)


@pytest.mark.slow
@pytest.mark.parametrize(("runtime", "preset", "settings"), [("hogwild", "fast", FAST), ("batched", "dqn-fast", FAST)])
def test_several_workers_restore_what_they_saved(runtime, preset, settings, monkeypatch):
    run = train(Delayed, preset, {**settings, "log.every": 200}, runtime=runtime, workers=2, steps=1000)
    before = saved(run)
    replay = archive.load(Checkpoints(run.path).find(None) / "replay.safetensors", "replay", CHECKPOINT_FORMAT)
    with monkeypatch.context() as patch:
        # Workers find their budget spent, so the next checkpoint holds just what they restored.
        patch.setattr("stampede.training.api._check_has_budget", lambda *_: None)
        resume(run, Delayed, steps=1)
    assert len(Checkpoints(run.path).all()) == 2
    assert saved(run) == before
    assert flatten(
        archive.load(Checkpoints(run.path).find(None) / "replay.safetensors", "replay", CHECKPOINT_FORMAT)
    ) == flatten(replay)
    later = resume(run, Delayed, steps=2000)
    steps = [int(row["steps"]) for row in rows(run.path / "metrics.csv")]
    assert steps == sorted(set(steps))
    assert steps[-1] == later.steps >= 2000
    assert len(games(run)) == later.games


def test_another_number_of_workers_starts_fresh_games_and_says_so(capsys):
    run = train(Delayed, "a3c", workers=1, steps=200)
    assert stampede.resume(run, steps=500, workers=2, env=Delayed).updates == pytest.approx(100, abs=32)
    assert "number of workers has changed" in capsys.readouterr().err


def test_an_average_saved_at_a_shorter_interval_goes_on_moving():
    run = train(Delayed, "fast", {**FAST, "optimizer.average": 25}, runtime="local", steps=1280)
    before = saved(run.path)["/1/average"]
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace("average = 25", "average = 100"))
    resume(run, Delayed, steps=1600)
    assert saved(run.path)["/1/average"] != before


def test_an_environment_without_snapshots_says_so(capsys):
    stampede.resume(train("CartPole-v1", "a2c", steps=80), steps=160)
    assert "no snapshots" in capsys.readouterr().err


def test_checkpoints_are_periodic_and_pruned_and_any_kept_one_resumes():
    settings = {**FAST, "actors": 2, "checkpoints.steps": 160, "log.every": 80}
    run = train(Counting, "fast", settings, runtime="local", steps=960)
    names = [path.name for path in Checkpoints(run.path).all()]
    assert names == ["step-0000000640", "step-0000000800", "step-0000000960"]
    assert len(list(run.path.glob("checkpoints/step-0000000960/replay-*"))) <= 2  # only the segments still needed
    expected = saved(run)
    played = games(run)
    resume(run, Counting, checkpoint=names[0])
    assert (saved(run), games(run)) == (expected, played)
    assert [int(row["steps"]) for row in rows(run.path / "metrics.csv")] == list(range(80, 961, 80))
    assert {path.name for path in run.path.glob("superseded/*/*")} >= {*names[1:], "games.csv", "metrics.csv"}


def test_checkpoints_follow_the_clock():
    run = train(Delayed, "a2c", {"checkpoints.seconds": 0.01, "checkpoints.keep": 2}, steps=4000)
    assert len(Checkpoints(run.path).all()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("failing", ["checkpoint", "replay segment", "replay"])
def test_a_failed_save_costs_nothing(failing, monkeypatch):
    settings = {**FAST, "checkpoints.keep": 1}
    expected = saved(train(Delayed, "fast", settings, runtime="local", steps=640, out="whole"))
    run = train(Delayed, "fast", settings, runtime="local", steps=320, out="parts")
    save = archive.save

    def fill_the_disk(path, kind, *rest):
        if kind == failing:
            raise OSError(28, "No space left on device")
        save(path, kind, *rest)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"(?s)No space left.*step-0000000320"):
        patch.setattr(archive, "save", fill_the_disk)
        resume(run, Delayed, steps=640)
    assert saved(resume(run, Delayed, steps=640)) == expected


def test_a_save_cut_short_before_the_replay_still_resumes(capsys):
    run = train(Delayed, "fast", FAST, runtime="local", steps=320)
    next(run.path.glob("checkpoints/*/replay.safetensors")).unlink()
    assert stampede.resume(run, steps=640, env=Delayed).updates > run.updates
    assert "starts empty" in capsys.readouterr().err


def test_a_run_killed_before_its_first_checkpoint_starts_again(probe_run):
    shutil.copytree(probe_run.path, "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert saved(resume("run", Delayed)) == saved(probe_run)
    assert games("run") == games(probe_run)


def test_budgets_on_resume_and_the_horizon():
    run = train(Delayed, "a2c", {"horizon": 100}, steps=400)
    config = run.path / "config.toml"
    assert "horizon = 400\n" in config.read_text()
    with pytest.raises(InputError, match="already spent"):
        resume(run, Delayed)
    assert resume(run, Delayed, steps=800).steps == 800
    assert "horizon = 400\n" in config.read_text()
    further = resume(train(Delayed, "a3c-adam", runtime="local", seconds=0.3), Delayed, seconds=0.3)
    assert further.stopped_by == "seconds"
    assert float(rows(further.path / "metrics.csv")[-1]["seconds"]) >= 0.6


def test_a_damaged_checkpoint_changes_nothing(probe_run):
    shutil.copytree(probe_run.path, "run")
    state = next(Path("run").glob("checkpoints/*/state.safetensors"))
    state.write_bytes(state.read_bytes()[:-1] + b"\x55")
    before = contents("run")
    with pytest.raises(InputError, match="damaged"):
        resume("run", Delayed, steps=800)
    with pytest.raises(InputError, match="no checkpoint 'step-5'"):
        resume("run", Delayed, steps=800, checkpoint="step-5")
    assert contents("run") == before


def test_a_save_frees_its_arrays_without_the_garbage_collector():
    tree = {"frames": [np.zeros(3)]}
    array = weakref.ref(tree["frames"][0])
    gc.disable()  # the command runs it only seldom
    try:
        archive.save(Path("segment"), "replay segment", 1, tree)
        del tree
        assert array() is None
    finally:
        gc.enable()
