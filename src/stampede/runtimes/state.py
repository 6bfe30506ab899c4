"""What a run is, and what the workers of one machine share: weights, counters, buffers and queues."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stampede.algorithms import adviser, demonstration, lider, self_imitation
from stampede.algorithms.base import Algorithm
from stampede.algorithms.rollout import Rollout
from stampede.config.schema import Config, Replay
from stampede.envs.spec import EnvSpec
from stampede.envs.task import Task
from stampede.envs.vector import VectorEnv
from stampede.frames import FrameFormat, Frames
from stampede.kernels.atomics import observe, publish
from stampede.networks.spec import NetworkSpec
from stampede.optim.copies import SlowCopy
from stampede.optim.outbox import Outbox
from stampede.optim.parameters import SharedParameters
from stampede.replay.buffer import ReplayBuffer, frame_allowance
from stampede.replay.demos import DemoBuffer
from stampede.replay.episodes import EpisodeBuffer, EpisodeBuffers
from stampede.runtimes.base import Placement, Stream
from stampede.util.counters import Counters
from stampede.util.errors import InputError
from stampede.util.machine import gigabytes, usable_memory
from stampede.util.shared import Layout, SharedArrays

if TYPE_CHECKING:
    from stampede.networks.network import Network

_VECTORS_PER_WORKER = 4  # weights, gradients, a target network and an average
_SHARED_VECTORS = 7
_PROCESS_BYTES = 250 * 10**6  # Python, numba and perhaps torch, without what processes share

# A channel's counters, a cache line apart.
_ASKED = 0
_ANSWERED = 16
_VERSION = 17
_PRODUCED = 32
_TAKEN = 48


@dataclass(frozen=True)
class RunSpec:
    """What is the same on every machine."""

    config: Config
    task: Task
    env_spec: EnvSpec
    network_spec: NetworkSpec
    algorithm: type[Algorithm]
    algorithm_settings: Any
    slow_copies: list[SlowCopy]
    teacher: Network | None
    adviser: Network | None
    demos: DemoBuffer | None
    layout: FrameFormat  # its reference is the usual frame, from the start of the run
    bytes_per_frame: float  # packed, in random play
    first_env_state: np.ndarray  # from the start of the run; empty without a refresher
    first_step: int  # enters the seeds, so that fresh games after a resume are new ones

    def open(self, seeds: Sequence[np.random.SeedSequence]) -> VectorEnv:
        envs, env_spec = self.task.open(seeds, training=True, layout=self.layout)
        self.env_spec.check_matches(env_spec)
        return envs

    @property
    def steps_for_each_actor(self) -> float:
        """In this session. Only an exact budget limits them, and a queue holds only whole rollouts."""
        config = self.config
        if not config.has_exact_budget:
            return math.inf
        steps = ((config.steps or 0) - self.first_step) // config.actors
        return steps - steps % config.rollout if config.runtime == "batched" else steps

    @property
    def last_step(self) -> int | None:
        if not self.config.has_exact_budget:
            return self.config.steps
        return self.first_step + int(self.steps_for_each_actor) * self.config.actors

    def rollout_layout(self, actors: int) -> Layout:
        sizes = 2 * self.config.network.lstm, self.first_env_state.size
        return Rollout.layout(self.config.rollout, actors, self.layout, self.network_spec.distribution, *sizes)


class Channel:
    """The queues between a group of actors and their predictor and trainer, on the `batched` runtime.

    Every counter has one writer. A full queue makes actors wait; nothing is ever dropped.
    """

    def __init__(self, rollout: Layout, layout: FrameFormat, actions: int, capacity: int) -> None:
        """`capacity` counts the group's rollouts, the one being written included."""
        (_, *states), _ = rollout["states"]
        self.width = states[0]
        self.capacity = capacity
        self.layout = layout
        self._fields = {name: f"queued {name}" for name in rollout}
        self._mail = SharedArrays(
            {
                "counters": ((64,), np.int64),
                "frames": ((self.width * layout.stack * layout.reference.nbytes,), np.uint8),
                "spans": ((self.width, layout.stack, 2), np.int64),
                "states": (tuple(states), np.float32),
                "scores": ((self.width, actions), np.float32),
                "values": ((self.width,), np.float32),
                "next_states": (tuple(states), np.float32),
                # In the same piece of memory, because each piece takes two descriptors in every process.
                **{f"queued {name}": ((capacity, *shape), kind) for name, (shape, kind) in rollout.items()},
            }
        )

    def _read(self, counter: int) -> int:
        return observe(self._mail["counters"], counter)

    def _advance(self, counter: int) -> None:
        publish(self._mail["counters"], counter, self._read(counter) + 1)

    def ask(self, observations: Frames, states: np.ndarray) -> None:
        self.question()[0].put(0, observations)
        self._mail["states"][:] = states
        self._advance(_ASKED)

    @property
    def is_asking(self) -> bool:
        return self._read(_ASKED) > self._read(_ANSWERED)

    def question(self) -> tuple[Frames, np.ndarray]:
        return Frames(self.layout, self._mail["frames"], self._mail["spans"]), self._mail["states"]

    def answer(self, scores: np.ndarray, values: np.ndarray, states: np.ndarray, version: int) -> None:
        self._mail["scores"][:] = scores
        self._mail["values"][:] = values
        self._mail["next_states"][:] = states
        self._mail["counters"][_VERSION] = version
        self._advance(_ANSWERED)

    def reply(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        mail = self._mail
        return mail["scores"], mail["values"], mail["next_states"], int(mail["counters"][_VERSION])

    @property
    def pending(self) -> int:
        """Finished rollouts that no trainer has taken yet."""
        return self._read(_PRODUCED) - self._read(_TAKEN)

    def _slot(self, counter: int) -> dict[str, np.ndarray]:
        slot = self._read(counter) % self.capacity
        return {name: self._mail[key][slot] for name, key in self._fields.items()}

    def free_slot(self) -> dict[str, np.ndarray] | None:
        return self._slot(_PRODUCED) if self.pending < self.capacity else None

    def submit(self) -> None:
        self._advance(_PRODUCED)

    def oldest(self) -> dict[str, np.ndarray]:
        return self._slot(_TAKEN)

    def release(self) -> None:
        self._advance(_TAKEN)


@dataclass(frozen=True)
class SharedState:
    spec: RunSpec
    placement: Placement
    parameters: SharedParameters
    replay: ReplayBuffer | None
    past: EpisodeBuffers | None
    channels: list[Channel]
    counters: Counters
    first_actor: int = 0  # on a cluster, how many actors other hosts have numbered
    outbox: Outbox | None = None  # where gradients go, if a server applies them

    @property
    def buffers(self) -> dict[str, ReplayBuffer]:
        """By their names in a checkpoint."""
        return {"replay": self.replay} if self.replay else self.past.buffers if self.past else {}

    def seed(self, stream: Stream, index: int) -> np.random.SeedSequence:
        """`index` is an actor's or a worker's number on this machine."""
        key = self.spec.first_step, stream, self.first_actor + index
        return np.random.SeedSequence(self.spec.config.seed, spawn_key=key)


def allocate(spec: RunSpec, placement: Placement, weights: np.ndarray) -> SharedState:
    config = spec.config
    capacity = max(config.batched.queue // config.actors, 1) + 1 if placement.runtime.has_trainers else 1
    replay = past = None
    if not placement.runtime.is_remote:
        memory = _memory_left(spec, placement, capacity, weights.nbytes)
        if config.replay is not None:
            most = frame_allowance(config.replay, spec.bytes_per_frame, memory, "replay.capacity or replay.max_bytes")
            replay = ReplayBuffer(config.replay, config.actors, spec.layout, most)
        past = _episode_buffers(spec, memory)
    channels = [
        Channel(spec.rollout_layout(len(group)), spec.layout, spec.network_spec.actions, capacity)
        for group in (placement.groups if placement.runtime.has_trainers else [])
    ]
    has_target = any(each.name == "target" for each in spec.slow_copies)
    parameters = SharedParameters(weights, config.optimizer, has_target, len(placement.learners))
    counters = Counters(len(placement.workers), _metrics(spec, placement.runtime.has_trainers), spec.last_step)
    return SharedState(spec, placement, parameters, replay, past, channels, counters)


def _memory_left(spec: RunSpec, placement: Placement, queued_rollouts: int, weight_bytes: int) -> int:
    step_bytes = spec.layout.stack * spec.layout.reference.nbytes + spec.first_env_state.size
    # Learning copies a rollout, and the dense path turns its bytes into floats.
    needed = step_bytes * (spec.config.rollout + 1) * spec.config.actors * (queued_rollouts + 5)
    needed += weight_bytes * (_VECTORS_PER_WORKER * len(placement.workers) + _SHARED_VECTORS)
    needed += _PROCESS_BYTES * (1 + len(placement.workers) * placement.runtime.has_processes)
    usable = usable_memory()
    if needed > usable:
        raise InputError(
            f"Workers, rollouts and weights need {gigabytes(needed)} of memory, and {gigabytes(usable)} is free. "
            "Lower workers, actors, rollout or the network's size."
        )
    return usable - needed


def _episode_buffers(spec: RunSpec, memory: int) -> EpisodeBuffers | None:
    imitation = spec.config.imitation
    refresher = spec.config.refresher
    if imitation is None:
        return None
    settings = Replay(capacity=imitation.capacity, priority_exponent=self_imitation.PRIORITY_EXPONENT)
    most = frame_allowance(settings, spec.bytes_per_frame, memory // (3 if refresher else 1), "imitation.capacity")
    lanes = spec.config.actors + bool(refresher and refresher.one_buffer)
    entries = ReplayBuffer(settings, lanes, spec.layout, most)
    if refresher is None:
        return EpisodeBuffers(EpisodeBuffer(entries), None)
    env_state_layout = FrameFormat(spec.first_env_state.shape, 1, False, spec.first_env_state)
    env_states = ReplayBuffer(Replay(capacity=settings.capacity), lanes, env_state_layout, most)
    r = None if refresher.one_buffer else EpisodeBuffer(ReplayBuffer(settings, 1, spec.layout, most))
    return EpisodeBuffers(EpisodeBuffer(entries, env_states), r)


def _metrics(spec: RunSpec, has_trainers: bool) -> list[str]:
    config = spec.config
    optional = [
        (spec.algorithm.head == "q", ["chosen_q"]),
        (config.exploration.steps_per_reward, ["reward_count"]),
        (has_trainers, ["prediction_batch", "training_queue"]),
        (config.imitation, self_imitation.METRICS),
        (config.refresher and not config.refresher.one_buffer, self_imitation.METRICS_WITH_R),
        (config.refresher, lider.METRICS),
        (config.demos.path, demonstration.METRICS),
        (config.adviser.policy, adviser.METRICS),
    ]
    usual = [*spec.algorithm.metrics, "gradient_norm", "policy_lag", "epsilon", "sparse_share"]
    return usual + [name for is_used, names in optional if is_used for name in names]
