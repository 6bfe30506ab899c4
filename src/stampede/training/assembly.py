"""Checks a config against its environment, algorithm and machine, and plans the run."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stampede.algorithms import checked, find_algorithm
from stampede.algorithms.base import Algorithm, TargetSettings
from stampede.envs.bookmarks import first_bookmark
from stampede.envs.task import Interface, Task, median_image
from stampede.errors import InputError
from stampede.networks.transfer import copy_layers
from stampede.reports.video import check_can_write
from stampede.roles.casting import Casting, Plan
from stampede.roles.placement import Placement
from stampede.runs.policy import blueprint_for
from stampede.runtimes.parameters import FlatWeights
from stampede.runtimes.trail import Trail
from stampede.settings.config import Config, Replay
from stampede.training.guides import open_guides, open_initial
from stampede.training.hooks import Hooks
from stampede.training.housing import house


@dataclass(frozen=True)
class Assembly:
    plan: Plan
    frames: np.ndarray  # from random play
    casting: Casting
    spare: FlatWeights  # the supervisor's own network, for writing policy files


def with_algorithm(config: Config, own: Any = None) -> tuple[Config, type[Algorithm], Any]:
    """Check the algorithm's settings, and fill in their defaults."""
    given = dict(config.algorithm)
    name = str(given.pop("name", "")).strip()
    name = name if own else name.lower()
    algorithm = checked(own, name) if own else find_algorithm(name)
    settings = algorithm.Settings.read(given, "algorithm.")
    if config.replay is not None and not algorithm.uses_replay:
        raise InputError(f"The algorithm '{name}' uses no replay, so it takes no replay settings.")
    if config.optimizer.average and not algorithm.uses_replay:
        raise InputError(f"The algorithm '{name}' learns from what its own weights play; set optimizer.average=0.")
    _check_companions(config, name, algorithm)
    objection = algorithm.objection(settings, config)
    if objection:
        raise InputError(f"The algorithm '{name}' cannot run like this on the {config.runtime} runtime: {objection}.")
    if algorithm.head == "q" and not config.exploration.mixture:
        raise InputError(f"The algorithm '{name}' needs exploration, such as exploration.mixture=1:1:0.01:10%.")
    replay = config.replay or (Replay() if algorithm.uses_replay else None)
    table = {"name": name, **settings.model_dump()}
    return config.model_copy(update={"algorithm": table, "replay": replay}), algorithm, settings


def _check_companions(config: Config, name: str, algorithm: type[Algorithm]) -> None:
    used = {"Self-imitation": config.imitation, "--demos": config.demos.path, "--adviser": config.adviser.policy}
    for what in (what for what, is_used in used.items() if is_used):
        if algorithm.head != "policy":
            raise InputError(f"{what} needs a policy gradient, and '{name}' learns Q values. Try --preset async-ppo.")
        if config.network.lstm and what != "--adviser":
            raise InputError(f"{what} learns from steps without their recurrent state; set network.lstm=0.")


def _first_bookmark(config: Config, task: Task, saved: dict[str, Any] | None) -> np.ndarray:
    if config.refresher is None:
        return np.zeros(0, np.uint8)
    with contextlib.closing(task.make(np.random.SeedSequence(config.seed), training=True)) as env:
        fresh = first_bookmark(env, task.name)
    stored: np.ndarray = saved["first_bookmark"] if saved else fresh
    return stored if stored.size else fresh


def assemble(
    config: Config,
    task: Task,
    placement: Placement,
    saved: dict[str, Any] | None,
    note: Callable[[str], None] = lambda text: None,
    hooks: Hooks = Hooks(),  # noqa: B008
) -> Assembly:
    config, algorithm, settings = with_algorithm(config, hooks.algorithm)
    if config.evaluation.clip != "none" and not config.evaluation.every:
        raise InputError("Clips are made at each evaluation. Add, for one, --set evaluation.every=100k.")
    check_can_write(f".{config.evaluation.clip}")
    interface, frames = task.survey(np.random.SeedSequence(config.seed))
    reference = median_image(frames) if interface.encoding.is_bytes else np.zeros_like(frames[0])
    source = None
    if saved is not None:
        Interface.read(saved["interface"], "checkpoint.interface.").check_matches(interface)
        if (saved["reference"].shape, saved["reference"].dtype) != (reference.shape, reference.dtype):
            raise InputError("The checkpoint is damaged: its background does not fit its environment.")
        reference = saved["reference"]
    elif config.transfer.policy:
        source, reference = open_initial(config, interface, reference, hooks.network)
    background = reference if frames.dtype == np.uint8 else None
    blueprint = blueprint_for(interface, config.network, algorithm.head, background, hooks.network, config.seed)
    spare = FlatWeights(blueprint.initialised(config.seed), trained=False)
    if source is not None:
        copy_layers(source, spare.network, config.transfer)
    guides, bookmark = open_guides(config, interface, hooks.network, note), _first_bookmark(config, task, saved)

    trails = [Trail.average(config.optimizer.average)] if config.optimizer.average else []
    if isinstance(settings, TargetSettings) and settings.target_every > 0:
        trails.append(Trail("target", settings.target_every, settings.target_unit, config.warmup))
    plan = Plan(
        config=config,
        task=task,
        interface=interface,
        blueprint=blueprint,
        algorithm=algorithm,
        algorithm_settings=settings,
        trails=trails,
        guides=guides,
        reference=reference,
        first_bookmark=bookmark,
        first_step=saved["tally"]["steps"] if saved else 0,
    )
    return Assembly(plan, frames, house(plan, frames, placement, spare.weights.numpy()), spare)


def available_device(wanted: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if wanted == "auto":
        return next((device for device, found in present.items() if found), "cpu")
    if not present[wanted]:
        raise InputError(f"PyTorch {torch.__version__} finds no '{wanted}' device here. Use --device cpu.")
    return wanted
