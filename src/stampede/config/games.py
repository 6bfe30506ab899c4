"""The many spellings of an Atari game, and what Gymnasium's registry says that an id means."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from stampede.util.errors import InputError, suggest
from stampede.util.roms import TWO_PLAYER, all_roms

EMULATORS = "ale_py.env:AtariEnv", "ale_py:AtariEnv", "stampede.atari.env:AtariEnv"
_ID = re.compile(r"(ale/|stampede/)?(.+?)(-ram)?(noframeskip|deterministic)?(?:-v(\d+))?")
_SAME_SETTINGS = {"mode": "mode", "difficulty": "difficulty", "repeat_action_probability": "sticky"}
_KEYWORDS = [*_SAME_SETTINGS, "frameskip", "full_action_space", "max_num_frames_per_episode", "obs_type"]
# What ale-py's environment does unless its keyword arguments say otherwise.
_IN_GYMNASIUM = {"skip": 4, "skip_spread": 0, "sticky": 0.25, "noops": 0, "action_set": "minimal", "life_loss": False}


class GameName(NamedTuple):
    rom: str
    rules: dict[str, Any]  # the Atari settings that a versioned id stands for


def _squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name)


@cache
def _roms() -> dict[str, str]:
    return {_squeezed(rom): rom for rom in all_roms()}


def bare_name(name: str) -> str:
    """A name without the namespace, variant and version of an id."""
    match = _ID.fullmatch(name.strip().lower())
    return match[2] if match else name


def without_ale_module(name: str) -> str:
    """Gymnasium's `ale_py:ID` only makes sure that the Atari ids are registered, as `stampede.atari:ID` does."""
    return name.strip().removeprefix("ale_py:").removeprefix("stampede.atari:")


def registered(name: str) -> Any:
    """Gymnasium's spec of an id, or of the latest version of a name; None if it has none. Letter case may differ."""
    import ale_py  # noqa: F401  (it registers its ids)
    from gymnasium import registry

    for tidied in str, str.lower:
        wanted = tidied(name)
        same = [spec for spec in registry.values() if tidied(spec.id) == wanted]
        versions = same or [spec for spec in registry.values() if tidied(spec.id).rpartition("-v")[0] == wanted]
        if versions:
            return max(versions, key=lambda spec: spec.version or 0)
    return None


def _entry_point(spec: Any) -> str:
    entry = spec.entry_point
    return entry if isinstance(entry, str) else f"{getattr(entry, '__module__', '')}:{getattr(entry, '__name__', '')}"


def is_atari_spec(spec: Any) -> bool:
    is_emulator = _entry_point(spec) in EMULATORS
    understood = spec.kwargs.keys() <= {"game", *_KEYWORDS}
    return is_emulator and understood and not spec.additional_wrappers and not spec.max_episode_steps


def settings_of_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The `atari` settings that keyword arguments of ale-py's environment stand for."""
    settings = {}
    for key, value in keywords.items():
        if key in _SAME_SETTINGS:
            settings[_SAME_SETTINGS[key]] = value
        elif key == "frameskip":
            settings |= _skip_of(value)
        elif key == "full_action_space" and isinstance(value, bool):
            settings["action_set"] = "full" if value else "minimal"
        elif key == "max_num_frames_per_episode":
            settings["frame_cap"] = value
        elif key == "obs_type" and value in ("ram", "rgb", "grayscale"):
            settings["observation"] = "ram" if value == "ram" else "screen"
        else:
            hint = "" if key in _KEYWORDS else suggest(key, _KEYWORDS) or f" It takes {', '.join(_KEYWORDS)}."
            raise InputError(f"An Atari game cannot take env_kwargs.{key[:100]}={repr(value)[:40]}.{hint}")
    return {key: value for key, value in settings.items() if value is not None}


def _skip_of(frameskip: Any) -> dict[str, Any]:
    """A pair is a range that leaves out its end."""
    match frameskip:
        case [int(low), int(end)] if (end - low) % 2:
            return {"skip": (low + end - 1) // 2, "skip_spread": (end - 1 - low) // 2}
        case [*_]:
            raise InputError(f"A frameskip of {frameskip} has no middle value. Use atari.skip and atari.skip_spread.")
    return {"skip": frameskip, "skip_spread": 0}


def _game_of(spec: Any) -> GameName:
    keywords = dict(spec.kwargs)
    return GameName(keywords.pop("game", "pong"), _IN_GYMNASIUM | settings_of_keywords(keywords))


def find_game(name: str) -> GameName | None:
    """Resolve a game's name or Gymnasium id. None means that it is not an Atari game."""
    name = without_ale_module(name)
    spec = registered(name)
    if spec is None or is_atari_spec(spec):
        return find_cartridge(name)
    # `blackjack` is the cartridge and `Blackjack-v1` is Gymnasium's own, but what the user has registered is theirs.
    is_id = spec.id.lower() == name.lower()
    is_users = spec.name == name and not _entry_point(spec).startswith("gymnasium.")
    return None if is_id or is_users else find_cartridge(name)


def find_cartridge(name: str) -> GameName | None:
    """The Atari game of this name, whatever else is registered under it."""
    name = without_ale_module(name)
    spec = registered(name)
    match = _ID.fullmatch(name.lower())
    is_spelled = match is not None and ":" not in name and _squeezed(match[2]) in _roms()
    if spec is not None and is_atari_spec(spec) and (spec.id.lower() == name.lower() or not is_spelled):
        return _game_of(spec)
    if match is None or not is_spelled:
        return None
    rom = _roms()[_squeezed(match[2])]
    namespace, _, ram, variant, version = match.groups()
    if version not in (None, "0", "4", "5") and not namespace:
        return None
    if rom in TWO_PLAYER:
        raise InputError(f"'{rom}' needs two players, and ale-py has no one-player version of it.")
    seen = {"observation": "ram"} if ram else {}
    if version is None and not variant:
        return GameName(rom, seen)
    if version not in ("0", "4", "5") or (variant and version == "5"):
        raise InputError(f"There is no '{name}'. Use '{rom}', or an id that ends in -v0, -v4 or -v5.")
    # Ids that ale-py no longer registers, and other spellings of those that it does.
    # Space Invaders' shots blink with a period that a skip of 4 hides.
    fixed_skips = {"noframeskip": 1, "deterministic": 3 if rom == "space_invaders" else 4}
    frameskip = fixed_skips.get(variant, 4 if version == "5" else (2, 5))
    stickiness = {"sticky": 0.0 if version == "4" else 0.25}
    return GameName(rom, _IN_GYMNASIUM | _skip_of(frameskip) | stickiness | {"frame_cap": 108_000} | seen)


def check_id_exists(name: str, game: GameName) -> None:
    """Only the older games ever had -v0 and -v4 ids. Any other is most likely the user's, and not yet registered."""
    title = game.rom.title().replace("_", "")
    if name.endswith(("-v0", "-v4")) and registered(name) is None and registered(f"{title}NoFrameskip-v4") is None:
        raise InputError(
            f"Nothing is registered as '{name}'. For the Atari game use 'ALE/{title}-v5', "
            f"and for your own name the module that registers it, as in 'MODULE:{name}'."
        )
