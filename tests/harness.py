"""Shortcuts for tests."""

import contextlib
import csv
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from probes import greedy_score

import stampede
from stampede import cli
from stampede.algorithms.demonstration import Demonstrator
from stampede.config.atari import Atari
from stampede.config.code import name_of
from stampede.config.tables import tidy
from stampede.envs.task import Task
from stampede.runtimes.roles import job_for
from stampede.runtimes.worker import Worker
from stampede.training.assembly import assemble
from stampede.training.resolve import resolve

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def train(env, preset, settings=None, **options):
    return stampede.train(env, preset=preset, settings=settings, progress=False, **options)


def solves(run, env, **options):
    """Processes race, so a run of several gets as many steps again before it counts as having failed."""
    is_local = 'runtime = "local"' in (run.path / "config.toml").read_text()
    if not is_local and greedy_score(stampede.load_policy(run), env()) < 1:
        stampede.resume(run, steps=2 * run.steps, env=env, progress=False, **options)
    return greedy_score(stampede.load_policy(run), env()) == 1


def command(*arguments):
    """Run the command in this process and return its exit status."""
    with mock.patch.object(sys, "argv", ["stampede", *map(str, arguments)]):
        try:
            cli.main()
        except SystemExit as stop:
            return stop.code or 0


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def assert_refused(capsys, cause, *arguments):
    """One message, exit status 2, and no file changed."""
    before = contents(".")
    assert command(*arguments) == 2
    out, err = capsys.readouterr()
    (message,) = [line for line in err.splitlines() if not line.startswith("Compiling")]
    assert cause in message
    assert not out
    assert contents(".") == before


def atari(rom, seed=0, training=False, **settings):
    env = Task(rom, Atari(**settings), None).make(np.random.SeedSequence(seed), training)
    env.reset()
    return env


class Rig:
    """A run's workers, all in this process, for tests that turn their roles by hand."""

    def __init__(self, env, preset, settings=None, start=True, **options):
        config = resolve([{"env": name_of(env), "preset": preset, "workers": 1}, tidy(settings or {})])
        task = Task.find(config.env, config.atari, env if callable(env) else None)
        self.shared = assemble(config, task, None, **options)
        self.counters = self.shared.counters
        self.parameters = self.shared.parameters
        self.messages = []
        if start:
            numbers = range(len(self.shared.placement.workers))
            self.workers = [Worker(job_for(self.shared), number, self.messages.append, None) for number in numbers]
            self.role = next(role for role in self.workers[0].roles if not isinstance(role, Demonstrator))

    def find(self, kind):
        return next(role for worker in self.workers for role in worker.roles if isinstance(role, kind))

    @property
    def algorithm(self):
        return self.role.algorithm

    @property
    def network(self):
        return self.role.learner.network

    def collect(self, worker=0):
        """A worker's next rollout, without learning from it."""
        return (self.workers[worker].roles[0] if worker else self.role).collect()


def start(*arguments, program=("-m", "stampede")):
    command = [sys.executable, *program, "train", "CartPole-v1", "--out", "run", "--json", *arguments]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    while not (Path("run/games.csv").exists() and len(rows("run/games.csv")) > 5):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    return process, psutil.Process(process.pid).children(recursive=True)


def assert_all_gone(children):
    def running(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while any(map(running, children)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def random_frames(rom, steps, **settings):
    return Task(rom, Atari(**settings), None).random_observations(np.random.SeedSequence(0), steps)
