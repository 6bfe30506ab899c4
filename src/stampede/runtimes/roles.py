"""Builds each worker's roles, inside its process."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stampede.algorithms.base import Algorithm, Context
from stampede.algorithms.demonstration import Demonstrator
from stampede.algorithms.lider import Refresher
from stampede.algorithms.modules import construct, is_users
from stampede.algorithms.off_policy import OffPolicyUpdater
from stampede.algorithms.role import Role
from stampede.algorithms.self_imitation import Imitator
from stampede.envs.process import seed_generators
from stampede.networks.engines import frozen, new_engine
from stampede.ops.actions import select_actions
from stampede.ops.distributions import Choices
from stampede.optim.learner import DeviceLearner, Learner
from stampede.optim.outbox import PushingLearner
from stampede.runtimes.base import Stream
from stampede.runtimes.collector import RolloutCollector
from stampede.runtimes.evaluator import Evaluator
from stampede.runtimes.learning import ActorLearner, Learning
from stampede.runtimes.queued import Predictor, QueuedActors, Trainer
from stampede.runtimes.state import RunSpec, SharedState
from stampede.runtimes.worker import Job, Send
from stampede.util.lazy import is_torch_loaded, torch


def job_for(shared: SharedState) -> Job:
    return Job(shared.counters, functools.partial(build_roles, shared), shared.spec.config.patience)


def build_roles(shared: SharedState, number: int, send: Send) -> list[Role]:
    """In the order of their turns."""
    if is_torch_loaded():
        torch.set_num_threads(1)
    seed_generators(shared.seed(Stream.GAMES, number).spawn(1)[0])
    select_actions(np.zeros((1, 1), np.float32), False, np.zeros(1), np.random.default_rng(0))  # loads its kernel
    roles = [] if shared.placement.runtime.is_remote else _training_roles(shared, number, send)
    last_actor = max(index for index, worker in enumerate(shared.placement.workers) if worker.group is not None)
    if shared.spec.config.evaluation.every and number == last_actor:
        roles.append(Evaluator(shared, send))
    return roles


def _training_roles(shared: SharedState, number: int, send: Send) -> list[Role]:
    worker = shared.placement.workers[number]
    roles: list[Role] = []
    if shared.channels and worker.group is not None:
        random = np.random.default_rng(shared.seed(Stream.ACTING, worker.group))
        choose = functools.partial(_choose, shared.spec, random)
        collector = RolloutCollector(shared, worker.group, choose, random, send)
        roles.append(QueuedActors(collector, random, shared.channels[worker.group], shared.counters))
    if not (worker.predicts_for or worker.trains_on):
        return roles
    learner = _learner(shared, worker.trains_on)
    if worker.predicts_for:
        roles.append(Predictor([shared.channels[group] for group in worker.predicts_for], learner))
    if not worker.trains_on:
        return roles
    algorithm = _algorithm(shared, learner, number)
    before, after = _companions(shared, number, algorithm, learner)
    if shared.channels:
        channels = [shared.channels[group] for group in worker.trains_on]
        learning: Learning = Trainer(algorithm, learner, before + after, channels, shared.spec.config.batched.gather)
    else:
        collector = RolloutCollector(shared, number, algorithm.act, algorithm.random, send)
        layout = shared.spec.rollout_layout(len(shared.placement.groups[number]))
        buffers = {name: np.zeros(shape, dtype) for name, (shape, dtype) in layout.items()}
        learning = ActorLearner(algorithm, learner, before + after, collector, buffers)
    if 0 in worker.trains_on and algorithm.counts_updates():
        learning.follow_updates()
    return [*before, *roles, learning, *after]


def _choose(spec: RunSpec, random: np.random.Generator, scores: np.ndarray, epsilons: np.ndarray) -> Choices:
    """`Algorithm.act`, for actors whose process has no instance of the algorithm."""
    distribution = spec.network_spec.distribution
    return (
        distribution.sample(scores, False, epsilons, random)
        if distribution.shape
        else spec.algorithm.choose(scores, epsilons, random)
    )


def _learner(shared: SharedState, trains_on: list[int]) -> Learner:
    spec = shared.spec
    config = spec.config
    if config.device != "cpu" and config.batched.gpu_memory_share < 1:
        getattr(torch, config.device).set_per_process_memory_fraction(config.batched.gpu_memory_share)
    engine = new_engine(spec.network_spec, True, len(shared.parameters["weights"]), config.device)
    kind: Callable[..., Learner] = Learner if config.device == "cpu" else DeviceLearner
    if shared.outbox is not None:
        waits = config.cluster.mode == "sync" or spec.algorithm.keeps_weights
        kind = functools.partial(PushingLearner, shared.outbox, waits)
    learner = kind(engine, shared.parameters, shared.counters, config.optimizer, config.full_horizon)
    if config.transfer.frozen != "none":
        from stampede.networks.transfer import layers_up_to

        layers_up_to(engine.network, config.transfer.frozen).requires_grad_(False)
    for slow_copy in spec.slow_copies:
        if trains_on or slow_copy.name == "average":
            learner.keep(slow_copy, new_engine(spec.network_spec, False, device=config.device), leads=0 in trains_on)
    engine.warm_up(spec.layout.allocate(1))
    learner.warm_up()
    return learner


def _fresh_network(spec: RunSpec, seed: int) -> Any:
    from stampede.networks.building import initial_network

    return initial_network(dataclasses.replace(spec.network_spec, module_seed=seed), seed)


def _algorithm(shared: SharedState, learner: Learner, number: int) -> Algorithm:
    if shared.buffers:
        shared.buffers["replay"].warm_up()
    context = Context(
        config=shared.spec.config,
        engine=learner.own,
        target_engine=learner.target,
        replay=shared.replay,
        random=np.random.default_rng(shared.seed(Stream.LEARNING, number)),
        steps=lambda: shared.counters.steps,
        seconds=lambda: shared.counters.control.seconds,
        record=shared.counters.metrics.record,
        pool_growth=shared.parameters.pool.size / (shared.spec.config.optimizer.pool or shared.parameters.pool.size),
        adopt=learner.own.adopt,
        demos=shared.spec.demos,
        fresh=functools.partial(_fresh_network, shared.spec),
        reset=learner.reset,
    )
    spec = shared.spec
    algorithm = construct(spec.algorithm, spec.algorithm_settings, context)
    if is_users(spec.algorithm):
        learner.keep_writes(can_share=spec.config.device == "cpu" and spec.config.runtime != "cluster")
    return algorithm


def _companions(
    shared: SharedState, number: int, algorithm: Algorithm, learner: Learner
) -> tuple[list[Role], list[Role]]:
    """The roles that share a worker's learner: those whose turn comes before its own, and those after."""
    spec = shared.spec
    before: list[Role] = []
    after: list[Role] = []
    if spec.demos is not None and not algorithm.replays_demos:
        random = np.random.default_rng(shared.seed(Stream.DEMONSTRATING, number))
        warmup = 0 if spec.first_step else -(-spec.config.demos.warmup // len(shared.placement.learners))
        updater = OffPolicyUpdater(algorithm, learner, Demonstrator.ENTROPY_WEIGHT)
        before.append(Demonstrator(spec.demos, warmup, updater, random))
    if shared.past is not None:
        random = np.random.default_rng(shared.seed(Stream.IMITATION, number))
        after.append(Imitator(shared.past, algorithm, learner, random))
        if spec.config.refresher is not None and number == shared.placement.learners[-1]:
            playing, acting = shared.seed(Stream.REFRESHING, 0).spawn(2)
            teacher = spec.teacher and frozen(spec.teacher)
            updater = OffPolicyUpdater(algorithm, learner)
            after.append(
                Refresher(
                    shared.past, spec.open([playing]), spec.task.name, teacher, updater, np.random.default_rng(acting)
                )
            )
    return before, after
