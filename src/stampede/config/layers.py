"""The presets, which are a TOML file each, and how a config file and flags are laid over one."""

import functools
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from stampede.config.atari import ATARI_100K_STEPS, PROTOCOLS, Atari
from stampede.config.files import flattened
from stampede.config.games import GameName, check_id_exists, find_game, settings_of_keywords, without_ale_module
from stampede.config.network import WITH_TILES
from stampede.config.removed import REMOVED_PRESETS
from stampede.config.schedule import is_schedule
from stampede.config.tables import merge, tidy
from stampede.util.errors import InputError, suggest

_FOLDER = resources.files("stampede") / "presets"
BUDGET = "steps", "seconds", "until_score"
# Any other value asks for frames: in place of tiles, for the user's own code to read, or for a layer that tiles lack.
_FOR_TILES = {
    **{"atari.observation": "screen", "atari.preprocessing": "tiles", "atari.size": "", "network.trunk": "tiles"},
    **{"wrappers": "[]", "network.module": ""},
    **{f"network.{name}": str(value).lower() for name, value in WITH_TILES.items()},
}


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _FOLDER.iterdir() if file.name.endswith(".toml"))


def canonical_name(name: str) -> str:
    tidied = name.strip().lower().replace("_", "-")
    if tidied in REMOVED_PRESETS:
        preset, settings = REMOVED_PRESETS[tidied]
        flags = "".join(f" --set {key}={str(value).lower()}" for key, value in settings.items())
        raise InputError(f"The preset '{tidied}' is gone. For the same run, use --preset {preset}{flags}.")
    if tidied not in preset_names():
        hint = suggest(tidied, preset_names()) or " `stampede presets` lists them."
        raise InputError(f"Unknown preset '{name[:100]}'.{hint}")
    return tidied


def _text(name: str) -> str:
    return (_FOLDER / f"{canonical_name(name)}.toml").read_text(encoding="utf-8")


def preset_summary(name: str) -> str:
    return _text(name).partition("\n")[0].removeprefix("# ")


def load_preset(name: str) -> dict[str, Any]:
    values = tomllib.loads(_text(name))
    return _lay([load_preset(values.pop("based_on")), values]) if "based_on" in values else values


def _give_way(values: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Drop what a preset says in other words about something that the user has `given`."""
    if given.keys() & BUDGET:
        values.pop("steps", None)
    if "actors" in given:
        values.pop("min_actors_per_worker", None)
    if isinstance(optimizer := given.get("optimizer"), Mapping) and is_schedule(optimizer.get("lr")):
        values.get("optimizer", {}).pop("lr_scale", None)


def _algorithm_in(layer: Mapping[str, Any]) -> str | None:
    table = layer.get("algorithm")
    return str(table["name"]).strip().lower() if isinstance(table, Mapping) and "name" in table else None


def _lay(layers: Sequence[Mapping[str, Any]], parent: str | None = None) -> dict[str, Any]:
    """A layer that names another algorithm than the last, or its `parent`, loses its settings of that algorithm."""
    kept = None, parent, next(filter(None, map(_algorithm_in, reversed(layers))), None)
    layers = [layer if _algorithm_in(layer) in kept else {**layer, "algorithm": {}} for layer in layers]
    return functools.reduce(merge, layers, dict[str, Any]())


def _fast_for(given: Mapping[str, Any], needs_gray: bool) -> str:
    """The preset that `fast` stands for on Atari: `fast-gray` where the user asks for something that needs frames."""
    settings = {name: str(value).strip().lower() for name, value in flattened(given).items()}
    if settings.get("atari.preprocessing") == "tiles":
        return "fast"
    needs_gray |= settings.get("atari.protocol") == "atari100k"  # few steps, from each of which gray learns more
    needs_gray |= any(settings.get(name, value) != value for name, value in _FOR_TILES.items())
    return "fast-gray" if needs_gray else "fast"


def merge_layers(
    layers: Sequence[Mapping[str, Any]],
    parent: str | None = None,
    inherited: Mapping[str, Any] | None = None,
    needs_gray: bool = False,
) -> dict[str, Any]:
    """Later layers win over earlier ones, and all of them over the preset.

    `parent` is the built-in algorithm that the user's own extends. What is `inherited` lies between the two.
    """
    given: dict[str, Any] = functools.reduce(merge, layers, {})
    if not isinstance(given.get("env"), str) or not given["env"].strip():
        raise InputError("Name a game or environment, as in `stampede train pong`, or set `env` in the config.")
    presets = {canonical_name(str(layer["preset"])) for layer in layers if "preset" in layer} or {"fast"}
    if len(presets) > 1:
        raise InputError(f"The presets {' and '.join(sorted(presets))} are both named. Keep one.")
    (preset,) = presets
    game = find_game(given["env"])
    if game is not None and not any("format" in layer and layer.get("env") == given["env"] for layer in layers):
        check_id_exists(without_ale_module(given["env"]), game)
    if game is None and "atari" in given:
        raise InputError(f"Protocols and atari settings are for Atari games, and '{given['env']}' is not one.")
    if game is not None:
        layers = [with_rules(layer, game if layer.get("env") == given["env"] else None) for layer in layers]
        layers.append({"env": without_ale_module(given["env"])})
    if preset == "fast":
        preset = _fast_for(functools.reduce(merge, layers, {}), needs_gray) if game else "fast-gym"
    values = merge(load_preset(preset), inherited or {})
    _give_way(values, given)
    atari = values.pop("atari", {})
    if game is not None:
        values["atari"] = atari
    laid = _lay([values, *layers], parent)
    is_limited = isinstance(laid.get("atari"), Mapping) and str(laid["atari"].get("protocol")).lower() == "atari100k"
    return {**laid, "preset": preset} | ({"steps": ATARI_100K_STEPS} if is_limited and "steps" not in given else {})


def atari_rules(game: str, protocol: str | None, settings: Mapping[str, Any]) -> Atari:
    """Those that a run of an Atari game would have, on gray frames unless the settings say otherwise."""
    given = tidy(settings)
    if given.keys() - {"atari"}:
        raise InputError("Only atari settings bear on a game's rules and frames, such as atari.size=88.")
    layers: list[Mapping[str, Any]] = [{"env": game, "preset": "fast-gray"}]
    layers += [{"atari": {"protocol": protocol}} if protocol else {}, given]
    return Atari.read(merge_layers(layers)["atari"], "atari.")


def with_rules(layer: Mapping[str, Any], game: GameName | None) -> Mapping[str, Any]:
    """Spell out what a layer's id, protocol and keyword arguments stand for, beneath its own Atari settings."""
    atari = layer.get("atari", {})
    keywords = layer.get("env_kwargs", {})
    if not isinstance(atari, Mapping) or not isinstance(keywords, Mapping):
        return layer
    protocol = PROTOCOLS.get(str(atari.get("protocol")).strip().lower(), {})
    rules = {**(game.rules if game else {}), **protocol, **settings_of_keywords(keywords), **atari}
    return {**layer, "atari": rules, "env_kwargs": {}} if rules else layer
