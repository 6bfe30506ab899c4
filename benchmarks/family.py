"""Pong to 18 by each asynchronous method. Keep the runs to draw them with curves.py."""

import argparse
from pathlib import Path

from common import bare_speed, header, row, train

METHODS = ["dqn", "a3c", "a3c-lstm", "async-nstep-q", "ga3c", "impala", "pqn"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=[f"{method}-fast" for method in METHODS])
    parser.add_argument("--seconds", type=float, default=890, help="of training; start-up comes on top")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    header("Preset", "Reached 18", "Score", "Steps", "Seconds", "Steps/s", "Bare steps/s")
    for preset in options.presets:
        flags = "--preset", preset, "--until-score", 18, "--seconds", options.seconds, "--seed", options.seed
        bare, run = bare_speed(seconds=2), train("pong", *flags, out=options.out / preset)
        reached, score = "yes" if run["stopped_by"] == "score" else "no", run["score"]
        figures = f"{run['steps']:,}", f"{run['wall']:.0f}", f"{run['steps_per_second']:,.0f}", f"{bare:,.0f}"
        row(f"`{preset}`", reached, "none" if score is None else f"{score:.1f}", *figures)


if __name__ == "__main__":
    main()
