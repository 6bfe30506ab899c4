"""`train` and `resume`."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stampede.config.code import Code, find_code, name_of, names_code, wrappers_again, wrappers_given
from stampede.config.files import FILE_SETTINGS, is_written_by_a_run
from stampede.config.identity import difference
from stampede.config.schema import Config
from stampede.config.tables import merge, tidy
from stampede.envs.process import borrowed_generators
from stampede.envs.task import Factory, Task, choose_task, describe
from stampede.storage.checkpoints import Checkpoints
from stampede.storage.folder import CONFIG, RunFolder, check_is_free, read_config, run_config
from stampede.storage.sources import fetch, is_on_hub, or_shipped
from stampede.training.hooks import Callback, Hooks
from stampede.training.resolve import inherited_settings, resolve, resolve_resumed
from stampede.training.result import Run
from stampede.training.resuming import Resumption, check_same_names, check_saved
from stampede.training.session import run_session
from stampede.training.unused import chosen_settings
from stampede.util.errors import InputError, explaining_os_errors
from stampede.util.files import PathLike
from stampede.util.progress import open_progress

__all__ = ["Run", "resume", "train"]


class BudgetSpentError(InputError):
    """A run has nothing left to do."""


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


@explaining_os_errors()
def train(
    env: str | Factory | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    seconds: float | None = None,
    until_score: float | None = None,
    runtime: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    protocol: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    demos: PathLike | None = None,
    adviser: PathLike | None = None,
    teacher: PathLike | None = None,
    address: str | None = None,
    network: Code | None = None,
    algorithm: Code | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Train an agent, stopping at the first of `steps`, `seconds` and `until_score`.

    Args:
        env: an Atari game, a Gymnasium id, `module:factory`, or a function that makes an environment.
        env_kwargs: keyword arguments of the environment, as in `{"map_name": "8x8"}`.
        wrappers: Gymnasium wrappers, innermost first: classes, functions or their `module:name`. Scores are taken
            beneath them, and an Atari game stays one.
        preset: a name from `stampede presets`; `fast` by default, or `ppo-control` unless actions are Discrete.
        config: a TOML file of settings, laid over the preset.
        settings: laid over that, as in `{"optimizer.lr": 3e-4}`.
        steps: summed over actors. With no budget at all, the preset's applies.
        seconds: of training, from the first step.
        until_score: the mean raw score of the last 10 training games, or of one for each actor if more.
        runtime: `local`, `hogwild`, `batched` or `cluster`; the preset's by default.
        workers: processes; one for each usable core by default.
        device: `cpu`, `cuda`, `mps` or `auto`, for the `local` and `batched` runtimes.
        protocol: `classic`, `machado`, `dopamine` or `atari100k`, for Atari.
        seed: 0 by default.
        out: the run's folder; a new one under `runs` by default.
        init: a policy whose weights start the run. Unless a preset is named, the run takes the policy's.
            On the same game it also takes the policy's mode, difficulty and `env_kwargs`, unless you give others.
        demos: recorded games to learn from as well.
        adviser: a policy that gives advice and shapes rewards.
        teacher: a policy that picks the actions of LiDER's refresher.
        address: HOST:PORT of a Ray cluster's head. Without it, the `cluster` runtime starts a private Ray.
        network: a trunk of your own: a function or class that takes the observations' shape and returns an
            `nn.Module`, or its `module:name`.
        algorithm: a subclass of `stampede.extend.Algorithm`, or its `module:name`. The preset supplies the other
            settings, and a subclass of the preset's own algorithm inherits those too. By default it is `fast` for a
            subclass of `DQN`, and otherwise `async-ppo`.
        callback: gets each row of metrics as a dict. Returning true stops the run.
        progress: whether to report on standard error.
    """
    started_at = time.monotonic()
    flags = _given(preset=preset, runtime=runtime, workers=workers, device=device, seed=seed)
    flags |= _given(steps=steps, seconds=seconds, until_score=until_score)
    flags |= _given(env=env and name_of(env), atari=protocol and {"protocol": protocol})
    from_file = read_config(Path(config)) if config else {}
    overrides = tidy(settings or {})
    wrappers = overrides.pop("wrappers", None) if wrappers is None else wrappers
    names = None if wrappers is None else [name_of(each, "wrapper") for each in wrappers_given(wrappers)]
    flags |= _given(env_kwargs=env_kwargs, wrappers=names)
    init, adviser, teacher = (path and or_shipped(Path(path)) for path in (init, adviser, teacher))
    files = {"transfer.policy": init, "demos.path": demos, "adviser.policy": adviser, "refresher.teacher": teacher}
    flags |= tidy({key: os.path.abspath(path) for key, path in _given(**files).items()})
    flags |= _given(network=network and {"module": name_of(network, "network")})
    flags |= _given(algorithm=algorithm and {"name": name_of(algorithm, "algorithm")})
    parent = None if algorithm is None else _parent_of(algorithm)
    has_preset = any("preset" in layer for layer in (from_file, flags, overrides))
    if not has_preset:
        flags |= _given(preset=_usual_preset(init, algorithm, parent))
    resolved = resolve([from_file, flags, overrides], parent)
    if inherited := inherited_settings(resolved):
        resolved = resolve([from_file, flags, overrides], parent, inherited)
    resolved = _with_whole_paths(resolved)
    if names_code(resolved.env) and env is None and "env" not in overrides:
        raise InputError(
            f"The config's environment is code, '{resolved.env}', and a file never causes an import. "
            "If you trust that code, name it again: stampede train MODULE:FACTORY --config …"
        )
    task = Task.find(resolved.env, resolved.atari, env if callable(env) else None)
    task = task.varied(resolved.env_kwargs, wrappers_again(resolved.wrappers, wrappers))
    reporter = open_progress(progress)
    if not has_preset and init is None and parent != "dqn" and (kind := kind_of_actions(task)):
        resolved = _with_whole_paths(resolve([from_file, flags | {"preset": "ppo-control"}, overrides], parent))
        reporter.note(f"'{task.name}' has {kind} actions, so the preset is ppo-control.")
    folder = None if out is None else Path(out)
    if folder is not None:
        check_is_free(folder)
    hooks = Hooks.of(resolved, network, algorithm, callback)
    # A run's own config lists every setting, whether it used it or not.
    chosen = chosen_settings(resolved, merge({} if is_written_by_a_run(from_file) else from_file, overrides))
    with borrowed_generators():
        return run_session(resolved, task, folder, hooks, address, reporter, started_at, chosen)


