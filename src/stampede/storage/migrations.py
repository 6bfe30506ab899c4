"""Brings what earlier releases stored up to today's formats."""

import ast
import contextlib
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stampede.config.base import parse_count
from stampede.config.files import flattened, is_written_by_a_run
from stampede.config.removed import FIXED_SETTINGS, REMOVED_PRESETS
from stampede.config.schema import Config
from stampede.config.tables import merge, tidy
from stampede.util.counters import Metrics
from stampede.util.errors import InputError

_ALE_VERSION = "0.12.1"  # whose states checkpoints of format 1 hold
# A role's state that has no name is known by the first of these keys that it has.
_ROLES_BY_KEY = {"warmup": "demonstrator", "episodes": "imitator", "env": "refresher", "finished_mark": "evaluator"}
_ROLES_BY_KEY |= {"algorithm": "learner", "actors": "actors"}
_NEWER_METRICS = "approx_kl", "clip_fraction", "explained_variance"  # than a checkpoint that does not name its own
# Settings that are gone, with the values at which a run is the same without them.
_RETIRED: dict[str, Any] = FIXED_SETTINGS | {
    "algorithm.temperature": 0,
    "algorithm.gap_limit": 0,
    "algorithm.standardize": True,
    "exploration.per_actor": [],
    "returns.compress_epsilon": 0,
    "transfer.rescale_head": True,
}
# Beside a key that only the built-in algorithm had. Elsewhere these are settings of the user's own algorithm.
_ONLY_BESIDE = {"algorithm.temperature": "gap_limit", "algorithm.standardize": "value_clip"}
# Every release has written these, in this order. The first did not mark the end of its file.
_ALWAYS_WRITTEN = (
    *("env", "preset", "runtime", "workers", "seed", "horizon", "actors", "rollout", "algorithm.name"),
    *("network.trunk", "optimizer.lr", "returns.gamma", "exploration.mixture", "evaluation.every", "log.every"),
    "checkpoints.keep",
)


def check_is_whole(stored: Mapping[str, Any]) -> None:
    """A run's own config names every setting, so a default must never fill a gap in it."""
    present = flattened(stored)
    for name in _ALWAYS_WRITTEN:
        if name not in present:
            raise InputError(f"The run's config.toml is cut off or incomplete: it has no '{name}'. Restore the file.")


def with_newer_settings(values: dict[str, Any]) -> dict[str, Any]:
    """A run did without whatever settings are newer than its file, even if its preset now uses them."""
    if not is_written_by_a_run(values):
        return values
    defaults = {name: Config.model_fields[name].default.model_dump() for name in ("network", "optimizer", "demos")}
    return merge(defaults | {"action_mask": False}, values)


def config(values: dict[str, Any]) -> dict[str, Any]:
    """A config file: a run's, or one that the user wrote, which states no format."""
    if not is_written_by_a_run(values):
        return settings(values)
    if str(values["format"]) in ("1", "1.0"):
        values = settings(values) | {"format": 2}
        if values.get("preset") == "fast":
            values["preset"] = _former_fast("atari" in values)
        if isinstance(replay := values.get("replay"), dict) and replay.get("importance_exponent"):
            values["replay"] = replay | {"importance_exponent": f"{replay['importance_exponent']} to 1 by 100%"}
    return _converted(values, _convert_adviser, _retire)


def _former_fast(is_atari: bool) -> str:
    return "fast-gray" if is_atari else "fast-gym"


def _retired_in(values: dict[str, Any]) -> list[tuple[str, dict[str, Any], str]]:
    """The name, table and key of each setting that is gone."""
    found = []
    for name in _RETIRED:
        owner, _, key = name.partition(".")
        table = values.get(owner)
        if isinstance(table, dict) and key in table and _ONLY_BESIDE.get(name, key) in table:
            found.append((name, table, key))
    return found


