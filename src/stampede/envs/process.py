"""State that an environment may use without holding it: global generators, the registry, and modules' variables."""

import argparse
import contextlib
import dataclasses
import enum
import pickle
import random
import sys
import types
from collections.abc import Iterator
from importlib import import_module
from pathlib import PurePath
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from stampede.util.errors import InputError
from stampede.util.installed import is_users_file

_MOST_ITEMS = 100_000  # in one variable that is copied to workers
_MOST_ARRAY_BYTES = 2**26


def seed_generators(seed: np.random.SeedSequence) -> None:
    words = seed.generate_state(4)
    np.random.seed(words)
    random.seed(words.tobytes()[::-1])  # both are Mersenne Twisters, and one seed would give them the same numbers
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(int(words[0]))


def generator_states() -> dict[str, Any]:
    version, words, gaussian = random.getstate()
    states = {"numpy": np.random.get_state(legacy=False), "python": [version, np.array(words), gaussian]}
    return states | ({"torch": sys.modules["torch"].get_rng_state().numpy()} if "torch" in sys.modules else {})


def restore_generators(states: dict[str, Any]) -> None:
    np.random.set_state(states["numpy"])
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words.tolist()), gaussian))
    if "torch" in states:
        torch = import_module("torch")
        torch.set_rng_state(torch.tensor(states["torch"]))


@contextlib.contextmanager
def borrowed_generators() -> Iterator[None]:
    """The caller's own random numbers go on afterwards as if nothing had seeded or drawn from them."""
    before = generator_states()
    try:
        yield
    finally:
        restore_generators(before)


def check_can_be_sent(code: Any, what: str, way_out: str) -> None:
    try:
        cloudpickle.dumps(code)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to worker processes ({str(error)[:200].rstrip('.')}). "
            f"Create such objects inside it, or {way_out}."
        ) from None


def _is_data(value: Any) -> bool:
    waiting = [value]
    for _ in range(_MOST_ITEMS):
        if not waiting:
            return True
        item = waiting.pop()
        if isinstance(item, np.ndarray):
            if item.dtype.hasobject or item.nbytes > _MOST_ARRAY_BYTES:
                return False
        elif isinstance(item, dict):
            waiting += [*item.keys(), *item.values()]
        elif isinstance(item, list | tuple | set | frozenset):
            waiting += item
        elif isinstance(item, types.SimpleNamespace | argparse.Namespace) or dataclasses.is_dataclass(type(item)):
            waiting.append(getattr(item, "__dict__", item.__class__))
        elif not isinstance(item, int | float | str | bytes | np.generic | PurePath | enum.Enum | None):
            return False
    return False


def _variables(owner: Any) -> dict[str, Any]:
    public = {name: value for name, value in vars(owner).items() if not name.startswith("_")}
    return {name: value for name, value in public.items() if _is_data(value)}


def _users_modules() -> Iterator[tuple[str, types.ModuleType]]:
    """Neither Python's, nor installed, nor Stampede's. The script's own variables travel with its code."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(file, str) and is_users_file(file) and name not in ("__main__", "__mp_main__"):
            yield name, module


def _pickled(values: dict[Any, Any]) -> dict[Any, bytes]:
    """Each by itself, so that a worker opens only what it needs. What cannot be sent is left out."""
    found = {}
    for key, value in values.items():
        with contextlib.suppress(Exception):
            found[key] = cloudpickle.dumps(value)
    return found


class ScriptSetup:
    """What the user's script has registered with Gymnasium, and set in modules and classes of its own.

    A worker imports those modules afresh, and would otherwise play with their defaults.
    """

    def __init__(self) -> None:
        self._is_in_place = True
        usual = "gymnasium.", "ale_py.", "stampede.atari."
        specs = {key: spec for key, spec in gymnasium.registry.items() if not str(spec.entry_point).startswith(usual)}
        self._specs = _pickled(specs)
        variables = {}
        for name, module in _users_modules():
            variables[name, ""] = _variables(module)
            for key, value in list(vars(module).items()):
                if isinstance(value, type) and value.__module__ == name and not issubclass(value, enum.Enum):
                    variables[name, key] = _variables(value)
        self._variables = _pickled({place: values for place, values in variables.items() if values})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_is_in_place": False}

    def put_in_place(self) -> bool:
        """In a worker, for the modules that it has imported so far. Return whether that changed a variable."""
        if self._is_in_place:
            return False
        for key in self._specs.keys() - gymnasium.registry.keys():
            with contextlib.suppress(ImportError):  # a worker on another machine need not have every package
                gymnasium.registry[key] = pickle.loads(self._specs[key])
        self._specs = {}
        has_changed = False
        for name, key in [place for place in self._variables if place[0] in sys.modules]:
            owner = getattr(sys.modules[name], key, None) if key else sys.modules[name]
            for variable, value in pickle.loads(self._variables.pop((name, key))).items():
                if owner is not None and not _is_same(vars(owner).get(variable), value):
                    setattr(owner, variable, value)
                    has_changed = True
        return has_changed


def _is_same(first: Any, second: Any) -> bool:
    return _is_data(first) and cloudpickle.dumps(first) == cloudpickle.dumps(second)
