"""The user's own environments, networks and algorithms in a study."""

from collections.abc import Sequence
from typing import Any

from stampede.config.code import Code, name_of, names_code, never_imported
from stampede.config.schema import Config
from stampede.util.errors import InputError

Codes = Code | Sequence[Code]

_KINDS = {"env": "environment", "network": "network", "algorithm": "algorithm", "wrapper": "wrapper"}


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


class OwnCode:
    """What the user has handed over, in Python or on the command line. A file can only mention code."""

    def __init__(self, is_all_trusted: bool = False, **given: Codes) -> None:
        self._is_all_trusted = is_all_trusted
        self._known: dict[tuple[str, str | None, str], Code] = {}
        for role, codes in given.items():
            for code in listed(codes):
                self.add(role, code)

    def add(self, role: str, code: Code, method: str | None = None) -> str:
        """Return its name. Two methods may hold different classes of one name, such as a function makes."""
        name = name_of(code, _KINDS[role])
        if self._known.setdefault((role, method, name), code) != code:
            raise InputError(f"Two different things are called '{name}'. Give each a def or a class of its own.")
        return name

    def find(self, role: str, name: str, method: str | None = None) -> Code | None:
        """None if the name is not that of code."""
        name = name.strip()
        if not names_code(name):
            return None
        code = self._known.get((role, method, name)) or self._known.get((role, None, name))
        if code is None and not self._is_all_trusted:
            raise never_imported(_KINDS[role], name, role)
        return code or name

    def to_play(self, config: Config, method: str | None = None) -> dict[str, Any]:
        """The arguments with which `evaluate` takes the code that a config mentions."""
        code = {
            "env": self.find("env", config.env, method),
            "network": self.find("network", config.network.module, method),
            "wrappers": [self.find("wrapper", name, method) for name in config.wrappers],
        }
        return {role: each for role, each in code.items() if each}
