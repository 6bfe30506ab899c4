"""What a runtime is: it says what it supports, places the roles, and starts the workers."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from stampede.config.schema import Config
from stampede.runtimes.processes import ProcessGroup
from stampede.runtimes.worker import WorkerGroup
from stampede.util.errors import InputError
from stampede.util.machine import usable_cores

_WITH_KERNELS = "actor-critic", "async-q", "dqn", "sarsa", "shuffled"  # algorithms that need no autograd

# Gives the workers once the run's `SharedState` exists. It also takes a function that shows notices.
Launch = Callable[[Any, Callable[[str], None]], WorkerGroup]


class Stream(IntEnum):
    GAMES = 0
    ACTING = 1
    LEARNING = 2
    EVALUATION = 3
    IMITATION = 4
    REFRESHING = 5
    DEMONSTRATING = 6


@dataclass
class WorkerRoles:
    """One process. A group is a set of actors that step together."""

    group: int | None = None
    predicts_for: list[int] = field(default_factory=list)
    trains_on: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Placement:
    runtime: "Runtime"
    groups: list[range]  # the actors of each
    workers: list[WorkerRoles]

    @property
    def learners(self) -> list[int]:
        return [number for number, worker in enumerate(self.workers) if worker.trains_on]


def needs_torch(config: Config) -> bool:
    """It must be true of a run that draws from torch's generator, which is seeded only if it has been loaded."""
    network = config.network
    name = config.algorithm["name"]
    has_own_code = config.atari is None or config.wrappers or network.module or name not in _WITH_KERNELS
    has_other_layers = network.lstm or network.layer_norm or network.trunk == "mlp" or network.path == "dense"
    has_other_inputs = config.atari and (config.atari.observation != "screen" or config.atari.preprocessing == "diff80")
    has_other_losses = config.imitation or (config.demos.path and name != "dqn")
    has_modules = config.adviser.policy or config.transfer.frozen != "none" or config.device != "cpu"
    return any([has_own_code, has_other_layers, has_other_inputs, has_other_losses, has_modules])


def preloads(config: Config) -> list[str]:
    """What a worker imports while it waits for its job."""
    return ["stampede.runtimes.roles", *["stampede.networks.building"] * needs_torch(config)]


def split(actors: int, groups: int) -> list[range]:
    return [range(actors * group // groups, actors * (group + 1) // groups) for group in range(groups)]


class Runtime:
    """The `hogwild` runtime, whose processes each act and learn on shared weights. The others extend it."""

    has_trainers = False  # queues join actors to separate predictors and trainers
    has_processes = True
    is_remote = False  # other machines act and learn, and keep the games and buffers

    @property
    def can_use_gpu(self) -> bool:
        """One process must do all of the learning."""
        return self.has_trainers or not self.has_processes

    def usual_workers(self) -> int:
        return usable_cores()

    def check(self, config: Config) -> None:
        if config.workers == 0 and not self.is_remote:
            raise InputError("The setting 'workers' cannot be 0, except on a cluster.")
        if config.workers > 1 and not self.has_processes:
            raise InputError("The local runtime is one process. For more workers, add --runtime hogwild.")
        if config.device in ("cuda", "mps") and not self.can_use_gpu:
            raise InputError(
                f"Workers cannot share the device '{config.device}'. Add --runtime batched, or --runtime local."
            )

    def place(self, config: Config) -> Placement:
        count = min(config.workers, config.actors)
        return Placement(self, split(config.actors, count), [WorkerRoles(group, [], [group]) for group in range(count)])

    def describe(self, config: Config) -> str:
        workers = len(self.place(config).workers)
        actors = f"{config.actors} actor{'s' * (config.actors > 1)}"
        return f"{actors} in {workers} {config.runtime} worker{'s' * (workers > 1)} on {config.device}"

    def launch(self, config: Config, address: str | None, cleanup: contextlib.ExitStack) -> Launch:
        """This comes before torch is imported, so that workers load their libraries while the run is assembled."""
        group = ProcessGroup(len(self.place(config).workers), preloads(config))
        cleanup.callback(group.close)
        return lambda shared, note: group
