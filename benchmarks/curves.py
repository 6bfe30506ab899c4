"""Draw the training scores of some runs against time and against steps."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    figure, (by_time, by_steps) = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    for run in options.runs:
        rows = np.genfromtxt(run / "metrics.csv", delimiter=",", names=True)
        by_time.plot(rows["seconds"], rows["score"], label=run.name)
        by_steps.plot(rows["steps"] / 1000, rows["score"])
    by_time.set(xlabel="seconds of training", ylabel="Pong, mean of recent games", ylim=(-22, 22))
    by_steps.set(xlabel="thousand steps (4 frames each)")
    for axes in by_time, by_steps:
        axes.axhline(18, color="gray", linestyle=":")
        axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(options.out, dpi=100)


if __name__ == "__main__":
    main()
