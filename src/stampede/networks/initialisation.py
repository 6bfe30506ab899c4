"""A network's first weights."""

import math

import numpy as np

from stampede.config.network import Network as NetworkSettings

_TILE_SPREADS = {"by_colour": 0.05, "by_place": 0.03}
_USERS_TRUNK = "trunk.module."  # which has drawn its own


def _orthogonal(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # or else the draw would not be uniform
    return q if rows >= columns else q.T


def initialise(state: dict[str, np.ndarray], settings: NetworkSettings, seed: int) -> None:
    """Write into the arrays of a network's `state_dict`. What is not named here starts as it is."""
    random = np.random.default_rng(seed)
    for name, array in state.items():
        layer, _, kind = name.rpartition(".")
        if name.startswith(_USERS_TRUNK):
            continue
        if kind in _TILE_SPREADS:
            array[:] = random.normal(0, _TILE_SPREADS[kind], array.shape)
        elif kind == "weight" and array.ndim == 1:  # of a LayerNorm
            array[:] = 1
        elif kind == "weight":
            inputs = math.prod(array.shape[:-1])
            gain = math.sqrt(2) if layer.startswith("trunk.") else 1.0  # where a ReLU follows
            spread = 1 / math.sqrt(inputs)
            if settings.init == "orthogonal":
                array[:] = gain * _orthogonal(inputs, array.shape[-1], random).reshape(array.shape)
            elif settings.init == "he":
                array[:] = random.normal(0, gain * spread, array.shape)
            else:
                for part in (each for key, each in state.items() if key.rpartition(".")[0] == layer):
                    part[:] = random.uniform(-spread, spread, part.shape)
    state["scores.weight"] *= settings.head_gain
