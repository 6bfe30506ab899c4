"""Config files: a user's, and the one that a run writes."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from stampede.config.base import parse_count
from stampede.config.schema import CONFIG_FORMAT, Config
from stampede.config.tables import MOST_BYTES, parse_toml, read_text
from stampede.util.errors import InputError

# The table and key of each setting that names a file.
FILE_SETTINGS = ("transfer", "policy"), ("demos", "path"), ("adviser", "policy"), ("refresher", "teacher")

_WRITTEN_BY_A_RUN = {"format", "patience", "network", "optimizer", "exploration", "checkpoints"}
# Half of a TOML file is still TOML, so a run marks both ends of its own.
_FIRST_LINE = "# Every setting of a Stampede run."
_LAST_LINE = "# End of the settings."


def read_config_file(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if text.lstrip().startswith(_FIRST_LINE) and _LAST_LINE not in text:
        raise InputError(
            f"'{path}' is cut off: a run wrote it, and its last line, '{_LAST_LINE}', is gone. "
            "Restore the file, or delete its first line if you shortened it on purpose."
        )
    values = parse_toml(text, path)
    check_format(values.get("format", CONFIG_FORMAT), CONFIG_FORMAT, f"'{path}'")
    return values


def is_written_by_a_run(values: Mapping[str, Any]) -> bool:
    return values.keys() >= _WRITTEN_BY_A_RUN


def check_format(stated: Any, newest: int, holder: str) -> None:
    """The version counts however it is spelt: 2, 2.0 or "2"."""
    version = 0
    with contextlib.suppress(ValueError):
        version = parse_count(stated)
    if version > newest:
        raise InputError(f"{holder} has format {version}, from a newer Stampede. Upgrade to open it.")
    if version < 1:
        raise InputError(f"{holder} has format {repr(stated)[:60]}, which no Stampede writes. Set format = {newest}.")


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By their dotted names."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def as_toml(config: Config) -> str:
    unwritten = {name for name in ("code", "retired") if not getattr(config, name)}
    settings = tomli_w.dumps(config.model_dump(exclude_none=True, exclude=unwritten))
    escaped = settings.replace("\xa0", "\\u00a0")  # which would be read as a plain space
    return f"{_FIRST_LINE}\n{escaped}\n{_LAST_LINE}\n"


def check_can_be_stored(config: Config) -> None:
    """A run that cannot read its own config again could not resume."""
    try:
        text = as_toml(config)
        if len(text.encode()) > MOST_BYTES * 0.9:  # the rest is for what the run adds
            raise ValueError("it would be larger than 1 MB")
        parse_toml(text, Path("config.toml"))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The run could not store its settings: {str(error)[:200].rstrip('.')}. "
            "Pass large arguments in a function that makes the environment."
        ) from None
