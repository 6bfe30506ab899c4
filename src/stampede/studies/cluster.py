"""A study's runs on the machines of a Ray cluster, which need share no disk.

A run trains in a temporary folder on its machine. The study's folder gets a copy at each checkpoint and at the end, in
an order that leaves the copy fit to resume at any moment.
"""

import contextlib
import functools
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import cloudpickle
import ray

from stampede.envs.process import ScriptSetup
from stampede.runtimes.cluster.nodes import Inspector, living_nodes
from stampede.studies.folder import StudyFolder
from stampede.studies.runner import TrialProcess
from stampede.studies.trials import Trial
from stampede.util.errors import InputError
from stampede.util.files import link_or_copy

_CHUNK_BYTES = 16 * 2**20
_POLL_SECONDS = 0.25
_MACHINES_TRIED = 3


class Version(NamedTuple):
    inode: int
    size: int
    changed_at: int


Listing = dict[str, Version]  # by the path within the study's folder


class Files:
    """One trial's files in a study's folder. Every method also works through Ray."""

    def __init__(self, study: Path, trial: str) -> None:
        self._study = study
        self._trial = trial
        self._partial = study / "logs" / f".{trial}.partial"

    def listing(self) -> Listing:
        """Checkpoints are listed first, so that the logs are at least as new as they are."""
        run = self._study / "runs" / self._trial
        logs = [self._study / "logs" / f"{self._trial}{suffix}" for suffix in (".log", ".json")]
        found = {}
        for file in [*run.glob("checkpoints/step-*/*"), *run.glob("*"), *run.glob("clips/*"), *logs]:
            with contextlib.suppress(FileNotFoundError):  # the run has just dropped an old checkpoint
                if file.is_file() and not file.name.startswith("."):
                    status = file.stat()
                    version = Version(status.st_ino, status.st_size, status.st_mtime_ns)
                    found[file.relative_to(self._study).as_posix()] = version
        return found

    def read(self, name: str, inode: int, offset: int) -> bytes | None:
        """None if the file has been removed or replaced."""
        with contextlib.suppress(FileNotFoundError), (self._study / name).open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES) if os.fstat(file.fileno()).st_ino == inode else None
        return None

    def receive(self, offset: int, content: bytes) -> None:
        with self._partial.open("ab" if offset else "wb") as file:
            file.write(content)

    def keep(self, name: str) -> None:
        """Give what was received its name."""
        (self._study / name).parent.mkdir(parents=True, exist_ok=True)
        self._partial.replace(self._study / name)

    def duplicate(self, source: str, name: str) -> None:
        self._partial.unlink(missing_ok=True)
        link_or_copy(self._study / source, self._partial)
        self.keep(name)

    def remove(self, name: str) -> None:
        (self._study / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it is not yet empty
            (self._study / name).parent.rmdir()


def is_checkpoint(name: str) -> bool:
    return "/checkpoints/" in name


def _order(name: str) -> tuple[bool, bool, str, bool, bool]:
    """Logs; then each checkpoint's files as a run writes them; then the record, which may say that all is done."""
    folder, _, file = name.rpartition("/")
    return folder == "logs", is_checkpoint(name), folder, file != "state.safetensors", file == "replay.safetensors"


def _copy(source: Files, target: Files, name: str, version: Version) -> bool:
    offset = 0
    while (content := source.read(name, version.inode, offset)) is not None:
        target.receive(offset, content)
        offset += len(content)
        if len(content) < _CHUNK_BYTES:
            target.keep(name)
            return True
    return False


def mirror(source: Files, target: Files, copied: Listing) -> bool:
    """Bring the target up to date, and `copied` with it. False if the source changed on the way: call it again."""
    listing = source.listing()
    for name in sorted(listing, key=_order):
        version = listing[name]
        if copied.get(name) == version:
            continue
        # Checkpoints share most of their replay as hard links.
        twins = [other for other in copied if copied[other] == version and Path(other).name == Path(name).name]
        if twins:
            target.duplicate(twins[0], name)
        elif not _copy(source, target, name, version):
            return False
        copied[name] = version
    for name in sorted(copied.keys() - listing.keys(), key=_order, reverse=True):
        target.remove(name)
        del copied[name]
    return True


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
        self._process = TrialProcess(trial, StudyFolder(self._study, evaluation_games), setup)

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
    def __init__(self, trial: Trial, folder: StudyFolder, setup: ScriptSetup) -> None:
        self._trial = trial
        self._setup = setup
        self._folder = folder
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
        self._actor = _actor_class().options(num_cpus=trial.workers).remote(trial.slug, os.getcwd(), search_path)
        placed = self._actor.listing.remote()
        while not ray.wait([placed], timeout=_POLL_SECONDS)[0]:
            if self._stopping.is_set():
                return "It was stopped."
        host = cast(_Host, _Calls(self._actor))
        here = Files(self._folder.path, trial.slug)
        mirror(here, host, {})
        copied = host.listing()
        host.start(cloudpickle.dumps((trial, self._setup)), self._folder.evaluation_games)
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
