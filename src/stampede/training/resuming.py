"""Resuming: checks that a checkpoint is whole and fits the run, and restores it. Each role checks its own part."""

import shutil
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stampede.config.code import name_of
from stampede.config.files import as_toml, flattened
from stampede.config.layers import BUDGET
from stampede.config.schema import Config
from stampede.config.tables import parse_toml, read_toml
from stampede.config.variant import short_name
from stampede.envs.task import Task
from stampede.runtimes import RUNTIMES
from stampede.storage import archive, migrations
from stampede.storage.checkpoints import Checkpoints
from stampede.storage.folder import CONFIG, RunFolder
from stampede.training.hooks import Hooks
from stampede.util.counters import Metrics
from stampede.util.errors import InputError
from stampede.util.files import rename
from stampede.util.progress import Progress

if TYPE_CHECKING:
    from stampede.runtimes.state import SharedState
    from stampede.storage.logs import StoredLog

_SET_BY_RESUME = *BUDGET, "runtime", "workers", "device", "code"

_Count = Annotated[int, Field(ge=0, le=10**16)]
_Seconds = Annotated[float, Field(ge=0, le=1e12)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, arbitrary_types_allowed=True, defer_build=True)


class _Counts(_Table):
    steps: _Count
    updates: _Count
    sums: np.ndarray


class _Row(_Counts):
    seconds: _Seconds


class _Epoch(_Table):
    number: _Count
    score: float
    games: _Count
    sums: np.ndarray


class _Journal(_Table):
    games: _Count
    recent: list[float]
    running_reward: float | None
    last_row: _Row
    epoch: _Epoch


class _Compatibility(_Table):
    workers: list[Any] = Field(alias="number of workers", min_length=1)
    roles: Any = Field(alias="set of roles")
    emulator: str | None = Field(alias="version of ale-py")


class _Saved(_Table):
    config: str  # as TOML
    interface: dict[str, Any]
    reference: np.ndarray
    first_bookmark: np.ndarray
    parameters: dict[str, np.ndarray]
    tally: _Counts
    metrics: list[str] | None = None  # the names of the `sums`
    seconds: _Seconds
    reached_score: bool
    journal: _Journal
    compatibility: _Compatibility
    workers: list[list[dict[str, Any]]]  # none, if a failure stopped them mid-rollout


def check_saved(checkpoint: Path, state: dict[str, Any]) -> dict[str, Any]:
    with archive.reading(checkpoint, "checkpoint"):
        try:
            saved = _Saved.model_validate(state)
        except ValidationError as error:
            raise ValueError(f"its {'.'.join(map(str, error.errors()[0]['loc']))} is missing or wrong") from None
        if not saved.tally.sums.shape == saved.journal.last_row.sums.shape == saved.journal.epoch.sums.shape:
            raise ValueError("its metrics do not fit together")
        if not all(np.isfinite(vector).all() for vector in saved.parameters.values()):
            raise ValueError("some weights are not numbers")
    return state


def match_metrics(state: dict[str, Any], metrics: Metrics) -> None:
    """Put a checkpoint's sums in the order of this run's metrics, which may be other ones."""
    names = migrations.metric_names(state, metrics)
    for part in state["tally"], state["journal"]["last_row"], state["journal"]["epoch"]:
        part["sums"] = metrics.rearranged(part["sums"], names)


def changed_settings(file: Path, config: Config, state: dict[str, Any]) -> list[str]:
    """How `config`, which was read from `file`, differs from a checkpoint's. A setting that vanished is refused."""
    written = flattened(migrations.config(read_toml(file)))
    now = flattened(parse_toml(as_toml(config), file))
    before = flattened(migrations.config(parse_toml(state.get("config", ""), Path("the checkpoint"))))
    changed = [name for name in before if before[name] != now.get(name) and name not in _SET_BY_RESUME]
    for name in changed:
        if name not in written:
            raise InputError(f"'{file}' has lost the setting '{name}', which was {before[name]!r}. Put it back.")
    if config.replay and "replay.capacity" not in written:
        raise InputError(f"'{file}' has lost the setting 'replay.capacity'. Restore the file.")
    return [f"{name} from {before[name]!r} to {now.get(name)!r}" for name in changed]


@dataclass(frozen=True)
class Resumption:
    folder: RunFolder
    checkpoint: Path | None  # None if the run was stopped before its first
    state: dict[str, Any] | None


def check_same_names(config: Config, task: Task, hooks: Hooks) -> None:
    names = {"wrappers are": (config.wrappers, task.wrapper_names)}
    if task.atari is None and not task.own_code:  # whose identity says more than its name
        names["environment is"] = [config.env], [task.name]
    if hooks.network:
        names["network is"] = [config.network.module], [name_of(hooks.network)]
    if hooks.algorithm:
        names["algorithm is"] = [config.algorithm["name"]], [name_of(hooks.algorithm)]
    for role, both in names.items():
        before, now = (", ".join(map(short_name, each)) or "none" for each in both)
        if before.lower() != now.lower():
            raise InputError(f"The run's {role} {before}, not {now}. To change that, start a new run with --init.")


def restore(resumption: Resumption, shared: "SharedState", checkpoints: Checkpoints, progress: Progress) -> None:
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
    from stampede.storage.policy_files import LATEST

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
