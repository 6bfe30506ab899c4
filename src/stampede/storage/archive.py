"""Nested values and arrays in one safetensors file, written atomically and checked when read.

The file's metadata holds the structure as JSON, with a reference in place of each array. Nothing is
pickled.
"""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from stampede.util.errors import InputError, trying_to
from stampede.util.files import write_atomically

Migration = Callable[[dict[str, Any], int], dict[str, Any]]

MOST_BYTES = 4 * 2**30
_MOST_HEADER_BYTES = 32 * 2**20
_SIGNS_OF_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    safetensors.SafetensorError,
)


def _checksum(structure: str, arrays: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(structure.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.ravel().data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum))
    return str(checksum)


def _packed(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Not nested in `save`: a closure that calls itself is a cycle, and would keep every array alive."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")
        return {"$array": name}
    if isinstance(value, Mapping):
        return {key: _packed(item, f"{name}/{key}" if name else key, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_packed(item, f"{name}/{index}", arrays) for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def save(path: Path, kind: str, version: int, tree: Mapping[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(_packed(tree, "", arrays))
    metadata = {"stampede": kind, "format": str(version), "structure": structure}
    write_atomically(path, safetensors.numpy.save(arrays, {**metadata, "crc32": _checksum(structure, arrays)}))


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Whatever goes wrong while using a file's content means that the file is damaged."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        if isinstance(error, InputError) and str(path) in str(error):
            raise
        raise InputError(
            f"'{path}' is damaged, or is not a Stampede {kind} ({str(error)[:200].rstrip('.')})."
        ) from None


def load(path: Path, kind: str, version: int, migrate: Migration | None = None) -> dict[str, Any]:
    """`migrate` gets the content and the format that it was stored in."""
    with trying_to("read", path):
        with path.open("rb") as file:
            header_bytes = int.from_bytes(file.read(8), "little")
        size = path.stat().st_size
    if size > MOST_BYTES:
        raise InputError(f"'{path}' is larger than any {kind} can be ({MOST_BYTES // 2**30} GB).")
    with reading(path, kind):
        if header_bytes > min(size, _MOST_HEADER_BYTES):
            raise ValueError("it has no whole safetensors header")
        with safetensors.safe_open(path, "numpy") as opened:
            metadata = opened.metadata() or {}
            if metadata.get("stampede") != kind:
                raise ValueError(f"it holds a {metadata['stampede']}" if "stampede" in metadata else "it has no label")
            if int(metadata["format"]) > version:
                raise InputError(
                    f"'{path}' has format {metadata['format'][:20]}, from a newer Stampede. Upgrade to open it."
                )
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        if _checksum(metadata["structure"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum is wrong")
        tree: dict[str, Any] = json.loads(
            metadata["structure"], object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item
        )
        return migrate(tree, int(metadata["format"])) if migrate else tree
