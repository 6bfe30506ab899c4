"""The layers of the trunks that have kernels. Torch's modules and the kernels' paths are both built from these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stampede.kernels.tiles import COMMON, STILL
from stampede.networks.geometry import Geometry

_USUAL_CELL = 20  # pixels
_COVERAGE_POWER = 0.4  # so that a ball counts for much beside a wall
_COMMON_WEIGHT = 0.62  # for each COMMON of a feature. Large areas would otherwise drown the small objects
_DENSE_ACTIVITY = 5  # times `least_activity`, since a dense unit has only one place in a sample


@dataclass(frozen=True)
class ConvolutionalLayers:
    geometries: Sequence[Geometry]
    units: int
    scale: float  # of the input
    bias: bool = True
    layer_norm: bool = False
    still_weight: float = 1.0  # of the first layer

    def still_weight_of(self, layer: int) -> float:
        return 1.0 if layer else self.still_weight


@dataclass(frozen=True)
class TileLayers:
    frames: int
    channels: int  # of the first layer
    filters: int  # of the convolution
    units: int
    still_weight: float
    threshold: float
    least_activity: float

    @property
    def least_dense_activity(self) -> float:
        return _DENSE_ACTIVITY * self.least_activity

    def strengths(self) -> np.ndarray:
        """The network's input for each last byte of a feature."""
        values = np.arange(STILL)
        moving = (values % COMMON / _USUAL_CELL) ** _COVERAGE_POWER * _COMMON_WEIGHT ** (values // COMMON)
        return np.concatenate([moving, self.still_weight * moving]).astype(np.float32)
