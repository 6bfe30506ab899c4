"""Builds a network's torch module, and draws its first weights."""

import math

import torch

from stampede.networks.categorical import CategoricalNetwork
from stampede.networks.descriptions import TileLayers
from stampede.networks.implicit import ImplicitNetwork
from stampede.networks.layers import Convolution, Dense
from stampede.networks.network import Network, Trunk
from stampede.networks.spec import NetworkSpec
from stampede.networks.tiles import TileLayer, TileTrunk
from stampede.networks.trunks import ConvolutionalTrunk, CustomTrunk, PerceptronTrunk
from stampede.util.errors import InputError

MOST_PARAMETERS = 100_000_000


def build_network(spec: NetworkSpec) -> Network:
    """Its weights are still to be initialised or loaded."""
    settings = spec.settings
    if settings.dueling and spec.head != "q":
        raise InputError("network.dueling needs an algorithm that learns Q values.")
    if (settings.atoms or settings.cosines) and spec.head != "q":
        raise InputError("network.atoms is for the preset rainbow, and network.cosines for iqn.")
    trunk = _trunk(spec)
    if not (settings.atoms or settings.cosines):
        return Network(trunk, spec)
    network = CategoricalNetwork(trunk, spec) if settings.atoms else ImplicitNetwork(trunk, spec)
    _check_size(sum(parameter.numel() for parameter in network.parameters()))
    return network


def _trunk(spec: NetworkSpec) -> Trunk:
    settings = spec.settings
    outputs = spec.actions * (settings.quantiles or settings.atoms or 1)
    if spec.module is not None:
        own = CustomTrunk(spec.module, spec.shape, spec.is_bytes, spec.module_seed)
        _check_size(sum(parameter.numel() for parameter in own.parameters()))
        return own
    layers = spec.layers()
    if isinstance(layers, TileLayers):
        return TileTrunk(layers, settings.path)
    if layers is not None:
        last = layers.geometries[-1]
        convolved = sum(layer.kernel**2 * layer.channels * layer.filters for layer in layers.geometries)
        _check_size(convolved + (last.cells * last.filters + outputs) * layers.units)
        trunk = ConvolutionalTrunk(layers, settings.path)
        trunk.set_images(*spec.images())
        return trunk
    inputs = math.prod(spec.shape[1:] if spec.difference else spec.shape)
    sizes = [inputs, *settings.mlp[:-1], settings.mlp[-1] * spec.streams]
    _check_size(sum(a * b for a, b in zip(sizes, [*sizes[1:], outputs], strict=True)))
    scale = 1 / 255 if spec.is_bytes else 1.0
    return PerceptronTrunk(sizes, scale=scale, layer_norm=settings.layer_norm, difference=spec.difference)


def initial_network(spec: NetworkSpec, seed: int) -> Network:
    network = build_network(spec)
    settings = spec.settings
    scheme = settings.init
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
        network.scores.weight.mul_(settings.head_gain)
    return network.eval()  # only a worker's own network explores


def _check_size(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise InputError(
            f"The network would have {parameters:,} parameters, and the limit is {MOST_PARAMETERS:,}. "
            "Use smaller observations or layers."
        )
