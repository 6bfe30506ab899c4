"""Actor-critic, self-imitation and LiDER on a small key-and-door maze, at equal steps."""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import header, interval, row, usable_cores, verdict

import stampede

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from probes import KeyDoor

METHODS = {
    "`a2c`": ("a2c", {}),
    "`a2c-sil`": ("a2c-sil", {}),
    "`a2c-sil` with a refresher": ("a2c-sil", {"refresher.share": 1 / 16}),
}


def scores(method: str, seed: int, steps: int) -> tuple[float, float]:
    """The mean score of training games: over the whole run, and over its last tenth."""
    preset, settings = METHODS[method]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"steps": steps, "seed": seed, "out": Path(scratch, "run"), "progress": False}
        run = stampede.train(KeyDoor, preset=preset, settings=settings, **options)
        games = np.genfromtxt(run.path / "games.csv", delimiter=",", names=True)
    tenths = np.minimum(games["steps"] * 10 // steps, 9)
    means = [games["score"][tenths == tenth].mean() for tenth in range(10)]
    return float(np.mean(means)), means[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5, 6])
    parser.add_argument("--steps", type=int, default=60_000)
    options = parser.parse_args()
    header("Method", "Mean over the run", "Last tenth", "Last tenth, by seed")
    means = []
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        for method in METHODS:
            futures = [pool.submit(scores, method, seed, options.steps) for seed in options.seeds]
            whole, last = map(list, zip(*(future.result() for future in futures), strict=True))
            row(method, interval(whole, 2), interval(last, 2), ", ".join(f"{score:.2f}" for score in last))
            means.append(np.mean(whole))
    print()
    verdict("Self-imitation ÷ actor-critic", means[1] / means[0], least=1.2)
    verdict("LiDER ÷ self-imitation", means[2] / means[1], least=0.95)


if __name__ == "__main__":
    main()
