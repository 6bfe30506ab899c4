"""`fast` at its default budget on the other games that it was tuned on."""

import argparse
from pathlib import Path
from statistics import median

from common import header, row, stampede, train, verdict

TARGETS = {"breakout": 100, "qbert": 4000, "ms_pacman": 2000, "space_invaders": 500}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[31, 32, 33])
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    header("Game", "Seed", "Minutes", "Memory, GB", "Last 10 training games", "30 evaluation games")
    scores: dict[str, list[float]] = {game: [] for game in options.games}
    for seed in options.seeds:
        for game in options.games:
            run = train(game, "--seed", seed, out=options.out / f"{game}-{seed}")
            result = stampede("eval", run["run"], "--games", 30)
            scores[game].append(result["mean"])
            played = "{:,.0f} ({:,.0f} to {:,.0f})".format(result["mean"], *result["ci95"])
            row(game, seed, f"{run['wall'] / 60:.1f}", f"{run['memory'] / 1e9:.1f}", f"{run['score']:,.0f}", played)
    for game in filter(TARGETS.__contains__, options.games):
        verdict(f"{game}, median evaluation", median(scores[game]), least=TARGETS[game])


if __name__ == "__main__":
    main()
