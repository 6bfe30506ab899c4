"""Factorial screens: every run varies every factor, so that each run tells something about all of them.

`run` works through a design such as screen.toml, and skips what has a row already. Start it once for each core.
`fit` prints each factor's effect on the score.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import portalocker
from pydantic import Field
from support.provenance import commit, machine
from support.rows import Row, read_rows

import stampede
from stampede import InputError
from stampede.config.base import Count, Positive, Section
from stampede.config.files import flattened, read_config_file
from stampede.evaluation.scores import human_normalised
from stampede.evaluation.suites import SUITES

_EVALUATION_STEPS = 40_000
_DESIGNS_TRIED = 2000
_PARTS = 8  # of a run's training games, whose mean scores are its curve


Levels = Annotated[list[dict[str, Any]], Field(min_length=2, max_length=2)]  # two tables of settings


class Design(Section):
    preset: str = "fast"
    games: list[str]  # and suites
    runs_of_each_game: Annotated[Count, Field(multiple_of=2)]
    seconds: Positive  # of processor time
    settings: dict[str, Any] = Field(default={})
    factors: Annotated[list[Levels], Field(min_length=1)]

    @property
    def game_names(self) -> list[str]:
        return [game for name in self.games for game in SUITES.get(name, [name])]

    def signs(self) -> np.ndarray:
        """[run, factor] of ±1. Each game has both levels equally often, and the factors are as unrelated as may be."""
        random = np.random.default_rng(0)
        halves = np.resize([-1, 1], (len(self.game_names), len(self.factors), self.runs_of_each_game))
        tries = (random.permuted(halves, axis=2).transpose(2, 0, 1) for _ in range(_DESIGNS_TRIED))
        tables = (each.reshape(-1, len(self.factors)) for each in tries)
        return min(tables, key=lambda table: np.square(table.T @ table).sum())

    def jobs(self) -> list[Row]:
        games = self.game_names * self.runs_of_each_game
        jobs = []
        for seed, (game, signs) in enumerate(zip(games, self.signs().tolist(), strict=True)):
            levels = [factor[sign > 0] for factor, sign in zip(self.factors, signs, strict=True)]
            varied = {key: value for level in levels for key, value in flattened(level).items()}
            job = {"preset": self.preset, "game": game, "seed": seed, "seconds": self.seconds}
            jobs.append(job | {"settings": self.settings, "varied": varied})
        return jobs


def _train(job: Row) -> Row:
    time.monotonic = time.process_time  # the run's clock, so that other work on the machine does not spoil it
    settings = job["settings"] | job["varied"]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"preset": job["preset"], "settings": settings, "seed": job["seed"], "out": scratch}
        options |= {"runtime": "local", "protocol": "dopamine", "seconds": job["seconds"], "progress": False}
        run = stampede.train(job["game"], **options)
        score = stampede.evaluate(run, steps=_EVALUATION_STEPS, workers=1, seed=job["seed"]).mean
        curve = [round(part.mean(), 1) for part in np.array_split(run.metrics("games")["score"], _PARTS) if len(part)]
    return {"steps": run.steps, "score": score, "curve": curve, "commit": commit(), "machine": machine()}


def measure(job: Row) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_train, job).result()


def run_design(design: Design, results: Path, measure: Callable[[Row], Row] = measure) -> None:
    results.touch()
    locks = results.with_suffix(".locks")
    locks.mkdir(exist_ok=True)
    for job in design.jobs():
        with (locks / str(job["seed"])).open("a") as claim:
            try:
                portalocker.lock(claim, portalocker.LOCK_EX | portalocker.LOCK_NB)
            except portalocker.LockException:
                continue
            if all(row["job"] != job for row in read_rows(results)):
                line = json.dumps({"job": job, **measure(job)})
                with results.open("a", encoding="utf-8") as file:
                    file.write(line + "\n")
                print(line)


class Effect(NamedTuple):
    """Differences of natural logarithms, from the first level to the second."""

    score: float
    error: float  # the score's standard error
    steps: float


def fit(design: Design, rows: list[Row]) -> list[Effect]:
    """Regress ln(1 + the score in per cent of human) on the factors, with a term for each game."""
    jobs = design.jobs()
    rows = [row for row in rows if row["job"] in jobs]
    seeds = [row["job"]["seed"] for row in rows]
    games = np.array([[row["job"]["game"] == game for game in design.game_names] for row in rows])
    if len(rows) <= len(design.factors) + len(design.game_names):
        raise InputError(f"Only {len(rows)} of {len(jobs)} runs are done, too few to fit so many factors and games.")
    inputs = np.hstack([design.signs()[seeds] / 2, games])
    scores = [100 * max(human_normalised(row["job"]["game"], row["score"]), 0) for row in rows]
    outputs = np.log(np.stack([np.add(scores, 1), [row["steps"] for row in rows]], 1))
    effects = np.linalg.lstsq(inputs, outputs, rcond=None)[0]
    variance = np.square(outputs - inputs @ effects)[:, 0].sum() / (len(rows) - inputs.shape[1])
    errors = np.sqrt(variance * np.diag(np.linalg.pinv(inputs.T @ inputs)))
    return [Effect(effects[at, 0], errors[at], effects[at, 1]) for at in range(len(design.factors))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "fit"])
    parser.add_argument("design", type=Path)
    parser.add_argument("results", type=Path, help="a row of JSON for each run")
    options = parser.parse_args()
    design = Design.read(read_config_file(options.design))
    if unknown := set(design.game_names) - set(SUITES["atari-57"]):
        raise InputError(f"'{unknown.pop()}' is neither a suite nor one of the 57 games, such as ms_pacman.")
    if options.command == "run":
        return run_design(design, options.results)
    for factor, effect in zip(design.factors, fit(design, read_rows(options.results)), strict=True):
        score, error, steps = np.expm1(effect)
        low, high = map(flattened, factor)
        print(f"score {score:+4.0%} ± {error:.0%}, steps {steps:+4.0%}: from {low} to {high}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        raise SystemExit(str(error)) from None
