"""Learning on a GPU. Without one, only the learner's arithmetic is checked."""

import numpy as np
import pytest
from harness import Rig, needs_cuda, rows, train
from probes import Catch, Delayed, greedy_score

import stampede
from stampede.optim.learner import DeviceLearner


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("ga3c", {}),
        ("dqn", {"replay.warmup": 10, "replay.capacity": 1000, "algorithm.target_every": 20, "optimizer.average": 5}),
    ],
)
def test_the_gpu_learner_makes_the_same_updates(preset, settings, monkeypatch):
    def weights():
        rig = Rig(Delayed, preset, {"actors": 2, "evaluation.every": 0, **settings})
        while rig.counters.updates < 20:
            rig.workers[0].round()
        for worker in rig.workers:
            for role in worker.roles:
                role.get_state()
        return np.concatenate([rig.parameters[name] for name in ("weights", "square", "target", "average")])

    expected = weights()
    monkeypatch.setattr("stampede.runtimes.roles.Learner", DeviceLearner)
    assert weights() == pytest.approx(expected, rel=1e-3, abs=1e-6)


@needs_cuda
@pytest.mark.parametrize("runtime", ["batched", "local"])
@pytest.mark.parametrize(
    "preset", ["ga3c-fast", "impala-fast", "dqn-fast", "async-nstep-q-fast", "a3c-fast", "async-ppo-lider"]
)
def test_cuda_learns_catch_and_resumes_on_the_cpu(preset, runtime):
    settings = {"actors": 16, "runtime": runtime} | ({"network.lstm": 64} if preset == "a3c-fast" else {})
    if runtime == "batched":
        settings |= {"workers": 3, "batched.queue": 16, "batched.gather": 8, "batched.gpu_memory_share": 0.1}
    run = train(Catch, preset, settings, device="auto", until_score=1, steps="300k")
    assert 'device = "cuda"' in (run.path / "config.toml").read_text()
    assert (run.stopped_by, run.network_path) == ("score", "dense")
    assert greedy_score(stampede.load_policy(run), Catch()) > 0.5
    stampede.resume(run, steps=run.steps + 2000, device="cpu", env=Catch, progress=False)
    assert float(rows(run.path / "metrics.csv")[-1]["score"]) > 0.3


@needs_cuda
@pytest.mark.parametrize("preset", ["fast", "rainbow", "iqn", "der", "drq", "pqn", "a2c-sil"])
def test_cuda_trains_on_atari(preset):
    settings = {"replay.warmup": 200, "replay.capacity": 5000} if preset not in ("pqn", "a2c-sil") else {}
    run = train("breakout", preset, settings | {"runtime": "local"}, device="cuda", steps=2100)
    assert (run.stopped_by, run.network_path) == ("steps", "dense")
    assert run.updates > 0


@needs_cuda
def test_the_gpu_memory_share_is_a_limit():
    with pytest.raises(stampede.TrainingError, match="out of memory"):
        train(Catch, "ga3c", {"batched.gpu_memory_share": 1e-6}, device="cuda", workers=1, steps=100)
