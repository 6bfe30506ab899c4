"""What the presets learn, and how soon."""

from collections.abc import Sequence
from pathlib import Path

from support.command import stampede as command
from support.command import train
from support.script import Rows, run_script

from stampede.bench.yardstick import bare_speed
from stampede.evaluation import published
from stampede.util.machine import usable_cores


def pong(
    runs: Path,
    presets: Sequence[str] = ("fast",),
    seeds: Sequence[int] = range(31, 41),
    seconds: float = 300,
    settings: Sequence[str] = (),
) -> Rows:
    """Pong to a score of 18. The cost is the wall time × the steps/s of bare ale-py, measured before and after."""
    for preset in presets:
        train("pong", preset, "--steps", 1, settings=settings)  # compiles the kernels
        for seed in seeds:
            before = bare_speed("pong", 2, usable_cores())
            flags = "--until-score", 18, "--seconds", seconds, "--seed", seed
            run = train("pong", preset, *flags, settings=settings, out=runs / f"{preset}-{seed}")
            bare = (before + bare_speed("pong", 2, usable_cores())) / 2
            yield {
                "preset": preset,
                "seed": seed,
                "score": run["score"],
                "steps": run["steps"],
                "seconds": run["wall"],
                "bare_steps_per_second": bare,
                "cost": run["wall"] * bare if run["stopped_by"] == "score" else None,
                "startup_seconds": run["startup_seconds"],
                "gigabytes": run["memory"] / 1e9,
            }


def atari(runs: Path, games: Sequence[str] = ("atari-57",), minutes: float = 10, seed: int = 0) -> Rows:
    """The headline, by `stampede bench atari`. With --runs it resumes, and leaves the README's figure there."""
    flags = "--minutes", minutes, "--seed", seed, "--out", runs / "suite", "--plot", runs / "headline.png"
    for row in command("bench", "atari", *games, *flags)["games"]:
        agents = ("DQN", "Rainbow") if published.has_game(row["game"]) else ()
        theirs = {agent: published.score_at(agent, row["game"], published.LAST_STEP) for agent in agents}
        yield row | {"minutes": minutes} | theirs


if __name__ == "__main__":
    run_script(__doc__, atari, pong)
