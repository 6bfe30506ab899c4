"""The layers of the trunks that have kernels. Torch's modules and the kernels' paths are both built from these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stampede.kernels.tile_network import KERNEL, OUTPUTS, POSITIONS, SPAN
from stampede.kernels.tiles import COLOURS, COMMON, STILL
from stampede.networks.engine import Shapes
from stampede.networks.geometry import Geometry

_USUAL_CELL = 20  # pixels
_COVERAGE_POWER = 0.4  # so that a ball counts for much beside a wall
_COMMON_WEIGHT = 0.62  # for each COMMON of a feature. Large areas would otherwise drown the small objects
_DENSE_ACTIVITY = 5  # times `least_activity`, since a dense unit has only one place in a sample


def within(layer: str, shapes: Shapes) -> Shapes:
    return {f"{layer}.{name}": shape for name, shape in shapes.items()}


def dense_shapes(layer: str, inputs: int, outputs: int) -> Shapes:
    return within(layer, {"weight": (inputs, outputs), "bias": (outputs,)})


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

    def _norm_shapes(self, width: int) -> Shapes:
        return {"norm.weight": (width,), "norm.bias": (width,)} if self.layer_norm else {}

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for number, layer in enumerate(self.geometries):
            own: Shapes = {"weight": (layer.kernel, layer.kernel, layer.channels, layer.filters)}
            own |= {"bias": (layer.filters,)} if self.bias else {}
            shapes |= within(f"convolutions.{number}", own | self._norm_shapes(layer.filters))
        last = self.geometries[-1]
        return shapes | dense_shapes("dense", last.cells * last.filters, self.units) | self._norm_shapes(self.units)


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

    def shapes(self) -> Shapes:
        frames, channels, filters, units = self.frames, self.channels, self.filters, self.units
        return {
            "convolutions.0.own": (COLOURS, frames, SPAN, SPAN, channels),
            "convolutions.0.by_colour": (COLOURS, frames, 1, 1, channels),
            "convolutions.0.by_row": (COLOURS, frames, SPAN, 1, channels),
            "convolutions.0.by_column": (COLOURS, frames, 1, SPAN, channels),
            "convolutions.0.by_place": (frames, SPAN, SPAN, channels),
            "convolutions.0.activation.lift": (channels,),
            "convolutions.1.weight": (KERNEL, KERNEL, channels, filters),
            "convolutions.1.activation.lift": (filters,),
            **dense_shapes("dense", POSITIONS * filters, units),
            "dense.by_row": (OUTPUTS, 1, filters, units),
            "dense.by_column": (OUTPUTS, filters, units),
            "activation.lift": (units,),
        }

    def strengths(self) -> np.ndarray:
        """The network's input for each last byte of a feature."""
        values = np.arange(STILL)
        moving = (values % COMMON / _USUAL_CELL) ** _COVERAGE_POWER * _COMMON_WEIGHT ** (values // COMMON)
        return np.concatenate([moving, self.still_weight * moving]).astype(np.float32)
