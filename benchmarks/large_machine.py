"""What many cores and a GPU add."""

from collections.abc import Sequence
from pathlib import Path

from support.command import preset_settings, stampede, train
from support.script import Rows, run_script

from stampede.bench.yardstick import bare_speed


def scaling(
    runs: Path,
    games: Sequence[str] = ("qbert",),
    workers: Sequence[int] = (1, 2, 4, 8, 16),
    seconds: float = 25,
    seed: int = 0,
    settings: Sequence[str] = (),
) -> Rows:
    """`fast` for the same time with more and more workers, beside bare ale-py in as many processes."""
    for game in games:
        train(game, "fast", "--steps", 1, "--workers", 1)  # compiles the kernels
        for count in workers:
            flags = "--seconds", seconds, "--workers", count, "--seed", seed, "--protocol", "dopamine"
            run = train(game, "fast", *flags, settings=settings, out=runs / f"{game}-{count}")
            yield {
                "game": game,
                "workers": count,
                "steps_per_second": run["steps_per_second"],
                "bare_steps_per_second": bare_speed("pong", 1, count),
                "gigabytes": run["memory"] / 1e9,
                "score": stampede("eval", run["run"], "--games", 30, "--seed", seed)["mean"],
            }


def gpu(
    presets: Sequence[str] = ("ga3c", "impala", "a2c", "ppo", "dqn", "rainbow"),
    game: str = "breakout",
    seconds: float = 15,
    settings: Sequence[str] = (),
) -> Rows:
    """Steps/s of each preset on its own runtime, without the GPU and with it. Replay starts at once."""
    for preset in presets:
        given = [*settings, "evaluation.every=0", *["replay.warmup=1000"] * ("replay" in preset_settings(preset))]
        train(game, preset, "--steps", 1, settings=given)  # compiles the kernels
        speeds = {
            device: train(game, preset, "--seconds", seconds, "--device", device, settings=given)["steps_per_second"]
            for device in ("cpu", "cuda")
        }
        yield {"preset": preset, **speeds, "ratio": speeds["cuda"] / speeds["cpu"]}


if __name__ == "__main__":
    run_script(__doc__, scaling, gpu)
