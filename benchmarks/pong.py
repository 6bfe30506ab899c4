"""Pong to 18 with the default preset: cost, evaluation, start-up and memory."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from common import bare_speed, header, row, stampede, train, usable_cores, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(31, 41), help="none of which tuned the recipe")
    parser.add_argument("--sticky", action="store_true", help="repeat the last action in a quarter of the frames")
    parser.add_argument("--seconds", type=float, default=300, help="after which a run has failed")
    parser.add_argument("--games", type=int, default=30, help="that each policy then plays")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    folder = options.out or Path(tempfile.mkdtemp())
    train("pong", "--steps", 1)  # fills the kernel cache

    header("Seed", "Score", "Steps", "Seconds", "Bare steps/s", "Cost", "Start-up, s", "Memory, MB")
    runs, before = [], bare_speed(seconds=2)
    for seed in options.seeds:
        flags = "--until-score", 18, "--seconds", options.seconds, "--seed", seed
        run = train("pong", *flags, out=folder / f"fast-{seed}", atari__sticky=0.25 * options.sticky)
        after = bare_speed(seconds=2)
        bare, before = (before + after) / 2, after
        runs.append({**run, "cost": run["wall"] * bare if run["stopped_by"] == "score" else float("inf")})
        figures = f"{run['steps']:,}", f"{run['wall']:.0f}", f"{bare:,.0f}", f"{runs[-1]['cost']:,.0f}"
        row(seed, f"{run['score']:.1f}", *figures, f"{run['startup_seconds']:.1f}", f"{run['memory'] / 1e6:.0f}")

    verdict("\nMedian cost", median(run["cost"] for run in runs), most=700_000 if options.sticky else 300_000)
    if not options.sticky:
        verdict("Worst cost", max(run["cost"] for run in runs), most=600_000)
    verdict("Median start-up, s", median(run["startup_seconds"] for run in runs), most=6)
    verdict("Peak memory, GB", max(run["memory"] for run in runs) / 1e9, most=1.2)
    if options.games:
        with ThreadPoolExecutor(usable_cores()) as pool:
            results = pool.map(lambda run: stampede("eval", run["run"], "--games", options.games, "--workers", 1), runs)
        means = [result["mean"] for result in results]
        print(f"Means of {options.games} evaluation games:", ", ".join(f"{mean:.1f}" for mean in means))
        verdict("Median evaluation", median(means), least=17)


if __name__ == "__main__":
    main()
