"""One session of a run, new or resumed: start workers, assemble, restore, supervise, and clean up.

This module imports the heavy libraries only after the workers have been launched, so that they load theirs meanwhile.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stampede.config.files import as_toml
from stampede.config.identity import unchanged
from stampede.config.schema import Config
from stampede.envs.task import Task
from stampede.evaluation.scores import random_and_human
from stampede.kernels.compiler import on_first_compilation
from stampede.runtimes import RUNTIMES
from stampede.runtimes.base import needs_torch
from stampede.storage.checkpoints import Checkpoints
from stampede.storage.folder import CONFIG, RunFolder
from stampede.training.hooks import Hooks
from stampede.training.resolve import with_device
from stampede.training.result import Run
from stampede.training.resuming import Resumption, restore
from stampede.util.errors import InputError, TrainingError, describe_exit, describe_os_error
from stampede.util.files import write_atomically
from stampede.util.lazy import is_torch_loaded
from stampede.util.progress import COMPILING, Progress
from stampede.util.signals import never_losing_ctrl_c, raise_if_interrupted

if TYPE_CHECKING:
    from stampede.runtimes.state import SharedState


def run_session(
    config: Config,
    task: Task,
    where: Path | Resumption | None,
    hooks: Hooks,
    address: str | None,
    progress: Progress,
    started_at: float,
    chosen: Collection[str] = (),
) -> Run:
    resumption = where if isinstance(where, Resumption) else None
    saved = resumption.state if resumption else None
    runtime = RUNTIMES[config.runtime]
    if address is not None and not runtime.is_remote:
        raise InputError("An address is for the cluster runtime. Add --runtime cluster.")
    with never_losing_ctrl_c(), contextlib.ExitStack() as cleanup:
        with _explaining_the_start():
            config = with_device(config)
            workers_for = runtime.launch(config, address, cleanup)
            cleanup.callback(progress.close)
            from stampede.networks.engines import one_thread
            from stampede.training.assembly import assemble
            from stampede.training.supervisor import Supervisor

            raise_if_interrupted()
            if needs_torch(config):
                cleanup.enter_context(one_thread())
            cleanup.enter_context(on_first_compilation(lambda: progress.note(COMPILING)))
            shared = assemble(config, task, saved, progress.note, hooks, chosen)
            if is_torch_loaded():  # perhaps only now, as for images that are too small for the kernels
                cleanup.enter_context(one_thread())
            group = workers_for(shared, progress.note)
            raise_if_interrupted()
            folder, checkpoints = _open_folder(where, shared, progress, cleanup)
            cleanup.callback(_forget_state, folder, shared.spec.config, lambda: hooks.identity(task))
            _introduce(shared, folder, progress)
            progress.baselines = baselines = random_and_human().get(task.name) if task.atari else None
            supervisor = Supervisor(folder, shared, group, checkpoints, saved, progress)
        run = supervisor.run(started_at, hooks.callback)
    if baselines and run.score is not None:
        return replace(run, human_normalised=baselines.normalised(run.score))
    return run


@contextlib.contextmanager
def _explaining_the_start() -> Iterator[None]:
    try:
        yield
    except SystemExit as stop:
        raise TrainingError(describe_exit(stop)) from stop
    except OSError as error:
        raise TrainingError(f"The run cannot start: {describe_os_error(error)}.") from error


def _open_folder(
    where: Path | Resumption | None, shared: "SharedState", progress: Progress, cleanup: contextlib.ExitStack
) -> tuple[Path, Checkpoints]:
    if not isinstance(where, Resumption):
        folder = cleanup.enter_context(contextlib.closing(RunFolder.create(where, shared.spec.config)))
        return folder.path, Checkpoints(folder.path)
    checkpoints = Checkpoints(where.folder.path)
    restore(where, shared, checkpoints, progress)
    where.folder.write_config(shared.spec.config)
    return where.folder.path, checkpoints


def _forget_state(folder: Path, config: Config, identity: Callable[[], list[str]]) -> None:
    """Variables of the user's code that training has changed must not keep the run from resuming."""
    if config.code and (kept := unchanged(config.code, identity())) != config.code:
        with contextlib.suppress(OSError):
            write_atomically(folder / CONFIG, as_toml(config.changed(code=kept)).encode())


def _introduce(shared: "SharedState", folder: Path, progress: Progress) -> None:
    config = shared.spec.config
    verb = "Resuming" if shared.spec.first_step else "Training"
    progress.note(
        f"{verb} {shared.spec.env_spec.name} with preset {config.preset}: "
        f"{shared.placement.runtime.describe(config)}, protocol {shared.spec.env_spec.protocol}, in {folder}"
    )
    if config.atari and config.atari.skip == 1 and "noframeskip" in config.env.lower():
        progress.note(
            f"{config.env} stands for one frame a step. For the usual four, "
            f"train '{shared.spec.env_spec.name}' or add --set atari.skip=4."
        )
    if (last := config.optimizer.stops_at(config.horizon)) and (config.steps or 0) > last:
        progress.note(f"The learning rate is zero beyond {last:,} steps.")
    if config.retired:
        progress.note(f"The run used {', '.join(config.retired)}. It goes on without: see the changelog.")
