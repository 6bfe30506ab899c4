"""Brings what earlier releases stored up to today's formats. No other file knows an old one."""

from typing import Any

import numpy as np

from stampede.atari.console import state_from_ale
from stampede.atari.loading import load_game
from stampede.atari.state import SAVED

_ALE_VERSION = "0.12.1"  # whose states checkpoints of format 1 hold


def checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 1:
        return state
    for role in (role for worker in state["workers"] for role in worker if "actors" in role):
        role["actors"]["holds"] = 0
    if state["compatibility"]["version of ale-py"] == _ALE_VERSION:
        _convert_emulators(state["workers"], state["interface"]["name"])
    return state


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
