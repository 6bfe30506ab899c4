"""Learning from the games of the atari_human_demo collection. SOURCE is a folder such as MsPacmanNoFrameskip_v4."""

import contextlib
import itertools
import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from support.command import by_part, set_flags, stampede, train
from support.script import Rows, run_script

from stampede import InputError

_UNHURRIED = "seconds=1e6"
_PAPERS = "updates=150k optimizer.name=rmsprop optimizer.lr=7e-4 batch=32 l2=1e-4 cutout=0 hold_keys=false"
RECIPES = {
    "default": ("async-ppo", ""),
    "fast": ("fast", ""),
    "papers": ("async-ppo", f"{_PAPERS} play_steps=0 validation=0"),
}


def _imported(source: Path, runs: Path) -> Path:
    """The dataset, checked against the collection's own index."""
    demos = runs / source.name
    if not demos.exists():
        summary = stampede("demos", "import", source, "--out", demos)
        address = f"{(source / 'demo.db').resolve().as_uri()}?immutable=1"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as index:
            listed = index.execute("SELECT memory_size, total_reward FROM demo_samples").fetchall()
        kept = Counter((game["rows"], game["score"]) for game in summary["games"])
        if kept - Counter(listed) or kept.total() + len(summary["skipped"]) != len(listed):
            raise InputError(f"The rows and scores in '{demos}' differ from those in demo.db.")
    return demos


def recipes(
    source: Path,
    runs: Path,
    names: Sequence[str] = tuple(RECIPES),
    seeds: Sequence[int] = (1,),
    games: int = 50,
    settings: Sequence[str] = (),
) -> Rows:
    """Ways to clone, without a time limit. Each clone plays greedily and by sampling, under both protocols."""
    demos = _imported(source, runs)
    for name, seed in itertools.product(names, seeds):
        clone = runs / f"{name}-{seed}.safetensors"
        if not clone.exists():
            preset, own = RECIPES[name]
            flags = set_flags([_UNHURRIED, *own.split(), *settings])
            stampede("pretrain", demos, "--preset", preset, "--out", clone, "--seed", seed, *flags)
        row = {"recipe": name, "seed": seed}
        for protocol, actions in itertools.product(("classic", "dopamine"), ("greedy", "sample")):
            flags = ["--games", games, "--seed", seed, "--workers", 1, "--protocol", protocol, "--actions", actions]
            row[f"{protocol}_{actions}"] = stampede("eval", clone, *flags)["mean"]
        yield row


def replaying(source: Path, runs: Path, seeds: Sequence[int] = (1, 2, 3), steps: int = 300_000) -> Rows:
    """Training scores of `fast` with the recordings and without, under `dopamine`: throughout, and at the end."""
    demos = _imported(source, runs)
    game = stampede("demos", "show", demos)["env"]
    for seed in seeds:
        row: dict[str, float] = {"seed": seed}
        for method, extra in {"without": [], "with": ["--demos", demos]}.items():
            out = runs / f"{game}-{method}-{seed}-{steps}"
            if not out.exists():
                flags = "--steps", steps, "--seed", seed, "--runtime", "local", "--protocol", "dopamine"
                train(game, "fast", *flags, *extra, out=out)
            parts = by_part(out, steps, 5)
            row |= {method: fmean(parts), f"last_{method}": parts[-1]}
        yield row


if __name__ == "__main__":
    run_script(__doc__, recipes, replaying)
