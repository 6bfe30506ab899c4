"""What the user's code is, as `NAME=VALUE` lines that a run stores in its config. Everything else compares those.

A role's first line is a digest of its instructions, and of all the user's functions and classes that it reaches.
Each variable that they read follows: closures, defaults, a partial's arguments, class attributes and globals.
Only numbers are written out, because text may be a secret.
"""

import abc
import argparse
import dataclasses
import dis
import enum
import functools
import hashlib
import sys
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np

from stampede.util.installed import is_users_file

_DEEPEST = 60
_PYTHON = f"py{sys.version_info.major}{sys.version_info.minor}"  # instructions compare only within one version
_PLAIN = str, bytes, int, float, complex, PurePath, enum.Enum, range, gymnasium.Space, type(None)
_WRAPPED = {property: "fget", functools.cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}


def _digest(content: str | bytes) -> str:
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode(errors="replace")).hexdigest()[:12]


def _is_users(module_name: str) -> bool:
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__":
        return True
    file = vars(module).get("__file__")
    return bool(file and is_users_file(file))


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) or isinstance(value, argparse.Namespace | types.SimpleNamespace)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions inside it too. They leave out comments, docstrings and line numbers."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname != "NOP":
            yield instruction


class _Reader:
    def __init__(self, role: str) -> None:
        self._role = role
        self._seen: dict[int, Any] = {}
        self._variables: dict[str, str] = {}
        self._code: list[str] = []
        self._depth = 0

    def lines(self, code: Any) -> list[str]:
        self._code.append(self._text(code))
        variables = [f"{self._role}.{name}={value}" for name, value in self._variables.items()]
        return [f"{self._role}@{_PYTHON}={_digest(repr(self._code))}", *variables]

    def _variable(self, name: str, value: Any, mentioned: Collection[str] = ()) -> None:
        """Of a module or a table of options, only the attributes that the code has `mentioned` count."""
        is_module = isinstance(value, types.ModuleType)
        is_table = is_module or _is_record(value)
        used = sorted(getattr(value, "__dict__", {}).keys() & set(mentioned)) if is_table else []
        if used and not (is_module and not _is_users(value.__name__)):
            for attribute in used if name.count(".") < 4 else ():
                self._variable(f"{name}.{attribute}", vars(value)[attribute], mentioned)
            return
        if is_module or isinstance(value, (types.FunctionType, type, functools.partial, *_WRAPPED)):
            self._code.append(f"{name}:{self._text(value)}")
            return
        while name in self._variables:
            name += "'"
        self._variables[name] = ""  # keeps its place, whatever is found inside it
        text = self._text(value)
        is_number = isinstance(value, int | float | np.number | None) and len(text) < 30
        self._variables[name] = text if is_number else f"#{_digest(text)}"

    def _text(self, value: Any) -> str:
        if isinstance(value, np.generic):
            return repr(value.item())
        if isinstance(value, _PLAIN):
            return repr(value)
        if self._depth > _DEEPEST:
            return ""
        self._depth += 1
        text = self._compound(value)
        self._depth -= 1
        return text

    def _compound(self, value: Any) -> str:
        if isinstance(value, tuple):
            return repr([self._text(item) for item in value])
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._text, value)))
        if id(value) in self._seen:
            if not callable(value):
                return "seen"
            code = [key for key, each in self._seen.items() if callable(each)]
            return f"seen {code.index(id(value))}"
        self._seen[id(value)] = value
        if isinstance(value, list):
            return self._text(tuple(value))
        if isinstance(value, dict):
            return self._text(tuple(value.items()))
        if isinstance(value, np.ndarray):
            return self._text(value.tolist() if value.dtype.hasobject else (value.shape, _digest(value.tobytes())))
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, functools.partial):
            for name, argument in [*enumerate(value.args), *sorted(value.keywords.items())]:
                self._variable(str(name), argument)
            return f"{self._text(value.func)}({len(value.args)}, {sorted(value.keywords)})"
        return self._object(value)

    def _object(self, value: Any) -> str:
        kind = type(value)
        if kind in _WRAPPED:
            return self._text(getattr(value, _WRAPPED[kind]))
        if isinstance(value, types.MethodType):
            return self._text((value.__func__, value.__self__))
        if isinstance(value, types.BuiltinFunctionType | np.ufunc):
            return value.__name__
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return self._text(value.detach().double().numpy(force=True))
        if torch and isinstance(value, torch.nn.Module):
            return self._text((kind, repr(value), value.state_dict()))
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:
            return self._text(attributes["__wrapped__"])
        # The insides of another library's objects, such as a logger's, say nothing about the run.
        return self._text((kind, dict(attributes)) if _is_record(value) or _is_users(kind.__module__) else kind)

    def _function(self, function: types.FunctionType) -> str:
        code = function.__code__
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():  # an empty one has not been assigned yet
                variables[name] = cell.cell_contents
        mentioned: list[str] = []
        text = f"{function.__module__}".partition(".")[0] + f".{function.__name__}"
        if is_users_file(code.co_filename):
            steps = list(_instructions(code))
            mentioned = [step.argval for step in steps if step.opcode in dis.hasname]
            read = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
            variables |= {name: function.__globals__[name] for name in read if name in function.__globals__}
            variables |= zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])  # noqa: B905
            variables |= function.__kwdefaults__ or {}
            text = repr([(step.opname, self._text(step.argval)) for step in steps])
        for name, value in variables.items():
            self._variable(name, value, mentioned)
        return text

    def _class(self, kind: type) -> str:
        # An abstract class's subclass that `type(...)` has made claims to come from `abc`.
        if kind is abc.ABC or not (_is_users(kind.__module__) or kind.__module__ == "abc"):
            return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        for name, value in sorted(vars(kind).items()):
            is_pythons = name.startswith(("__", "_abc_", "model_", "_is_protocol"))
            if isinstance(value, types.FunctionType) or not is_pythons:
                self._variable(name, value)
        return self._text(kind.__bases__)


def identity(roles: Mapping[str, Any]) -> list[str]:
    return [line for role, code in roles.items() if code for line in _Reader(role).lines(code)]


def by_name(lines: Sequence[str]) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in lines)


def unchanged(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """A variable that changes as the code runs, such as a counter, is its state and no part of what it is."""
    kept = set(after)
    return [line for line in before if line in kept]


def difference(stored: Sequence[str], now: Sequence[str]) -> str | None:
    """In words. What only one side knows is no difference."""
    earlier = by_name(stored)
    for name, value in by_name(now).items():
        if earlier.get(name, value) != value:
            if "@" in name:
                return f"the code of its {name.partition('@')[0]} has changed"
            is_shown = "#" not in earlier[name] + value
            return f"{name} was {earlier[name]}, and is now {value}" if is_shown else f"{name} has changed"
    return None
