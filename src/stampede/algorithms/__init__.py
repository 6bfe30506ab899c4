"""One short file for each method. A file here that defines an `Algorithm` is found by its name."""

import inspect
import pkgutil
from importlib import import_module
from typing import Any

from stampede.algorithms.base import Algorithm
from stampede.util.errors import InputError, suggest


def known_algorithms(only: str | None = None) -> dict[str, type[Algorithm]]:
    found = {}
    for file in pkgutil.iter_modules(__path__):
        name = file.name.replace("_", "-")
        if only not in (None, name):
            continue
        module = import_module(f"{__name__}.{file.name}")
        for member in vars(module).values():
            is_own = isinstance(member, type) and member.__module__ == module.__name__
            if is_own and issubclass(member, Algorithm) and member is not Algorithm:
                found[name] = member
    return found


def find_algorithm(name: str) -> type[Algorithm]:
    known = known_algorithms(only=name) or known_algorithms()  # the others may import torch
    if name not in known:
        hint = suggest(name, known) or f" The algorithms are {', '.join(known)}."
        raise InputError(f"Unknown algorithm '{name[:100]}'.{hint}")
    return known[name]


def checked(own: Any, name: str) -> type[Algorithm]:
    """The user's own algorithm, if it has all that one needs."""
    if not (isinstance(own, type) and issubclass(own, Algorithm)):
        raise InputError(f"The algorithm '{name}' is not a subclass of stampede.extend.Algorithm.")
    if inspect.isabstract(own) or getattr(own, "head", None) not in ("policy", "q"):
        raise InputError(f'The algorithm \'{name}\' needs a method losses(rollout), and head = "policy" or "q".')
    if hasattr(own, "objection") or hasattr(own, "runtime_objection"):  # which would be passed over in silence
        raise InputError(f"In '{name}', rename objection to validate, and runtime_objection to validate_runtime.")
    return own


def parent_of(own: Any) -> str | None:
    """The name of the nearest built-in algorithm that a class extends, if it takes that one's settings too."""
    names = {kind: name for name, kind in known_algorithms().items()}
    parent = next((kind for kind in getattr(own, "__mro__", ()) if kind in names), None)
    return names[parent] if parent and issubclass(own.Settings, parent.Settings) else None
