"""Finds the raw score beneath an environment's wrappers, and says what else about them bears on results."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers as usual

from stampede.config.code import name_of
from stampede.config.variant import short_name
from stampede.util.errors import InputError

Wrapper = Callable[[Any], Any]

_CHANGE_REWARDS = gymnasium.RewardWrapper, usual.NormalizeReward
_HARMLESS_STEPS = gymnasium.Wrapper.step, gymnasium.ObservationWrapper.step, gymnasium.ActionWrapper.step
_LOST_STATISTICS = (
    "NormalizeObservation keeps its statistics in each environment, and no policy or checkpoint holds them, "
    "so the policy scores differently in a new one. Use --set network.normalize=true instead."
)


class Meter(gymnasium.Wrapper):
    """Adds up the rewards of the game beneath it."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.is_over = False
        self.resets = 0

    def __getattr__(self, name: str) -> Any:
        """The wrapper above may reach for attributes of what it wrapped."""
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        self.score = 0.0
        self.is_over = False
        self.resets += 1
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.score += np.asarray(outcome[1], np.float64).item()
        self.is_over = any(outcome[2:-1])
        return outcome


def _layers(env: Any) -> list[Any]:
    """Outermost first."""
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _records_scores(layer: Any) -> bool:
    is_monitor = type(layer).__module__ == "stable_baselines3.common.monitor"
    return is_monitor or isinstance(layer, usual.RecordEpisodeStatistics)


def _names(layers: list[Any]) -> str:
    return " and ".join(type(layer).__name__ for layer in layers)


def wrap(env: gymnasium.Env, wrappers: Sequence[Wrapper]) -> tuple[Any, Meter | None]:
    """The meter lies beneath `wrappers`, and beneath any of the environment's own that change or record rewards."""
    meter = None
    marks = [layer for layer in _layers(env) if isinstance(layer, _CHANGE_REWARDS) or _records_scores(layer)]
    if marks:
        below = marks[-1].env
        marks[-1].env = meter = below if isinstance(below, Meter) else Meter(below)
    elif wrappers:
        env = meter = Meter(env)
    for wrapper in wrappers:
        inner = env
        env = wrapper(inner)
        if not isinstance(env, gymnasium.Env) or env.unwrapped is not inner.unwrapped:
            raise InputError(
                f"The wrapper {short_name(name_of(wrapper))} returned {type(env).__name__}, "
                "and must return a gymnasium.Wrapper around the environment that it is given."
            )
    return env, meter


def caveats(env: Any, meter: Meter | None) -> list[str]:
    layers = _layers(env)
    found = []
    if changing := [layer for layer in layers if isinstance(layer, _CHANGE_REWARDS)]:
        found.append(f"Scores are raw: they are taken beneath the wrapper {_names(changing)}, which changes rewards.")
    scored = _layers(meter.env) if meter else layers
    stepping = [layer for layer in scored if type(layer).step not in _HARMLESS_STEPS]
    if unknown := [layer for layer in stepping if not type(layer).__module__.startswith("gymnasium.")]:
        found.append(
            f"Scores include whatever the wrapper {_names(unknown)} does to rewards. "
            "For raw ones, put RecordEpisodeStatistics beneath it."
        )
    return found + [_LOST_STATISTICS] * _keeps_statistics(env)


def _keeps_statistics(env: Any) -> bool:
    return any(isinstance(layer, usual.NormalizeObservation) and layer.update_running_mean for layer in _layers(env))


def check_keeps_no_statistics(env: Any) -> None:
    if _keeps_statistics(env):
        raise InputError(_LOST_STATISTICS)
