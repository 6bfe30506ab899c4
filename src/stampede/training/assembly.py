"""Checks a config against its environment, algorithm and machine, and builds what workers share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stampede.algorithms import find_algorithm
from stampede.algorithms.base import Algorithm, TargetSettings
from stampede.envs.task import Interface, Task, median_image
from stampede.errors import InputError
from stampede.machine import usable_memory
from stampede.replay.buffer import FrameFormat, ReplayBuffer, bookkeeping_bytes
from stampede.roles.casting import Casting, rollout_layout
from stampede.roles.placement import Placement
from stampede.runs.policy import blueprint_for
from stampede.runtimes.channel import Channel
from stampede.runtimes.parameters import FlatWeights, SharedParameters
from stampede.runtimes.tally import Tally
from stampede.runtimes.trailing import Trail
from stampede.settings.config import Config, Replay

_VECTORS_PER_WORKER = 4  # weights, gradients, a target network and an average
_SHARED_VECTORS = 6


@dataclass(frozen=True)
class Assembly:
    casting: Casting
    spare: FlatWeights  # the supervisor's own network, for writing policy files


def with_algorithm(config: Config) -> tuple[Config, type[Algorithm], Any]:
    """Check the algorithm's settings, and fill in their defaults."""
    given = dict(config.algorithm)
    name = str(given.pop("name", "")).strip().lower()
    algorithm = find_algorithm(name)
    settings = algorithm.Settings.read(given, "algorithm.")
    if config.replay is not None and not algorithm.uses_replay:
        raise InputError(f"The algorithm '{name}' uses no replay, so it takes no replay settings.")
    if config.optimizer.average and not algorithm.uses_replay:
        raise InputError(f"The algorithm '{name}' learns from what its own weights play; set optimizer.average=0.")
    objection = algorithm.objection(settings, config)
    if objection:
        raise InputError(f"The algorithm '{name}' cannot run like this on the {config.runtime} runtime: {objection}.")
    if algorithm.head == "q" and not config.exploration.mixture:
        raise InputError(f"The algorithm '{name}' needs exploration, such as exploration.mixture=1:1:0.01:10%.")
    replay = config.replay or (Replay() if algorithm.uses_replay else None)
    table = {"name": name, **settings.model_dump()}
    return config.model_copy(update={"algorithm": table, "replay": replay}), algorithm, settings


def assemble(config: Config, task: Task, placement: Placement, saved: dict[str, Any] | None) -> Assembly:
    config, algorithm, settings = with_algorithm(config)
    interface, frames = task.survey(np.random.SeedSequence(config.seed))
    reference = median_image(frames) if interface.encoding.is_bytes else np.zeros_like(frames[0])
    if saved is not None:
        Interface.read(saved["interface"]).check_matches(interface)
        reference = saved["reference"].reshape(reference.shape)
    blueprint = blueprint_for(
        interface, config.network, algorithm.head, reference if frames.dtype == np.uint8 else None
    )
    spare = FlatWeights(blueprint.initialised(config.seed), trained=False)

    trails = [Trail.average(config.optimizer.average)] if config.optimizer.average else []
    has_target = isinstance(settings, TargetSettings) and settings.target_every > 0
    if has_target:
        trails.append(Trail("target", settings.target_every, settings.target_unit, config.warmup))
    capacity = max(config.batched.queue // config.actors, 1) + 1 if config.runtime == "batched" else 1
    rollout_bytes = blueprint.usual_observation().nbytes * (config.rollout + 1) * config.actors
    vectors = _VECTORS_PER_WORKER * len(placement.seats) + _SHARED_VECTORS
    # Learning copies a rollout, and the dense path turns its bytes into floats.
    spare_memory = _check_memory(rollout_bytes * (capacity + 5) + vectors * spare.weights.nbytes)

    replay = None
    if config.replay is not None:
        zero_fill = interface.atari is not None and interface.atari.zero_fill
        frame_format = FrameFormat(blueprint.shape, interface.stack, zero_fill, reference)
        most_bytes = _replay_bytes(config.replay, frame_format.stored_bytes(frames), spare_memory)
        replay = ReplayBuffer(config.replay, config.actors, frame_format, most_bytes)
    channels = [
        Channel(rollout_layout(config, interface, len(group)), len(interface.actions), capacity)
        for group in (placement.groups if config.runtime == "batched" else [])
    ]
    metrics = [*algorithm.metrics, "gradient_norm", "policy_lag", "epsilon", "sparse_share"]
    metrics += ["chosen_q"] if algorithm.head == "q" else []
    metrics += ["prediction_batch", "training_queue"] if config.runtime == "batched" else []
    casting = Casting(
        config=config,
        task=task,
        interface=interface,
        blueprint=blueprint,
        algorithm=algorithm,
        algorithm_settings=settings,
        trails=trails,
        placement=placement,
        parameters=SharedParameters(spare.weights.numpy(), config.optimizer, has_target),
        replay=replay,
        channels=channels,
        tally=Tally(len(placement.seats), metrics, config.steps),
        reference=reference,
        first_step=saved["tally"]["steps"] if saved else 0,
    )
    return Assembly(casting, spare)


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _check_memory(needed: int) -> int:
    """Return the bytes that are left."""
    usable = usable_memory()
    if needed > usable:
        raise InputError(
            f"Rollouts and weights need {_gigabytes(needed)} of memory, and {_gigabytes(usable)} is free. "
            "Lower actors, rollout or the network's size."
        )
    return usable - needed


def _replay_bytes(settings: Replay, bytes_per_frame: float, spare_memory: int) -> int:
    """The memory that frames may take. A busier level evicts old frames rather than outgrow it."""
    bookkeeping = bookkeeping_bytes(settings.capacity)
    needed = bookkeeping + (settings.max_bytes or settings.capacity * bytes_per_frame)
    allowed = int(0.8 * spare_memory)
    if needed > allowed:
        raise InputError(
            f"A replay of {settings.capacity:,} transitions needs {_gigabytes(needed)} of memory, and "
            f"{_gigabytes(allowed)} is free for it. Lower replay.capacity or replay.max_bytes."
        )
    return settings.max_bytes or allowed - bookkeeping


def available_device(wanted: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if wanted == "auto":
        return next((device for device, found in present.items() if found), "cpu")
    if not present[wanted]:
        raise InputError(f"PyTorch {torch.__version__} finds no '{wanted}' device here. Use --device cpu.")
    return wanted
