"""Builds a network from settings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from stampede.config.network import Network as NetworkSettings
from stampede.kernels.simd import LANES
from stampede.networks.categorical import CategoricalNetwork
from stampede.networks.geometry import Geometry
from stampede.networks.implicit import ImplicitNetwork
from stampede.networks.layers import Convolution, Dense
from stampede.networks.network import Head, Network, Trunk
from stampede.networks.tiles import TileLayer, TileTrunk
from stampede.networks.trunks import ConvolutionalTrunk, CustomTrunk, PerceptronTrunk
from stampede.ops.distributions import Categorical, Distribution
from stampede.util.errors import InputError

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

    def build(self) -> Network:
        """A network whose weights are still to be initialised or loaded."""
        settings = self.settings
        if settings.dueling and self.head != "q":
            raise InputError("network.dueling needs an algorithm that learns Q values.")
        if (settings.atoms or settings.cosines) and self.head != "q":
            raise InputError("network.atoms is for the preset rainbow, and network.cosines for iqn.")
        streams = 2 if settings.has_two_streams else 1
        outputs = self.actions * (settings.quantiles or settings.atoms or 1)
        geometries = self.geometries()
        trunk: Trunk
        if self.module is not None:
            trunk = CustomTrunk(self.module, self.shape, self.is_bytes, self.module_seed)
            _check_size(sum(parameter.numel() for parameter in trunk.parameters()))
        elif settings.trunk == "tiles":
            widths = _tile_widths(settings, streams)
            trunk = TileTrunk(self.shape[0], widths, settings)
        elif geometries:
            units = (settings.units or _TRUNKS[settings.trunk][1]) * streams
            convolved = sum(layer.kernel**2 * layer.channels * layer.filters for layer in geometries)
            _check_size(convolved + geometries[-1].cells * geometries[-1].filters * units + units * outputs)
            scale = 1 / _BYTE_DIVISORS[settings.input] if self.is_bytes else 1.0
            trunk = ConvolutionalTrunk(
                geometries,
                units,
                scale=scale,
                bias=settings.bias,
                layer_norm=settings.layer_norm,
                still_weight=settings.still_weight if self.is_stack else 1.0,
                path=settings.path,
            )
            if self.background is not None:
                usual = self.background[: -self.actions].reshape(self.shape) if self.is_masked else self.background
                background = np.broadcast_to(usual, self.shape).copy()
                trunk.set_images(background if settings.input == "foreground" else None, background)
        else:
            inputs = math.prod(self.shape[1:] if self.difference else self.shape)
            sizes = [inputs, *settings.mlp[:-1], settings.mlp[-1] * streams]
            _check_size(sum(a * b for a, b in zip(sizes, [*sizes[1:], outputs], strict=True)))
            scale = 1 / 255 if self.is_bytes else 1.0
            trunk = PerceptronTrunk(sizes, scale=scale, layer_norm=settings.layer_norm, difference=self.difference)
        if not (settings.atoms or settings.cosines):
            return Network(trunk, self)
        network = CategoricalNetwork(trunk, self) if settings.atoms else ImplicitNetwork(trunk, self)
        _check_size(sum(parameter.numel() for parameter in network.parameters()))
        return network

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

    def initialised(self, seed: int) -> Network:
        network = self.build()
        scheme = self.settings.init
        generator = torch.Generator().manual_seed(seed)
        with torch.no_grad():
            for layer in network.modules():
                if isinstance(layer, TileLayer):
                    layer.initialise(generator)
                if not isinstance(layer, Convolution | Dense):
                    continue
                matrix = layer.weight.flatten(0, -2)
                followed_by_relu = any(layer is other for other in network.trunk.modules())
                gain = math.sqrt(2) if followed_by_relu else 1.0
                spread = 1 / math.sqrt(len(matrix))
                if scheme == "orthogonal":
                    torch.nn.init.orthogonal_(matrix, gain, generator)
                elif scheme == "he":
                    matrix.normal_(0, gain * spread, generator=generator)
                else:
                    for parameter in layer.parameters(recurse=False):
                        parameter.uniform_(-spread, spread, generator=generator)
            network.scores.weight.mul_(self.settings.head_gain)
        return network.eval()  # only a worker's own network explores


def _tile_widths(settings: NetworkSettings, streams: int) -> tuple[int, int, int]:
    usual, units = _TRUNKS["tiles"]
    layers = settings.convolutions or usual
    widths = layers[0][0], layers[-1][0], (settings.units or units) * streams
    if [layer[1:] for layer in layers] != [layer[1:] for layer in usual] or any(width % LANES for width in widths):
        raise InputError(
            f"The trunk for tiles takes network.convolutions=[[A,4,4],[B,4,2]]. A, B and network.units must be "
            f"multiples of {LANES}."
        )
    return widths


def _check_size(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise InputError(
            f"The network would have {parameters:,} parameters, and the limit is {MOST_PARAMETERS:,}. "
            "Use smaller observations or layers."
        )
