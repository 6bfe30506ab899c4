"""`fast` on Pong with more workers than cores, which makes gradients as stale as on a machine with that many."""

import argparse
import csv
from pathlib import Path
from statistics import mean

from common import header, row, stampede, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--seeds", type=int, nargs="+", default=[31])
    parser.add_argument("--steps", default="150k")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    flags = [part for assignment in options.set for part in ("--set", assignment)]
    header("Workers", "Seed", "Steps", "Updates", "Policy lag", "Memory, GB", "10 evaluation games")
    for workers in options.workers:
        for seed in options.seeds:
            out = options.out / f"{workers}-{seed}"
            run = train("pong", "--workers", workers, "--steps", options.steps, "--seed", seed, *flags, out=out)
            with (out / "metrics.csv").open() as metrics:
                lag = mean(float(line["policy_lag"]) for line in csv.DictReader(metrics) if line["policy_lag"])
            # With so many actors, finished training games lag far behind the policy.
            score = stampede("eval", out, "--games", 10)["mean"]
            figures = f"{run['steps']:,}", f"{run['updates']:,}", f"{lag:.1f}", f"{run['memory'] / 1e9:.1f}"
            row(workers, seed, *figures, f"{score:.1f}")


if __name__ == "__main__":
    main()
