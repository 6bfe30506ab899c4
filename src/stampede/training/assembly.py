"""Checks a config against its environment, algorithm and machine, and plans the run."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stampede.algorithms.base import Algorithm, TargetSettings
from stampede.algorithms.modules import initial_module_weights
from stampede.config.code import Code
from stampede.config.files import check_can_be_stored
from stampede.config.identity import unchanged
from stampede.config.schema import Config
from stampede.demos.keys import hold_keys
from stampede.demos.loading import load_demos
from stampede.envs.process import check_can_be_sent, seed_generators
from stampede.envs.spec import EnvSpec
from stampede.envs.states import first_state
from stampede.envs.task import Task, median_image
from stampede.evaluation.video import check_can_write
from stampede.networks.engines import new_engine
from stampede.networks.initialisation import initialise
from stampede.optim.copies import SlowCopy, TargetNetwork, WeightAverage
from stampede.replay.demos import DemoBuffer
from stampede.runtimes import RUNTIMES
from stampede.runtimes.state import RunSpec, SharedState, allocate
from stampede.storage.policy_files import network_spec_for, read_card, with_plain_padding
from stampede.training import notices
from stampede.training.hooks import Hooks
from stampede.training.resolve import with_algorithm
from stampede.training.unused import check_all_used
from stampede.util.errors import InputError

_NORMALISING_STEPS = 2000


def _guide(path: str, config: Config, env_spec: EnvSpec, module: Code | None) -> Any:
    if not path:
        return None
    from stampede.training.earlier_policies import open_guide

    return open_guide(path, config, env_spec, module)


def _first_env_state(config: Config, task: Task, saved: dict[str, Any] | None) -> np.ndarray:
    if config.refresher is None:
        return np.zeros(0, np.uint8)
    if task.atari and task.wrappers:
        raise InputError(
            "The refresher returns to past states, which do not hold the wrappers'. Leave the wrappers out."
        )
    with contextlib.closing(task.open([np.random.SeedSequence(config.seed)], training=True)[0]) as envs:
        fresh = first_state(envs.packed_states()[0], task.name)
    stored: np.ndarray = saved["first_bookmark"] if saved else fresh
    return stored if stored.size else fresh


def _stored_env_spec(config: Config, saved: dict[str, Any] | None) -> EnvSpec | None:
    if saved is not None:
        return EnvSpec.read(saved["interface"], "checkpoint.interface.")
    path = config.transfer.policy or config.adviser.policy or (config.refresher and config.refresher.teacher)
    return read_card(path).interface if path else None


def with_mask_decided(config: Config, task: Task, is_new: bool = True) -> tuple[Config, Task]:
    offers_mask = task.first_look(is_new)
    if config.action_mask != "auto":
        return config, replace(task, action_mask=bool(config.action_mask))
    if offers_mask and task.atari:
        raise InputError("The wrappers offer an action mask, and Atari runs take none. Use atari.action_subset.")
    return config.changed(action_mask=offers_mask), replace(task, action_mask=offers_mask or None)


def _check_reaches_workers(config: Config, task: Task, hooks: Hooks) -> None:
    if RUNTIMES[config.runtime].has_processes:
        code = {
            "environment": task.factory,
            "wrapper": task.wrappers,
            "network": hooks.network,
            "algorithm": hooks.algorithm,
        }
        for kind, value in code.items():
            check_can_be_sent(value, f"The {kind}'s code", "use the local runtime")


def check_suits(
    config: Config, algorithm: type[Algorithm], env_spec: EnvSpec, module: Any, chosen: Collection[str]
) -> None:
    _check_actions(config, algorithm, env_spec)
    spec = network_spec_for(env_spec, config.network, algorithm.head, None, module)
    check_all_used(chosen, config, algorithm, spec)


def _check_actions(config: Config, algorithm: type[Algorithm], env_spec: EnvSpec) -> None:
    if env_spec.action_space is None:
        return
    has = f"'{env_spec.name}' has {env_spec.action_space.kind} actions"
    if not algorithm.takes_any_actions:
        raise InputError(f"{has}, and '{config.algorithm['name']}' picks one of a list. Try --preset ppo-control.")
    if config.imitation or config.adviser.policy:
        raise InputError(f"{has}, and self-imitation and advice pick one of a list. Try --preset ppo-control.")


def _moments(config: Config, task: Task, env_spec: EnvSpec, stored: EnvSpec | None) -> dict[str, Any]:
    """They never change, so that every worker, the replay and a stored policy mean the same by an input."""
    if len(env_spec.encoding.shape) > 1 or env_spec.encoding.is_bytes:
        raise InputError("network.normalize is for vectors of numbers. Images and bytes are scaled already.")
    if stored and stored.moments:
        return {"moments": stored.moments, "clips_inputs": stored.clips_inputs}
    inputs = task.survey(np.random.SeedSequence(config.seed), _NORMALISING_STEPS)[1][:, : env_spec.encoding.shape[0]]
    spreads = inputs.std(0, np.float64)
    return {"moments": np.stack([inputs.mean(0, np.float64), np.where(spreads > 1e-6, spreads, 1)], 1).tolist()}


def _demos(
    config: Config, algorithm: type[Algorithm], env_spec: EnvSpec, reference: np.ndarray, note: Callable[[str], None]
) -> DemoBuffer | None:
    if not config.demos.path:
        return None
    demos = load_demos(Path(config.demos.path), env_spec, reference, note)
    if algorithm.replays_demos and config.demos.hold_keys and env_spec.atari:
        hold_keys(demos, env_spec.name, env_spec.atari, note)
    return demos


def assemble(
    config: Config,
    task: Task,
    saved: dict[str, Any] | None,
    note: Callable[[str], None] = lambda text: None,
    hooks: Hooks = Hooks(),  # noqa: B008
    chosen: Collection[str] = (),
) -> SharedState:
    """Each of the `chosen` settings must have an effect."""
    code = hooks.identity(task)
    stored = _stored_env_spec(config, saved)
    config, task = with_mask_decided(config, task.as_stored(stored) if stored else task, is_new=saved is None)
    config, algorithm, settings = with_algorithm(config, hooks.algorithm)
    if config.evaluation.clip != "none" and not config.evaluation.every:
        raise InputError("Clips are made at each evaluation. Add, for one, --set evaluation.every=100k.")
    check_can_write(f".{config.evaluation.clip}")
    _check_reaches_workers(config, task, hooks)
    seed_generators(np.random.SeedSequence(config.seed))
    env_spec, frames = task.survey(np.random.SeedSequence(config.seed))
    check_suits(config, algorithm, env_spec, hooks.network, chosen)
    config = config.changed(network=with_plain_padding(config.network, env_spec))
    if config.network.normalize:
        copied = stored if saved or config.transfer.policy else None
        env_spec = env_spec.changed(**_moments(config, task, env_spec, copied))
    reference = median_image(frames) if env_spec.encoding.is_bytes else np.zeros_like(frames[0])
    source = None
    if saved and stored:
        stored.check_matches(env_spec)
        if (saved["reference"].shape, saved["reference"].dtype) != (reference.shape, reference.dtype):
            raise InputError("The checkpoint is damaged: its background does not fit its environment.")
        reference = saved["reference"]
    elif config.transfer.policy:
        from stampede.training.earlier_policies import open_initial

        source, reference = open_initial(config, env_spec, reference, hooks.network)
    background = reference if frames.dtype == np.uint8 else None
    network_spec = network_spec_for(env_spec, config.network, algorithm.head, background, hooks.network, config.seed)
    initial = new_engine(network_spec, trained=False)
    initialise(initial.state(), config.network, config.seed)
    if source is not None:
        from stampede.networks.transfer import copy_layers

        try:
            copy_layers(source.network, initial.network, config.transfer, is_clone=not source.card.all_steps)
        except InputError as error:
            raise InputError(f"Cannot start from '{config.transfer.policy}'. {error}") from None
    slow_copies: list[SlowCopy] = [WeightAverage(config.optimizer.average)] if config.optimizer.average else []
    if isinstance(settings, TargetSettings) and settings.target_every > 0:
        target = TargetNetwork(settings.target_every, settings.target_unit, config.warmup, settings.target_span)
        slow_copies.append(target)
    layout = env_spec.frame_format(reference)
    weights = [initial.weights, initial_module_weights(algorithm, settings, config, network_spec, layout)]
    config = config.changed(code=unchanged(code, hooks.identity(task)))
    check_can_be_stored(config)
    spec = RunSpec(
        config=config,
        task=task,
        env_spec=env_spec,
        network_spec=network_spec,
        algorithm=algorithm,
        algorithm_settings=settings,
        slow_copies=slow_copies,
        teacher=_guide(config.refresher.teacher if config.refresher else "", config, env_spec, hooks.network),
        adviser=_guide(config.adviser.policy, config, env_spec, hooks.network),
        demos=_demos(config, algorithm, env_spec, reference, note),
        layout=layout,
        bytes_per_frame=len(layout.pack_frames(frames)[0]) / len(frames),
        first_env_state=_first_env_state(config, task, saved),
        first_step=saved["tally"]["steps"] if saved else 0,
    )
    shared = allocate(spec, RUNTIMES[config.runtime].place(config), np.concatenate(weights))
    told = [] if saved else notices.about_inputs(spec)
    for text in told + env_spec.caveats + notices.about_learning(spec, len(shared.placement.learners)):
        note(text)
    return shared
