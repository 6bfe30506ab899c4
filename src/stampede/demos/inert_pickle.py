"""Reads a pickled table of numbers and arrays without running anything that the file names."""

import io
import pickle
import pickletools
from typing import Any

import numpy as np

_MOST_OPERATIONS = 5000
_NUMBER_TYPES = {"b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"}


class _Note:
    """Stands in for a NumPy object, and only notes what it was given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_ALLOWED = {("numpy", "ndarray"), ("numpy", "dtype")} | {
    (f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names {module[:50]}.{name[:50]}, which is not on the allow-list")
        return type("Note", (_Note,), {})  # a class of its own, so that the file cannot alter a shared one


def _array(note: _Note) -> np.ndarray:
    _, shape, kind, is_fortran, content = note.state
    if kind.arguments[0] not in _NUMBER_TYPES:
        raise ValueError("it holds an array of something other than numbers")
    dtype = np.dtype(kind.arguments[0]).newbyteorder(kind.state[1])
    return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C")


def load_arrays(content: bytes, names: tuple[str, ...]) -> list[np.ndarray]:
    """The arrays under those keys. Every failure is a ValueError."""
    try:
        # A first look, so that a short file cannot make the unpickler take all of memory.
        for count, (operation, argument, _) in enumerate(pickletools.genops(content)):
            if count > _MOST_OPERATIONS or ("PUT" in operation.name and (argument or 0) > _MOST_OPERATIONS):
                raise ValueError("it is far more intricate than a demonstration")
        table = _Unpickler(io.BytesIO(content)).load()
        return [_array(table[name]) for name in names]
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise ValueError(str(error)) from None
