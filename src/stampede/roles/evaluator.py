"""Periodic evaluation beside training."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from stampede.reports.match import Match
from stampede.roles.messages import Evaluated
from stampede.runtimes.parameters import FlatWeights, SharedParameters
from stampede.runtimes.tally import Tally
from stampede.runtimes.worker import Role, Send
from stampede.settings.config import Config

_LONGEST_TURN_SECONDS = 0.5


class Evaluator(Role):
    """Plays fresh games with a frozen copy of the weights. It counts no steps and stores nothing.

    While it plays it takes half of its process's time. If training passes several marks meanwhile,
    only the latest is evaluated.
    """

    def __init__(
        self,
        frozen: FlatWeights,
        new_match: Callable[[int], Match],
        shared: SharedParameters,
        config: Config,
        tally: Tally,
        send: Send,
    ) -> None:
        self._frozen, self._new_match, self._shared = frozen, new_match, shared
        self._config, self._tally, self._send = config, tally, send
        self._match: Match | None = None
        self._finished_mark = self._latest_mark()
        self._idle_since = time.monotonic()

    def _latest_mark(self) -> int:
        return max(self._tally.steps - self._config.warmup, 0) // self._config.evaluation.every

    @property
    def _has_work(self) -> bool:
        return self._match is not None or self._latest_mark() > self._finished_mark

    def turn(self) -> bool:
        if (self._tally.hold and not self._tally.finishing) or not self._has_work:
            self._idle_since = time.monotonic()
            return False
        if self._match is None:
            self._mark, self._taken_at = self._latest_mark(), (self._tally.steps, self._tally.updates)
            self._frozen.load(self._shared.acting)
            self._match = self._new_match(self._mark)
        match, now = self._match, time.monotonic()
        deadline = now + min(now - self._idle_since, _LONGEST_TURN_SECONDS)
        while match.advance() and time.monotonic() < deadline:
            pass
        if match.is_over:
            weights = np.array(self._frozen.weights.numpy())
            self._send(Evaluated(*self._taken_at, weights, match.result(), match.mean_score_of_choices))
            self._finished_mark = self._mark
            self.close()
        self._idle_since = time.monotonic()
        return True

    @property
    def settled(self) -> bool:
        return not (self._tally.finishing and self._has_work)

    def state(self) -> dict[str, Any]:
        return {"finished_mark": self._finished_mark}

    def load_state(self, state: dict[str, Any]) -> None:
        self._finished_mark = state["finished_mark"]

    def close(self) -> None:
        if self._match is not None:
            self._match.close()
            self._match = None