def kind_of_actions(task: Task) -> str | None:
    """None if an action is one choice."""
    if task.atari is not None:
        return None
    with borrowed_generators(), contextlib.closing(task.make(np.random.SeedSequence(0))) as env:
        space = describe(task.name, env).action_space
    return space.kind if space else None


def _parent_of(algorithm: Code) -> str | None:
    from stampede.algorithms import parent_of

    return parent_of(find_code(algorithm.strip(), "algorithm") if isinstance(algorithm, str) else algorithm)


def _usual_preset(init: PathLike | None, algorithm: Code | None, parent: str | None) -> str | None:
    if init is None:
        return None if algorithm is None or parent == "dqn" else "async-ppo"
    from stampede.storage.policy_files import read_card

    return read_card(init).preset


def _with_whole_paths(config: Config, stored_in: Path | None = None) -> Config:
    """So that the run resumes from any folder."""
    for table, key in FILE_SETTINGS:
        section = getattr(config, table)
        path = getattr(section, key, "")
        if not path:
            continue
        is_fetched = is_on_hub(Path(path)) and table != "demos" and not stored_in
        whole = os.path.abspath(fetch(Path(path)) if is_fetched else os.path.expanduser(path))
        if stored_in and not os.path.exists(whole):
            if table == "transfer":  # only the run's first weights came from it
                continue
            raise InputError(f"'{stored_in}' has {table}.{key}='{path}', and there is no '{whole}'. Correct that line.")
        config = config.changed(**{table: section.changed(**{key: whole})})
    return config


@explaining_os_errors()
def resume(
    run: PathLike,
    *,
    steps: int | str | None = None,
    seconds: float | None = None,
    until_score: float | None = None,
    checkpoint: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    env: str | Factory | None = None,
    wrappers: Sequence[Code] | None = None,
    runtime: str | None = None,
    address: str | None = None,
    network: Code | None = None,
    algorithm: Code | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Continue a run from a checkpoint. Any budget given here replaces the run's own.

    Args:
        run: the run's folder.
        steps: the new total.
        seconds: further time.
        until_score: as for `train`.
        checkpoint: a name in the run's `checkpoints` folder; the newest by default.
        workers: processes; as many as before by default.
        device: as for `train`.
        env: the environment again, which is needed if it was `module:factory` or a function.
        wrappers: the run's wrappers again, if it has any.
        runtime: moves the run between `local`, `hogwild` and `cluster`.
        address: as for `train`. A run never stores it.
        network: your own trunk again, if the run has one.
        algorithm: your own algorithm again, likewise.
        callback: as for `train`.
        progress: whether to report on standard error.
    """
    started_at = time.monotonic()
    path = Path(run)
    stored = run_config(path)
    budget = _given(steps=steps, seconds=seconds, until_score=until_score)
    with contextlib.closing(RunFolder(path)) as folder:
        checkpoints = Checkpoints(path)
        chosen = checkpoints.find(checkpoint)
        state = None if chosen is None else check_saved(chosen, checkpoints.load(chosen))
        given = budget | _given(runtime=runtime, workers=workers, device=device)
        config = resolve_resumed(stored, given, state["seconds"] if state else 0.0)
        config = _with_whole_paths(config, stored_in=path / CONFIG)
        task = choose_task(config.env, config.atari, env)
        task = task.varied(config.env_kwargs, wrappers_again(config.wrappers, wrappers))
        hooks = Hooks.of(config, network, algorithm, callback)
        check_same_names(config, task, hooks)
        reporter = open_progress(progress)
        if state is not None and (change := difference(config.code, hooks.identity(task))):
            if state["workers"]:  # or else an error stopped the run, and the code had to be mended
                raise InputError(
                    f"This is not the code that the run began with: {change}. Start a new run with --init or, to go "
                    f"on all the same, delete the setting 'code' from '{path / CONFIG}'."
                )
            reporter.note(f"Since the error that stopped the run, {change}.")
        if state is not None:
            _check_has_budget(config, state["tally"]["steps"], state["seconds"], state["reached_score"] and not budget)
        resumption = Resumption(folder, chosen, state)
        with borrowed_generators():
            return run_session(config, task, resumption, hooks, address, reporter, started_at)


def _check_has_budget(config: Config, steps: int, seconds: float, reached_score: bool) -> None:
    if reached_score or config.has_spent(steps, seconds):
        raise BudgetSpentError(
            f"The run has already spent that budget: it stands at {steps:,} steps and {seconds:.0f} s. "
            "Give a larger total with --steps, or further time with --seconds."
        )
