"""A worker gives each of its roles a turn, round after round."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stampede.util.counters import Counters
from stampede.util.errors import InputError


class Games(NamedTuple):
    games: list[Any]


class Evaluated(NamedTuple):
    steps: int  # when the weights were taken
    updates: int
    weights: np.ndarray
    evaluation: Any
    mean_score_of_choices: float


class Filmed(NamedTuple):
    name: str
    content: bytes


class Notice(NamedTuple):
    text: str


Send = Callable[[Any], None]  # passes a message to the supervisor


@dataclass(frozen=True)
class Job:
    counters: Counters
    make_roles: Callable[[int, Send], list[Any]]  # for the worker of that number
    patience: float


class Ready(NamedTuple):
    """A worker is about to take its first turn."""


class Worker:
    def __init__(self, job: Job, number: int, send: Send, state: list[dict[str, Any]] | None) -> None:
        self.counters = job.counters
        self.counters.assign(number)
        self.roles = job.make_roles(number, send)
        if state is not None:
            try:
                states = {each["role"]: each for each in state}
                for role in self.roles:
                    role.set_state(states[role.name])
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
                cause = f"{type(error).__name__}: {str(error)[:200]}"
                raise InputError(f"The checkpoint is damaged, or was made with other code ({cause}).") from error
        send(Ready())

    def round(self) -> bool:
        self.counters.beat()
        return any([role.turn() for role in self.roles])

    @property
    def settled(self) -> bool:
        return all(role.settled for role in self.roles)

    def drained_state(self) -> list[dict[str, Any]]:
        """Once every worker has settled: finish what is queued, and describe each role."""
        while self.round():
            pass
        return [{"role": role.name, **role.get_state()} for role in self.roles]

    def close(self) -> None:
        for role in self.roles:
            role.close()


class WorkerGroup(ABC):
    """The workers of a run, as its supervisor sees them."""

    columns: tuple[str, ...] = ()  # of `scalars`
    actors = 0  # if the runtime starts more than the config names

    @abstractmethod
    def start(self, job: Job, states: list[Any] | None, receive: Send) -> None: ...

    @abstractmethod
    def advance(self) -> None:
        """Let the work go on for a moment, passing messages to `receive`. Raise if a worker failed."""

    @abstractmethod
    def hold(self, finishing: Callable[[], bool]) -> list[Any]:
        """Stop all workers between rollouts and return their states. `control.set_hold(0)` lets them go on.

        While `finishing()` is true, pending evaluations are played to the end.
        """

    def pause(self) -> list[Any]:
        """`hold`, for a checkpoint after which the run goes on."""
        return self.hold(finishing=lambda: False)

    def abandon(self) -> None:  # noqa: B027
        """After a failure: stop whatever still writes to the weights and buffers, so that they can be saved."""

    def scalars(self) -> dict[str, float | None]:
        """The runtime's own metrics since it was last asked."""
        return {}

    @abstractmethod
    def close(self) -> None: ...
