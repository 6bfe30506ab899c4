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

ON_THEIR_OWN = [name for name in preset_names() if not load_preset(name).get("refresher", {}).get("teacher_steps")]


def shortened(preset: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"evaluation.every": 0, "checkpoints.steps": 0}
    if "exploration" in preset:
        settings["exploration.mixture"] = "1:1:0.02:10k"
    if "replay" in preset:
        settings["replay.warmup"] = 500
    if preset["algorithm"].get("target_every", 0) > 500:
        settings["algorithm.target_every"] = 500
    return settings


def catch(name: str, folder: Path, seconds: float) -> tuple[float, stampede.Run]:
    """Train briefly, and go on while the greedy policy still misses."""
    options = {"preset": name, "settings": shortened(load_preset(name)), "progress": False}
    run = stampede.train(Catch, seconds=seconds / 10, out=folder, **options)
    for _ in range(3):
        if greedy_score(stampede.load_policy(run), Catch(), 200) >= 0.9:
            break
        run = stampede.resume(run, seconds=seconds * 0.3, env=Catch, progress=False)
    return (greedy_score(stampede.load_policy(run), Catch(), 200) + 1) / 2, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=ON_THEIR_OWN)
    parser.add_argument("--seconds", type=float, default=80, help="the most training on Catch")
    options = parser.parse_args()
    header("Preset", "Balls caught", "Catch steps", "Pong steps/s", "Pong updates per step")
    for name in options.presets:
        with tempfile.TemporaryDirectory() as scratch:
            caught, run = catch(name, Path(scratch, "catch"), options.seconds)
            # No warm-up and a short queue, so that the speed is that of learning.
            settings = {"replay.warmup": 32, "batched.queue": 4} if "replay" in load_preset(name) else {}
            pong = stampede.train(
                "pong", preset=name, settings=settings, seconds=5, out=Path(scratch, "pong"), progress=False
            )
        speed = f"{pong.steps_per_second:,.0f}", f"{pong.updates / pong.steps:.3f}"
        row(f"`{name}`", f"{caught:.0%}", f"{run.steps:,}", *speed)


if __name__ == "__main__":
    main()
