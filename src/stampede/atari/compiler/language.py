"""The subset of Python in which the console is written. Python never runs these functions: they are compiled.

A value is a constant, a 64-bit integer, or a mask of 256 bits. Calls are inlined, `for` is unrolled, and a test that
constants or known bounds decide leaves no code. So an interpreter that is given a constant ROM and a constant program
counter turns into a translation of that ROM.

Unlike in Python, `and`, `or` and `x if c else y` evaluate both sides unless a constant decides, `and` and `or` give 0
or 1, and `//` and `%` are unsigned and 32 bits wide. A global numpy array is a constant table. Nothing checks an index.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Mask = int


@dataclass(frozen=True, eq=False)
class Record:
    """Its attributes are fields in memory. Every function gets the address of one record, which may point to others."""

    dtype: np.dtype
    pointer: tuple["Record", str] | None = None  # the field that holds its address


@dataclass(frozen=True, eq=False)
class Registers:
    """Its attributes live in the host's registers. Threaded functions pass on those in `handed_over`."""

    handed_over: dict[str, int]  # each one's largest value


@dataclass(frozen=True)
class Intrinsic:
    """A function that writes its own IR. It gets the compiler, and then the arguments."""

    generate: Callable[..., Any]


def intrinsic(generate: Callable[..., Any]) -> Any:
    return Intrinsic(generate)


def _marked(function: Function, kind: str) -> Function:
    function.__dict__["kind"] = kind
    return function


def outlined(function: Function) -> Function:
    """Called, not inlined, and blind to the caller's registers. A constant first argument `i` gets its own copy."""
    return _marked(function, "outlined")


def threaded(function: Function) -> Function:
    """Compiled once for each set of constant arguments. It takes over the registers, and its caller never goes on.

    The exception is a caller that is not threaded itself, which goes on when the last function of the chain returns.
    """
    return _marked(function, "threaded")


def exported(function: Function) -> Function:
    """Called from outside, as a C function of the record's address and its own arguments, all of 64 bits."""
    return _marked(function, "exported")


def table(values: Any, dtype: str = "u1") -> Any:
    return np.array(values, dtype).ravel()
