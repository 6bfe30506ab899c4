"""Stampede's emulator against ale-py: that it plays the same, and how much faster."""

import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any

import gymnasium
import numpy as np
from support.script import Row, Rows, run_script

from stampede.atari import oracle
from stampede.atari.console import Console
from stampede.atari.loading import load_game
from stampede.atari.play import FULL_TURN
from stampede.evaluation.suites import SUITES
from stampede.util import roms

ALL_GAMES = roms.games()
THE_57 = SUITES["atari-57"]
# From quiet screens to scrolling ones.
SIX_GAMES = "pong", "breakout", "ms_pacman", "seaquest", "enduro", "zaxxon"


def _first_difference(game: str, frames: int, seed: int, longest: int, switches: Sequence[int] = ()) -> str | None:
    consoles = Console(load_game(game), seed, 0.25), oracle.open_ale(oracle.rom_path(game), seed, 0.25)
    for console in consoles if switches else ():
        console.setMode(switches[0])
        console.setDifficulty(switches[1])
    try:
        oracle.lockstep(*consoles, frames, seed, longest)
    except oracle.MismatchError as error:
        return f"{error} Mode and difficulty: {switches or 'the usual'}."
    return None


def lockstep(games: Sequence[str] = ALL_GAMES, frames: int = 50_000, brief: int = 200) -> Rows:
    """Random play with sticky actions, in games of at most 10,000 frames; then every mode with every difficulty."""
    for game in games:
        pairs = list(itertools.product(load_game(game).modes, load_game(game).difficulties))
        found = [_first_difference(game, frames, 1, 10_000)]
        found += [_first_difference(game, brief, seed, brief // 2, pair) for seed, pair in enumerate(pairs)]
        yield {"game": game, "frames": frames, "variations": len(pairs), "differences": list(filter(None, found))}


def _best_times(steppers: dict[str, Callable[[], int]], rounds: int, clock: Callable[[], float]) -> Row:
    """Microseconds for each step that a stepper says it has taken: its best of some rounds, taken in turn."""
    best = dict.fromkeys(steppers, np.inf)
    for _, (name, take_steps) in itertools.product(range(rounds), steppers.items()):
        start = clock()
        steps = take_steps()
        best[name] = min(best[name], 1e6 * (clock() - start) / steps)
    return best


def _with_mean(rows: Rows) -> Rows:
    ratios = []
    for row in rows:
        ratios.append({key: value for key, value in row.items() if key.endswith("ratio")})
        yield row
    yield {"game": "geometric mean", **{key: geometric_mean(row[key] for row in ratios) for key in ratios[0]}}


def _core(game: str, steps: int) -> Row:
    console = Console(load_game(game))
    ale = oracle.open_ale(oracle.rom_path(game))
    actions = np.random.default_rng(0).choice(console.game.minimal_actions, steps).tolist()
    starts = console.cloneState(), ale.cloneState()
    screen = ale.getScreen()

    def ours() -> int:
        console.restoreState(starts[0])
        for action in actions:
            console.game.act(console.address, action, FULL_TURN, 4, 2)
            if console.state["over"]:
                console.reset_game()
        return steps

    def theirs() -> int:
        ale.restoreState(starts[1])
        for action in actions:
            for frame in range(4):
                ale.act(action)
                if frame >= 2:
                    ale.getScreen(screen)
            if ale.game_over():
                ale.reset_game()
        return steps

    times = _best_times({"ours": ours, "ale": theirs}, 3, time.process_time)
    return {"game": game, **times, "ratio": times["ale"] / times["ours"]}


def core(games: Sequence[str] = THE_57, steps: int = 1500) -> Rows:
    """Microseconds a step on one core, for the same random actions. Two frames of four are drawn."""
    return _with_mean(_core(game, steps) for game in games)


def _title(game: str) -> str:
    return game.title().replace("_", "")


def _stepper(env: Any, actions: np.ndarray) -> Callable[[], int]:
    def take_steps() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if actions.ndim == 1 and (terminated or truncated):
                env.reset()
        return actions.size

    env.reset()
    return take_steps


def _single(game: str, steps: int) -> Row:
    envs = {
        name: gymnasium.make(f"{space}/{_title(game)}-v5") for name, space in (("ours", "Stampede"), ("ale", "ALE"))
    }
    actions = np.random.default_rng(0).integers(envs["ale"].action_space.n, size=steps)
    times = _best_times({name: _stepper(env, actions) for name, env in envs.items()}, 3, time.process_time)
    return {"game": game, **times, "ratio": times["ale"] / times["ours"]}


def single(games: Sequence[str] = SIX_GAMES, steps: int = 1500) -> Rows:
    """Microseconds a step of `gymnasium.make`, with RGB screens."""
    return _with_mean(_single(game, steps) for game in games)


def _vector(game: str, count: int, threads: int, steps: int) -> Row:
    envs = {
        name: gymnasium.make_vec(f"{space}/{_title(game)}-v5", count, num_threads=threads)
        for name, space in (("ours", "Stampede"), ("ale", "ALE"))
    }
    if importlib.util.find_spec("envpool"):
        import envpool

        options = {"num_envs": count, "num_threads": threads, "repeat_action_probability": 0.25}
        envs["envpool"] = envpool.make_gymnasium(f"{_title(game)}-v5", **options)
    actions = np.random.default_rng(0).integers(envs["ale"].single_action_space.n, size=(steps // count, count))
    times = _best_times({name: _stepper(env, actions) for name, env in envs.items()}, 3, time.perf_counter)
    for env in envs.values():
        env.close()
    ratios = {f"{name}_ratio": value / times["ours"] for name, value in times.items() if name != "ours"}
    return {"game": game, **{name: 1e6 / value for name, value in times.items()}, **ratios}


def vector(games: Sequence[str] = SIX_GAMES, envs: int = 16, threads: int = 2, steps: int = 6400) -> Rows:
    """Steps/s of `gymnasium.make_vec` with stacks of 84 x 84, and of EnvPool if it is there. It needs idle cores."""
    return _with_mean(_vector(game, envs, threads, steps) for game in games)


def start(games: Sequence[str] = ("pong", "ms_pacman", "solaris", "double_dunk")) -> Rows:
    """Seconds from `gymnasium.make` to the first step, in a new process: with an empty cache, and then again."""
    timed = (
        "import sys, time, gymnasium; start = time.perf_counter(); import stampede.atari; "
        "env = gymnasium.make(sys.argv[1]); env.reset(); env.step(0); print(time.perf_counter() - start)"
    )

    def seconds(name: str, cache: str) -> float:
        command = sys.executable, "-c", timed, name
        return float(subprocess.run(command, env={**os.environ, "XDG_CACHE_HOME": cache}, capture_output=True).stdout)

    for game in games:
        with tempfile.TemporaryDirectory() as cache:
            first, later = (seconds(f"Stampede/{_title(game)}-v5", cache) for _ in range(2))
            yield {"game": game, "first": first, "later": later, "ale": seconds(f"ALE/{_title(game)}-v5", cache)}


if __name__ == "__main__":
    run_script(__doc__, lockstep, core, single, vector, start)
