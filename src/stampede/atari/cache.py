"""Machine code on disk, in the user's cache folder. Whatever goes wrong with an entry only costs making it again."""

import contextlib
import functools
import hashlib
import uuid
import zlib
from pathlib import Path

import ale_py
import llvmlite
import numpy as np
import platformdirs
import safetensors.numpy

from stampede.atari.compiler.native import host

Entry = dict[str, np.ndarray]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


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


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def load(name: str) -> Entry | None:
    path = _path(name)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    is_whole = stored[:_CHECKSUM_BYTES] == _checksum(path, content)
    return safetensors.numpy.load(zlib.decompress(content)) if is_whole else None


def save(name: str, entry: Entry) -> None:
    """Processes that save at once each write a whole file, and the last one stays."""
    path = _path(name)
    content = zlib.compress(safetensors.numpy.save(entry), 1)
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(path, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
