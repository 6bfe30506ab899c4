"""A host is the Ray actor that runs one machine's workers, and speaks for them to the server and the supervisor."""

import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stampede.config.schema import Cluster
from stampede.runtimes.cluster.exchange import ChangeExchange, Exchange, GradientExchange, Server
from stampede.runtimes.processes import ProcessGroup, WorkerLostError
from stampede.runtimes.roles import job_for
from stampede.runtimes.state import SharedState
from stampede.runtimes.worker import Ready
from stampede.util.errors import DivergenceError, InputError, TrainingError

# Workers that have lost touch pause, rather than outrun the budget or drift away from the others.
_OUT_OF_TOUCH_SECONDS = 3.0


class HostSlot(NamedTuple):
    """A host's part in the run."""

    number: int
    workers: int
    first_actor: int
    actors: int


class HostSpec(NamedTuple):
    """The same for every host."""

    settings: Cluster
    search_path: list[str]  # the supervisor's, for the user's own modules
    preloads: list[str]  # for its workers
    allocator: bytes  # a pickled function from a `HostSlot` to an `SharedState`


class Orders(NamedTuple):
    steps_elsewhere: int
    step_limit: int | None  # of the run's steps, as this host counts them
    machines: int
    messages_received: int
    stop: bool
    server: Server | None  # if it has been replaced
    seconds: float = 0.0  # of the whole run, if its schedules follow them


class Report(NamedTuple):
    """All counts are totals since the host started."""

    steps: int = 0
    sums: np.ndarray | float = 0.0
    traffic: dict[str, int] = {}  # noqa: RUF012
    generation: int = -1
    updates: int = 0
    messages: list[Any] = []  # noqa: RUF012
    is_ready: bool = False
    is_done: bool = False
    failure: TrainingError | None = None


class Host:
    def __init__(self, spec: HostSpec, slot: HostSlot, server: Server) -> None:
        self._spec = spec
        self._slot = slot
        self._server = server
        self._orders = Orders(0, 0, 1, 0, False, None)
        self._ordered_at = time.monotonic()
        self._exchange: Exchange | None = None
        self._messages: list[Any] = []
        self._forgotten = self._ready_workers = 0
        self._has_settled = self._is_done = False
        self._failure: TrainingError | None = None
        self._in_thread(self._run_workers)

    def report(self, orders: Orders) -> Report:
        self._orders = orders
        self._ordered_at = time.monotonic()
        self._server = orders.server or self._server
        del self._messages[: orders.messages_received - self._forgotten]
        self._forgotten = orders.messages_received
        exchange = self._exchange
        is_done = self._is_done
        if exchange is None:
            return Report(messages=self._messages[:], failure=self._failure)
        exchange.server = self._server
        exchange.machines = orders.machines
        self._obey()
        is_ready = self._ready_workers == self._slot.workers and exchange.generation >= 0
        counts = self._counters.own_steps, self._counters.metrics.sums(), dict(exchange.traffic)
        return Report(
            *counts, exchange.generation, exchange.version, self._messages[:], is_ready, is_done, self._failure
        )

    def _obey(self) -> None:
        assert self._exchange is not None
        orders = self._orders
        now = time.monotonic()
        is_in_touch = now - min(self._ordered_at, self._exchange.waiting_since or now) < _OUT_OF_TOUCH_SECONDS
        self._counters.set_elsewhere(steps=orders.steps_elsewhere)
        self._counters.control.set_seconds(orders.seconds)
        self._counters.control.set_budget(orders.step_limit if is_in_touch else 0)

    def _in_thread(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except (WorkerLostError, DivergenceError) as error:
                self._failure = error
            except (InputError, TrainingError) as error:
                self._failure = TrainingError(str(error))
            except BaseException:
                self._failure = TrainingError(traceback.format_exc().rstrip())

        threading.Thread(target=guarded, daemon=True).start()

    def _run_workers(self) -> None:
        sys.path += [folder for folder in self._spec.search_path if folder not in sys.path]
        group = ProcessGroup(self._slot.workers, self._spec.preloads)
        try:
            shared = self._allocate()
            self._counters = shared.counters
            self._counters.control.set_budget(0)
            common = self._slot.number, self._server, self._spec.settings, shared.parameters, self._counters
            self._exchange = GradientExchange(shared.outbox, *common) if shared.outbox else ChangeExchange(*common)
            self._in_thread(self._run_exchange)
            group.start(job_for(shared), None, self._receive)
            while not self._orders.stop:
                group.advance()
                self._obey()
            group.hold(finishing=lambda: False)
            self._has_settled = True
        finally:
            group.close()

    def _allocate(self) -> SharedState:
        try:
            allocator: Callable[[HostSlot], SharedState] = pickle.loads(self._spec.allocator)
        except ImportError as error:
            raise InputError(f"{error}. Install the run's own code on every machine.") from None
        return allocator(self._slot)

    def _run_exchange(self) -> None:
        assert self._exchange is not None
        while not self._has_settled:
            self._exchange.turn()
        self._exchange.turn(is_last=True)
        self._is_done = True

    def _receive(self, message: Any) -> None:
        if isinstance(message, Ready):
            self._ready_workers += 1
        else:
            self._messages.append(message)
