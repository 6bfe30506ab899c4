"""Supervised worker processes, for `hogwild` and `batched`: what runs inside each, and the group that watches them."""

import contextlib
import functools
import gc
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import numpy as np

from stampede.runtimes.worker import Job, Notice, Send, Worker, WorkerGroup
from stampede.util import handover
from stampede.util.errors import DivergenceError, InputError, TrainingError, describe_exit, describe_os_error
from stampede.util.progress import COMPILING
from stampede.util.spawn import exit_with_parent, spawn, wait_for_any

REPORT = "report"
EXIT = "exit"

_SHORTEST_NAP = 2e-5
_LONGEST_NAP = 2e-3
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2.0
_START_SECONDS = 600.0  # a worker that has not begun may be compiling, or waiting for a slow disk


class Settled(NamedTuple):
    """The worker has reached the barrier."""


class State(NamedTuple):
    roles: list[dict[str, Any]]


class Failed(NamedTuple):
    error: TrainingError


def _explained(error: BaseException, number: int) -> TrainingError:
    """The user's own kind of exception might not unpickle in the supervisor."""
    if isinstance(error, InputError | TrainingError):
        return (DivergenceError if isinstance(error, DivergenceError) else TrainingError)(str(error))
    if isinstance(error, SystemExit):
        return TrainingError(describe_exit(error))
    return TrainingError(f"Worker {number} failed:\n{traceback.format_exc().rstrip()}")


def serve(connection: Any, number: int, preloads: list[str]) -> NoReturn:
    # Terminals and schedulers signal the whole process group, but only the supervisor should react.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    exit_with_parent()
    os.dup2(2, 1)  # an environment that prints must not garble the command's result
    try:
        # Imports make millions of objects that never die, and looking them over is slow.
        gc.disable()
        for name in preloads:
            import_module(name)
        gc.freeze()
        gc.enable()
        from stampede.kernels.compiler import on_first_compilation

        with on_first_compilation(lambda: connection.send(Notice(COMPILING))):
            job, state = handover.receive(connection)
            _work(Worker(job, number, connection.send, state), connection)
    except BaseException as error:
        try:
            connection.send(Failed(_explained(error, number)))
        finally:
            os._exit(1)
    os._exit(0)  # unloading torch takes a second, and nothing needs it


def _work(worker: Worker, connection: Any) -> None:
    # A worker that began alone would train without the target copies and other work that its peers do.
    while not worker.counters.control.hold:
        worker.counters.beat()
        if worker.counters.pulses().all():
            break
        time.sleep(_LONGEST_NAP)
    answered_hold = 0
    nap = _SHORTEST_NAP
    while True:
        worked = worker.round()
        hold = worker.counters.control.hold
        if hold and hold != answered_hold and worker.settled:
            answered_hold = hold
            connection.send(Settled())
        if worked:
            nap = _SHORTEST_NAP
        elif hold and connection.poll():
            if connection.recv() == EXIT:
                worker.close()
                return
            connection.send(State(worker.drained_state()))
        else:
            time.sleep(nap)
            nap = min(nap * 1.2, _LONGEST_NAP)


class WorkerLostError(TrainingError):
    """A worker died or hung, as opposed to raising an error."""


