"""Policies that are not the user's own files: those on the Hugging Face Hub, and the agents that ship with Stampede."""

import os
import shlex
from pathlib import Path
from typing import Any

from stampede.config.games import find_cartridge, registered
from stampede.util.errors import InputError, require
from stampede.util.progress import PlainProgress

AGENTS = Path(__file__).parents[1] / "agents"  # a policy file for each game that has one


def hub_library(purpose: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # which it reads when it is imported
    return require("huggingface_hub", "hub", purpose)


def is_on_hub(path: Path) -> bool:
    """A `Path` makes one slash of the two."""
    return bool(path.parts) and path.parts[0].lower() == "hf:"


def fetch(path: Path, usual_file: str = "policy.safetensors") -> Path:
    """The file in the Hub's cache. The address is hf://USER/REPO, with any @REVISION, and then any /FILE."""
    parts = path.parts[1:]
    address = f"hf://{'/'.join(parts)}"[:200]
    if len(parts) < 2 or ".." in parts:
        raise InputError(f"'{address}' should read hf://USER/REPO.")
    name, _, revision = parts[1].partition("@")
    hub = hub_library("An hf:// address")
    try:
        file = "/".join(parts[2:]) or usual_file
        return Path(hub.hf_hub_download(f"{parts[0]}/{name}", file, revision=revision or None))
    except (OSError, ValueError, hub.errors.HTTPError) as error:
        raise InputError(f"Cannot fetch '{address}': {' '.join(str(error).split())[:400]}") from None


def or_shipped(file: Path) -> Path:
    """The file itself, unless it is on the Hub, or nothing is there and its name is a game's.

    A mistyped path never becomes an agent.
    """
    if is_on_hub(file):
        return fetch(file)
    name = file.as_posix()
    if os.path.lexists(file) or file.parent.as_posix().lower() not in (".", "ale"):
        return file
    game = find_cartridge(name)
    shipped = {agent.stem: agent for agent in sorted(AGENTS.glob("*.safetensors"))}
    if game and game.rom in shipped and not game.rules:  # an id's rules are not those that the agent plays by
        PlainProgress().note(f"There is no file or folder '{name}', so this is the agent that ships with Stampede.")
        return shipped[game.rom]
    if registered(name) or game:
        raise InputError(
            f"There is no file or folder '{name}', and the agents that ship are {', '.join(shipped)}. "
            f"Train one with `stampede train {shlex.quote(name)}`, and then name its run folder."
        )
    return file
