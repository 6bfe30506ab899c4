"""Builds a network's torch module."""

import math

from stampede.networks.categorical import CategoricalNetwork
from stampede.networks.descriptions import TileLayers
from stampede.networks.implicit import ImplicitNetwork
from stampede.networks.initialisation import initialise
from stampede.networks.network import Network, Trunk
from stampede.networks.spec import NetworkSpec, check_size
from stampede.networks.tiles import TileTrunk
from stampede.networks.trunks import ConvolutionalTrunk, CustomTrunk, PerceptronTrunk


def build_network(spec: NetworkSpec) -> Network:
    """Its weights are still to be initialised or loaded."""
    settings = spec.settings
    spec.check()
    trunk = _trunk(spec)
    if not (settings.atoms or settings.cosines):
        return Network(trunk, spec)
    network = CategoricalNetwork(trunk, spec) if settings.atoms else ImplicitNetwork(trunk, spec)
    check_size(sum(parameter.numel() for parameter in network.parameters()))
    return network


def _trunk(spec: NetworkSpec) -> Trunk:
    settings = spec.settings
    outputs = spec.actions * (settings.quantiles or settings.atoms or 1)
    if spec.module is not None:
        own = CustomTrunk(spec.module, spec.shape, spec.is_bytes, spec.module_seed)
        check_size(sum(parameter.numel() for parameter in own.parameters()))
        return own
    layers = spec.layers()
    if isinstance(layers, TileLayers):
        return TileTrunk(layers, settings.path)
    if layers is not None:
        trunk = ConvolutionalTrunk(layers, settings.path)
        trunk.set_images(*spec.images())
        return trunk
    inputs = math.prod(spec.shape[1:] if spec.difference else spec.shape)
    sizes = [inputs, *settings.mlp[:-1], settings.mlp[-1] * spec.streams]
    check_size(sum(a * b for a, b in zip(sizes, [*sizes[1:], outputs], strict=True)))
    scale = 1 / 255 if spec.is_bytes else 1.0
    return PerceptronTrunk(sizes, scale=scale, layer_norm=settings.layer_norm, difference=spec.difference)


def initial_network(spec: NetworkSpec, seed: int) -> Network:
    network = build_network(spec)
    initialise(network.state_arrays(), spec.settings, seed)
    return network.eval()  # only a worker's own network explores
