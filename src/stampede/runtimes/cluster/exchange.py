"""A host's side of the traffic with the server."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import ray

from stampede.config.schema import Cluster
from stampede.optim.outbox import NAP_SECONDS, Outbox
from stampede.optim.parameters import SharedParameters
from stampede.runtimes.cluster.server import Push, Reply, Vectors, join, split
from stampede.util.counters import Counters

_RETRY_SECONDS = 0.25
_MOMENTS_SECONDS = 5.0


class Server(NamedTuple):
    generation: int  # how many have been lost before it
    shards: list[Any]


class _ServerReplacedError(Exception):
    pass


class Exchange(ABC):
    """Runs in a thread of its own, beside the workers. Other threads set `server` and `machines`."""

    def __init__(
        self, host: int, server: Server, settings: Cluster, shared: SharedParameters, counters: Counters
    ) -> None:
        self.server = server
        self.machines = 1
        self.generation = self.version = -1  # the server that the weights came from, and its update count
        self.traffic: Counter[str] = Counter()
        self.waiting_since: float | None = None
        self._host = host
        self._settings = settings
        self._shared = shared
        self._counters = counters
        self._number = 0
        shared.use_all()

    def turn(self, is_last: bool = False) -> None:
        """Push whatever is due, or nap. The last turn pushes all that is left."""
        try:
            if self.generation != self.server.generation:
                self._start_over()
            else:
                self._turn(is_last)
        except _ServerReplacedError:
            pass

    @abstractmethod
    def _turn(self, is_last: bool) -> None: ...

    def _start_over(self) -> None:
        server = self.server
        copy = join(self._call(server, lambda: [shard.copy.remote() for shard in server.shards]))
        self._shared.set_state(copy.vectors)
        self._adopt(copy.vectors["weights"], copy.updates)
        self.generation = server.generation

    def _adopt(self, weights: np.ndarray, updates: int) -> None:
        """The shared weights have just been set to the server's."""
        self.version = updates
        self._counters.set_elsewhere(updates=updates - self._counters.own_updates)

    def _push(self, version: int, count: int, vectors: Vectors) -> Reply:
        server = self.server
        self._number += 1
        if server.generation != self.generation:
            raise _ServerReplacedError
        parts = split(vectors, len(server.shards))
        steps = self._counters.steps
        seconds = self._counters.control.seconds
        pushes = [Push(self._host, self._number, version, steps, count, part, seconds) for part in parts]
        replies: list[Reply] = self._call(
            server, lambda: [shard.push.remote(push) for shard, push in zip(server.shards, pushes, strict=True)]
        )
        reply = replies[0]
        if len(replies) > 1:
            reply = reply._replace(weights=np.concatenate([each.weights for each in replies]))
        self.traffic["bytes"] += reply.weights.nbytes + sum(vector.nbytes for vector in vectors.values())
        if count:
            self.traffic["pushes" if reply.was_applied else "dropped"] += 1
            self.traffic["staleness"] += reply.staleness * reply.was_applied
        return reply

    def _call(self, server: Server, send: Callable[[], list[Any]]) -> list[Any]:
        """A call that is reported as failed may have run, so it is sent again as it was: the server knows repeats."""
        self.waiting_since = time.monotonic()
        references = send()
        while self.server.generation == server.generation:
            try:
                answers: list[Any] = ray.get(references, timeout=_RETRY_SECONDS)
            except ray.exceptions.GetTimeoutError:
                continue
            except ray.exceptions.RayError as error:
                if is_a_bug(error):
                    raise
                time.sleep(_RETRY_SECONDS)
                references = send()
            else:
                self.waiting_since = None
                return answers
        raise _ServerReplacedError


def is_a_bug(error: Exception) -> bool:
    """Whether our own code raised it, rather than Ray on losing a process, a machine or a message."""
    return isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error.cause, ray.exceptions.RayError)


class ChangeExchange(Exchange):
    """Workers update the machine's weights as under Hogwild, and never wait. A push is the change since the last."""

    _answered_at = _moments_at = -np.inf

    def _adopt(self, weights: np.ndarray, updates: int) -> None:
        super()._adopt(weights, updates)
        self._base = weights
        self._pushed = self._counters.own_updates

    def _turn(self, is_last: bool) -> None:
        made = self._counters.own_updates
        now = time.monotonic()
        count = made - self._pushed
        bound = self._settings.max_staleness
        # Each other machine's next push is the staler for every update in this one.
        is_crowding = bound is not None and 2 * count * (self.machines - 1) > bound
        if not (is_last or is_crowding or now - self._answered_at >= self._settings.interval):
            time.sleep(min(self._settings.interval / 4, 0.02))
            return
        sent = self._shared["weights"].copy()
        vectors = {"change": sent - self._base} if count else {}
        # Checkpoints and machines that join need the optimiser's state, but not a fresh one.
        if count and (is_last or now - self._moments_at >= _MOMENTS_SECONDS):
            vectors |= {name: self._shared[name].copy() for name in ("mean", "square")}
            self._moments_at = now
        reply = self._push(self.version, count, vectors)
        # What the workers have learned meanwhile stays, and goes with the next push.
        self._shared["weights"][:] += np.subtract(reply.weights, sent, out=sent)
        self._base = reply.weights
        self._pushed = made
        self.version = reply.updates
        self._counters.set_elsewhere(updates=reply.updates - made)
        self._answered_at = time.monotonic()


class GradientExchange(Exchange):
    """A push is the sum of the gradients that are waiting: in `sync` mode, one from every worker."""

    def __init__(self, outbox: Outbox, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._outbox = outbox

    def _turn(self, is_last: bool) -> None:
        outbox = self._outbox
        posted = [worker for worker in range(outbox.workers) if outbox.is_full(worker)]
        # Once the run is stopping, some workers have no gradient to come.
        if len(posted) < (outbox.workers if self._settings.mode == "sync" and not self._counters.control.hold else 1):
            time.sleep(NAP_SECONDS)
            return
        gradient, version = outbox.collect(posted)
        try:
            reply = self._push(version, len(posted), {"gradient": gradient})
            self._shared["weights"][:] = reply.weights
            self._adopt(reply.weights, reply.updates)
        finally:
            for worker in posted:
                outbox.answer(worker)
