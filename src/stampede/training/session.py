"""One session of a run, new or resumed: start workers, assemble, restore, supervise, and clean up.

This module imports torch only after the workers have been launched, so that they load it meanwhile.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stampede.config.files import as_toml
from stampede.config.identity import unchanged
from stampede.config.schema import Config
from stampede.envs.task import Task
from stampede.evaluation.scores import random_and_human
from stampede.kernels.compiler import on_first_compilation
from stampede.runtimes import RUNTIMES
from stampede.storage import archive
from stampede.storage.checkpoints import Checkpoints
from stampede.storage.folder import CONFIG, RunFolder
from stampede.training.hooks import Hooks
from stampede.training.resolve import with_device
from stampede.training.result import Run
from stampede.training.saved import changed_settings, match_metrics
from stampede.util.errors import InputError, TrainingError, describe_exit, describe_os_error
from stampede.util.files import rename
from stampede.util.progress import COMPILING, Progress
from stampede.util.signals import never_losing_ctrl_c, raise_if_interrupted

if TYPE_CHECKING:
    from stampede.runtimes.state import SharedState
    from stampede.storage.logs import StoredLog


@dataclass(frozen=True)
class Resumption:
    folder: RunFolder
    checkpoint: Path | None  # None if the run was stopped before its first
    state: dict[str, Any] | None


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
            from stampede.networks.engine import one_thread
            from stampede.training.assembly import assemble
            from stampede.training.supervisor import Supervisor

            raise_if_interrupted()
            cleanup.enter_context(one_thread())
            cleanup.enter_context(on_first_compilation(lambda: progress.note(COMPILING)))
            shared = assemble(config, task, saved, progress.note, hooks, chosen)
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
    _restore(where, shared, checkpoints, progress)
    where.folder.write_config(shared.spec.config)
    return where.folder.path, checkpoints


def _forget_state(folder: Path, config: Config, identity: Callable[[], list[str]]) -> None:
    """Variables of the user's code that training has changed must not keep the run from resuming."""
    if config.code and (kept := unchanged(config.code, identity())) != config.code:
        with contextlib.suppress(OSError):
            archive.write_atomically(folder / CONFIG, as_toml(config.changed(code=kept)).encode())


def _introduce(shared: "SharedState", folder: Path, progress: Progress) -> None:
    config = shared.spec.config
    verb = "Resuming" if shared.spec.first_step else "Training"
    progress.note(
        f"{verb} {shared.spec.interface.name} with preset {config.preset}: "
        f"{shared.placement.runtime.describe(config)}, protocol {shared.spec.interface.protocol}, in {folder}"
    )
    if config.atari and config.atari.skip == 1 and "noframeskip" in config.env.lower():
        progress.note(
            f"{config.env} stands for one frame a step. For the usual four, "
            f"train '{shared.spec.interface.name}' or add --set atari.skip=4."
        )
    if (last := config.optimizer.stops_at(config.horizon)) and (config.steps or 0) > last:
        progress.note(f"The learning rate is zero beyond {last:,} steps.")
    if config.retired:
        progress.note(f"The run used {', '.join(config.retired)}. It goes on without: see the changelog.")


def _restore(resumption: Resumption, shared: "SharedState", checkpoints: Checkpoints, progress: Progress) -> None:
    """Load everything first, so that a damaged checkpoint leaves the folder as it was."""
    from stampede.training.logger import stored_logs

    state = resumption.state
    logs = stored_logs(resumption.folder.path, state, shared.spec.config.warmup)
    if changes := changed_settings(resumption.folder.path / CONFIG, shared.spec.config, state or {}):
        progress.note(f"Since the checkpoint, {CONFIG} has changed {', '.join(changes)}.")
    if resumption.checkpoint is None or state is None:
        progress.note("The run has no checkpoint yet, so it starts again from its config.")
    else:
        with archive.reading(resumption.checkpoint, "checkpoint"):
            shared.parameters.set_state(state["parameters"])
            shared.parameters.pool.set_state(state["pool"])
            match_metrics(state, shared.counters.metrics)
            shared.counters.set_state(state["tally"])
            # A copy that was saved at a shorter interval would otherwise stand still.
            for slow_copy in shared.spec.slow_copies:
                number = shared.parameters[f"{slow_copy.name}_number"]
                number[0] = min(number[0], max(slow_copy.number(shared.counters.steps, shared.counters.updates), 0))
            emulator = state["compatibility"]["version of ale-py"]
            runtime = RUNTIMES[state["compatibility"]["number of workers"][0]]
        if runtime.is_remote or shared.placement.runtime.is_remote:
            progress.note("A cluster's games and buffers stay on its machines, so the run goes on with fresh ones.")
        elif shared.spec.config.refresher and emulator not in (None, version("ale-py")):
            progress.note("Another version of ale-py took the refresher's snapshots, so its buffers start empty.")
        elif shared.buffers and not checkpoints.load_buffers(resumption.checkpoint, shared.buffers):
            progress.note("The save was cut short before the replay, which therefore starts empty.")
        logged = sum(log.kept for log in logs if log.path.name == "games.csv")
        if logged != state["journal"]["games"]:
            progress.note(f"The run has played {state['journal']['games']:,} games, and games.csv lists {logged:,}.")
    _set_aside(resumption.folder.path, checkpoints.later_than(resumption.checkpoint), logs, progress)
    for log in logs:
        log.cut()


def _set_aside(folder: Path, later: list[Path], logs: list["StoredLog"], progress: Progress) -> None:
    """Keep whatever the run wrote after the checkpoint out of the way, so that none of it is deleted."""
    from stampede.storage.policy import LATEST

    longer = [log.path for log in logs if log.dropped]
    if not later and not longer:
        return
    aside = folder / "superseded" / f"{time.time():.3f}"
    aside.mkdir(parents=True)
    for file in [*longer, *folder.glob(LATEST)]:
        shutil.copyfile(file, aside / file.name)
    for checkpoint in reversed(later):
        rename(checkpoint, aside / checkpoint.name)
    progress.note(f"What the run wrote after this checkpoint has moved to {aside}.")
