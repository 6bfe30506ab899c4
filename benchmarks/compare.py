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


def _call(source: Path, *arguments: Any) -> Any:
    command = sys.executable, ROOT / "benchmarks/support/timing.py", source, json.dumps(arguments)
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(source)}, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"The tree in {source} failed.")
    return json.loads(done.stdout.splitlines()[-1])


def _side_by_side(other: Path, rounds: int, *arguments: Any) -> Row:
    if rounds < 1:
        raise InputError("Give at least one round.")
    sides = [("this", ROOT / "src"), ("other", other)]
    figures: dict[str, list[float]] = {"this": [], "other": []}
    for _ in range(rounds):
        for side, source in sides:
            figures[side].append(_call(source, *arguments))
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
        speeds = _side_by_side(source, rounds, game, preset, changes, seconds)
        yield {
            "preset": preset,
            "game": game,
            "other_commit": other_commit,
            "speed_ratio": speeds["this"] / speeds["other"],
            **speeds,
        }


if __name__ == "__main__":
    run_script(__doc__, training)
