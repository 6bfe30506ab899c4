"""Brings what earlier releases stored up to today's formats."""

import ast
import contextlib
import hashlib
import inspect
import textwrap
from typing import Any

import numpy as np

from stampede.atari.console import state_from_ale
from stampede.atari.loading import load_game
from stampede.atari.state import SAVED

_ALE_VERSION = "0.12.1"  # whose states checkpoints of format 1 hold


def checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 1:
        return state
    _convert_interface(state["interface"])
    for role in (role for worker in state["workers"] for role in worker if "actors" in role):
        role["actors"]["holds"] = 0
    if state["compatibility"]["version of ale-py"] == _ALE_VERSION:
        _convert_emulators(state["workers"], state["interface"]["name"])
    return state


def policy(stored: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        _convert_interface(stored["card"]["interface"])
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


def _convert_emulators(tree: Any, game: str) -> None:
    if isinstance(tree, dict) and isinstance(tree.get("emulator"), np.ndarray):
        tree["emulator"] = state_from_ale(load_game(game), tree["emulator"].tobytes())
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            _convert_emulators(branch, game)


def bookmarked(state: dict[str, Any], game: str) -> dict[str, Any]:
    """Bookmarks of format 1 hold ale-py's states. They stay in replay as they are, and are converted when drawn."""
    chips = state.get("emulator", {}).get("chips")
    if chips is None or len(chips) == SAVED.itemsize:
        return state
    return state | {"emulator": {"chips": state_from_ale(load_game(game), chips.tobytes())["chips"]}}
