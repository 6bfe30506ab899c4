"""The presets that ship with the package: a TOML file each, whose first line describes it."""

import tomllib
from importlib import resources
from typing import Any

from stampede.errors import InputError, suggest
from stampede.settings.tables import merge

_FOLDER = resources.files("stampede") / "presets"


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _FOLDER.iterdir() if file.name.endswith(".toml"))


def canonical_name(name: str) -> str:
    tidied = name.strip().lower().replace("_", "-")
    if tidied not in preset_names():
        hint = suggest(tidied, preset_names()) or " `stampede presets` lists them."
        raise InputError(f"Unknown preset '{name[:100]}'.{hint}")
    return tidied


def _text(name: str) -> str:
    return (_FOLDER / f"{canonical_name(name)}.toml").read_text(encoding="utf-8")


def preset_summary(name: str) -> str:
    return _text(name).partition("\n")[0].removeprefix("# ")


def load_preset(name: str, is_atari: bool = True) -> dict[str, Any]:
    values = tomllib.loads(_text(name))
    beyond_atari = values.pop("beyond_atari", {})
    if not is_atari:
        values = merge(values, beyond_atari)
    return merge(load_preset(values.pop("based_on"), is_atari), values) if "based_on" in values else values
