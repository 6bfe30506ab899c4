"""Runs that learn by kernels alone never import torch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import rows, train

import stampede

REPLAY = {"replay.warmup": 100, "replay.capacity": 2000}


@pytest.fixture(autouse=True)
def workers_lack_torch(monkeypatch):
    """This process has it already, and workers inherit the search path."""
    Path("first").mkdir()
    Path("first/torch.py").write_text("raise RuntimeError('torch was imported')")
    monkeypatch.syspath_prepend(Path("first").resolve())


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("dqn", REPLAY | {"evaluation.every": 300, "evaluation.steps": 10, "atari.frame_cap": 200}),
        ("a3c", {}),
        ("ga3c-shuffled", {"algorithm.pool": 64}),
        ("async-q", {}),
        ("async-sarsa", {}),
    ],
)
def test_the_papers_presets_learn(preset, settings):
    run = train("pong", preset, settings | {"actors": 4}, workers=1, steps=1000)
    assert run.updates > 0
    assert float(rows(run.path / "metrics.csv")[-1]["gradient_norm"]) > 0


def test_fast_learns_and_resumes():
    run = train("pong", "fast", REPLAY, workers=2, steps=2000)
    assert 0 < run.updates < stampede.resume(run, steps=run.steps + 2000, progress=False).updates


@pytest.mark.parametrize("preset", ["fast", "a3c-fast"])
def test_the_command_does_without_it_too_and_stores_the_same_policy(preset):
    options = "--preset", preset, "--steps", "5000", "--runtime", "local", "--json"
    command = sys.executable, "-m", "stampede", "train", "pong", *options
    done = subprocess.run([*command, "--out", "../without"], cwd="first", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["updates"] > 0
    runs = "without", train("pong", preset, runtime="local", steps=5000)
    torch.testing.assert_close(*(stampede.load_policy(run).network.state_dict() for run in runs), rtol=0, atol=0)


def test_a_loss_in_torch_does_need_it():
    with pytest.raises(stampede.TrainingError, match="torch was imported"):
        train("pong", "async-ppo", workers=1, steps=1000)
