"""A bookmark is an environment's state as bytes of a fixed size, so that rollouts and replay can hold it."""

import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from stampede.util.errors import InputError, TrainingError

MOST_BYTES = 2**15
ATARI_COUNTERS = struct.Struct("<d4q")
_LENGTH = 4  # bytes


def first_bookmark(content: Any, name: str) -> np.ndarray:
    """An array that holds the bookmark of a new game, with room for later ones to be longer."""
    if content is None:
        raise InputError(f"The refresher returns to past states, so '{name}' needs snapshot() and restore() methods.")
    if len(content) > MOST_BYTES:
        raise InputError(f"A snapshot of '{name}' takes {len(content):,} bytes, and the limit is {MOST_BYTES:,}.")
    array = np.zeros(_LENGTH + len(content) * 3 // 2 + 256, np.uint8)
    write_bookmarks([content], array, array[None])
    return array


def write_bookmarks(contents: Sequence[Any], first: np.ndarray, arrays: np.ndarray) -> None:
    """Replay keeps only what differs from the run's `first` bookmark, so the bytes that are left over equal that."""
    arrays[:] = first
    for content, array in zip(contents, arrays, strict=True):
        if _LENGTH + len(content) > len(array):
            raise TrainingError(f"The environment's snapshots have outgrown the {len(array):,} bytes kept for each.")
        array.data[: _LENGTH + len(content)] = len(content).to_bytes(_LENGTH, "little") + bytes(content)


def read_bookmark(array: np.ndarray, backend: str, observation: np.ndarray) -> dict[str, Any]:
    """The state that was written, with the observation that was seen there."""
    content = array[_LENGTH : _LENGTH + int.from_bytes(array[:_LENGTH].tobytes(), "little")]
    if backend == "atari":
        # The pooled screen would show only in the last image of a game that ends with the very next step.
        return {
            "counters": ATARI_COUNTERS.unpack_from(content.data),
            "emulator": {"chips": content[ATARI_COUNTERS.size :]},
            "frames": {"stack": observation},
        }
    env, *counters = from_json(content.tobytes())
    return {"env": env, "counters": counters, "observation": observation}


def to_json(values: Any) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"$array": value.ravel().tolist(), "shape": value.shape, "type": value.dtype.str}
        if isinstance(value, np.generic):
            return value.item()
        raise InputError(f"A snapshot may hold numbers, text, lists, tables and arrays, not {type(value).__name__}.")

    return json.dumps(values, default=plain, separators=(",", ":")).encode()


def from_json(text: bytes) -> Any:
    def revive(table: dict[str, Any]) -> Any:
        return np.array(table["$array"], table["type"]).reshape(table["shape"]) if "$array" in table else table

    return json.loads(text, object_hook=revive)
