"""The sparse trunk on its own, for a training loop that is not Stampede's."""

from typing import Any

import gymnasium
import numpy as np
from torch import nn

from stampede.config.layers import load_preset
from stampede.config.network import Network as NetworkSettings
from stampede.kernels.tiles import FEATURE_BYTES, MOST_FEATURES
from stampede.networks.building import initial_network
from stampede.networks.spec import NetworkSpec
from stampede.networks.trunks import SparseTrunk
from stampede.util.errors import InputError, suggest

_SURVEY_STEPS = 200
_SETTINGS = (
    *("trunk", "convolutions", "units", "padding", "bias", "layer_norm"),
    *("input", "still_weight", "threshold", "least_activity", "init", "path"),
)


def _background(envs: gymnasium.vector.VectorEnv, seed: int) -> np.ndarray:
    """The median frame of some random play."""
    envs.action_space.seed(seed)
    frames = [envs.reset(seed=seed)[0][0, -1].copy()]
    frames += [envs.step(envs.action_space.sample())[0][0, -1].copy() for _ in range(_SURVEY_STEPS)]
    return np.sort(frames, axis=0)[len(frames) // 2]


def sparse_trunk(envs: gymnasium.vector.VectorEnv, seed: int = 0, **settings: Any) -> nn.Module:
    """A module from a `torch.uint8` batch of observations to `[batch, module.features]`, by the sparse kernels.

    Args:
        envs: a vector environment of stacked gray frames or of tiles. With frames, it plays 200 random steps to find
            the background, so reset it afterwards.
        seed: of those steps and of the first weights.
        settings: `network` settings, such as `units=512`. The others are those of `async-ppo`, or for tiles of `fast`.
    """
    space = getattr(envs, "single_observation_space", None)
    if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        raise InputError("sparse_trunk takes a vector environment whose observations are stacks of frames, as bytes.")
    if unknown := sorted(settings.keys() - set(_SETTINGS)):
        raise InputError(f"A trunk has no setting '{unknown[0]}'.{suggest(unknown[0], _SETTINGS)}")
    is_tiled = space.shape[1:] == (MOST_FEATURES, FEATURE_BYTES)
    usual = load_preset("fast" if is_tiled else "async-ppo")["network"]
    network = NetworkSettings.read({key: usual[key] for key in _SETTINGS if key in usual} | settings)
    if is_tiled != (network.trunk == "tiles"):
        raise InputError('trunk="tiles" is for observations of tiles, and no other trunk can read them.')
    background = None if is_tiled else _background(envs, seed)
    spec = NetworkSpec(network, "policy", space.shape, True, 1, background=background, is_stack=True)
    trunk = initial_network(spec, seed).trunk
    if not isinstance(trunk, SparseTrunk):
        raise InputError(f"The trunk '{network.trunk}' has no convolutions for observations of shape {space.shape}.")
    return trunk
