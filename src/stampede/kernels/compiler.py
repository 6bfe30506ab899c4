"""How kernels are compiled and cached."""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event, serialize
from numba.core.runtime import rtsys

from stampede.util.checked import read_checked, write_checked

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting (_nrt) would only slow their inner loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_SOURCES = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))).digest()


class _CacheFiles:
    """One file for each signature of a kernel and each version of this package's kernels: a checksum, then the code.

    With numba's own files, it notices changes only in a kernel's own file, processes that save two signatures at once
    can get each other's code, and a damaged file raises an error or is run.
    """

    def __init__(self, folder: str, name: str, source_stamp: Any) -> None:
        self._stem = os.path.join(folder, name)
        self._origin = repr((numba.__version__, source_stamp)).encode()

    def _path(self, key: Any) -> Path:
        return Path(f"{self._stem}-{hashlib.sha256(_SOURCES + repr(key).encode()).hexdigest()[:16]}.nbc")

    def load(self, key: Any) -> Any:
        """None means that the kernel must be compiled, as after a change of numba or of its source."""
        content = read_checked(self._path(key), self._origin)
        if content is None:
            return None
        stored_key, code = pickle.loads(content)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        write_checked(self._path(key), self._origin, serialize.dumps((key, code)))


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, which takes longer than loading every kernel."""
        rtsys.initialize(context)
        with contextlib.suppress(OSError):
            return self._load_overload(tuple(signature), context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next start some time
            super().save_overload(tuple(signature), result)


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk where a folder is writable."""
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A piece of a kernel, merged into its callers so that its vectors stay in registers."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


class Settled:
    """Calls a kernel without working out the arguments' types each time, which can take longer than the kernel.

    Every call must pass the types of the first, contiguity included: nothing checks them.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._entry: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._entry is None:
            self._entry = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self._entry(*arguments)


class _FirstCompilation(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback: Callable[[], None] | None = callback

    def on_start(self, _: Any) -> None:
        if self._callback is not None:
            callback = self._callback
            self._callback = None
            callback()

    def on_end(self, _: Any) -> None:
        pass


def on_first_compilation(callback: Callable[[], None]) -> Any:
    """A context in which `callback` runs once if a kernel is missing from the cache."""
    return event.install_listener("numba:compile", _FirstCompilation(callback))
