"""Nested tables of settings, as they come from files and from the command line."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import rtoml

from stampede.util.errors import InputError, trying_to

MOST_BYTES = 2**20
_MOST_LEVELS = 12

_PYTHON_VALUE = re.compile(r"[\[({]|[+-]?(\.\d+|\d+\.)(e[+-]?\d+)?$", re.IGNORECASE)
_DOUBTFUL = re.compile(r"[\[({]|(none|null|yes|no|on|off|[+-]?\d[\d, ]*)$", re.IGNORECASE)

# What a line that TOML refuses may look like, and the cause.
_HINTS = {
    r"^\s*```": "Remove the ``` lines around it.",
    r"[“”‘’]": 'Use straight quotes ("), not curly ones.',
    r"^\s*[\w.-]+\s*:": "A setting reads name = value, with no colon.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*\d+,\d": "Write numbers with a decimal point, and without commas.",
    r'"[^"]*\\': "Write a path with / or in single quotes, because \\ starts an escape.",
    r"=[\s\[]*[^\s\[\"']": 'Text and counts such as "10M" need quotes.',
}


def tidy(values: Mapping[str, Any], level: int = 1) -> dict[str, Any]:
    """Nest dotted keys, and let letter case and hyphens in keys make no difference."""
    tidied: dict[str, Any] = {}
    for key, value in values.items():
        if level + str(key).count(".") > _MOST_LEVELS:
            raise InputError(f"The setting '{str(key)[:100]}' is nested more than {_MOST_LEVELS} levels deep.")
        name, _, rest = str(key).strip().partition(".")
        name = name.lower().replace("-", "_")
        if name == "env_kwargs":  # its keys belong to the environment, and stay as they were typed
            item = dict(value) if isinstance(value, Mapping) else value
            for part in reversed(rest.split(".") if rest else []):
                item = {part: item}
        else:
            item = {rest: value} if rest else value
            item = tidy(item, level + 1) if isinstance(item, Mapping) else item
        earlier = tidied.get(name)
        if isinstance(earlier, dict) and isinstance(item, dict) and not earlier.keys() & item.keys():
            earlier.update(item)
        elif name in tidied:
            raise InputError(f"The setting '{key}' is given twice.")
        else:
            tidied[name] = item
    return tidied


def merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`above` wins."""
    merged = dict(below)
    for key, value in above.items():
        earlier = merged.get(key)
        merged[key] = merge(earlier, value) if isinstance(value, Mapping) and isinstance(earlier, Mapping) else value
    return merged


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def read_text(path: Path) -> str:
    with trying_to("read", path), path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(f"'{path}' is larger than a config may be (1 MB).")
    try:
        return _as_typed(content)
    except UnicodeDecodeError:
        raise InputError(f"'{path}' is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """The parser limits nesting, whereas `tomllib` takes memory that grows with the square of a key's length."""
    try:
        return tidy(rtoml.loads(text))
    except InputError as error:
        raise InputError(f"In '{path}': {error}") from None
    except ValueError as error:
        raise InputError(f"'{path}' is not valid TOML: {str(error)[:200]}.{_hint(text, str(error))}") from None


def _as_typed(content: bytes) -> str:
    """With plain line ends, and plain spaces for those that web pages and word processors put in."""
    return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content))).replace("\xa0", " ")


def _hint(text: str, problem: str) -> str:
    place = re.search(r"at line (\d+)", problem)
    line = text.rstrip("\n").split("\n")[int(place[1]) - 1 if place else -1 :][:1] or [""]
    return next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line[0][:1000])), "")


def parse_assignments(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE pairs. A value is TOML if it can be, and otherwise text. A later key wins."""
    values: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"'{assignment[:100]}' should read KEY=VALUE, as in optimizer.lr=3e-4.")
        values = merge(values, tidy({key: _value_of(key, text.strip())}))
    return values


def _value_of(key: str, text: str) -> Any:
    with contextlib.suppress(ValueError):
        (value,) = rtoml.loads(f"value = {text}").values()
        return value
    return _keyword(key, text) if "env_kwargs" in tidy({key: None}) else text


def _keyword(key: str, text: str) -> Any:
    """No schema says what type an environment expects, so Python's spellings count too, and doubt is refused."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _PYTHON_VALUE.match(text):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(text)
    if _DOUBTFUL.match(text):
        raise InputError(
            f"Cannot tell what {key.strip()[:100]}={text[:60]} means. Write a number, true, false or a [list], or "
            f"else put text in quotes, as in '{key.strip()[:100]}=\"text\"'. To pass None, leave the argument out."
        )
    return text
