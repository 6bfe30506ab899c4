"""When cloning stops, and which weights it keeps: those that play best, or the most accurate."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from torch import Tensor

from stampede.config.exploration import Selection
from stampede.config.guidance import Cloning
from stampede.config.schema import Config
from stampede.demos.cloning import Accuracy, Cloner
from stampede.envs.task import Task
from stampede.evaluation.match import Match
from stampede.networks.network import Network
from stampede.util.signals import StopSignals

_SNAPSHOTS_AT = 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0  # of the budget
_CUTOUT_UNTIL = 0.8  # it may hide what matters most, so the trials get candidates of both kinds
_AVERAGED_SHARE = 0.05  # of the updates so far
_ROUNDS = 3
_LONGEST_GAME = 1 / 16  # of the trials' steps


@dataclass
class _Candidate:
    updates: int
    weights: Tensor
    selection: Selection
    scores: list[float] = field(default_factory=list)


@dataclass
class Fitting:
    """Either method trains, leaves the best weights in the network, and fills in the last four fields."""

    cloner: Cloner
    settings: Cloning
    validate: Callable[[], Accuracy] | None
    signals: StopSignals
    note: Callable[[str], None]
    selection: Selection
    stopped_by: str = ""
    accuracy: Accuracy | None = None
    score: float | None = None

    def __post_init__(self) -> None:
        self._seconds = 0.0  # without the trials

    def _update(self) -> float:
        started_at = time.monotonic()
        loss = self.cloner.update()
        self._seconds += time.monotonic() - started_at
        return loss

    def _spent(self, share: float = 1.0) -> str:
        """What has reached that share of its budget, if anything."""
        first = self.settings.autoencoder_first
        ends = {
            "signal": self.signals.received,
            "updates": self.cloner.updates - first >= share * (self.cloner.most_updates - first),
            "seconds": self._seconds > share * self.settings.seconds,
        }
        return next((why for why in ends if ends[why]), "")

    def by_accuracy(self) -> None:
        cloner = self.cloner
        losses = []
        best_weights = cloner.weights
        checks_since = 0
        while not self.stopped_by:
            losses.append(self._update())
            self.stopped_by = self._spent()
            if cloner.updates % self.settings.check_every and not self.stopped_by:
                continue
            line = f"update {cloner.updates:,}  loss {fmean(losses):.3f}"
            losses = []
            if self.validate and cloner.updates > self.settings.autoencoder_first:
                found = self.validate()
                checks_since += 1
                line += f"  held-out accuracy {found.plain:.1%}, balanced {found.balanced:.1%}"
                if self.accuracy is None or found.balanced > self.accuracy.balanced:
                    self.accuracy = found
                    best_weights = cloner.weights.clone()
                    checks_since = 0
                if not self.stopped_by and 0 < self.settings.patience <= checks_since:
                    self.stopped_by = "validation"
            self.note(line)
        cloner.flat.load(best_weights)

    def by_play(self, network: Network, config: Config, choices: list[Selection], all_steps: np.ndarray) -> None:
        """Successive halving: all candidates play, and the better half go on to a round of longer trials."""
        candidates = [_Candidate(updates, weights, choices[0]) for updates, weights in self._snapshots(all_steps)]
        last = candidates[-1]
        candidates += [_Candidate(last.updates, last.weights, selection) for selection in choices[1:]]
        best = last
        seeds = np.random.SeedSequence([config.seed, last.updates])  # other games than `evaluate` plays
        for _ in range(_ROUNDS):
            for candidate in candidates:
                self._trial(candidate, network, config, self.settings.play_steps // _ROUNDS // len(candidates), seeds)
            if self.signals.received:
                self.stopped_by = "signal"
                break
            # Among equals, the one that has learned for longest wins.
            candidates.sort(key=lambda each: (fmean(each.scores), each.updates), reverse=True)
            del candidates[(len(candidates) + 1) // 2 :]
            best = candidates[0]
            self.score = fmean(best.scores)
        self.selection = best.selection
        self.cloner.flat.load(best.weights)

    def _snapshots(self, all_steps: np.ndarray) -> Iterator[tuple[int, Tensor]]:
        """Moving averages of the weights. At the first, accuracy is measured, and the held-out games join in."""
        cloner = self.cloner
        average = cloner.weights.clone()
        losses = []
        for share in _SNAPSHOTS_AT:
            if share > _CUTOUT_UNTIL:
                cloner.cutout = 0.0
            while not (spent := self._spent(share)):
                losses.append(self._update())
                average.lerp_(cloner.weights, min(1 / (_AVERAGED_SHARE * cloner.updates), 1))
                if len(losses) == self.settings.check_every:
                    self.note(f"update {cloner.updates:,}  loss {fmean(losses):.3f}")
                    losses = []
            self.stopped_by = spent
            if self.validate and self.accuracy is None:
                self.accuracy = self.validate()
                cloner.draw_from(all_steps)
            yield cloner.updates, average.clone()

    def _trial(
        self, candidate: _Candidate, network: Network, config: Config, steps: int, seeds: np.random.SeedSequence
    ) -> None:
        """Games are cut short, since a clone may stand still for ever."""
        assert config.atari is not None
        longest = config.atari.skip * math.ceil(_LONGEST_GAME * self.settings.play_steps)
        task = Task.find(config.env, config.atari.changed(frame_cap=min(config.atari.frame_cap, longest)))
        self.cloner.flat.load(candidate.weights)
        with contextlib.closing(
            Match(network, task, candidate.selection, seeds.spawn(1)[0], 0, max(steps, 1))
        ) as match:
            if any(self.signals.received for _ in match.play()):
                return
        candidate.scores += [game.score for game in match.games]
        played = f"score {fmean(candidate.scores):,.1f}  games {len(candidate.scores)}"
        self.note(f"trial of update {candidate.updates:,} ({candidate.selection.label})  {played}")
