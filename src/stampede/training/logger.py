"""Keeps a run's scores and writes its logs and policy files."""

import contextlib
import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stampede.config.exploration import Selection
from stampede.envs.vector import Game
from stampede.networks.engines import new_engine
from stampede.optim.step import rates_at
from stampede.runtimes.state import SharedState
from stampede.runtimes.worker import Evaluated, WorkerGroup
from stampede.storage.logs import Events, StoredLog, Table
from stampede.storage.policy_files import BEST, LATEST, PolicyCard, read_card, save_policy
from stampede.util.errors import DivergenceError, InputError
from stampede.util.lazy import torch

if TYPE_CHECKING:
    from stampede.storage.policy import Policy

_POLICY_SECONDS = 15.0  # so that `watch` can follow a run
_GAME_COLUMNS = "steps", "frames", "seconds", "actor", "score", "game_steps", "truncated"
_EVALUATION_COLUMNS = (
    *("steps", "frames", "seconds", "games", "mean", "ci95_low", "ci95_high"),
    *("truncated", "protocol", "actions"),
)
_EPOCH_COLUMNS = "step", "epoch", "train_cnt", "avg_reward", "avg_q", "epsilon", "time"


class _Moment(NamedTuple):
    steps: int
    updates: int
    seconds: float


def stored_logs(folder: Path, state: dict[str, Any] | None, warmup: int) -> list[StoredLog]:
    """The run's logs, each to be cut where the checkpoint was made."""
    steps = state["tally"]["steps"] if state else -1
    # An evaluation is logged under the step at which it began, so only its time shows that it ended later.
    seconds = state["seconds"] * (1 + 1e-7) + 0.0005 if state else -1  # the logs round it
    limits = {name: {"steps": steps, "seconds": seconds} for name in ("metrics.csv", "games.csv", "evaluations.csv")}
    limits |= {name: {"step": steps - warmup, "time": seconds} for name in ("train.csv", "eval.csv")}
    return [StoredLog(folder / name, limits[name]) for name in limits if (folder / name).exists()]


def check_finite(steps: int, *vectors: np.ndarray) -> None:
    if not all(np.isfinite(vector).all() for vector in vectors):
        raise DivergenceError(
            f"By step {steps:,} some weights were no longer finite numbers, so they were not saved. "
            "Lower optimizer.lr, or set optimizer.clip."
        )


