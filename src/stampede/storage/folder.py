"""The folder of a run, held by one command at a time."""

import itertools
import re
import time
from pathlib import Path
from typing import IO, Any

import portalocker

from stampede.config.files import as_toml, read_config_file
from stampede.config.schema import Config
from stampede.storage import migrations
from stampede.util.errors import InputError, trying_to
from stampede.util.files import write_atomically

CONFIG = "config.toml"
_LOCK = ".lock"


def read_config(file: Path) -> dict[str, Any]:
    """A user's or a run's, of any release, in today's terms."""
    return migrations.config(migrations.with_newer_settings(read_config_file(file)))


def run_config(run: Path) -> dict[str, Any]:
    if not (run / CONFIG).is_file():
        raise InputError(f"'{run}' is not a run folder: it has no {CONFIG}.")
    return read_config(run / CONFIG)


def check_is_free(path: Path) -> None:
    with trying_to("use", path):
        if (path / CONFIG).exists():
            raise InputError(
                f"'{path}' already holds a run. Choose another --out, or continue it with `stampede resume`."
            )
        if path.exists() and not (path.is_dir() and all(entry.name == _LOCK for entry in path.iterdir())):
            raise InputError(f"'{path}' already exists and is not an empty folder. Choose another --out.")


def lock_folder(path: Path, kind: str) -> IO[str]:
    """Keep other commands from writing in a folder until the returned file is closed."""
    with trying_to("write in", path):
        lock = (path / _LOCK).open("a")
    try:
        portalocker.lock(lock, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        lock.close()
        raise InputError(f"Another command is writing the {kind} '{path}'.") from None
    except portalocker.LockException:
        pass  # some network file systems have no locks
    return lock


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = lock_folder(path, "run")

    @classmethod
    def create(cls, path: Path | None, config: Config) -> "RunFolder":
        with trying_to("create", path or "runs"):
            if path is None:
                path = _new_folder(config)
            path.mkdir(parents=True, exist_ok=True)
        folder = cls(path)
        check_is_free(path)  # again, now that nobody else can take it
        folder.write_config(config)
        return folder

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / CONFIG, as_toml(config).encode())

    def close(self) -> None:
        self._lock.close()


def _new_folder(config: Config) -> Path:
    env = re.sub(r"[^a-z0-9]+", "-", config.env.lower()).strip("-")[:60]
    stem = f"{env}-{config.preset}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir()
            break
        except FileExistsError:
            continue
    return path
