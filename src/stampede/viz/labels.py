"""Which runs are seeds of one method, and what that method is called."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stampede.config.code import names_code
from stampede.config.files import FILE_SETTINGS, flattened
from stampede.config.games import find_game
from stampede.config.identity import by_name
from stampede.config.layers import BUDGET
from stampede.config.schema import Config
from stampede.storage.folder import CONFIG, run_config
from stampede.util.errors import InputError
from stampede.util.files import PathLike

_NAMED_DIFFERENCES = 3
# Runs that differ only in these are seeds of one method.
_INCIDENTAL = *BUDGET, "seed", "env", "format", "log", "checkpoints", "evaluation", "patience", "code"
_OPTIONS = "env_kwargs", "wrappers", "atari.mode", "atari.difficulty", "atari.observation"
_IN_CODE = "code:"
_CODE = "algorithm.name", "network.module"
# A method has another of these for each game.
FILES = tuple(map(".".join, FILE_SETTINGS))


@dataclass(frozen=True)
class RunInfo:
    path: Path
    config: Config
    game: str
    protocol: str  # with the environment's options
    settings: dict[str, Any]  # by their dotted names
    study_method: str | None


def study_record(run: Path) -> Path:
    """Where a study notes the method and the score of one of its runs."""
    return run.parent.parent / "logs" / f"{run.name}.json"


def _study_method(run: Path) -> str | None:
    file = study_record(run)
    if run.parent.name != "runs" or not file.exists():
        return None
    try:
        name = json.loads(file.read_bytes()).get("method")
    except (OSError, ValueError, AttributeError):
        raise InputError(f"'{file}' is damaged. Remove it, and run the study again to score that run anew.") from None
    return None if name is None else str(name)


def _options(config: Config) -> dict[str, Any]:
    """Those that are not at their defaults."""
    changed = flattened(config.model_dump(exclude_defaults=True))
    return {key: value for key, value in changed.items() if key.startswith(_OPTIONS)}


def read_run(run: Path) -> RunInfo:
    values = run_config(run)
    try:
        config = Config.read(values)
    except InputError as error:
        raise InputError(f"In '{run / CONFIG}': {error}") from None
    game = find_game(config.env) if config.atari else None
    settings = flattened(config.model_dump(exclude=set(_INCIDENTAL)))
    settings |= {f"{_IN_CODE}{key}": value for key, value in by_name(config.code).items()}
    name = game.rom if game else config.env
    return RunInfo(run, config, name, config.protocol, settings, _study_method(run.resolve()))


def as_scored(run: RunInfo) -> RunInfo:
    """A final score also depends on how long the run was, and on how its policy picks actions."""
    config = run.config
    rules = {"evaluation.actions": config.evaluation.actions, "evaluation.epsilon": config.evaluation.epsilon}
    return replace(run, settings={**run.settings, **rules, "steps": config.steps})


def read_runs(paths: PathLike | Sequence[PathLike]) -> list[RunInfo]:
    """A folder of runs, or a study's, stands for all the runs in it."""
    folders = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        inside = [file.parent for pattern in ("*", "runs/*") for file in sorted(path.glob(f"{pattern}/{CONFIG}"))]
        for folder in [path] if (path / CONFIG).exists() or not inside else inside:
            folders[folder.resolve()] = folder
    if not folders:
        raise InputError("No run is named. Give at least one run folder.")
    return [read_run(folder) for folder in folders.values()]


def _differing(runs: list[RunInfo]) -> list[str]:
    """The settings that set these runs apart. Presets suit themselves to other games than Atari's."""
    found = []
    for key in dict.fromkeys(key for run in runs for key in run.settings):
        values = defaultdict(set)
        known = [run for run in runs if key in run.settings or not key.startswith(_IN_CODE)]
        if key.startswith(_IN_CODE) and all(run.settings[key] == str(run.config.seed) for run in known):
            continue  # the code holds the run's seed
        for run in known:
            is_general = run.config.atari and key not in (*FILES, "steps") and not run.study_method
            values[None if is_general else run.game].add(repr(run.settings.get(key)))
        if any(len(each) > 1 for each in values.values()):
            found.append(key)
    return found


def _always_named(run: RunInfo) -> list[str]:
    """What a preset's name would hide. A study's name for a method stands for all of it."""
    if run.study_method:
        return []
    return [*_options(run.config), *(key for key in _CODE if names_code(str(run.settings.get(key))))]


def by_method(runs: Sequence[RunInfo]) -> dict[str, list[RunInfo]]:
    """A method has its name in a study, or else its preset's, and then what sets it apart from others of that name."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.study_method or run.config.preset].append(run)
    methods = defaultdict(list)
    for name, peers in namesakes.items():
        differing = _differing(peers)
        variants: dict[tuple[str, ...], int] = {}
        for run in peers:
            first = _always_named(run)
            keys = dict.fromkeys([*first, *(key for key in differing if key in run.settings)])
            values = tuple(f"{key.removeprefix(_IN_CODE)}={run.settings.get(key)}" for key in keys)
            number = variants.setdefault(values, len(variants) + 1)
            shown = max(_NAMED_DIFFERENCES, len(first))
            rest = [f"variant {number}"] if len(values) > shown else []
            methods[", ".join([name, *values[:shown], *rest])].append(run)
    return dict(methods)
