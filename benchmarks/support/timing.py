"""One timing for compare.py, in a process of its own. It uses only the public names, so it runs on any commit."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import stampede

_ROW_STEPS = 200
_LONGEST_WARM_UP_SECONDS = 600
_WARM_UP_ACTIONS = 50
_STUDY = 'name = "two runs"\ngames = ["pong", "seaquest"]\nseeds = 1\nsteps = "20k"\n'


def steps_per_second(game: str, preset: str, settings: dict[str, Any], seconds: float) -> float:
    """The clock starts after the first update and the first finished game, which self-imitation waits for."""
    rows = []

    def is_done(row: dict[str, Any]) -> bool:
        if rows and rows[-1]["seconds"] - rows[0]["seconds"] >= seconds:
            return True  # the last row comes after the workers have stopped
        if row["updates"] and row["games"]:
            rows.append(row)
        return False

    with tempfile.TemporaryDirectory() as scratch:
        run = stampede.train(
            game,
            preset=preset,
            settings={"log.every": _ROW_STEPS, "log.epoch": 0, **settings},
            seconds=seconds + _LONGEST_WARM_UP_SECONDS,
            callback=is_done,
            out=Path(scratch, "run"),
            progress=False,
        )
    if run.stopped_by != "callback":
        raise SystemExit(f"'{preset}' was stopped by '{run.stopped_by}' before it had been timed.")
    return (rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def write_policy(game: str, preset: str, out: str) -> None:
    stampede.train(game, preset=preset, runtime="local", steps=1, out=out, progress=False)


def act_microseconds(game: str, policy: str, actions: int) -> float:
    """The median time of `Policy.act` on the frames of a game, which set the cost of the sparse path."""
    import ale_py
    import gymnasium
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    bare = ale_py.AtariEnv(game, frameskip=1, repeat_action_probability=0)
    env: gymnasium.Env = FrameStackObservation(AtariPreprocessing(bare, noop_max=0), 4)
    env.action_space.seed(0)
    loaded = stampede.load_policy(policy, seed=0)
    observation, _ = env.reset(seed=0)
    times = []
    for _ in range(_WARM_UP_ACTIONS + actions):
        start = time.perf_counter()
        loaded.act(observation)
        times.append(time.perf_counter() - start)
        # Random actions show both trees the same frames.
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            observation, _ = env.reset()
    return 1e6 * median(times[_WARM_UP_ACTIONS:])


def command_seconds(words: list[str]) -> float:
    """The wall time of a whole command, in an empty folder that has a small study."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "study.toml").write_text(_STUDY, encoding="utf-8")
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "stampede", *words], cwd=scratch, capture_output=True, check=True)
        return time.perf_counter() - start


def checkpoint_seconds(game: str, steps: int) -> float:
    """From the moment that a run of `fast` is told to stop until it has saved itself, with its replay."""
    told = []

    def is_done(row: dict[str, Any]) -> bool:
        if row["steps"] >= steps:
            told.append(time.perf_counter())
        return bool(told)

    with tempfile.TemporaryDirectory() as scratch:
        stampede.train(game, settings={"log.every": _ROW_STEPS}, callback=is_done, out=f"{scratch}/run", progress=False)
        return time.perf_counter() - told[0]


if __name__ == "__main__":
    source, name, arguments = sys.argv[1:]
    if not Path(stampede.__file__).resolve().is_relative_to(source):
        raise SystemExit(f"Python imported {stampede.__file__} rather than the package in {source}.")
    timings = steps_per_second, write_policy, act_microseconds, command_seconds, checkpoint_seconds
    print(json.dumps({each.__name__: each for each in timings}[name](*json.loads(arguments))))
