"""Each preset on Catch drawn as 84×84 frames, through its own network and runtime, and its speed on Pong.

Only schedules are shortened. Catch counts as solved when the greedy policy catches 95% of 200 balls.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import header, row

import stampede
from stampede.runs.presets import load_preset, preset_names

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from probes import Catch, greedy_score

# family.py and pong.py show the `-fast` presets on Pong itself.
PRESETS = [name for name in preset_names() if not name.endswith("fast")]


def shortened(preset: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"evaluation.every": 0, "checkpoints.steps": 0}
    if "exploration" in preset:
        settings["exploration.mixture"] = "1:1:0.02:10k"
    if "replay" in preset:
        settings["replay.warmup"] = 500
    if preset["algorithm"].get("target_every", 0) > 500:
        settings["algorithm.target_every"] = 500
    return settings


def teacher(name: str, env: Any, folder: Path, steps: int) -> Path | None:
    if not load_preset(name).get("refresher", {}).get("teacher_steps"):
        return None
    options = {"settings": {"rollout": 32}, "runtime": "local", "steps": steps, "progress": False}
    preset = "async-ppo" if env is Catch else "lider"  # on Pong, only its frames have to fit
    return stampede.train(env, preset=preset, out=folder / "teacher", **options).path


def catch(name: str, folder: Path, seconds: float) -> tuple[Any, ...]:
    """Train briefly, and go on while the greedy policy still misses."""
    options = {"preset": name, "settings": shortened(load_preset(name)), "teacher": teacher(name, Catch, folder, 6000)}
    run = stampede.train(Catch, seconds=seconds / 10, out=folder / "run", progress=False, **options)
    for _ in range(3):
        if greedy_score(stampede.load_policy(run), Catch(), 200) >= 0.9:
            break
        run = stampede.resume(run, seconds=seconds * 0.3, env=Catch, progress=False)
    return f"{(greedy_score(stampede.load_policy(run), Catch(), 200) + 1) / 2:.0%}", f"{run.steps:,}"


def speed(name: str, folder: Path, seconds: float) -> tuple[Any, ...]:
    # No warm-up and a short queue, so that the speed is that of learning.
    settings = {"replay.warmup": 32, "batched.queue": 4} if "replay" in load_preset(name) else {}
    options = {"preset": name, "settings": settings, "teacher": teacher(name, "pong", folder, 1)}
    run = stampede.train("pong", seconds=4, out=folder / "run", progress=False, **options)
    return f"{run.steps_per_second:,.0f}", f"{run.updates / run.steps:.3f}"


def main() -> None:
    parts = {"catch": (catch, "Balls caught", "Steps"), "speed": (speed, "Pong steps/s", "Updates a step")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--seconds", type=float, default=80, help="the most training on Catch")
    options = parser.parse_args()
    for measure, *columns in (parts[part] for part in options.only):
        header("Preset", *columns)
        for name in options.presets:
            with tempfile.TemporaryDirectory() as scratch:
                row(f"`{name}`", *measure(name, Path(scratch), options.seconds))


if __name__ == "__main__":
    main()
