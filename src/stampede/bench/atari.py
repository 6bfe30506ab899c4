"""`bench atari`: a preset on a suite of games, one after another, each with all cores for the same time.

It is a study of one method and one seed, so `report` and `plot` read its folder.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import Field

from stampede.bench.yardstick import STEPS_IN_A_REFERENCE_MINUTE, bare_speed
from stampede.config.base import Integer, Positive, Section
from stampede.config.layers import BUDGET, canonical_name
from stampede.config.tables import tidy
from stampede.evaluation import published
from stampede.evaluation.api import evaluate
from stampede.evaluation.scores import human_normalised, random_and_human
from stampede.evaluation.suites import games_above_human, summary_measures
from stampede.storage.checkpoints import Checkpoints
from stampede.studies.design import Design
from stampede.studies.folder import StudyFolder
from stampede.studies.runner import TrialProcess, run_trials
from stampede.studies.trials import Trial, check_can_start, trials_of
from stampede.util.errors import InputError, TrainingError
from stampede.util.machine import usable_cores

_USUAL_MINUTES = 10
_VERIFIED_GAMES = 4  # an evaluation plays its games in sets of this many, so these are its first
_YARDSTICK_SECONDS = 5.0
# Saving a full replay stops training for a while, and a game that is lost costs only minutes.
_CHECKPOINTS = {"checkpoints.seconds": 1800, "checkpoints.keep": 1}

_HEADING = f"{'game':20}{'steps':>12}{'score':>12}{'% of human':>12}"


class Budget(Section):
    minutes: Positive | None = Field(le=100_000)
    seconds: Positive | None
    games: Integer = Field(ge=1, le=1000)

    def __str__(self) -> str:
        return f"{self.seconds:g} seconds" if self.seconds else f"{self.minutes:g} reference minutes"


@dataclass(frozen=True)
class GameScore:
    game: str
    steps: int
    seconds: float  # that it was given to train for
    score: float
    human_normalised: float

    def __str__(self) -> str:
        return f"{self.game:20}{self.steps:12,}{self.score:z12,.1f}{100 * self.human_normalised:z12,.1f}"


@dataclass(frozen=True)
class SuiteScore:
    path: str
    method: str
    protocol: str
    wanted: int  # games
    games: list[GameScore]  # those that are done
    failures: dict[str, str]

    @property
    def by_game(self) -> dict[str, float]:
        return {each.game: each.human_normalised for each in self.games}

    @property
    def measures(self) -> dict[str, float]:
        """Human-normalised, over the games that are done."""
        return summary_measures(self.by_game)

    @property
    def above_human(self) -> int:
        return games_above_human(self.by_game)

    def as_dict(self) -> dict[str, Any]:
        return {**asdict(self), "measures": self.measures, "above_human": self.above_human}

    def __str__(self) -> str:
        lines = [f"{self.method}, protocol {self.protocol}", _HEADING, *map(str, self.games), ""]
        lines += [f"{name:44}{100 * value:z12,.1f}" for name, value in self.measures.items()]
        lines.append(f"{'games above human':44}{f'{self.above_human} of {len(self.games)}':>12}")
        lines += [f"{game} failed: {cause.strip()}" for game, cause in self.failures.items()]
        if len(self.games) < self.wanted:
            lines.append(f"Only {len(self.games)} of {self.wanted} games are done. The same command goes on.")
        return "\n".join([*lines, f"The runs are in {self.path}"])


def _trials(names: Sequence[str], preset: str, settings: Mapping[str, Any], budget: Budget, seed: int) -> list[Trial]:
    """The budget is in the method's name, so that runs of another are never taken for these."""
    if fixed := tidy(settings).keys() & set(BUDGET):
        raise InputError(f"The budget is --minutes or --seconds, so leave out the setting '{fixed.pop()}'.")
    method = {"name": f"{canonical_name(preset)}, {budget}", "preset": preset, "settings": tidy(settings)}
    design: dict[str, Any] = {"games": list(names), "methods": method, "seeds": [seed], "settings": _CHECKPOINTS}
    design |= {"protocol": published.PROTOCOL, "workers": usable_cores(), "seconds": budget.seconds or 1}
    trials = trials_of(Design.read(design))
    for trial in trials:
        if trial.game not in random_and_human():
            raise InputError(f"There is no human score of '{trial.game}'. Choose from the games of atari-57.")
    return trials


def _startup_seconds(trial: Trial) -> float:
    """From the command to its first step."""
    settings = {key: value for key, value in trial.settings.items() if key not in BUDGET}
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config.toml")
        config.write_text(tomli_w.dumps(settings), encoding="utf-8")
        flags = "--config", str(config), "--steps", "1", "--out", str(Path(scratch, "run")), "--json"
        done = subprocess.run([sys.executable, "-m", "stampede", "train", *flags], capture_output=True)
    if done.returncode:
        raise TrainingError(f"A trial start on {trial.game} failed:\n{done.stderr.decode(errors='replace').strip()}")
    return float(json.loads(done.stdout)["startup_seconds"])


