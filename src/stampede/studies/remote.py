"""A study's runs on the machines of a Ray cluster, which need share no disk.

A run trains in a temporary folder on its machine. The study's folder gets a copy at each checkpoint and at the end.
"""

import functools
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import cloudpickle
import ray

from stampede.envs.process import ScriptSetup
from stampede.runtimes.cluster.nodes import Inspector, living_nodes
from stampede.studies.design import Trial
from stampede.studies.ledger import Ledger
from stampede.studies.mirror import Files, is_checkpoint, mirror
from stampede.studies.process import TrialProcess
from stampede.util.errors import InputError

_POLL_SECONDS = 0.25
_MACHINES_TRIED = 3


class _Host(Files):
    """The Ray actor that holds a run's cores and files on its machine."""

    def __init__(self, trial: str, folder: str, search_path: list[str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="stampede-study-", ignore_cleanup_errors=True)
        super().__init__(Path(self._folder.name), trial)
        (self._study / "logs").mkdir()
        sys.path += [each for each in search_path if each not in sys.path]
        if os.path.isdir(folder):
            os.chdir(folder)

    def start(self, job: bytes, evaluation_games: int | None) -> None:
        trial, setup = pickle.loads(job)
        self._process = TrialProcess(trial, Ledger(self._study, evaluation_games), setup)

    def ending(self) -> str | None:
        return self._process.ending()

    def stop(self) -> None:
        self._process.stop()

    def clear(self) -> None:
        self._folder.cleanup()


class _Calls:
    """Calls an actor's methods as if it were here."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: ray.get(getattr(self._actor, method).remote(*arguments))


class RemoteTrial:
    def __init__(self, trial: Trial, ledger: Ledger, setup: ScriptSetup) -> None:
        self._trial = trial
        self._setup = setup
        self._ledger = ledger
        self._stopping = threading.Event()
        self._ending: str | None = None
        self._actor: Any = None
        threading.Thread(target=self._follow, daemon=True).start()

    def ending(self) -> str | None:
        return self._ending

    def stop(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        self.stop()
        if self._actor is not None:
            ray.kill(self._actor)

    def _follow(self) -> None:
        """A run whose machine is lost goes on from its last checkpoint on another."""
        for _ in range(_MACHINES_TRIED):
            try:
                self._ending = self._attempt()
                return
            except ray.exceptions.RayActorError as error:
                cause = f"Its machine was lost: {error}"
            except Exception as error:
                cause = f"It could not run on the cluster: {error}"
                break
        self._ending = cause

    def _attempt(self) -> str:
        trial = self._trial
        search_path = [os.path.abspath(folder) for folder in sys.path]
        self._actor = _actor_class().options(num_cpus=trial.workers).remote(trial.folder, os.getcwd(), search_path)
        placed = self._actor.listing.remote()
        while not ray.wait([placed], timeout=_POLL_SECONDS)[0]:
            if self._stopping.is_set():
                return "It was stopped."
        host = cast(_Host, _Calls(self._actor))
        here = Files(self._ledger.path, trial.folder)
        mirror(here, host, {})
        copied = host.listing()
        host.start(cloudpickle.dumps((trial, self._setup)), self._ledger.evaluation_games)
        while (ending := host.ending()) is None:
            if self._stopping.is_set():
                host.stop()
            if any(is_checkpoint(name) and name not in copied for name in host.listing()):
                mirror(host, here, copied)
            time.sleep(_POLL_SECONDS)
        mirror(host, here, copied)
        host.clear()
        return ending


@functools.cache
def _actor_class() -> Any:
    return ray.remote(_Host)


def cluster_cores() -> int:
    return sum(node.cores for node in living_nodes())


def check_cluster(trials: Sequence[Trial]) -> None:
    Inspector().check_all()
    largest = max(node.cores for node in living_nodes())
    for trial in trials:
        if trial.workers > largest:
            raise InputError(f"{trial.method} has {trial.workers} workers, and the largest machine {largest} cores.")
