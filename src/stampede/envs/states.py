"""An environment's state in the forms that are stored.

A checkpoint holds plain values and arrays, so a user's snapshot is `tagged` wherever JSON would change it. Rollouts and
replay hold bytes of a fixed size, without the observation.
"""

import json
import struct
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stampede.util.errors import InputError, TrainingError

MOST_BYTES = 2**15
ATARI_COUNTERS = struct.Struct("<d4q")
_LENGTH = 4  # bytes
_COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}


def first_state(content: Any, name: str) -> np.ndarray:
    """An array that holds the state of a new game, with room for later ones to be longer."""
    if content is None:
        raise InputError(f"The refresher returns to past states, so '{name}' needs snapshot() and restore() methods.")
    if len(content) > MOST_BYTES:
        raise InputError(f"A snapshot of '{name}' takes {len(content):,} bytes, and the limit is {MOST_BYTES:,}.")
    array = np.zeros(_LENGTH + len(content) * 3 // 2 + 256, np.uint8)
    write_states([content], array, array[None])
    return array


def write_states(contents: Sequence[Any], first: np.ndarray, arrays: np.ndarray) -> None:
    """Replay keeps only what differs from the run's `first` state, so the bytes that are left over equal that."""
    arrays[:] = first
    for content, array in zip(contents, arrays, strict=True):
        if _LENGTH + len(content) > len(array):
            raise TrainingError(f"The environment's snapshots have outgrown the {len(array):,} bytes kept for each.")
        array.data[: _LENGTH + len(content)] = len(content).to_bytes(_LENGTH, "little") + bytes(content)


def read_state(array: np.ndarray, backend: str, observation: np.ndarray) -> dict[str, Any]:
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
    """Of values that have been `tagged`."""

    def plain(array: np.ndarray) -> dict[str, Any]:
        return {"$array": array.ravel().tolist(), "shape": array.shape, "type": array.dtype.str}

    return json.dumps(values, default=plain, separators=(",", ":")).encode()


def from_json(text: bytes) -> Any:
    def revive(table: dict[str, Any]) -> Any:
        return np.array(table["$array"], table["type"]).reshape(table["shape"]) if "$array" in table else table

    return json.loads(text, object_hook=revive)


def tagged(value: Any) -> Any:
    """A copy that holds only numbers, text, lists, arrays of numbers, and tables whose keys are words."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        if isinstance(value, np.generic) or value.dtype.kind == "U":
            tag = "$scalar" if isinstance(value, np.generic) else "$texts"
            return {tag: [value.tolist(), value.dtype.str]}
        return value.copy()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [tagged(item) for item in value]
    if isinstance(value, Mapping):
        if all(type(key) is str and key.isidentifier() for key in value):
            return {key: tagged(item) for key, item in value.items()}
        return {"$table": [[tagged(key), tagged(item)] for key, item in value.items()]}
    if isinstance(value, deque):
        return {"$deque": [tagged(list(value)), value.maxlen]}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {tag: [tagged(item) for item in value]}
    if isinstance(value, int | float | str):  # such as a member of an IntEnum, which equals its value
        return value
    raise InputError(
        f"A snapshot may hold numbers, text, lists, tuples, sets, dictionaries and arrays, not {type(value).__name__}."
    )


def untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [untagged(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.copy()
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("$table", pairs)]:
            return {untagged(key): untagged(item) for key, item in pairs}
        case [("$scalar" | "$texts" as tag, [content, kind])]:
            return np.array(content, kind)[() if tag == "$scalar" else ...]
        case [("$deque", [items, most])]:
            return deque(untagged(items), most)
        case [("$bytes", text)]:
            return bytes.fromhex(text)
        case [(tag, items)] if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](untagged(items))
    return {key: untagged(item) for key, item in value.items()}
