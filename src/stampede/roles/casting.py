"""Builds each worker's roles, inside its process."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stampede.algorithms.base import Algorithm, Context
from stampede.algorithms.exploration import Explorer
from stampede.algorithms.rollout import Rollout
from stampede.demos.lessons import Lessons
from stampede.envs.task import Interface, Task
from stampede.networks.actions import select_actions
from stampede.networks.blueprint import Blueprint
from stampede.networks.network import Network
from stampede.networks.transfer import layers_up_to
from stampede.replay.buffer import ReplayBuffer
from stampede.replay.episodes import Past
from stampede.roles.actors import Act, Actors
from stampede.roles.adviser import Adviser
from stampede.roles.batched import Predictor, QueuedActors, Trainer
from stampede.roles.companions import companions
from stampede.roles.evaluator import Evaluator
from stampede.roles.learning import ActorLearner
from stampede.roles.placement import Placement
from stampede.roles.streams import Stream
from stampede.runtimes.channel import Channel
from stampede.runtimes.cluster.outbox import Outbox, PushingLearner
from stampede.runtimes.learner import DeviceLearner, Learner
from stampede.runtimes.parameters import FlatWeights, SharedParameters, frozen
from stampede.runtimes.tally import Tally
from stampede.runtimes.trail import Trail
from stampede.runtimes.worker import Role, Send
from stampede.settings.config import Config
from stampede.shared import Layout


@dataclass(frozen=True)
class Guides:
    """What a run takes from files."""

    teacher: Network | None
    adviser: Network | None
    lessons: Lessons | None


@dataclass(frozen=True)
class Plan:
    """What is the same on every machine."""

    config: Config
    task: Task
    interface: Interface
    blueprint: Blueprint
    algorithm: type[Algorithm]
    algorithm_settings: Any
    trails: list[Trail]
    guides: Guides
    reference: np.ndarray  # the usual frame, from the start of the run
    first_bookmark: np.ndarray  # likewise; empty without a refresher
    first_step: int  # enters the seeds, so that fresh games after a resume are new ones

    def rollout_layout(self, actors: int) -> Layout:
        config, encoding = self.config, self.interface.encoding
        return Rollout.layout(
            config.rollout, actors, encoding.shape, encoding.dtype, 2 * config.network.lstm, self.first_bookmark.size
        )


@dataclass(frozen=True)
class Casting(Plan):
    """A plan, with what the workers of one machine share."""

    placement: Placement
    parameters: SharedParameters
    replay: ReplayBuffer | None
    past: Past | None
    channels: list[Channel]
    tally: Tally
    first_actor: int = 0  # on a cluster, how many actors other hosts have numbered
    outbox: Outbox | None = None  # where gradients go, if a server applies them

    @property
    def buffers(self) -> dict[str, ReplayBuffer]:
        """By their names in a checkpoint."""
        return {"replay": self.replay} if self.replay else self.past.buffers if self.past else {}

    def __call__(self, number: int, send: Send) -> list[Role]:
        torch.set_num_threads(1)
        config, seat = self.config, self.placement.seats[number]
        select_actions(np.zeros((1, 1), np.float32), False, np.zeros(1), np.random.default_rng(0))  # loads its kernel
        roles: list[Role] = []
        if config.runtime in ("local", "hogwild"):
            learner = self._learner(seat.trains_on)
            algorithm = self._algorithm(learner, number)
            actors = self._actors(number, algorithm.act, algorithm.random, send)
            layout = self.rollout_layout(len(self.placement.groups[number]))
            before, after, onlookers = companions(self, number, algorithm, learner)
            roles += [*before, ActorLearner(actors, Rollout.allocate(layout), algorithm, learner, onlookers), *after]
        elif config.runtime == "batched":
            roles += self._batched_roles(number, send)
        if config.evaluation.every and number == self._evaluator_seat():
            roles.append(self._evaluator(send))
        return roles

    def _batched_roles(self, number: int, send: Send) -> list[Role]:
        seat, settings = self.placement.seats[number], self.config.batched
        roles: list[Role] = []
        if seat.group is not None:
            random = np.random.default_rng(self.seed(Stream.ACTING, seat.group))
            act = functools.partial(self.algorithm.choose, random=random)
            actors = self._actors(seat.group, act, random, send)
            roles.append(QueuedActors(actors, random, self.channels[seat.group], self.tally))
        if seat.predicts_for or seat.trains_on:
            learner = self._learner(seat.trains_on)
        if seat.predicts_for:
            channels = [self.channels[group] for group in seat.predicts_for]
            roles.append(Predictor(channels, learner, settings.prediction_batch))
        if seat.trains_on:
            channels = [self.channels[group] for group in seat.trains_on]
            algorithm = self._algorithm(learner, number)
            before, after, onlookers = companions(self, number, algorithm, learner)
            roles = [*before, *roles, Trainer(channels, algorithm, learner, settings.gather, onlookers), *after]
        return roles

    def _evaluator_seat(self) -> int:
        return max(number for number, seat in enumerate(self.placement.seats) if seat.group is not None)

    def seed(self, stream: Stream, index: int) -> np.random.SeedSequence:
        """`index` is an actor's or a worker's number on this machine."""
        return np.random.SeedSequence(self.config.seed, spawn_key=(self.first_step, stream, self.first_actor + index))

    def _network(self) -> Network:
        network = self.blueprint.build()
        if self.config.device != "cpu":
            network.move(torch.device(self.config.device))
        return network

    def _learner(self, trains_on: list[int]) -> Learner:
        config, share = self.config, self.config.batched.gpu_memory_share
        if config.device != "cpu" and share < 1:
            getattr(torch, config.device).set_per_process_memory_fraction(share)
        network, example = self._network(), self.blueprint.usual_observation()[None]
        kind: Callable[..., Learner] = Learner if config.device == "cpu" else DeviceLearner
        if self.outbox is not None:
            waits = config.cluster.mode == "sync" or self.algorithm.keeps_weights
            kind = functools.partial(PushingLearner, self.outbox, waits)
        learner = kind(
            FlatWeights(network, trained=True), self.parameters, self.tally, config.optimizer, config.horizon
        )
        layers_up_to(network, config.transfer.frozen).requires_grad_(False)
        for trail in self.trails:
            if trains_on or trail.name == "average":
                learner.keep(trail, self._network(), leads=0 in trains_on)
        network.predict(example)
        network(network.inputs(example)).scores.sum().backward()
        learner.warm_up()
        return learner

    def _algorithm(self, learner: Learner, number: int) -> Algorithm:
        if self.buffers:
            learner.network.inputs(self.buffers["replay"].warm_up())
        context = Context(
            config=self.config,
            network=learner.network,
            target=learner.target,
            replay=self.replay,
            random=np.random.default_rng(self.seed(Stream.LEARNING, number)),
            steps=lambda: self.tally.steps,
            record=self.tally.record,
            pool_growth=self.parameters.pool.size / self.config.optimizer.pool,
        )
        return self.algorithm(self.algorithm_settings, context)

    def _actors(self, group: int, act: Act, random: np.random.Generator, send: Send) -> Actors:
        config, numbers = self.config, self.placement.groups[group]
        envs = [self.task.make(self.seed(Stream.GAMES, actor), training=True) for actor in numbers]
        explorer = Explorer(config.exploration, config.horizon, len(envs), random)
        adviser, actions = None, self.interface.actions
        if self.guides.adviser is not None:
            noop = actions.index(0) if 0 in actions else None
            adviser = Adviser(frozen(self.guides.adviser), config.adviser, noop, len(envs), random, self.tally)
        return Actors(
            numbers, envs, act, explorer, 2 * config.network.lstm, config.warmup,
            self.tally, send, adviser, self.first_actor,
        )  # fmt: skip

    def _evaluator(self, send: Send) -> Evaluator:
        copy = FlatWeights(self.blueprint.build(), trained=False)
        return Evaluator(copy, self.task, self.parameters, self.config, self.tally, send)
