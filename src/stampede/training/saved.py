"""What a checkpoint must hold for the supervisor. Each role checks its own part as it loads it."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stampede.config.files import as_toml, flattened
from stampede.config.layers import BUDGET
from stampede.config.schema import Config
from stampede.config.tables import parse_toml, read_toml
from stampede.storage import archive, migrations
from stampede.util.counters import Metrics
from stampede.util.errors import InputError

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
