"""From a study's design, and the user's own code, to the runs that it asks for. All are checked before any starts."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stampede.config.code import Code, find_code, name_of, names_code, never_imported
from stampede.config.files import flattened
from stampede.config.identity import unchanged
from stampede.config.schema import Config
from stampede.envs.process import borrowed_generators, check_can_be_sent
from stampede.envs.task import Task
from stampede.networks.building import initial_network
from stampede.runtimes import RUNTIMES
from stampede.studies.design import Design, Method, check_once_each, games_of, naming, variants_of
from stampede.training.api import kind_of_actions
from stampede.training.hooks import Hooks
from stampede.training.resolve import resolve, with_algorithm
from stampede.training.unused import chosen_settings
from stampede.util.errors import InputError
from stampede.viz.labels import FILES

Codes = Code | Sequence[Code]

_KINDS = {"env": "environment", "network": "network", "algorithm": "algorithm", "wrapper": "wrapper"}


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


class OwnCode:
    """What the user has handed over, in Python or on the command line. A file can only mention code."""

    def __init__(self, is_all_trusted: bool = False, **given: Codes) -> None:
        self._is_all_trusted = is_all_trusted
        self._known: dict[tuple[str, str | None, str], Code] = {}
        for role, codes in given.items():
            for code in listed(codes):
                self.add(role, code)

    def add(self, role: str, code: Code, method: str | None = None) -> str:
        """Return its name. Two methods may hold different classes of one name, such as a function makes."""
        name = name_of(code, _KINDS[role])
        if self._known.setdefault((role, method, name), code) != code:
            raise InputError(f"Two different things are called '{name}'. Give each a def or a class of its own.")
        return name

    def find(self, role: str, name: str, method: str | None = None) -> Code | None:
        """None if the name is not that of code."""
        name = name.strip()
        if not names_code(name):
            return None
        code = self._known.get((role, method, name)) or self._known.get((role, None, name))
        if code is None and not self._is_all_trusted:
            raise never_imported(_KINDS[role], name, role)
        return code or name

    def to_play(self, config: Config, method: str | None = None) -> dict[str, Any]:
        """The arguments with which `evaluate` takes the code that a config mentions."""
        code = {
            "env": self.find("env", config.env, method),
            "network": self.find("network", config.network.module, method),
            "wrappers": [self.find("wrapper", name, method) for name in config.wrappers],
        }
        return {role: each for role, each in code.items() if each}


@dataclass(frozen=True)
class Trial:
    game: str
    method: str
    seed: int
    settings: dict[str, Any]  # with `code`, all that `train` is given
    config: Config = field(compare=False)  # what they come to, apart from the seed
    code: dict[str, Any] = field(compare=False)  # the user's `env`, `wrappers`, `network` and `algorithm`
    identity: list[str] = field(compare=False)  # of that code

    @property
    def slug(self) -> str:
        """What its files are called."""
        return f"{slug(self.game)}_{slug(self.method)}_{self.seed}"

    @property
    def workers(self) -> int:
        return self.config.workers or 1


def slug(text: str) -> str:
    """Safe in any file system, and different for different texts."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")


def _task(config: Config, code: dict[str, Any]) -> Task:
    factory = code.get("env")
    task = Task.find(config.env, config.atari, factory if callable(factory) else None)
    return task.varied(config.env_kwargs, code.get("wrappers", []))


def _loaded(code: Code | None, role: str) -> Any:
    return find_code(code, role) if isinstance(code, str) else code


def load_code(config: Config, code: dict[str, Any]) -> tuple[Task, Hooks]:
    """The functions and classes themselves, of which some may have been given by name."""
    return _task(config, code), Hooks(*(_loaded(code.get(role), role) for role in ("network", "algorithm")))


def identity_of(config: Config, code: dict[str, Any]) -> list[str]:
    task, hooks = load_code(config, code)
    return hooks.identity(task)


def _trial(game: str, name: str, method: Method, given: dict[str, Any], workers: int, own: OwnCode) -> Trial:
    from stampede.algorithms import parent_of

    named = own.find("algorithm", str(flattened(given).get("algorithm.name", "")), method.name)
    algorithm = _loaded(named, "algorithm")
    parent = parent_of(algorithm)
    config = resolve([{"env": game, "workers": 1}, given], parent)
    code = own.to_play(config, method.name) | ({"algorithm": named} if named else {})
    check_can_be_sent(code, "Your code", "leave them out")
    task, hooks = load_code(config, code)
    identity = hooks.identity(task)
    if "preset" not in given:
        given = {"preset": "ppo-control" if kind_of_actions(task) else "fast", **given}
        name = given["preset"] if name == "fast" else name
    workers = given.get("workers", workers if RUNTIMES[config.runtime].has_processes else 1)
    config = with_algorithm(resolve([{"env": game}, given, {"workers": workers}], parent), algorithm)[0]
    return Trial(task.name, name, 0, {**given, "env": game, "workers": config.workers}, config, code, identity)


def trials_of(design: Design, own: OwnCode | None = None) -> list[Trial]:
    """Seed by seed, so that a study that is cut short has something of every method."""
    games = games_of(design)
    variants = variants_of(design, len(games) * len(design.seeds))
    check_once_each("seed", design.seeds)
    cells = []
    for game, (name, method, given) in itertools.product(games, variants):
        with naming(f"{name} on {game}"):
            cells.append(_trial(game, name, method, given, design.workers, own or OwnCode()))
    check_once_each("game and method", [(cell.game, cell.method) for cell in cells])
    return [
        replace(cell, seed=seed, settings={**cell.settings, "seed": seed})
        for seed, cell in itertools.product(design.seeds, cells)
    ]


def _one_of_each(trials: Sequence[Trial]) -> Iterable[Trial]:
    return {(trial.game, trial.method): trial for trial in trials}.values()


def check_can_start(trials: Sequence[Trial]) -> None:
    """What settings alone do not show: that the files exist, and that each environment plays and suits its method."""
    from stampede.storage.policy_files import network_spec_for
    from stampede.training.assembly import check_suits, with_mask_decided

    env_specs = {}
    for trial in _one_of_each(trials):
        config = trial.config
        settings = flattened(config.model_dump())
        with naming(f"{trial.method} on {trial.game}"), borrowed_generators():
            for key in FILES:
                if settings.get(key) and not os.path.exists(os.path.expanduser(settings[key])):
                    raise InputError(f"There is no '{settings[key]}', which the setting {key} names.")
            task, hooks = load_code(config, trial.code)
            alike = task.name, repr(config.atari), config.protocol, config.action_mask
            if alike not in env_specs:
                env_specs[alike] = with_mask_decided(config, task)[1].survey(np.random.SeedSequence(0))[0]
            algorithm = with_algorithm(config, hooks.algorithm)[1]
            check_suits(config, algorithm, env_specs[alike], hooks.network, chosen_settings(config, trial.settings))
            if hooks.network:
                initial_network(network_spec_for(env_specs[alike], config.network, "q", None, hooks.network, 0), 0)


def without_state(trials: Sequence[Trial]) -> list[Trial]:
    """Their identities, less the variables that change once their environments have played."""
    identities = {}
    for trial in _one_of_each([trial for trial in trials if trial.identity]):
        with naming(f"{trial.method} on {trial.game}"), borrowed_generators():
            _task(trial.config, trial.code).survey(np.random.SeedSequence(0))
        identities[trial.game, trial.method] = unchanged(trial.identity, identity_of(trial.config, trial.code))
    return [replace(trial, identity=identities.get((trial.game, trial.method), [])) for trial in trials]
