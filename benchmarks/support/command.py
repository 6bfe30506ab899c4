"""Runs the `stampede` command, and reads what it leaves."""

import csv
import functools
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from stampede import InputError
from stampede.util.machine import memory_in_use

STAMPEDE = sys.executable, "-m", "stampede"
_SECONDS_BETWEEN_MEMORY_READINGS = 5


def stampede(*arguments: Any) -> dict[str, Any]:
    """The command's JSON, with its `wall` time and the peak `memory` of all its processes."""
    start = time.perf_counter()
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*STAMPEDE, *map(str, arguments), "--json"], stdout=subprocess.PIPE, stderr=log)
        while True:
            try:
                printed, _ = process.communicate(timeout=_SECONDS_BETWEEN_MEMORY_READINGS)
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, memory_in_use(psutil.Process(process.pid)))
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return {**json.loads(printed), "wall": time.perf_counter() - start, "memory": peak}


def set_flags(settings: Sequence[str]) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


def train(env: str, preset: str, *flags: Any, settings: Sequence[str] = (), out: Path | None = None) -> dict[str, Any]:
    """`settings` read KEY=VALUE. Without `out` the run is thrown away."""
    check_ray_stays_here(preset, dict(setting.partition("=")[::2] for setting in settings))
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch, "run")
        return stampede("train", env, "--preset", preset, *flags, *set_flags(settings), "--out", folder)


@functools.cache
def preset_settings(name: str) -> dict[str, Any]:
    done = subprocess.run([*STAMPEDE, "presets", name], capture_output=True, text=True)
    if done.returncode:
        raise InputError(done.stderr.strip())
    return tomllib.loads(done.stdout)


def check_ray_stays_here(preset: str, settings: Mapping[str, Any]) -> None:
    """Ray may call addresses outside the machine when it starts, so a benchmark starts it only where it cannot."""
    given = {key.strip().lower(): value for key, value in settings.items()}
    runtime = given.get("runtime") or preset_settings(preset).get("runtime", "")
    is_connected = any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo")
    if "cluster" in str(runtime).lower() and is_connected:
        raise InputError(
            "This starts Ray, so run it in a network namespace with only loopback: "
            "unshare --net sh -c 'ip link set lo up && COMMAND'"
        )


def column(file: Path, name: str) -> list[float]:
    """The filled cells of a column in a run's log."""
    with file.open() as lines:
        return [float(line[name]) for line in csv.DictReader(lines) if line[name]]


def by_part(run: Path, steps: int, count: int) -> list[float]:
    """The mean score of the training games that ended in each of `count` equal parts of a run."""
    parts: list[list[float]] = [[] for _ in range(count)]
    for ended, score in zip(column(run / "games.csv", "steps"), column(run / "games.csv", "score"), strict=True):
        parts[min(int(ended) * count // steps, count - 1)].append(score)
    if not all(parts):
        raise InputError(f"No game ended in some part of '{run}'. Give more steps, or resume the run if it was cut.")
    return [sum(scores) / len(scores) for scores in parts]
