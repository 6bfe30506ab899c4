"""Keeps the parameter server alive, and a recent copy of it with the supervisor."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import ray

from stampede.optim.parameters import SharedParameters
from stampede.runtimes.cluster.exchange import Server
from stampede.runtimes.cluster.nodes import Node
from stampede.runtimes.cluster.server import Copy, Rules, Shard, join, split
from stampede.util.errors import TrainingError

_COPY_SECONDS = 2.0
_COPY_BYTES_PER_SECOND = 5e6
_MOST_FAILURES = 3


class ServerMonitor:
    """`parameters` and `updates` are the copy. Checkpoints store it, and a lost server starts again from it."""

    def __init__(
        self,
        rules: Rules,
        parameters: SharedParameters,
        updates: int,
        nodes: Callable[[], list[Node]],
        note: Callable[[str], None],
    ) -> None:
        self.parameters = parameters
        self.updates = updates
        self.bytes_copied = 0
        self._rules = rules
        self._nodes = nodes
        self._note = note
        self._size = sum(vector.nbytes for vector in parameters.get_state().values())
        self._hosts: set[int] = set()
        self._failures = self._edition = 0
        self.server = self._start(0)

    def _start(self, generation: int) -> Server:
        parts = split(self.parameters.get_state(), self._rules.settings.shards)
        shards = [
            ray.remote(Shard).options(**node.options(0)).remote(self._rules, Copy(part, self.updates))
            for part, node in zip(parts, itertools.cycle(self._nodes()))
        ]
        for shard in shards:
            shard.expect.remote(self._hosts, self._edition)  # type: ignore[attr-defined]
        self._asked: list[Any] = []
        self._asked_at = self.copied_at = time.monotonic()
        return Server(generation, shards)

    def expect(self, hosts: set[int]) -> None:
        if hosts != self._hosts:
            self._hosts = hosts
            self._edition += 1
            for shard in self.server.shards:
                shard.expect.remote(hosts, self._edition)

    def tend(self, is_urgent: bool = False) -> None:
        """Ask for a copy when one is due, take it when it has come, and replace a server that sends none."""
        now = time.monotonic()
        if not self._asked:
            if not is_urgent and now - self._asked_at < max(_COPY_SECONDS, self._size / _COPY_BYTES_PER_SECOND):
                return
            self._asked = [shard.copy.remote() for shard in self.server.shards]
            self._asked_at = now
        _, missing = ray.wait(self._asked, num_returns=len(self._asked), timeout=0)
        try:
            if missing and now - self._asked_at < self._rules.settings.timeout:
                return
            copy = join(ray.get(self._asked, timeout=1))
        except ray.exceptions.RayError as error:
            self._replace(error)
        else:
            self.parameters.set_state(copy.vectors)
            self.updates = copy.updates
            self.copied_at = self._asked_at
            self._asked = []
            self._failures = 0
            self.bytes_copied += self._size

    def _replace(self, error: Exception) -> None:
        self._failures += 1
        if self._failures >= _MOST_FAILURES:
            raise TrainingError(f"The parameter server was lost {self._failures} times in a row: {error}")
        age = time.monotonic() - self.copied_at
        generation = self.server.generation + 1
        self.close()
        self.server = self._start(generation)
        self._note(f"The parameter server was lost. It goes on from update {self.updates:,}, {age:.0f} s ago.")

    def close(self) -> None:
        for shard in self.server.shards:
            ray.kill(shard)
