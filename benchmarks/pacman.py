"""Ms. Pac-Man with `async-ppo`: plain, with self-imitation, with LiDER, and pre-trained. Finished runs are kept."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import header, interval, row, train, verdict

BINS = 10
METHODS = {
    "plain": "async-ppo",
    "self-imitation": "async-ppo-sil",
    "LiDER": "async-ppo-lider",
    "pre-trained": "async-ppo",
}


def curve(method: str, seed: int, steps: int, folder: Path) -> list[float]:
    """The mean score of the training games that ended in each tenth of the run."""
    run = folder / f"{method}-{seed}"
    if not run.exists():
        init = ["--init", folder / f"clone-{seed}.safetensors"] if method == "pre-trained" else []
        train("ms-pacman", "--preset", METHODS[method], "--steps", steps, "--seed", seed, *init, out=run)
    games = np.genfromtxt(run / "games.csv", delimiter=",", names=True)
    if games["steps"][-1] < 0.95 * steps:
        raise SystemExit(f"{run} stopped early. Resume it or remove it.")
    bins = np.minimum(games["steps"] * BINS // steps, BINS - 1)
    return [games["score"][bins == each].mean() for each in range(BINS)]


def draw(curves: dict[str, np.ndarray], steps: int, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    middles = (np.arange(BINS) + 0.5) * steps / BINS / 1000
    for method, seeds in curves.items():
        axes.plot(middles, seeds.mean(0), label=method)
        axes.fill_between(middles, seeds.min(0), seeds.max(0), alpha=0.15)
    axes.set(xlabel="thousand steps (4 frames each)", ylabel="Ms. Pac-Man, training games", ylim=(0, None))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False, title="mean and range\nof seeds")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--out", type=Path, required=True, help="the folder that cloning.py filled")
    options = parser.parse_args()
    header("`async-ppo`", "First half", "Last tenth", "Last tenth, by seed")
    curves = {}
    for method in options.methods:
        curves[method] = seeds = np.array([curve(method, seed, options.steps, options.out) for seed in options.seeds])
        by_seed = ", ".join(f"{score:,.0f}" for score in seeds[:, -1])
        row(method, interval(seeds[:, : BINS // 2].mean(1).tolist()), interval(seeds[:, -1].tolist()), by_seed)
    draw(curves, options.steps, options.out / "pacman.png")
    if {"plain", "pre-trained"} <= curves.keys():
        plain, pretrained = (curves[method][:, : BINS // 2].mean() for method in ("plain", "pre-trained"))
        verdict("\nPre-trained ÷ plain, first half", pretrained / plain, least=1)


if __name__ == "__main__":
    main()
