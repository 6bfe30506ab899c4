"""Whatever stops a run, what it has learned is saved, and nothing good is overwritten."""

import functools
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from harness import contents, rows, train
from probes import Delayed

import stampede
from stampede import TrainingError
from stampede.storage.checkpoints import Checkpoints
from stampede.util import files
from stampede.util.errors import DivergenceError

FAST = {"replay.warmup": 50, "replay.capacity": 200, "algorithm.batch": 8}


def failing(error, after=103):
    class Failing(Delayed):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps > after:
                raise error
            return super().step(action)

    return Failing


def resume(env=Delayed, **options):
    return stampede.resume("run", env=env, progress=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runtime", "preset", "error", "raised", "text"),
    [
        ("local", "a2c", SystemExit(0), TrainingError, r"sys.exit\(0\)"),
        ("local", "fast", ZeroDivisionError("mine"), ZeroDivisionError, "mine"),
        ("local", "a2c-sil", TrainingError("The reward is nan."), TrainingError, "reward is nan"),
        ("local", "a2c", FileNotFoundError(2, "No level", "level.txt"), TrainingError, "No level at 'level.txt'"),
        ("hogwild", "fast", SystemExit(0), TrainingError, r"sys.exit\(0\)"),
        ("batched", "ga3c", ZeroDivisionError("mine"), TrainingError, "ZeroDivisionError: mine"),
    ],
)
def test_a_failure_in_the_middle_of_a_rollout_leaves_the_run_saved(runtime, preset, error, raised, text):
    settings = {"actors": 2, "checkpoints.keep": 1, **(FAST if preset == "fast" else {})}
    with pytest.raises(raised, match=rf"(?s){text}.*learned until then is saved.*checkpoints.step-"):
        train(failing(error), preset, settings, runtime=runtime, workers=1 + (runtime != "local"), out="run")
    last = rows("run/metrics.csv")[-1]
    assert stampede.load_policy("run").card.steps == int(last["steps"]) > 103
    assert int(last["updates"]) > 0
    run = resume(failing(error, after=10**9), steps=int(last["steps"]) + 300)
    assert run.updates > int(last["updates"])
    assert len(rows("run/games.csv")) == run.games > int(last["games"]) > 0


def test_the_weights_that_are_rescued_are_the_latest_and_earlier_checkpoints_stay():
    settings = {"actors": 1, "checkpoints.steps": 60, "checkpoints.keep": 1}
    with pytest.raises(ZeroDivisionError):
        train(failing(ZeroDivisionError()), "a2c", settings, out="run")
    assert [path.name for path in Checkpoints(Path("run")).all()] == ["step-0000000060", "step-0000000104"]
    whole = train(Delayed, "a2c", settings, steps=100)
    weights = [stampede.load_policy(run).network.state_dict() for run in ("run", whole)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_snapshot_that_cannot_be_stored_costs_only_the_games():
    class Odd(Delayed):
        steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(action)

        def snapshot(self):
            return object() if self.steps >= 200 else super().snapshot()

    with pytest.raises(Exception, match="learned until then is saved"):
        train(Odd, "a2c", {"actors": 1}, steps=200, out="run")
    assert Checkpoints(Path("run")).find(None).name == "step-0000000200"


def test_weights_that_have_diverged_are_not_rescued():
    with pytest.raises(TrainingError, match=r"^Diverged.$"):
        train(failing(DivergenceError("Diverged.")), "a3c", {"actors": 1}, workers=1, out="run")
    assert not Checkpoints(Path("run")).all()


@pytest.mark.parametrize("more", [80, 800])
def test_weights_that_are_not_finite_replace_nothing(more):
    def saved():
        return {path: content for path, content in contents("run").items() if path.suffix == ".safetensors"}

    config = train(Delayed, "a2c", {"checkpoints.keep": 1, "log.every": 80}, steps=160, out="run").path / "config.toml"
    good = config.read_text()
    config.write_text("\n".join("lr = 1e39" if line.startswith("lr =") else line for line in good.splitlines()))
    before = saved()
    with pytest.raises(TrainingError, match=r"(?s)[Ll]ower optimizer.lr.*step-0000000160"):
        resume(steps=160 + more)
    assert saved() == before
    config.write_text(good)
    assert resume(steps=240).updates == 3


def test_sys_exit_while_a_run_starts_is_an_error_and_in_a_callback_waits_for_the_save():
    with pytest.raises(TrainingError, match=r"sys.exit\(\)"):
        train(functools.partial(sys.exit), "a2c")
    with pytest.raises(SystemExit, match="7"):
        train(Delayed, "a2c", {"log.every": 80}, callback=lambda row: sys.exit(7), out="run")
    assert stampede.load_policy("run").card.steps == 80


@pytest.fixture
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("where", ["swallowed", "import", "spawn"])
def test_ctrl_c_while_a_run_starts_is_never_lost(where, usual_ctrl_c, monkeypatch):
    swallowing = "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\nexcept BaseException:\n    pass\n"
    Path("swallowing.py").write_text(swallowing)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "swallowing", raising=False)

    def make():
        if where == "swallowed":
            exec(swallowing)
        elif where == "import":
            __import__("swallowing")
        return Delayed()

    if where == "spawn":
        start = stampede.util.spawn._CONTEXT.Process.start
        interrupted = lambda process: (start(process), os.kill(os.getpid(), signal.SIGINT))  # noqa: E731
        monkeypatch.setattr(stampede.util.spawn._CONTEXT.Process, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(make, "a2c", runtime="hogwild" if where == "spawn" else "local", workers=1, steps=80, out="run")
    assert not Path("run").exists()


def hold_open(monkeypatch, name, refusals):
    """As on Windows, where nothing can be renamed to or from a file that a reader holds."""
    left = iter(range(refusals))

    def renaming(source, destination):
        if name in (source.name, destination.name) and next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        os.replace(source, destination)
        return destination

    monkeypatch.setattr(files, "_PAUSES", [0] * 3)
    monkeypatch.setattr(Path, "replace", renaming)
    monkeypatch.setattr(Path, "rename", renaming)


@pytest.mark.parametrize("name", ["policy.safetensors", "config.toml", "state.safetensors", "step-0000000080"])
def test_a_reader_that_holds_a_file_for_a_moment_does_no_harm(name, monkeypatch):
    hold_open(monkeypatch, name, 3)
    assert stampede.load_policy(train(Delayed, "a2c", steps=80)).card.steps == 80


def test_a_reader_that_never_lets_go_costs_no_checkpoint(monkeypatch):
    train(Delayed, "a2c", {"checkpoints.keep": 1, "checkpoints.steps": 80}, steps=80, out="run")
    hold_open(monkeypatch, "step-0000000080", 1000)
    resume(steps=160)
    hold_open(monkeypatch, "policy.safetensors", 1000)
    with pytest.raises(TrainingError, match=r"(?s)policy was not saved.*policy.safetensors.*step-0000000320"):
        resume(steps=320)
    assert [path.name for path in Checkpoints(Path("run")).all()] == ["step-0000000320"]