class RunLogger:
    def __init__(self, folder: Path, shared: SharedState, group: WorkerGroup, state: dict[str, Any] | None) -> None:
        self._folder = folder
        self._shared = shared
        self._spare = new_engine(shared.spec.network_spec, trained=False)  # for writing policy files
        self._config = self._shared.spec.config
        self._counters = self._shared.counters
        self._group = group
        state = state or {}
        self._running_reward: float | None = state.get("running_reward")
        self.games: int = state.get("games", 0)
        self._recent: deque[float] = deque(state.get("recent", []), maxlen=max(10, self._config.actors, group.actors))
        self._last_row = state.get("last_row") or {
            "steps": 0,
            "updates": 0,
            "seconds": 0.0,
            "sums": self._counters.metrics.sums(),
        }
        self._last_look = _Moment(*(self._last_row[name] for name in _Moment._fields))
        self._logged_steps: int = self._last_row["steps"]
        self._scalars: dict[str, Any] = {}  # of the latest row
        self._epoch = state.get("epoch") or self._new_epoch(0)
        self._best = self._stored_best()
        self._policy_saved_at = time.monotonic()
        self._evaluation_score: float | None = None

        columns = ["steps", "frames", "seconds", "updates", "games", "score", "steps_per_second"]
        columns += ["updates_per_step", "learning_rate", *self._counters.metrics.columns]
        columns += ["replay_size", "replay_bytes"] if self._shared.buffers else []
        columns += ["running_reward", *group.columns]
        wanted: dict[str, Any] = {"metrics.csv": columns, "games.csv": _GAME_COLUMNS}
        if self._config.evaluation.every:
            wanted["evaluations.csv"] = _EVALUATION_COLUMNS
        if self._config.log.epoch:
            wanted["train.csv"] = wanted["eval.csv"] = _EPOCH_COLUMNS
        self._tables = {name: Table(folder / name, columns) for name, columns in wanted.items()}
        self._events = Events(folder, self._counters.steps)
        self._events.add_settings(self._counters.steps, self._config)

    @property
    def score(self) -> float | None:
        """The mean raw score of recent training games."""
        return sum(self._recent) / len(self._recent) if self._recent else None

    def has_reached(self, target: float) -> bool:
        return len(self._recent) == self._recent.maxlen and sum(self._recent) / len(self._recent) >= target

    def _place(self, steps: int, seconds: float) -> dict[str, Any]:
        return {
            "steps": steps,
            "frames": steps * self._shared.spec.env_spec.frames_per_step,
            "seconds": round(seconds, 3),
        }

    def add_game(self, game: Game, seconds: float) -> None:
        self.games += 1
        self._recent.append(game.score)
        earlier = game.score if self._running_reward is None else self._running_reward
        self._running_reward = 0.99 * earlier + 0.01 * game.score
        self._epoch["score"] += game.score
        self._epoch["games"] += 1
        row = {"actor": game.actor, "score": game.score, "game_steps": game.length, "truncated": int(game.truncated)}
        self._tables["games.csv"].add({**self._place(self._counters.steps, seconds), **row})

    def add_evaluation(self, message: Evaluated, seconds: float) -> None:
        result = message.evaluation
        low, high = result.ci95 or (None, None)
        row = {**result.as_dict(), "ci95_low": low, "ci95_high": high}
        self._tables["evaluations.csv"].add({**self._place(message.steps, seconds), **row})
        self._evaluation_score = result.mean
        self._events.add(message.steps, {"evaluation_score": result.mean})
        if self._config.log.epoch:
            averages = result.mean, message.mean_score_of_choices, self._config.evaluation.epsilon
            self._add_epoch_row("eval.csv", message.steps, message.updates, *averages, seconds)
        self._offer_best(result.mean, message.steps, message.weights)

    def mark_after(self, steps: int) -> int:
        """The next step that gets a row."""
        every = self._config.log.every
        warmup = self._config.warmup if self._config.log.epoch else 0  # so that rows fall on the ends of epochs
        return steps + every - (steps - warmup) % every

    def log_if_due(self, seconds: float, is_final: bool = False) -> list[dict[str, Any]]:
        """Return the new rows: one for each mark that was passed, and one for the run's last step."""
        before = self._last_look
        now = self._last_look = _Moment(self._counters.steps, self._counters.updates, seconds)
        # Steps are counted before they are learned from, so the last row waits until every worker has finished.
        budget = self._counters.control.budget
        last = now.steps if is_final or budget is None else min(now.steps, budget - 1)
        marks = [*range(self.mark_after(self._logged_steps), last + 1, self._config.log.every)]
        is_remainder = is_final and not marks
        if is_final and now.steps > max([self._logged_steps, *marks]):
            marks.append(now.steps)
        if not marks:
            return []
        if now.steps > self._last_row["steps"]:
            fresh = self._measure(now)
            # The few steps after the last mark may hold no update.
            kept = {name: value for name, value in self._scalars.items() if is_remainder and fresh.get(name) is None}
            self._scalars = fresh | kept
        rows = [self._add_row(mark, before, now) for mark in marks]
        self._logged_steps = marks[-1]
        # If another program holds a policy file, the next row tries again.
        with contextlib.suppress(PermissionError):
            if not self._config.evaluation.every and self.score is not None and self.has_reached(-np.inf):
                self._offer_best(self.score, now.steps, self._shared.parameters.acting)
            if time.monotonic() - self._policy_saved_at > _POLICY_SECONDS:
                self.save_latest_policy()
        return rows

    def _measure(self, now: _Moment) -> dict[str, Any]:
        """The metrics since they were last measured."""
        last = self._last_row
        steps = now.steps - last["steps"]
        scalars = {
            "steps_per_second": steps / max(now.seconds - last["seconds"], 1e-9),
            "updates_per_step": max(now.updates - last["updates"], 0) / steps,
            **self._counters.metrics.means(since=last["sums"]),
            **self._counters.metrics.counts(),
            **self._group.scalars(),
        }
        if self._shared.buffers:
            scalars["replay_size"] = self._shared.buffers["replay"].size
            scalars["replay_bytes"] = sum(buffer.bytes_used for buffer in self._shared.buffers.values())
        self._last_row = {**now._asdict(), "sums": self._counters.metrics.sums()}
        if self._config.log.epoch and now.steps >= self._config.warmup:
            self._log_epoch(now.steps, now.updates, scalars["epsilon"], now.seconds)
        return scalars

    def _add_row(self, mark: int, before: _Moment, now: _Moment) -> dict[str, Any]:
        """Workers do not stop at a mark, so its time and updates are interpolated between the looks around it."""
        share = 1.0 if mark == now.steps else max(mark - before.steps, 0) / max(now.steps - before.steps, 1)
        seconds = before.seconds + share * (now.seconds - before.seconds)
        place = self._place(mark, seconds)
        rates = rates_at(self._config.optimizer, self._config.full_horizon.position(mark, seconds))
        scalars = {
            "updates": round(before.updates + share * (now.updates - before.updates)),
            "games": self.games,
            "score": self.score,
            "learning_rate": rates.learning,
            **self._scalars,
            "running_reward": self._running_reward,
        }
        self._tables["metrics.csv"].add({**place, **scalars})
        self._events.add(mark, scalars)
        return {**place, **scalars, "evaluation_score": self._evaluation_score}

    def _new_epoch(self, number: int) -> dict[str, Any]:
        return {"number": number, "score": 0.0, "games": 0, "sums": self._counters.metrics.sums()}

    def _log_epoch(self, steps: int, updates: int, epsilon: float | None, seconds: float) -> None:
        epoch = self._epoch
        score = epoch["score"] / epoch["games"] if epoch["games"] else None
        chosen_q = self._counters.metrics.means(since=epoch["sums"]).get("chosen_q")
        number = self._add_epoch_row("train.csv", steps, updates, score, chosen_q, epsilon, seconds)
        if number > epoch["number"]:
            self._epoch = self._new_epoch(number)

    def _add_epoch_row(self, table: str, steps: int, updates: int, *rest: float | None) -> int:
        after_warmup = steps - self._config.warmup
        number = after_warmup // self._config.log.epoch
        self._tables[table].add(dict(zip(_EPOCH_COLUMNS, (after_warmup, number, updates, *rest), strict=True)))
        return number

    def _stored_best(self) -> float | None:
        """From the file itself, which may be newer than the checkpoint."""
        try:
            return read_card(self._folder / BEST).score
        except InputError:
            return None

    def _offer_best(self, score: float, steps: int, weights: np.ndarray) -> None:
        if self._best is None or score >= self._best:
            self._save_policy(BEST, steps, weights, score)
            self._best = score

    def save_latest_policy(self) -> None:
        self._policy_saved_at = time.monotonic()
        for name in (LATEST, BEST) if self._best is None else (LATEST,):
            self._save_policy(name, self._counters.steps, self._shared.parameters.acting, None)

    def _save_policy(self, name: str, steps: int, weights: np.ndarray, score: float | None) -> None:
        self._load_spare(steps, weights)
        save_policy(self._folder / name, self._card(steps, score), self._spare.state())

    def current_policy(self) -> "Policy":
        from stampede.networks.building import build_network
        from stampede.storage.policy import Policy

        steps = self._counters.steps
        self._load_spare(steps, self._shared.parameters.acting)
        with torch.random.fork_rng(devices=[]):  # looking must not change the run
            network = build_network(self._shared.spec.network_spec)
        network.load_state_dict({name: torch.from_numpy(array) for name, array in self._spare.state().items()})
        return Policy(self._card(steps, None), network.eval())

    def _load_spare(self, steps: int, weights: np.ndarray) -> None:
        weights = weights.copy()  # workers may be changing them
        check_finite(steps, weights)
        self._spare.load(weights)

    def _card(self, steps: int, score: float | None) -> PolicyCard:
        return PolicyCard(
            interface=self._shared.spec.env_spec,
            network=self._config.network,
            head=self._shared.spec.algorithm.head,
            selection=Selection(actions=self._config.evaluation.actions, epsilon=self._config.evaluation.epsilon),
            preset=self._config.preset,
            steps=steps,
            earlier_steps=self._config.transfer.steps,
            score=score,
        )

    def get_state(self) -> dict[str, Any]:
        return {
            "games": self.games,
            "recent": list(self._recent),
            "running_reward": self._running_reward,
            "last_row": self._last_row,
            "epoch": self._epoch,
        }

    def close(self) -> None:
        self._events.close()
        for table in self._tables.values():
            table.close()
