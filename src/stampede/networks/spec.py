"""What a network is made of, without torch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stampede.config.network import Network as NetworkSettings
from stampede.kernels.simd import LANES
from stampede.networks.descriptions import ConvolutionalLayers, TileLayers, dense_shapes, within
from stampede.networks.engine import Shapes
from stampede.networks.geometry import Geometry
from stampede.networks.sparse import KernelPath, SparsePath
from stampede.networks.sparse_layers import Arrays
from stampede.networks.tile_path import TilePath
from stampede.ops.distributions import Categorical, Distribution
from stampede.util.errors import InputError

Head = Literal["policy", "q"]

MOST_PARAMETERS = 100_000_000

_BYTE_DIVISORS = {"raw": 255, "foreground": 64, "unscaled": 1}
_TRUNKS = {
    "nips": ([[16, 8, 4], [32, 4, 2]], 256),
    "slim": ([[16, 8, 4], [32, 4, 2], [32, 3, 2]], 256),
    "nature": ([[32, 8, 4], [64, 4, 2], [64, 3, 1]], 512),
    "tiles": ([[32, 4, 4], [64, 4, 2]], 256),
}


@dataclass(frozen=True)
class NetworkSpec:
    settings: NetworkSettings
    head: Head
    shape: tuple[int, ...]
    is_bytes: bool
    actions: int
    difference: bool = False  # the input is the last frame minus the one before
    background: np.ndarray | None = None
    module: Callable[..., Any] | None = None  # makes the user's own trunk
    module_seed: int = 0
    is_stack: bool = False  # the channels are successive frames
    distribution: Distribution = field(default_factory=Categorical)
    is_masked: bool = False  # an observation comes flat, with its action mask after it
    moments: Sequence[tuple[float, float]] = ()  # of each input, if they are normalised
    clips_inputs: bool = False

    def check(self) -> None:
        settings = self.settings
        if settings.dueling and self.head != "q":
            raise InputError("network.dueling needs an algorithm that learns Q values.")
        if (settings.atoms or settings.cosines) and self.head != "q":
            raise InputError("network.atoms is for the preset rainbow, and network.cosines for iqn.")
        if self.layers() is not None:
            check_size(sum(map(math.prod, self.shapes().values())))

    def geometries(self) -> list[Geometry]:
        if len(self.shape) != 3 or self.settings.trunk in ("mlp", "tiles") or self.difference or self.module:
            return []
        geometries: list[Geometry] = []
        channels, height, width = self.shape
        for filters, kernel, stride in self.settings.convolutions or _TRUNKS[self.settings.trunk][0]:
            geometry = Geometry(channels, height, width, filters, kernel, stride, self.settings.padding)
            channels = filters
            (height, width) = geometry.output_size
            if min(height, width) < 1:
                if self.settings.convolutions:
                    raise InputError(f"Images of shape {self.shape} are too small for network.convolutions.")
                is_nips = self.settings.trunk == "slim" and len(geometries) == 2  # which is `slim` less a layer
                return geometries if is_nips else []
            geometries.append(geometry)
        return geometries

    @property
    def streams(self) -> int:
        return 2 if self.settings.has_two_streams else 1

    def layers(self) -> ConvolutionalLayers | TileLayers | None:
        """None for a perceptron, and for the user's own trunk."""
        settings = self.settings
        if settings.trunk == "tiles" and not self.module:
            return self._tile_layers()
        if not (geometries := self.geometries()):
            return None
        return ConvolutionalLayers(
            geometries,
            units=(settings.units or _TRUNKS[settings.trunk][1]) * self.streams,
            scale=1 / _BYTE_DIVISORS[settings.input] if self.is_bytes else 1.0,
            bias=settings.bias,
            layer_norm=settings.layer_norm,
            still_weight=settings.still_weight if self.is_stack else 1.0,
        )

    def _tile_layers(self) -> TileLayers:
        settings = self.settings
        usual, units = _TRUNKS["tiles"]
        layers = settings.convolutions or usual
        widths = layers[0][0], layers[-1][0], (settings.units or units) * self.streams
        if [each[1:] for each in layers] != [each[1:] for each in usual] or any(width % LANES for width in widths):
            raise InputError(
                f"The trunk for tiles takes network.convolutions=[[A,4,4],[B,4,2]]. A, B and network.units must be "
                f"multiples of {LANES}."
            )
        return TileLayers(self.shape[0], *widths, settings.still_weight, settings.threshold, settings.least_activity)

    def shapes(self) -> Shapes:
        """Of a network with `layers` and plain heads, in the order of torch's parameters."""
        settings = self.settings
        layers = self.layers()
        assert layers is not None
        shapes = within("trunk", layers.shapes())
        if cells := settings.lstm:
            shapes |= dense_shapes("memory.from_input", layers.units, 4 * cells)
            shapes |= dense_shapes("memory.from_hidden", cells, 4 * cells)
        features = cells or layers.units // self.streams
        shapes |= dense_shapes("scores", features, self.actions * (settings.quantiles or settings.atoms or 1))
        if self.head == "policy" or settings.dueling:
            shapes |= dense_shapes("value", features, settings.quantiles or 1)
        return shapes

    def images(self) -> tuple[np.ndarray, np.ndarray]:
        """The offset and the background of convolutions."""
        zeros = np.zeros(self.shape, np.uint8)
        if self.background is None:
            return zeros, zeros
        usual = self.background[: -self.actions].reshape(self.shape) if self.is_masked else self.background
        background = np.broadcast_to(usual, self.shape).astype(np.uint8, order="C")
        return background if self.settings.input == "foreground" else zeros, background

    @property
    def has_plain_heads(self) -> bool:
        """Whether a step is one choice among all actions."""
        return not (self.is_masked or self.distribution.shape)

    @property
    def has_kernel_heads(self) -> bool:
        """Whether the heads are linear, with one score for each action."""
        return self.has_plain_heads and not (self.settings.atoms or self.settings.cosines)

    @property
    def suits_kernels(self) -> bool:
        """Whether the kernels can run the heads as well as the trunk."""
        return self.has_kernel_heads and self.is_bytes and self.settings.path != "dense" and self.layers() is not None

    def kernel_path(self, weight_of: Arrays) -> KernelPath:
        layers = self.layers()
        assert layers is not None
        if isinstance(layers, TileLayers):
            return TilePath(layers, True, weight_of)
        return SparsePath(layers, True, weight_of, *self.images())


def check_size(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise InputError(
            f"The network would have {parameters:,} parameters, and the limit is {MOST_PARAMETERS:,}. "
            "Use smaller observations or layers."
        )
