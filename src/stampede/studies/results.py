"""The scores of a set of runs, by method and game, and what follows from them."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from stampede.config.atari import are_unlike
from stampede.config.files import flattened
from stampede.config.schema import Config
from stampede.evaluation import published, statistics
from stampede.evaluation.scores import human_normalised, random_and_human
from stampede.evaluation.statistics import Estimate, estimate
from stampede.evaluation.suites import SUITES, suite_score
from stampede.storage.tables import read_columns
from stampede.util.errors import InputError, suggest
from stampede.viz.canvas import renaming
from stampede.viz.plots import protocol_warnings

_MOST_FOR_ALL_PAIRS = 4
_EQUAL_STEPS = 1.1  # asynchronous runs overshoot their budget a little
_MEASURES = {"IQM": statistics.interquartile_mean, "Median": statistics.median, "Mean": statistics.mean}


def described(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in flattened(settings).items() if key not in ("env", "seed"))


def _made_no_update(run: Path) -> bool:
    """As when the warm-up is longer than the budget. False if its metrics do not say."""
    with contextlib.suppress(InputError):
        return set(read_columns(run / "metrics.csv", ["updates"])["updates"]) == {0}
    return False


@dataclass(frozen=True)
class Result:
    """What came of one run."""

    game: str
    method: str
    seed: int
    path: Path
    protocol: str
    is_atari: bool
    is_timed: bool  # its budget is not a number of steps alone
    steps: int = 0
    evaluation: dict[str, Any] | None = None
    failure: str | None = None

    @classmethod
    def of(cls, game: str, method: str, seed: int, path: Path, config: Config) -> "Result":
        is_timed = config.seconds is not None or config.until_score is not None
        return cls(game, method, seed, path, config.protocol, config.atari is not None, is_timed)

    @property
    def status(self) -> str:
        return "done" if self.evaluation else "failed" if self.failure else "unfinished"

    @property
    def score(self) -> float | None:
        return self.evaluation["mean"] if self.evaluation else None

    @property
    def normalised(self) -> float | None:
        return human_normalised(self.game, self.score) if self.evaluation and self.is_atari else None


@dataclass(frozen=True)
class Results:
    title: str
    runs: list[Result]
    settings: dict[str, str]  # a description of each method, in the order in which they are shown
    agents: dict[str, str]  # the published ones, by label

    def __post_init__(self) -> None:
        renaming(self.columns, None)

    def relabelled(self, labels: Mapping[str, str] | None) -> "Results":
        if not labels:
            return self
        shown = renaming(self.columns, labels)
        return replace(
            self,
            runs=[replace(run, method=shown[run.method]) for run in self.runs],
            settings={shown[method]: text for method, text in self.settings.items()},
            agents={shown[label]: agent for label, agent in self.agents.items()},
        )

    @property
    def methods(self) -> list[str]:
        return list(self.settings)

    @property
    def columns(self) -> list[str]:
        """The methods, then the published agents."""
        return [*self.settings, *self.agents]

    @cached_property
    def games(self) -> list[str]:
        return list(dict.fromkeys(run.game for run in self.runs))

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Result]]:
        """The finished runs of each game and method, in the order of their seeds."""
        finished = {cell: [run for run in runs if run.evaluation] for cell, runs in self._slots.items()}
        return {cell: runs for cell, runs in finished.items() if runs}

    @cached_property
    def steps(self) -> dict[str, float]:
        """For each game, where published agents are read: at the steps of the method that took most."""
        steps: dict[str, float] = {}
        for (game, _), runs in self.cells.items():
            steps[game] = max(steps.get(game, 0), float(np.mean([run.steps for run in runs])))
        return steps

    def scores(self, game: str, column: str) -> np.ndarray:
        """Raw, one for each finished run. A published agent has one, or none."""
        if column not in self.agents:
            return np.array([run.score for run in self.cells.get((game, column), [])], float)
        score = published.score_at(self.agents[column], game, self.steps.get(game, 0))
        return np.array([] if score is None else [score])

    def has_unlike_protocols(self, games: list[str]) -> bool:
        """Whether the scores on any of these games, published ones included, were made under different rules."""
        protocols = defaultdict(set)
        for run in self.runs:
            protocols[run.game].add(run.protocol)
        for game in games:
            scored = [agent for label, agent in self.agents.items() if len(self.scores(game, label))]
            protocols[game].update(published.protocols_of(scored))
        return any(are_unlike(protocols[game]) for game in games)

    def can_be_ranked(self, games: list[str]) -> bool:
        """A method that lost its worst seeds would look better than it is."""
        is_whole = all(run.evaluation for run in self.runs if run.game in games)
        return is_whole and not self.has_unlike_protocols(games)

    def normalised(self, column: str, games: list[str]) -> list[np.ndarray]:
        return [human_normalised(game, self.scores(game, column)) for game in games]

    def _finished_by_all(self, games: list[str], columns: list[str]) -> list[str]:
        return [game for game in games if all(len(self.scores(game, column)) for column in columns)]

    @cached_property
    def _normalisable(self) -> list[str]:
        atari = {run.game for run in self.runs if run.is_atari}
        return [game for game in self.games if game in atari and game in random_and_human()]

    @cached_property
    def compared(self) -> list[str]:
        """The columns of the results over all games: published agents too, if they have a score on any."""
        is_published = self._finished_by_all(self._normalisable, self.columns)
        return self.columns if is_published else self.methods

    @cached_property
    def shared_games(self) -> list[str]:
        """Only games on which every column has a score count, or else their figures would not be comparable."""
        return self._finished_by_all(self._normalisable, self.compared)

    @cached_property
    def protocol(self) -> str:
        return " and ".join(sorted({run.protocol for run in self.runs if run.game in self.shared_games}))

    @cached_property
    def summary(self) -> dict[str, dict[str, Estimate]]:
        """Human-normalised, by measure and column. A column lacks a suite's score unless it has all of its games."""
        measures: dict[str, tuple[Any, list[str]]] = {
            name: (statistic, self.shared_games) for name, statistic in _MEASURES.items()
        }
        measures |= {suite: (partial(suite_score, suite), games) for suite, games in SUITES.items()}
        summary: dict[str, dict[str, Estimate]] = defaultdict(dict)
        for (name, (statistic, games)), column in itertools.product(measures.items(), self.columns):
            if games and set(games) <= set(self._normalisable) and self._finished_by_all(games, [column]) == games:
                summary[name][column] = estimate(self.normalised(column, games), statistic)
        return dict(summary)

    @cached_property
    def finished_games(self) -> list[str]:
        """Those on which every method has a run, whether or not their scores can be normalised."""
        return self._finished_by_all(self.games, self.methods)

    def improvement(self, first: str, second: str) -> Estimate:
        for name in first, second:
            if name not in self.settings:
                raise InputError(f"There are no runs of '{str(name)[:100]}'.{suggest(str(name), self.settings)}")
        if not self.finished_games:
            raise InputError("No game has a finished run of every method. Finish the study first.")
        strata = ([self.scores(game, method) for game in self.finished_games] for method in (first, second))
        return statistics.probability_of_improvement(*strata)

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """Of every pair of a few methods, or else of the first over each other."""
        pairs = itertools.combinations(self.methods if self.finished_games else [], 2)
        count = None if len(self.methods) <= _MOST_FOR_ALL_PAIRS else len(self.methods) - 1
        return {pair: self.improvement(*pair) for pair in itertools.islice(pairs, count)}

    def matrix(self, method: str, is_normalised: bool) -> np.ndarray:
        """[run, game], with NaN for what is missing."""
        matrix = np.full((max(map(len, self._slots.values())), len(self.games)), np.nan)
        for column, game in enumerate(self.games):
            for row, run in enumerate(self._slots.get((game, method), [])):
                matrix[row, column] = run.normalised if is_normalised else run.score  # None becomes NaN
        return matrix

    @cached_property
    def _slots(self) -> dict[tuple[str, str], list[Result]]:
        """As `cells`, but with unfinished runs too, so that a study's seed keeps its row."""
        slots = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: run.seed):
            slots[run.game, run.method].append(run)
        return dict(slots)

    @cached_property
    def warnings(self) -> list[str]:
        done = [run for run in self.runs if run.evaluation]
        found = protocol_warnings((run.game, run.protocol) for run in done)
        lengths = defaultdict(list)
        for run in done:
            if self.agents or not run.is_timed:
                lengths[run.game].append(run.steps)
        if uneven := [game for game, steps in lengths.items() if max(steps) > _EQUAL_STEPS * min(steps)]:
            reading = " Published agents are read at the steps of the method that took most." * bool(self.agents)
            found.append(f"The runs took unequal numbers of steps on {', '.join(uneven)}.{reading}")
        for (game, method), runs in self.cells.items():
            if len({run.seed for run in runs}) < len(runs):
                found.append(f"Runs of {method} on {game} share a seed, so their intervals may be too narrow.")
            if any(_made_no_update(run.path) for run in runs):
                found.append(f"Runs of {method} on {game} made no update, so they score an untrained policy.")
        if self.agents:
            protocols = [run.protocol for run in self.runs if run.is_atari]
            found += published.caveats(self.agents.values(), self.games, protocols, list(self.steps.values()))
        if unfinished := sum(run.status == "unfinished" for run in self.runs):
            found.append(f"{unfinished} of {len(self.runs)} runs are unfinished. Run the study again, or resume them.")
        failed = [run for run in self.runs if run.status == "failed"]
        return found + [f"{run.method} on {run.game}, seed {run.seed}, failed: {run.failure}" for run in failed]