class ProcessGroup(WorkerGroup):
    def __init__(self, workers: int, preloads: list[str]) -> None:
        """Workers start at once and import the `preloads`, while the caller gets the job ready."""
        self._processes: list[Any] = []
        self._connections: list[Any] = []
        self._holds = 0
        self._is_held = False
        self._replies: dict[int, Any] = {}
        try:
            for number in range(workers):
                process, connection = spawn(serve, number, preloads)
                self._processes.append(process)
                self._connections.append(connection)
        except BaseException:
            self.close()
            raise

    def start(self, job: Job, states: list[Any] | None, receive: Send) -> None:
        self._job = job
        self._receive = receive
        self._pulses = job.counters.pulses()
        self._silences = np.zeros(len(self._processes))
        for number, connection in enumerate(self._connections):
            with self._sending_to(number):
                value = job, states[number] if states else None
                handover.send(connection, value, functools.partial(self._await_receipt, number))
        self._checked_at = time.monotonic()

    @contextlib.contextmanager
    def _sending_to(self, number: int) -> Iterator[None]:
        try:
            yield
        except ConnectionError:
            while self._connections[number].poll(_GRACE_SECONDS):  # its last words, and then its death
                self._handle(number, self._hear(number))
            self._explain_death(number)
        except OSError as error:
            raise TrainingError(f"Cannot send worker {number} its work: {describe_os_error(error)}.") from error

    def _await_receipt(self, number: int) -> None:
        while self._connections[number].poll(_START_SECONDS):
            if isinstance(message := self._hear(number), handover.Received):
                return
            self._handle(number, message)
        raise WorkerLostError(f"Worker {number} has not started in {_START_SECONDS:.0f} s, and seems to hang.")

    def advance(self) -> None:
        self._is_held = False
        ready = wait_for_any([*self._connections, *(process.sentinel for process in self._processes)], _POLL_SECONDS)
        for number, connection in enumerate(self._connections):
            # A worker's last words come before its death is reported.
            if connection in ready or (self._processes[number].sentinel in ready and connection.poll()):
                self._handle(number, self._hear(number))
            elif self._processes[number].sentinel in ready:
                self._explain_death(number)
        self._check_pulses()

    def _hear(self, number: int) -> Any:
        try:
            return self._connections[number].recv()
        except (EOFError, OSError):
            self._explain_death(number)

    def _handle(self, number: int, message: Any) -> None:
        if isinstance(message, Failed):
            raise message.error
        if isinstance(message, Settled | State):
            self._replies[number] = message
        else:
            self._receive(message)

    def _explain_death(self, number: int) -> NoReturn:
        self._processes[number].join(_GRACE_SECONDS)
        code = self._processes[number].exitcode
        cause = f"exited with status {code}"
        if code is not None and code < 0:
            cause = f"was killed by {signal.Signals(-code).name}"
            cause += ", perhaps because memory ran out" if code == -9 else ""
        raise WorkerLostError(f"Worker {number} {cause}.") from None

    def _check_pulses(self) -> None:
        """Only time that the supervisor itself saw pass counts, so a laptop's sleep is no hang."""
        now = time.monotonic()
        pulses = self._job.counters.pulses()
        self._silences = np.where(pulses == self._pulses, self._silences + min(now - self._checked_at, 1.0), 0)
        self._checked_at = now
        self._pulses = pulses
        hung = np.flatnonzero(self._silences > self._job.patience + np.where(pulses == 0, _START_SECONDS, 0))
        if len(hung):
            raise WorkerLostError(
                f"Worker {hung[0]} has done nothing for {self._silences[hung[0]]:.0f} s and seems to hang. "
                "If its steps are meant to be that slow, raise the setting 'patience'."
            )

    def hold(self, finishing: Callable[[], bool]) -> list[Any]:
        self._holds += 1
        self._await_replies(finishing)
        self._command(REPORT)
        states = [state.roles for state in self._await_replies(finishing)]
        self._is_held = True
        return states

    def _await_replies(self, finishing: Callable[[], bool]) -> list[Any]:
        self._replies = {}
        while len(self._replies) < len(self._processes):
            self._job.counters.control.set_hold(self._holds, finishing())
            self.advance()
        return [self._replies[number] for number in range(len(self._processes))]

    def _command(self, command: str) -> None:
        for number, connection in enumerate(self._connections):
            with self._sending_to(number):
                connection.send(command)

    def abandon(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()

    def close(self) -> None:
        if self._is_held:
            for connection in self._connections:
                with contextlib.suppress(ConnectionError):  # it has ended already
                    connection.send(EXIT)
            deadline = time.monotonic() + _GRACE_SECONDS
            for process in self._processes:
                process.join(max(deadline - time.monotonic(), 0))
        self.abandon()
        for connection in self._connections:
            connection.close()
