"""Workers that learn by kernels alone never import torch."""

from pathlib import Path

import pytest
from harness import rows, train

import stampede

REPLAY = {"replay.warmup": 100, "replay.capacity": 2000}


@pytest.fixture(autouse=True)
def workers_lack_torch(monkeypatch):
    """This process has it already, and workers inherit the search path."""
    Path("first").mkdir()
    Path("first/torch.py").write_text("raise ImportError('a worker imported torch')")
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


def test_a_loss_in_torch_does_need_it():
    with pytest.raises(stampede.TrainingError, match="a worker imported torch"):
        train("pong", "async-ppo", workers=1, steps=1000)
