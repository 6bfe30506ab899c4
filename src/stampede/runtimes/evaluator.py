"""Periodic evaluation beside training."""

import contextlib
import tempfile
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from stampede.algorithms.role import Role
from stampede.envs.spec import EnvSpec
from stampede.evaluation.match import Match
from stampede.networks.engines import new_engine
from stampede.runtimes.base import Stream
from stampede.runtimes.state import SharedState
from stampede.runtimes.worker import Evaluated, Filmed, Send

_LONGEST_TURN_SECONDS = 0.5

_CLIP_STEPS = 300


class Evaluator(Role):
    """Plays fresh games with a frozen copy of the weights. It counts no steps and stores nothing.

    While it plays it takes half of its process's time. If training passes several marks meanwhile,
    only the latest is evaluated.
    """

    name = "evaluator"

    def __init__(self, shared: SharedState, send: Send) -> None:
        self._frozen = new_engine(shared.spec.network_spec, trained=False)
        self._task = shared.spec.task
        self._config = shared.spec.config
        self._shared = shared.parameters
        self._counters = shared.counters
        self._send = send
        self._work: Generator[None, None, None] | None = None
        self._finished_mark = self._latest_mark()
        self._idle_since = time.monotonic()

    def _latest_mark(self) -> int:
        return max(self._counters.steps - self._config.warmup, 0) // self._config.evaluation.every

    @property
    def _has_work(self) -> bool:
        return self._work is not None or self._latest_mark() > self._finished_mark

    def turn(self) -> bool:
        if (self._counters.control.hold and not self._counters.control.finishing) or not self._has_work:
            self._idle_since = time.monotonic()
            return False
        self._work = self._work or self._evaluate(self._latest_mark())
        now = time.monotonic()
        deadline = now + min(now - self._idle_since, _LONGEST_TURN_SECONDS)
        if all(time.monotonic() < deadline for _ in self._work):
            self._work = None
        self._idle_since = time.monotonic()
        return True

    def _evaluate(self, mark: int) -> Generator[None, None, None]:
        """Yields after every step."""
        steps = self._counters.steps
        updates = self._counters.updates
        settings = self._config.evaluation
        seed = np.random.SeedSequence(self._config.seed, spawn_key=(0, Stream.EVALUATION, mark))
        self._frozen.load(self._shared.acting)
        match = Match(self._frozen.player, self._task, settings, seed, settings.games, settings.steps)
        with contextlib.closing(match):
            for _ in match.play():
                yield
        weights = self._frozen.weights.copy()
        self._send(Evaluated(steps, updates, weights, match.result(), match.mean_score_of_choices))
        self._finished_mark = mark
        if settings.clip != "none":
            yield from self._film(steps, match.env_spec)

    def _film(self, steps: int, env_spec: EnvSpec) -> Generator[None, None, None]:
        """Every clip starts from the same seed, so that they differ only by what was learned."""
        from stampede.evaluation.scenes import film_start

        settings = self._config.evaluation
        agent = self._frozen.network, steps
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"step-{steps:010d}.{settings.clip}")
            yield from film_start(agent, env_spec, self._task, settings, self._config.seed, path, _CLIP_STEPS)
            self._send(Filmed(path.name, path.read_bytes()))

    @property
    def settled(self) -> bool:
        return not (self._counters.control.finishing and self._has_work)

    def get_state(self) -> dict[str, Any]:
        return {"finished_mark": self._finished_mark}

    def set_state(self, state: dict[str, Any]) -> None:
        self._finished_mark = state["finished_mark"]

    def close(self) -> None:
        if self._work is not None:
            self._work.close()
