"""Refuses a setting that the user chose, and that can have no effect on the run."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stampede.config.exploration import parse_mixture
from stampede.config.files import flattened
from stampede.config.guidance import Demonstrating
from stampede.config.layers import load_preset
from stampede.config.schema import Config
from stampede.util.errors import InputError

if TYPE_CHECKING:
    from stampede.algorithms.base import Algorithm
    from stampede.networks.spec import NetworkSpec

# A table, some of its settings or "*" for all, whether they act in this run, and what they need in order to.
_Rule = tuple[str, str, Any, str]


def chosen_settings(config: Config, given: Mapping[str, Any]) -> list[str]:
    """The names of those `given` that are not merely the preset's or the default, as in a copy of a preset."""
    usual = flattened(load_preset(config.preset))
    changed = flattened(config.model_dump(exclude_defaults=True))
    spelt = flattened(given)
    return [name for name in spelt if name in changed and usual.get(name) not in (changed[name], spelt[name])]


def _network_rules(spec: "NetworkSpec") -> Iterator[_Rule]:
    settings = spec.settings
    is_own = spec.module is not None
    is_tiled = settings.trunk == "tiles" and not is_own
    convolves = bool(spec.geometries())
    is_mlp = not (is_own or is_tiled or convolves)
    has = "your own trunk" if is_own else "the mlp, whose widths are network.mlp" if is_mlp else "the trunk for tiles"
    convolutions = f"convolutions, and this run has {has}"
    yield "network", "trunk", convolves or is_tiled or (is_mlp and settings.trunk == "mlp"), convolutions
    yield "network", "convolutions units path", convolves or is_tiled, convolutions
    yield "network", "padding bias", convolves, convolutions
    yield "network", "input", convolves and spec.is_bytes, "convolutions on images of bytes"
    yield "network", "still_weight", (convolves and spec.is_stack) or is_tiled, "convolutions on stacked Atari frames"
    yield "network", "mlp", is_mlp, "network.trunk=mlp"
    yield "network", "layer_norm", not is_own, "a built-in trunk"
    yield "algorithm", "shift", len(spec.shape) == 3 and spec.is_bytes, "images of bytes, or tiles"
    yield "algorithm", "skip_below", convolves or is_tiled, convolutions
    is_choice = spec.distribution.dtype is np.int64
    yield "algorithm", "probability_floor probability_offset", is_choice, "actions that are not continuous"
    yield "network", "value_limit", settings.atoms, "network.atoms, as in the preset rainbow"
    yield "network", "acting_quantiles", settings.cosines, "network.cosines, as in the preset iqn"


def _algorithm_rules(config: Config, algorithm: "type[Algorithm]") -> Iterator[_Rule]:
    values = config.algorithm
    yield "algorithm", "target_unit target_span", values.get("target_every", 1), "algorithm.target_every above 0"
    if algorithm.replays_demos:  # the family of DQN
        yield "algorithm", "double", values.get("target_every"), "algorithm.target_every above 0"
        yield "algorithm", "busy_share", values.get("update_every"), "algorithm.update_every above 0"
        is_prioritised = config.replay and config.replay.priority_exponent
        yield "algorithm", "actor_priorities", is_prioritised, "replay.priority_exponent above 0"
    yield "demos", "*", config.demos.path, "--demos"
    yield "demos", " ".join(Demonstrating.FOR_DQN), algorithm.replays_demos, "a DQN preset"
    yield "demos", "warmup", not algorithm.replays_demos, "a policy gradient"


def _other_rules(config: Config) -> Iterator[_Rule]:
    optimizer = config.optimizer
    is_rmsprop = optimizer.name == "rmsprop"
    yield "optimizer", "alpha epsilon_inside initial_square centered", is_rmsprop, "optimizer.name=rmsprop"
    yield "optimizer", "beta1 beta2", not is_rmsprop, "optimizer.name=adam or radam"
    yield "returns", "reward_constant", config.returns.compress != "none", "returns.compress"
    if config.replay:
        yield "replay", "importance_exponent", config.replay.priority_exponent, "replay.priority_exponent above 0"
    schedules = parse_mixture(config.exploration.mixture)
    yield "exploration", "redraw", len(schedules) > 1, "several schedules in exploration.mixture"
    yield "exploration", "steps_per_reward", bool(schedules), "exploration.mixture"
    yield "exploration", "low_value_epsilon", bool(schedules), "exploration.mixture"
    if config.atari:
        is_resized = config.atari.observation == "screen" and config.atari.preprocessing == "gray"
        yield "atari", "size", is_resized, "screens, with atari.preprocessing=gray"
    if config.refresher:
        yield "refresher", "teacher_steps", config.refresher.teacher, "--teacher"
    yield "transfer", "*", config.transfer.policy, "--init"
    yield "adviser", "*", config.adviser.policy, "--adviser"
    yield "batched", "*", config.runtime == "batched", "--runtime batched"
    yield "cluster", "*", config.runtime == "cluster", "--runtime cluster"
    yield "cluster", "interval", config.cluster.mode == "combined", "cluster.mode=combined"
    yield "evaluation", "games steps", config.evaluation.every, "evaluation.every above 0"
    yield "evaluation", "games", not config.evaluation.steps, "evaluation.steps=0"


def check_all_used(chosen: Collection[str], config: Config, algorithm: "type[Algorithm]", spec: "NetworkSpec") -> None:
    rules = [*_network_rules(spec), *_algorithm_rules(config, algorithm), *_other_rules(config)]
    for name in chosen:
        table, _, key = name.partition(".")
        for owner, keys, is_used, needs in rules:
            if owner == table and (keys == "*" or key in keys.split()) and not is_used:
                raise InputError(f"The setting '{name}' would have no effect: it needs {needs}. Leave it out.")
