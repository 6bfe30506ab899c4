"""The examples as users run them, and the ways of extending the library that they show."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, assert_refused, command, rows, solves, train
from machines import Machines
from probes import Delayed, greedy_score
from recipes import on_runtime
from torch import nn

import stampede
from stampede import InputError, extend
from stampede.studies.design import read_design
from stampede.studies.trials import trials_of
from stampede.training.hooks import Hooks

EXAMPLES = ROOT / "examples"
QUICK = {"rollout": 32, "actors": 8, "optimizer.lr": 3e-3}


@pytest.fixture(autouse=True)
def _examples_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def output_of(example, capsys, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [example, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{example}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(("example", "least"), [("own_environment", 0.8), ("own_network", 40)])
def test_an_example_learns(example, least, capsys):
    assert float(output_of(example, capsys).split("mean score ")[1].split()[0]) >= least


@pytest.mark.slow
def test_the_callback_example(capsys):
    assert "Stopped by callback" in output_of("callback", capsys)


def test_the_gymnasium_loop_example(pong_run, capsys):
    assert -21 <= float(output_of("gymnasium_loop", capsys, pong_run.path).split()[-1]) < 0


@pytest.mark.slow
def test_the_algorithm_example_is_short_and_runs_from_a_script():
    assert len((EXAMPLES / "own_algorithm.py").read_text().splitlines()) < 60
    out = subprocess.check_output([sys.executable, EXAMPLES / "own_algorithm.py"], text=True)
    assert float(out.split("score ")[1].split(",")[0]) > 30


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["local", "batched", "cluster"])  # the script above uses `hogwild`
def test_the_algorithm_example_learns_on_other_runtimes(runtime):
    from own_algorithm import WeightedRegression

    if runtime == "cluster":
        settings = {**QUICK, "algorithm.name": "own_algorithm:WeightedRegression"}
        machines = Machines(Delayed, "async-ppo", settings, count=2, hooks=Hooks(algorithm=WeightedRegression))
        machines.train(steps=6000)
        assert greedy_score(machines.policy(), Delayed()) == 1
    else:
        options = {"algorithm": WeightedRegression}
        run = train(Delayed, None, on_runtime(runtime, QUICK), runtime=runtime, workers=1, steps=6000, **options)
        assert solves(run, Delayed, **options)
        assert float(rows(run.path / "metrics.csv")[-1]["value_error"]) > 0


def test_own_code_is_named_again_and_never_imported_by_a_file(capsys):
    own = "--network", "own_network:Residual", "--algorithm", "own_algorithm:WeightedRegression"
    flags = "--runtime", "local", "--set", "rollout=4", "--set", "network.lstm=4", "--set", "algorithm.epochs=1"
    assert command("train", "CartPole-v1", *own, *flags, "--steps", 64, "--out", "run") == 0
    capsys.readouterr()
    for arguments in ("eval", "run"), ("watch", "run"), ("export", "run"), ("train", "--config", "run/config.toml"):
        assert_refused(capsys, "name it again with --network", *arguments)
    assert_refused(capsys, "name it again with --algorithm", "resume", "run", "--steps", 128, *own[:2])
    assert command("resume", "run", "--steps", 128, *own) == 0
    assert command("eval", "run", "--games", 1, *own[:2]) == 0
    with pytest.raises(InputError, match="do not fit"):
        stampede.load_policy("run", network=lambda shape: nn.Linear(shape[0], 3))


def test_a_frozen_layer_and_a_random_buffer_are_the_same_in_every_process():
    class Projection(nn.Module):
        def __init__(self, shape):
            super().__init__()
            self.register_buffer("matrix", torch.randn(shape[0], 32))
            self.fixed = nn.Linear(32, 32).requires_grad_(False)

        def forward(self, observations):
            return self.fixed(observations @ self.matrix)

    run = train(Delayed, "async-ppo", QUICK, network=Projection, workers=1, steps=6000, seed=5)
    policy = stampede.load_policy(run, network=Projection)
    assert greedy_score(policy, Delayed()) == 1
    torch.manual_seed(5)
    torch.testing.assert_close(policy.network.trunk.module.state_dict(), Projection((7,)).state_dict())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"network": nn.Linear(7, 4)}, "function or class that makes one"),
        ({"network": lambda shape: 3}, "not a torch.nn.Module"),
        ({"network": lambda shape: nn.Flatten(0)}, r"\[batch, features\]"),
        ({"network": lambda shape: nn.BatchNorm1d(7)}, "running statistics"),
        ({"network": "own_network:Residue"}, "Did you mean 'Residual'"),
        ({"algorithm": nn.Linear}, "not a subclass"),
        ({"algorithm": extend.Algorithm}, "needs a method losses"),
        ({"callback": 3}, "must be a function"),
    ],
)
def test_code_that_does_not_fit(options, cause):
    with pytest.raises(InputError, match=cause):
        train(Delayed, "a2c", **options)
    assert not Path("runs").exists()


def test_a_callback_that_fails_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        train(Delayed, "a2c", {"log.every": 160}, steps=8000, callback=lambda row: 1 / 0, out="run")
    assert stampede.load_policy("run").card.steps == 160


def test_the_study_example():
    assert len(trials_of(read_design(EXAMPLES / "study.toml"))) == 18


def test_the_aws_file_fits_rays_schema():
    import jsonschema
    import ray.autoscaler
    import yaml

    schema = json.loads((Path(ray.autoscaler.__file__).parent / "ray-schema.json").read_text())
    config = yaml.safe_load((EXAMPLES / "aws-cluster.yaml").read_text())
    jsonschema.validate(config, schema)
    assert "--include-dashboard=false" in config["head_start_ray_commands"][-1]
    assert config["head_start_ray_commands"][-1].startswith("RAY_USAGE_STATS_REPORT_URL= ray start")


@pytest.mark.skipif(not shutil.which("bash") or sys.platform != "linux", reason="needs a recent bash")
def test_the_slurm_script_starts_a_head_and_workers_with_one_token():
    Path("bin").mkdir()
    record = 'echo "$(basename "$0") $* token=${#RAY_AUTH_TOKEN},$RAY_AUTH_MODE" >> calls'
    for name, body in {"scontrol": r'printf "a\nb\n"', "srun": record, "ray": "true", "stampede": record}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "a,b", "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "16"}
    environment = {**slurm, "PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
    subprocess.run(["bash", EXAMPLES / "slurm.sh", "pong"], env=environment, check=True, capture_output=True)
    ray = "python -m stampede.runtimes.cluster.quiet"
    start = ("srun --nodes=1 --ntasks=1 --nodelist={} " + ray + " start --block --num-cpus=16 {} token=64,token").format
    assert sorted(Path("calls").read_text().splitlines()) == [
        start("a", "--head --port=20007 --include-dashboard=false"),
        start("b", "--address=a:20007"),
        "stampede train pong --runtime cluster --address a:20007 token=64,token",
    ]


@pytest.mark.slow
def test_the_targets_example(capsys):
    assert float(output_of("own_targets", capsys).split("score ")[1].split(",")[0]) > 40


@pytest.mark.slow
def test_the_distillation_example_finds_the_goal():
    from distillation import Distillation, score

    assert score(Distillation, 1) == 1
