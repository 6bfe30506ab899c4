"""How kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting (_nrt) would only slow their inner loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk where a folder is writable."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))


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
            callback, self._callback = self._callback, None
            callback()

    def on_end(self, _: Any) -> None:
        pass


def on_first_compilation(callback: Callable[[], None]) -> Any:
    """A context in which `callback` runs once if a kernel is missing from the cache."""
    return event.install_listener("numba:compile", _FirstCompilation(callback))