def _seconds_to_train(minutes: float, startup: float) -> float:
    """Start-up counts. The yardstick is measured before each game, since a machine's speed drifts over hours."""
    speed = bare_speed("pong", min(_YARDSTICK_SECONDS, 3 * minutes), usable_cores())
    seconds = minutes * STEPS_IN_A_REFERENCE_MINUTE / speed
    if seconds <= startup:
        raise InputError(f"That budget is {seconds:.1f} s here, and starting takes {startup:.1f}. Raise --minutes.")
    return round(seconds - startup, 1)


def _with_seconds(trial: Trial, seconds: float) -> Trial:
    return replace(trial, settings={**trial.settings, "seconds": seconds})


def _as_begun(trial: Trial, folder: StudyFolder) -> Trial:
    """A run keeps the seconds that the yardstick gave it."""
    stored = folder.read(trial).get("settings", {})
    return _with_seconds(trial, stored["seconds"]) if folder.has_begun(trial) and "seconds" in stored else trial


def _verify(trial: Trial, folder: StudyFolder) -> None:
    """Play the evaluation's first games again, beside ale-py. Only a run that passes has a score."""
    record = folder.read(trial)
    scores = record["evaluation"]["scores"][:_VERIFIED_GAMES]
    try:
        again = evaluate(folder.run(trial), len(scores), seed=trial.seed, verify=True).scores
        if again != scores:
            raise TrainingError(f"Its first games scored {scores}, and {again} when they were played beside ale-py.")
    except TrainingError as error:
        folder.write(trial, failure=str(error))
    else:
        folder.write(trial, steps=record["steps"], evaluation=record["evaluation"], verified_games=len(scores))


def _score(trial: Trial, folder: StudyFolder) -> GameScore | None:
    record = folder.read(trial)
    evaluation = folder.evaluation(trial)
    if evaluation is None or "verified_games" not in record:
        return None
    mean = evaluation["mean"]
    return GameScore(
        trial.game, record["steps"], record["settings"]["seconds"], mean, human_normalised(trial.game, mean)
    )


def _play(trials: list[Trial], folder: StudyFolder, budget: Budget, note: Callable[[str], None]) -> None:
    """Until all are done or have failed, or a signal comes."""

    @cache
    def startup() -> float:
        first = _startup_seconds(trials[0])  # which compiles whatever has to be, outside any budget
        return _startup_seconds(trials[0]) if budget.minutes else first

    for number, trial in enumerate(trials, 1):
        if not folder.has_begun(trial):
            spent = startup()
            if budget.minutes:
                trial = _with_seconds(trial, _seconds_to_train(budget.minutes, spent))
        if folder.evaluation(trial) is None:
            note(f"[{number}/{len(trials)}] Training {trial.game} for {trial.settings['seconds']:g} s.")
            if not run_trials([trial], folder, TrialProcess, usable_cores):
                return
        Checkpoints(folder.run(trial)).delete_buffers()  # they take gigabytes for each game
        if folder.evaluation(trial):
            _verify(trial, folder)
        if score := _score(trial, folder):
            note(f"{trial.game}: {score.score:,.1f}, or {score.human_normalised:z.0%} of human.")
        else:
            note(f"{trial.game} failed: {folder.read(trial)['failure'].strip()}")


def run_suite(
    names: Sequence[str],
    out: Path,
    preset: str,
    settings: Mapping[str, Any],
    budget: Budget,
    seed: int,
    note: Callable[[str], None],
) -> SuiteScore:
    """Train, score and verify each of the games and suites in `names` that the folder `out` does not have yet."""
    if budget.minutes and budget.seconds:
        raise InputError("Give --minutes or --seconds, not both.")
    if not budget.seconds:
        budget = budget.changed(minutes=budget.minutes or _USUAL_MINUTES)
    folder = StudyFolder(out, budget.games)
    trials = [_as_begun(trial, folder) for trial in _trials(names, preset, settings, budget, seed)]
    new = [trial for trial in trials if not folder.has_begun(trial)]
    check_can_start(new[:1])  # each further game would have to be translated first
    with folder.opened(trials):
        waiting = [trial for trial in trials if _score(trial, folder) is None]
        note(f"{len(waiting)} of {len(trials)} games to do. Their logs are in {out / 'logs'}.")
        _play(waiting, folder, budget, note)
    scores = [score for trial in trials if (score := _score(trial, folder))]
    failures = {trial.game: cause for trial in trials if (cause := folder.read(trial).get("failure"))}
    return SuiteScore(str(out), trials[0].method, trials[0].config.protocol, len(trials), scores, failures)
