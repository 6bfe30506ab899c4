"""Files that a command makes for people: each appears whole, or not at all."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from stampede.util.errors import InputError

PathLike = str | os.PathLike[str]

_PAUSES = 0.01, 0.03, 0.1, 0.3, 0.5, 1.0, 2.0


def rename(source: Path, destination: Path) -> Path:
    """Windows refuses while any program has either open, as `watch` or a virus scanner does for a moment."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return source.replace(destination)
        time.sleep(pause)
    return source.replace(destination)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The old file stays whole until the new one is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def check_name(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The file's name must end in {' or '.join(suffixes)}, unlike '{path}'.")


@contextlib.contextmanager
def writing(path: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """A temporary name to write to. Problems with `path` show at once, before any work is done."""
    check_name(path, suffixes)
    partial = path.with_name(f".{os.getpid()}.partial{path.suffix.lower()}")
    try:
        if path.is_dir():
            raise InputError(f"'{path}' is a folder. Name a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        yield partial
        rename(partial, path)
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror or error}.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
