"""What a study asks for, as a file or a call gives it: its games, and the settings of each method."""

import contextlib
import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from stampede.config.base import Count, Integer, Positive, Section
from stampede.config.code import names_code
from stampede.config.files import check_format, flattened
from stampede.config.layers import BUDGET, canonical_name
from stampede.config.tables import merge, read_toml, tidy
from stampede.evaluation.suites import SUITES
from stampede.storage import migrations
from stampede.util.errors import InputError

STUDY_FORMAT = 1
EVALUATION_GAMES = 10
MOST_RUNS = 10_000

_Listed = BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else [value])
_Tidied = BeforeValidator(lambda value: tidy(value) if isinstance(value, Mapping) else value)
_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Seed = Annotated[Integer, Field(ge=0, lt=2**63)]


def _seeds(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return list(value[: 10**5])
    return list(range(1, min(_Counted.read({"seeds": value}).seeds, 10**5) + 1))


class _Counted(Section):
    seeds: Count


class Method(Section):
    name: _Name
    preset: _Name | None = None
    algorithm: _Name | None = None
    network: _Name | None = None
    settings: dict[str, Any] = Field(default={})
    grid: dict[str, Any] = Field(default={})


class Design(Section):
    format: Integer = Field(default=STUDY_FORMAT, ge=1)
    """Version of this file's format."""
    name: str = Field(default="", max_length=200)
    """The report's title; by default the file's name."""
    games: Annotated[list[_Name], _Listed] = Field(min_length=1)
    """Atari games, Gymnasium ids, or suites such as `atari-3`, `atari-12`, `atari-26` and `atari-57`."""
    presets: Annotated[list[_Name], _Listed] = Field(default=[])
    """Each is a method under its own name. With no `methods` either, the study is of the preset that `train` picks."""
    methods: Annotated[list[Annotated[Method, _Tidied]], _Listed] = Field(default=[])
    """Tables with a `name`, and any of `preset`, `algorithm`, `network`, `settings` and `grid`."""
    seeds: Annotated[list[_Seed], BeforeValidator(_seeds)] = Field(default=[1, 2, 3], min_length=1)
    """A list, or a number N for 1 to N."""
    steps: Count | None = None
    """The budget of each run, with the two below; by default its preset's."""
    seconds: Positive | None = None
    """As for `train`."""
    until_score: float | None = None
    """As for `train`."""
    protocol: _Name | None = None
    """For every run, as for `train`."""
    workers: Integer = Field(default=1, ge=1, le=1024)
    """Processes in each run. As many runs go at once as the cores allow."""
    evaluation_games: Integer | None = Field(default=None, ge=1, le=100_000)
    """Games that each run's last policy plays for the report; 10 by default, or 100 under `atari100k`."""
    published: Annotated[list[_Name], _Listed] = Field(default=[])
    """Agents to show beside yours, from `dqn`, `c51`, `rainbow`, `iqn`, `der`, `drq` and `spr`."""
    settings: Annotated[dict[str, Any], _Tidied] = Field(default={})
    """For every run, as in a config file. A method's own are laid over them."""


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"For {place}: {error}") from None


def read_design(path: Path, changes: Mapping[str, Any] | None = None) -> Design:
    values = {"name": path.stem[:200], **migrations.study(read_toml(path)), **(changes or {})}
    check_format(values.get("format", STUDY_FORMAT), STUDY_FORMAT, f"'{path}'")
    return Design.read(values)


def check_once_each(kind: str, items: Sequence[Any]) -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise InputError(f"The study names the {kind} {item!r} twice.")


def games_of(design: Design) -> list[str]:
    """Suites are spelled out, and may overlap."""
    check_once_each("game", design.games)
    games = []
    for name in design.games:
        suite = name.strip().lower().replace("_", "-").replace("atari-26", "atari-100k")
        if suite.startswith("atari") and suite not in SUITES and not re.search(r":|/|-v\d", suite):
            raise InputError(f"Unknown suite '{name}'. The suites are {', '.join(SUITES)}.")
        games += SUITES.get(suite, [name])
    return list(dict.fromkeys(games))


def _as_stored(value: Any) -> Any:
    """As JSON gives it back, so that a setting equals its own record."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic | range):
            return np.asarray(item).tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise InputError(f"A setting holds numbers, text or lists, and cannot be {repr(item)[:60]}.")

    return json.loads(json.dumps(value, default=plain))


def _axes(method: Method) -> dict[str, list[Any]]:
    axes = flattened(_as_stored(method.grid))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"The grid of {method.name} needs a list of values for '{key}'.")
    return axes


def _own_settings(method: Method, shared: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    """The study's settings, then the method's, then those of one point of its grid."""
    given = merge(merge(shared, _as_stored(method.settings)), tidy(point))
    if clash := given.keys() & {"env", "seed"}:
        raise InputError(f"A study sets '{clash.pop()}' itself, from its games and seeds.")
    if method.preset and canonical_name(str(given.get("preset", method.preset))) != canonical_name(method.preset):
        raise InputError(f"The presets {method.preset} and {given['preset']} are both named. Take one out of settings.")
    if method.algorithm and names_code(method.algorithm) and not (method.preset or "preset" in given):
        raise InputError("Name the preset that supplies the algorithm's settings, such as dqn-fast or async-ppo.")
    for table, key, name in ("algorithm", "name", method.algorithm), ("network", "module", method.network):
        if name is not None:
            if flattened(given).get(f"{table}.{key}", name) != name:
                raise InputError(f"The method names its {table}, and so does the setting {table}.{key}. Keep one.")
            given = merge(given, {table: {key: name}})
    return {"preset": method.preset, **given} if method.preset else given


def variants_of(design: Design, runs_each: int) -> list[tuple[str, Method, dict[str, Any]]]:
    """The name, method and settings of each point of each method's grid."""
    methods = [*(Method(name=name.strip().lower(), preset=name) for name in design.presets), *design.methods]
    methods = methods or [Method(name=canonical_name(str(design.settings.get("preset", "fast"))))]
    count = runs_each * sum(math.prod(map(len, _axes(method).values())) for method in methods)
    if count > MOST_RUNS:
        raise InputError(f"The study has {count:,} runs, and the limit is {MOST_RUNS:,}.")
    shared = design.model_dump(include=set(BUDGET), exclude_none=True)
    shared |= {"atari": {"protocol": design.protocol}} if design.protocol else {}
    shared = merge(shared, _as_stored(design.settings))
    variants = []
    for method in methods:
        axes = _axes(method)
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            name = ", ".join([method.name, *(f"{key}={value}" for key, value in point.items())])
            with naming(name):
                variants.append((name, method, _own_settings(method, shared, point)))
    check_once_each("method", [name for name, _, _ in variants])
    return variants
