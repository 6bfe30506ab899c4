"""This source tree against another, side by side. OTHER is a folder that has src/stampede, or a git commit.

The trees take turns and swap places in every round, so that a machine whose speed drifts slows both alike.
"""

import itertools
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from statistics import median
from typing import Any

from support.command import check_ray_stays_here
from support.provenance import ROOT, commit
from support.script import Row, Rows, run_script

from stampede import InputError

COMMANDS = {
    "eval": "eval pong --games 100",
    "watch": "watch pong --video game.mp4",
    "record": "record pong --policy pong --games 5 --seed 0 --out demos",
    "study": "study study.toml",
}


def _source_of(other: str, scratch: Path) -> tuple[Path, str]:
    """The other tree's `src` folder, and its commit."""
    if (Path(other) / "src" / "stampede").is_dir():
        source = Path(other, "src").resolve()
        return source, commit(source / "stampede")
    git = "git", "-C", ROOT
    found = subprocess.run([*git, "rev-parse", "--short", "--verify", f"{other}^{{commit}}"], capture_output=True)
    if found.returncode:
        raise InputError(f"'{other}' is neither a folder that has src/stampede nor a commit of this repository.")
    name = found.stdout.decode().strip()
    if not (scratch / name).exists():  # one that is kept has its kernels compiled
        archive = subprocess.check_output([*git, "archive", "--format=zip", name, "src"])
        zipfile.ZipFile(BytesIO(archive)).extractall(scratch / name)
    return scratch / name / "src", name


def _call(source: Path, name: str, *arguments: Any) -> Any:
    command = sys.executable, ROOT / "benchmarks/support/timing.py", source, name, json.dumps(arguments)
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(source)}, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"The tree in {source} failed.")
    return json.loads(done.stdout.splitlines()[-1])


def _side_by_side(other: Path, rounds: int, name: str, *arguments: Any) -> Row:
    if rounds < 1:
        raise InputError("Give at least one round.")
    sides = [("this", ROOT / "src"), ("other", other)]
    figures: dict[str, list[float]] = {"this": [], "other": []}
    for _ in range(rounds):
        for side, source in sides:
            figures[side].append(_call(source, name, *arguments))
        sides.reverse()
    return {**{side: median(values) for side, values in figures.items()}, "rounds": figures}


def _parsed(setting: str) -> tuple[str, Any]:
    key, _, text = setting.partition("=")
    try:
        return key, json.loads(text)
    except ValueError:
        return key, text


def training(
    other: str,
    runs: Path,
    presets: Sequence[str] = ("fast", "a3c", "async-ppo", "ga3c", "lider"),
    games: Sequence[str] = ("pong",),
    rounds: int = 4,
    seconds: float = 10,
    settings: Sequence[str] = (),
) -> Rows:
    """Median steps/s after warm-up. `speed_ratio` is above 1 if this tree is faster."""
    source, other_commit = _source_of(other, runs)
    changes = dict(map(_parsed, settings))
    for preset in presets:
        check_ray_stays_here(preset, changes)
    for preset, game in itertools.product(presets, games):
        speeds = _side_by_side(source, rounds, "steps_per_second", game, preset, changes, seconds)
        yield {
            "preset": preset,
            "game": game,
            "other_commit": other_commit,
            "speed_ratio": speeds["this"] / speeds["other"],
            **speeds,
        }


def acting(
    other: str, runs: Path, presets: Sequence[str] = ("fast",), game: str = "pong", rounds: int = 4, actions: int = 500
) -> Rows:
    """Median microseconds of `Policy.act`, with a policy that OTHER wrote. `speed_ratio` is as for training."""
    source, other_commit = _source_of(other, runs)
    for preset in presets:
        policy = runs / f"{other_commit}-{preset}-{game}"
        if not policy.exists():
            _call(source, "write_policy", game, preset, str(policy))
        times = _side_by_side(source, rounds, "act_microseconds", game, str(policy), actions)
        yield {"preset": preset, "other_commit": other_commit, "speed_ratio": times["other"] / times["this"], **times}


def commands(other: str, runs: Path, names: Sequence[str] = (*COMMANDS, "checkpoint"), rounds: int = 1) -> Rows:
    """Median seconds of whole commands, and of a checkpoint. `speed_ratio` is as for training."""
    source, other_commit = _source_of(other, runs)
    for name in names:
        if name == "checkpoint":
            times = _side_by_side(source, rounds, "checkpoint_seconds", "seaquest", 30_000)
        elif name in COMMANDS:
            times = _side_by_side(source, rounds, "command_seconds", COMMANDS[name].split())
        else:
            raise InputError(f"'{name}' is not one of {', '.join(COMMANDS)} and checkpoint.")
        yield {"name": name, "other_commit": other_commit, "speed_ratio": times["other"] / times["this"], **times}


if __name__ == "__main__":
    run_script(__doc__, training, acting, commands)
