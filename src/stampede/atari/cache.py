"""Machine code and backgrounds, in the user's cache folder. An entry that goes wrong only has to be made again."""

import contextlib
import functools
import hashlib
import zlib
from pathlib import Path

import ale_py
import llvmlite
import numpy as np
import platformdirs
import safetensors.numpy

from stampede.atari.compiler.native import host
from stampede.util.checked import read_checked, write_checked

Entry = dict[str, np.ndarray]


def folder() -> Path:
    return platformdirs.user_cache_path("stampede", appauthor=False) / "atari"


@functools.cache
def _sources() -> bytes:
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


def _path(name: str) -> Path:
    """The name covers all that the code depends on, so machines that share a home each have their own."""
    origin = repr((host(), llvmlite.__version__, ale_py.__version__)).encode()
    return folder() / f"{name}-{hashlib.sha256(_sources() + origin).hexdigest()[:20]}.bin"


def load(name: str) -> Entry | None:
    path = _path(name)
    content = read_checked(path, path.name.encode())
    return None if content is None else safetensors.numpy.load(zlib.decompress(content))


def save(name: str, entry: Entry) -> None:
    path = _path(name)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_checked(path, path.name.encode(), zlib.compress(safetensors.numpy.save(entry), 1))