def _retire(values: dict[str, Any]) -> dict[str, Any]:
    """A run lists in `retired` what made a difference, so that it is not taken for one without it."""
    for name, table, key in _retired_in(values):
        value = table[key]
        is_usual_epsilon = (table.get("compress"), value) in [("sqrt", 0.01), ("log", 0.6)]
        is_trained_head = key == "rescale_head" and not value and table.get("steps")
        if value == _RETIRED[name] or is_usual_epsilon or is_trained_head:
            del table[key]
        elif is_written_by_a_run(values):
            values["retired"] = sorted([*values.get("retired", []), f"{name}={table.pop(key)}"])
    return values


def settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Presets and settings that are gone are spelt in today's terms, where there are any."""
    values = dict(values)
    if (preset := str(values.get("preset"))) in REMOVED_PRESETS:
        successor, added = REMOVED_PRESETS[preset]
        values = merge(tidy(added), values) | {"preset": successor}
    return _converted(values, _convert_rates, _convert_gamma, _convert_gap, _convert_adviser, _retire)


def _converted(values: dict[str, Any], *steps: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """What is incomplete or no number stays as it is, and is then refused with its upgrade step."""
    for convert in steps:
        with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
            values = convert({key: dict(value) if isinstance(value, dict) else value for key, value in values.items()})
    return values


def _convert_adviser(values: dict[str, Any]) -> dict[str, Any]:
    table = values["adviser"]
    for switch, amount in ("advice", "decay"), ("shaping", "shaping_factor"):
        if isinstance(table.get(switch), bool) and not table.pop(switch):
            table[amount] = 0.0
    return values


def _convert_rates(values: dict[str, Any]) -> dict[str, Any]:
    optimizer = values["optimizer"]
    if optimizer.get("lr_scale", 1) != 1:
        return values
    final = optimizer.pop("final_lr_share")
    late = max(optimizer.pop("late_lr_share", 1), 1e-9)
    optimizer["lr_scale"] = 1.0 if final == 1 else f"1 to {final:.12g} by 100%"
    if late < final:  # as 1 ÷ steps
        optimizer["lr_scale"] = f"1 to {final:.12g} by 100%, to {late:.12g} by {100 * final / late:.12g}% inverse"
    if "anneal_decay" in optimizer:
        decay = optimizer["weight_decay"]
        if optimizer.pop("anneal_decay") and decay:
            optimizer["weight_decay"] = f"{decay} to {decay * final:.12g} by 100%"
    if warmup := optimizer.pop("warmup", 0):
        optimizer["lr"] = f"0 to {optimizer['lr']} by {warmup}"
    return values


def _convert_gamma(values: dict[str, Any]) -> dict[str, Any]:
    first = values["algorithm"].pop("first_gamma", 0.98)
    values["returns"]["gamma"] = _rising(first, values["returns"]["gamma"], values["algorithm"].pop("gamma_steps"))
    return values


def _convert_gap(values: dict[str, Any]) -> dict[str, Any]:
    table = values["algorithm"]
    table["action_gap"] = _rising(table.pop("first_gap", 0.5), table["action_gap"], table.pop("gap_steps"))
    return values


def _rising(first: float, final: float, steps: Any) -> float | str:
    return f"{first} to {final} by {parse_count(steps)} saturating" if parse_count(steps) else final


def study(design: dict[str, Any]) -> dict[str, Any]:
    """A preset that is gone becomes a method of that name, so that the study finds its runs."""
    presets, methods = (design.get(key, []) for key in ("presets", "methods"))
    presets = [presets] if isinstance(presets, str) else presets
    shared = design.get("settings", {})
    if not (isinstance(presets, list) and isinstance(methods, list) and isinstance(shared, dict)):
        return design
    gone = [{"name": name, "preset": name} for name in presets if str(name) in REMOVED_PRESETS]
    return design | {
        "presets": [name for name in presets if str(name) not in REMOVED_PRESETS],
        "methods": [_method(method, shared) for method in gone + methods],
        "settings": settings(shared),
    }


def _method(method: Any, shared: dict[str, Any]) -> Any:
    if not isinstance(method, dict) or not isinstance(own := method.get("settings", {}), dict):
        return method
    if (preset := str(method.get("preset"))) in REMOVED_PRESETS:
        successor, added = REMOVED_PRESETS[preset]
        own = merge(tidy({key: value for key, value in added.items() if key not in flattened(shared)}), tidy(own))
        method = method | {"preset": successor}
    return method | {"settings": settings(own)}


def checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 1:
        return state
    _convert_interface(state["interface"])
    state.setdefault("config", "")
    state.setdefault("pool", {"gradient": np.zeros(0, np.float32), "count": 0})
    state["journal"].setdefault("running_reward", None)
    for role in (role for worker in state["workers"] for role in worker):
        role.setdefault("role", next((name for key, name in _ROLES_BY_KEY.items() if key in role), "predictor"))
        if "actors" in role:
            role["actors"] = {"generators": None, **role["actors"], "holds": 0}
    if state["compatibility"]["version of ale-py"] == _ALE_VERSION:
        _convert_emulators(state["workers"], state["interface"]["name"])
    return state


def metric_names(state: dict[str, Any], metrics: Metrics) -> list[str]:
    """Those of a checkpoint. The first release did not name them, so they follow from the run's."""
    if names := state.get("metrics"):
        return list(names)
    fits = state["tally"]["sums"].shape == metrics.sums().shape
    return [name for name in metrics.names if fits or name not in _NEWER_METRICS]


def policy(stored: dict[str, Any], version: int) -> dict[str, Any]:
    card = stored["card"]
    if card["preset"] in REMOVED_PRESETS:
        card["preset"] = REMOVED_PRESETS[card["preset"]][0]
    if version == 1:
        _convert_interface(card["interface"])
        if card["preset"] == "fast":
            card["preset"] = _former_fast(bool(card["interface"].get("atari")))
    return stored


def _convert_interface(interface: dict[str, Any]) -> None:
    """Format 1 clipped normalised inputs, and scaled only the actions that have both bounds within a million."""
    interface["clips_inputs"] = bool(interface.get("moments"))
    if (space := interface.get("action_space")) and space["highs"]:
        ends = np.array([space["lows"], space["highs"]], np.float64)  # None becomes NaN
        lows, highs = np.where(np.abs(ends).max(0) <= 1e6, ends, [[-1], [1]])
        space |= {"centres": ((lows + highs) / 2).tolist(), "widths": ((highs - lows) / 2).tolist()}


def changed_source(record: dict[str, Any], code: dict[str, Any]) -> str | None:
    """A run whose config has no `code` may have digests of its source in its study's record."""
    for role, digest in record.get("code", {}).items():
        with contextlib.suppress(OSError, TypeError, SyntaxError, KeyError):  # Python cannot show the source
            listed = code[role] if isinstance(code[role], list) else [code[role]]
            tree = ast.parse("\n".join(textwrap.dedent(inspect.getsource(each)) for each in listed))
            if digest not in (None, hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]):
                return f"the code of its {role} has changed"
    return None


def replay(state: dict[str, Any], version: int) -> dict[str, Any]:
    return state if version > 1 else state | {"smallest_rewards": np.inf}


def _state_from_ale(game: str, state: np.ndarray) -> dict[str, Any]:
    from stampede.atari.console import state_from_ale  # a plot reads configs, and needs no emulator
    from stampede.atari.loading import load_game

    return state_from_ale(load_game(game), state.tobytes())


def _convert_emulators(tree: Any, game: str) -> None:
    if isinstance(tree, dict) and isinstance(tree.get("emulator"), np.ndarray):
        tree["emulator"] = _state_from_ale(game, tree["emulator"])
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            _convert_emulators(branch, game)


def env_state(state: dict[str, Any], game: str) -> dict[str, Any]:
    """The refresher's states of format 1 are ale-py's. They stay so in replay, and are converted when drawn."""
    from stampede.atari.state import SAVED

    chips = state.get("emulator", {}).get("chips")
    if chips is None or len(chips) == SAVED.itemsize:
        return state
    return state | {"emulator": {"chips": _state_from_ale(game, chips)["chips"]}}
