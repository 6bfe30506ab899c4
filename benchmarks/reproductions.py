"""Train the papers' presets on Atari, for docs/reproductions.md.

Budgets are in steps, so other work may share the machine. A run takes hours: stop it at any time, and the same command
goes on from its last checkpoint. Each finished run replaces its row in the results.
"""

import argparse
import json
import shlex
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import portalocker
from support.command import check_ray_stays_here, column
from support.provenance import RESULTS, commit, machine
from support.rows import read_rows

import stampede
from stampede import InputError
from stampede.training.api import BudgetSpentError
from stampede.viz.curves import read_curve
from stampede.viz.labels import read_runs

ROWS = RESULTS / "reproductions.jsonl"
EVALUATION_GAMES = 50
_UNHURRIED = 1_000_000  # seconds, so that a busy machine makes the same clone


class Reproduction(NamedTuple):
    preset: str
    game: str
    steps: str
    until_score: float | None = None
    protocol: str = "classic"
    settings: tuple[tuple[str, Any], ...] = ()
    seeds: tuple[int, ...] = (1,)
    from_clone: bool = False  # of the recordings that `--demos` names

    @property
    def name(self) -> str:
        return f"{self.preset}-pretrained" if self.from_clone else self.preset

    def command(self, seed: int) -> str:
        words = ["stampede", "train", self.game, "--preset", self.preset, "--steps", self.steps, "--seed", str(seed)]
        words += [] if self.until_score is None else ["--until-score", f"{self.until_score:g}"]
        words += [] if self.protocol == "classic" else ["--protocol", self.protocol]
        words += [word for key, value in self.settings for word in ("--set", f"{key}={value}")]
        if not self.from_clone:
            return shlex.join(words)
        cloning = f"stampede pretrain DEMOS --preset {self.preset} --seed {seed} --set seconds={_UNHURRIED} --out CLONE"
        return f"{cloning} && {shlex.join(words)} --init CLONE"


_THREE_SEEDS = 1, 2, 3
_WITH_FIRE = (("atari.fire_reset", "true"),)  # as in the published curves
_TO_A_PERSONS = "pong", "15M", 16  # a person scores 14.6
# One plan for each preset as it ships, so a setting here may only pick its paper's variant or rules of play.
_PLANS = [
    *(Reproduction(preset, *_TO_A_PERSONS) for preset in ("a3c", "a3c-adam", "ga3c")),
    Reproduction("async-q", *_TO_A_PERSONS, settings=(("algorithm.n_step", "true"),)),
    *(Reproduction(preset, "pong", "12M", -5) for preset in ("ga3c-shuffled", "reinforce-pong")),
    *(Reproduction("a3c-tb", "pong", "12M", -5, seeds=_THREE_SEEDS, from_clone=each) for each in (False, True)),
    # No target score: one lucky game of Breakout lifts the mean of ten past any modest one.
    *(
        Reproduction(preset, "breakout", "3M", settings=_WITH_FIRE)
        for preset in ("ppo", "a2c", "impala", "impala-rllib")
    ),
    Reproduction("dqn-nips", "breakout", "2.5M"),
    *(
        Reproduction(preset, "ms_pacman", "5M", seeds=_THREE_SEEDS)
        for preset in ("async-ppo", "async-ppo-sil", "async-ppo-lider")
    ),
]
REPRODUCTIONS = {plan.name: plan for plan in _PLANS}


def _clone(plan: Reproduction, seed: int, demos: Path | None, file: Path) -> Path:
    if not file.exists():
        if demos is None:
            raise InputError(f"{plan.name} needs --demos, a dataset of {plan.game}.")
        stampede.pretrain(demos, file, preset=plan.preset, seed=seed, settings={"seconds": _UNHURRIED})
    return file


def _train(plan: Reproduction, seed: int, out: Path, demos: Path | None) -> bool:
    """Start or resume a run. Say whether it has come to its end."""
    check_ray_stays_here(plan.preset, dict(plan.settings))
    budget = {"steps": plan.steps, "until_score": plan.until_score}
    try:
        if (out / "config.toml").exists():
            run = stampede.resume(out)
        else:
            options = {"preset": plan.preset, "protocol": plan.protocol, "settings": dict(plan.settings)}
            init = _clone(plan, seed, demos, out.with_suffix(".safetensors")) if plan.from_clone else None
            run = stampede.train(plan.game, seed=seed, out=out, init=init, **options, **budget)
    except BudgetSpentError:
        return True
    return run.stopped_by != "signal"


def _origin(file: Path) -> dict[str, str]:
    """The code and the machine that started the run."""
    if not file.exists():
        file.write_text(json.dumps({"commit": commit(), "machine": machine()}), encoding="utf-8")
    return json.loads(file.read_text(encoding="utf-8"))


def summary(out: Path, seed: int) -> dict[str, Any]:
    policy = stampede.load_policy(out)
    steps = policy.card.steps
    games = list(zip(column(out / "games.csv", "steps"), column(out / "games.csv", "score"), strict=True))
    played = stampede.evaluate(policy, EVALUATION_GAMES, workers=0, seed=seed)
    return {
        "protocol": read_runs([out])[0].protocol,
        "steps": steps,
        "last_games": column(out / "metrics.csv", "score")[-1],
        "second_half": fmean(score for ended, score in games if ended >= steps / 2),
        "evaluation": [round(value, 2) for value in (played.mean, *played.ci95)],
        "curve": [[round(x), round(y, 2)] for x, y in zip(*read_curve(out, "steps"), strict=True)],
    }


def _record(row: dict[str, Any], file: Path) -> None:
    with portalocker.Lock(file, "a"):
        rows = {(each["name"], each["seed"]): each for each in [*read_rows(file), row]}
        file.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)), encoding="utf-8")


def reproduce(name: str, plan: Reproduction, runs: Path, results: Path, demos: Path | None = None) -> None:
    runs.mkdir(parents=True, exist_ok=True)
    for seed in plan.seeds:
        out = runs / f"{name}-{seed}"
        origin = _origin(runs / f"{out.name}.json")
        if not _train(plan, seed, out, demos):
            raise SystemExit(f"{out.name} was interrupted. The same command goes on with it.")
        row = {"name": name, "seed": seed, "game": plan.game, "preset": plan.preset}
        row["command"] = plan.command(seed)
        _record(row | origin | summary(out, seed), results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=REPRODUCTIONS, metavar="PRESET", help=", ".join(REPRODUCTIONS))
    parser.add_argument("--runs", type=Path, default=Path("runs/reproductions"), help="default: %(default)s")
    parser.add_argument("--results", type=Path, default=ROWS, help="a row of JSON for each run")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: the plan's")
    parser.add_argument("--demos", type=Path, help="the dataset to clone, for a pretrained run")
    options = parser.parse_args()
    for name in options.names:
        plan = REPRODUCTIONS[name]
        plan = plan._replace(seeds=tuple(options.seeds or plan.seeds))
        reproduce(name, plan, options.runs, options.results, options.demos)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
