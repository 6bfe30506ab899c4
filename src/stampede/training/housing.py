"""Builds what the workers of one machine share: weights, counters, buffers and queues."""

import numpy as np

from stampede.replay.buffer import FrameFormat
from stampede.roles import adviser, demonstrator, imitator, refresher
from stampede.roles.casting import Casting, Plan
from stampede.roles.placement import Placement
from stampede.runtimes.channel import Channel
from stampede.runtimes.parameters import SharedParameters
from stampede.runtimes.tally import Tally
from stampede.training.buffers import build_past, build_replay, memory_left

_VECTORS_PER_WORKER = 4  # weights, gradients, a target network and an average
_SHARED_VECTORS = 7
_PROCESS_BYTES = 250 * 10**6  # Python, torch and numba, without what processes share


def _metrics(plan: Plan) -> list[str]:
    config, algorithm = plan.config, plan.algorithm
    optional = [
        (algorithm.head == "q", ["chosen_q"]),
        (config.runtime == "batched", ["prediction_batch", "training_queue"]),
        (config.imitation, imitator.METRICS),
        (config.refresher and not config.refresher.one_buffer, imitator.METRICS_WITH_R),
        (config.refresher, refresher.METRICS),
        (config.demos.path, demonstrator.METRICS),
        (config.adviser.policy, adviser.METRICS),
    ]
    usual = [*algorithm.metrics, "gradient_norm", "policy_lag", "epsilon", "sparse_share"]
    return usual + [name for is_used, names in optional if is_used for name in names]


def house(plan: Plan, frames: np.ndarray, placement: Placement, weights: np.ndarray) -> Casting:
    """`frames` are from random play, and show how much room a buffer needs."""
    config, interface = plan.config, plan.interface
    capacity = max(config.batched.queue // config.actors, 1) + 1 if config.runtime == "batched" else 1
    replay = past = None
    if config.runtime != "cluster":  # whose supervisor only evaluates
        step_bytes = plan.blueprint.usual_observation().nbytes + plan.first_bookmark.size
        vectors = _VECTORS_PER_WORKER * len(placement.seats) + _SHARED_VECTORS
        # Learning copies a rollout, and the dense path turns its bytes into floats.
        rollout_bytes = step_bytes * (config.rollout + 1) * config.actors * (capacity + 5)
        processes = 1 + len(placement.seats) * (config.runtime != "local")
        memory = memory_left(rollout_bytes + vectors * weights.nbytes + processes * _PROCESS_BYTES)
        zero_fill = bool(interface.atari and interface.atari.zero_fill)
        layout = FrameFormat(plan.blueprint.shape, interface.stack, zero_fill, plan.reference)
        replay = build_replay(config, layout, frames, memory)
        past = build_past(config, layout, frames, plan.first_bookmark, memory)
    channels = [
        Channel(plan.rollout_layout(len(group)), len(interface.actions), capacity)
        for group in (placement.groups if config.runtime == "batched" else [])
    ]
    has_target = any(trail.name == "target" for trail in plan.trails)
    return Casting(
        **vars(plan),
        placement=placement,
        parameters=SharedParameters(weights, config.optimizer, has_target, placement.learners),
        replay=replay,
        past=past,
        channels=channels,
        tally=Tally(len(placement.seats), _metrics(plan), config.steps),
    )
