"""A policy file stands alone: it names its game, preprocessing and network, and holds the weights."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stampede.config.base import Section, Whole
from stampede.config.exploration import Selection
from stampede.config.network import Network as NetworkSettings
from stampede.envs.spec import EnvSpec
from stampede.networks.spec import Head, NetworkSpec
from stampede.ops.distributions import Categorical, Categoricals, Distribution, Gaussian
from stampede.storage import archive, migrations
from stampede.storage.sources import or_shipped
from stampede.util.errors import InputError

POLICY_FORMAT = 2
LATEST = "policy.safetensors"
BEST = "best.safetensors"


class PolicyCard(Section):
    """Everything in a policy file but the weights."""

    interface: EnvSpec  # the name that policy files and ONNX models store it under
    network: NetworkSettings
    head: Literal["policy", "q"]
    selection: Selection
    preset: str
    steps: Whole
    earlier_steps: Whole = 0  # of the policies that it started from
    score: float | None = None  # what made it the best, in `best.safetensors`

    @property
    def all_steps(self) -> int:
        """0 for a clone."""
        return self.steps + self.earlier_steps

    @property
    def frames(self) -> int:
        return self.steps * self.interface.frames_per_step


def network_spec_for(
    env_spec: EnvSpec,
    settings: NetworkSettings,
    head: Head,
    background: np.ndarray | None = None,
    module: Callable[..., Any] | None = None,
    seed: int = 0,
) -> NetworkSpec:
    encoding = env_spec.encoding
    difference = env_spec.atari is not None and env_spec.atari.preprocessing == "diff80"
    shape = tuple(encoding.shape)
    actions = len(env_spec.actions)
    space = env_spec.action_space
    distribution: Distribution = Categorical()
    if space is not None:
        distribution = Categoricals(tuple(space.sizes)) if space.sizes else Gaussian(len(space.lows))
    if (space and space.outputs != actions) or len(env_spec.moments) not in (0, shape[0]):
        raise ValueError("its description of the environment does not fit together")
    return NetworkSpec(
        settings, head, shape, encoding.is_bytes, actions, difference, background, module, seed, env_spec.stack > 1,
        distribution, env_spec.action_mask, env_spec.moments, env_spec.clips_inputs,
    )  # fmt: skip


def with_plain_padding(settings: NetworkSettings, env_spec: EnvSpec) -> NetworkSettings:
    """Where `cover` adds nothing it is `valid`, and a network has one description."""
    if settings.padding != "cover":
        return settings
    layers = [] if settings.module else network_spec_for(env_spec, settings, "q").geometries()
    return settings if any(any(layer.padding) for layer in layers) else settings.changed(padding="valid")


def save_policy(path: Path, card: PolicyCard, weights: dict[str, np.ndarray]) -> None:
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise InputError(f"Some weights are not numbers, so '{path}' was not written.")
    archive.save(path, "policy", POLICY_FORMAT, {"card": card.model_dump(), "weights": weights})


def policy_file(path: str | os.PathLike[str]) -> Path:
    file = or_shipped(Path(path))
    if file.is_dir():
        file /= LATEST
        if not file.exists():
            raise InputError(f"'{path}' holds no {LATEST}. Is it a run folder?")
    return file


def open_policy(file: Path) -> tuple[PolicyCard, dict[str, Any]]:
    stored = archive.load(file, "policy", POLICY_FORMAT, migrations.policy)
    with archive.reading(file, "policy"):
        return PolicyCard.read(stored["card"]), stored


def read_card(path: str | os.PathLike[str]) -> PolicyCard:
    return open_policy(policy_file(path))[0]
