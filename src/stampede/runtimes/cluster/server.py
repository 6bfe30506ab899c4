"""The parameter server. It needs neither torch nor Ray, so a lost one is quickly replaced."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stampede.config.schedule import Horizon
from stampede.config.schema import Cluster, Optimizer
from stampede.kernels.simd import BLOCK
from stampede.optim.copies import SlowCopy, catch_up_share
from stampede.optim.step import fused_step, rates_at

Vectors = dict[str, np.ndarray]  # as `SharedParameters.state` gives them
_GAIN = 1.5  # a combined push is scaled by this ÷ the number of machines, and at most by 1


@dataclass(frozen=True)
class Rules:
    settings: Cluster
    optimizer: Optimizer
    horizon: Horizon
    slow_copies: list[SlowCopy]
    sums: bool  # whether the algorithm's loss is a sum over steps, rather than a mean


class Push(NamedTuple):
    host: int
    number: int  # grows with each of a host's pushes, and stays the same when one is sent again
    version: int  # the server's update count at the weights that it started from
    steps: int  # of the whole run
    count: int  # type: ignore[assignment]  # the updates or gradients that it holds; with 0 it only pulls
    vectors: Vectors  # "change" or "gradient", and now and then the optimiser's "mean" and "square"
    seconds: float = 0.0  # of the whole run, if its schedules follow them


class Reply(NamedTuple):
    weights: np.ndarray
    updates: int
    staleness: int
    was_applied: bool


class Copy(NamedTuple):
    """All that a server holds."""

    vectors: Vectors
    updates: int


def split(vectors: Vectors, shards: int) -> list[Vectors]:
    """Each shard's part of every vector. Counters go to all."""

    def part(name: str, vector: np.ndarray, shard: int) -> np.ndarray:
        begin, end = (len(vector) // BLOCK * edge // shards * BLOCK for edge in (shard, shard + 1))
        return vector if name.endswith("_number") else vector[begin:end]

    return [{name: part(name, vector, shard) for name, vector in vectors.items()} for shard in range(shards)]


def join(copies: Sequence[Copy]) -> Copy:
    vectors = {
        name: first if name.endswith("_number") else np.concatenate([copy.vectors[name] for copy in copies])
        for name, first in copies[0].vectors.items()
    }
    return Copy(vectors, copies[0].updates)


class Shard:
    """A slice of the weights, with its optimiser state. Its methods run one at a time, on one event loop."""

    def __init__(self, rules: Rules, copy: Copy) -> None:
        self._rules = rules
        self._updates = copy.updates
        self._vectors = {name: np.array(vector) for name, vector in copy.vectors.items()}
        self._last: dict[int, tuple[int, int, bool]] = {}  # by host: a push's number, staleness and fate
        self._hosts: set[int] = set()
        self._edition = -1
        self._scratch = np.empty_like(self._vectors["weights"])  # fresh memory costs more than the arithmetic
        self._round: dict[int, Push] = {}
        self._round_ended = asyncio.Event()

    async def copy(self) -> Copy:
        return Copy({name: vector.copy() for name, vector in self._vectors.items()}, self._updates)

    async def expect(self, hosts: set[int], edition: int) -> None:
        """Name the hosts that are at work. Calls may overtake each other, and the highest edition holds."""
        if edition > self._edition:
            self._hosts = hosts
            self._edition = edition
            self._end_round_if_whole()

    async def push(self, push: Push) -> Reply:
        """A push that has been seen before only gets its answer again."""
        if push.host not in self._last or push.number > self._last[push.host][0]:
            staleness = max(self._updates - push.version, 0)
            bound = self._rules.settings.max_staleness
            is_wanted = push.count > 0 and (bound is None or staleness <= bound)
            self._last[push.host] = push.number, staleness, is_wanted
            if is_wanted and self._rules.settings.mode == "sync":
                self._round[push.host] = push
                self._end_round_if_whole()
            elif is_wanted:
                self._apply([push])
        while push.host in self._round:
            await self._round_ended.wait()
        return Reply(self._vectors["weights"].copy(), self._updates, *self._last[push.host][1:])

    def _end_round_if_whole(self) -> None:
        if self._round and self._hosts <= self._round.keys():
            self._apply([self._round.pop(host) for host in sorted(self._round)])
            self._round_ended.set()
            self._round_ended = asyncio.Event()

    def _apply(self, pushes: list[Push]) -> None:
        rules = self._rules
        own = self._vectors
        steps = max(push.steps for push in pushes)
        if rules.settings.mode == "combined":
            (push,) = pushes
            # Machines that start from the same weights mend the same errors, so the plain sum would overshoot.
            share = min(_GAIN / max(len(self._hosts), 1), 1)
            own["weights"] += np.multiply(push.vectors["change"], np.float32(share), out=self._scratch)
            for name in push.vectors.keys() - {"change"}:
                own[name][:] = push.vectors[name]
            self._updates += push.count
        else:
            self._updates += 1
            gradient: Any = np.sum([push.vectors["gradient"] for push in pushes], 0)
            scale = 1.0 if rules.sums else 1 / sum(push.count for push in pushes)
            rates = rates_at(rules.optimizer, rules.horizon.position(steps, max(push.seconds for push in pushes)))
            vectors = own["weights"], own["weights"][:0], gradient, own["mean"], own["square"]
            fused_step(
                rules.optimizer, *vectors, scale, rates, self._updates, np.ones(len(gradient) // BLOCK, np.bool_)
            )
        for slow_copy in rules.slow_copies:
            self._move(slow_copy, slow_copy.number(steps, self._updates))

    def _move(self, slow_copy: SlowCopy, due: int) -> None:
        copy = self._vectors[slow_copy.name]
        number = self._vectors[f"{slow_copy.name}_number"]
        if due > number[0]:
            share = catch_up_share(slow_copy, number[0], due)
            gap = np.subtract(self._vectors["weights"], copy, out=self._scratch)
            copy += np.multiply(gap, np.float32(share), out=gap)
            number[0] = due
