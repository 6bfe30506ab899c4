"""Pong to 18 with the default preset: cost, evaluation, start-up and memory."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from common import bare_speed, header, row, stampede, train, usable_cores, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    folder = options.out or Path(tempfile.mkdtemp())
    train("pong", "--steps", 1)  # fills the kernel cache

    header("Seed", "Stopped by", "Steps", "Seconds", "Bare steps/s", "Cost", "Start-up, s", "Memory, MB")
    runs, before = [], bare_speed()
    for seed in options.seeds:
        run = train("pong", "--until-score", 18, "--seconds", 300, "--seed", seed, out=folder / f"fast-{seed}")
        after = bare_speed()
        bare, before = (before + after) / 2, after
        runs.append({**run, "cost": run["wall"] * bare if run["stopped_by"] == "score" else float("inf")})
        figures = f"{run['steps']:,}", f"{run['wall']:.0f}", f"{bare:,.0f}", f"{runs[-1]['cost']:,.0f}"
        row(seed, run["stopped_by"], *figures, f"{run['startup_seconds']:.1f}", f"{run['memory'] / 1e6:.0f}")

    with ThreadPoolExecutor(usable_cores()) as pool:
        means = [each["mean"] for each in pool.map(lambda run: stampede("eval", run["run"], "--games", 30), runs)]
    print("\nMeans of 30 evaluation games:", ", ".join(f"{mean:.1f}" for mean in means))
    verdict("Median cost", median(run["cost"] for run in runs), most=600_000)
    verdict("Worst cost", max(run["cost"] for run in runs), most=1_300_000)
    verdict("Median evaluation", median(means), least=17)
    verdict("Median start-up, s", median(run["startup_seconds"] for run in runs), most=6)
    verdict("Peak memory, GB", max(run["memory"] for run in runs) / 1e9, most=1.2)


if __name__ == "__main__":
    main()
