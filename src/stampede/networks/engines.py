"""Picks the engine for a network's description, or for its torch module."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stampede.networks.engine import Engine, shapes_of
from stampede.networks.kernel_engine import KernelEngine
from stampede.networks.spec import NetworkSpec
from stampede.util.lazy import torch

if TYPE_CHECKING:
    from torch import nn

    from stampede.networks.network import Network


def new_engine(spec: NetworkSpec, trained: bool, size: int = 0, device: str = "cpu") -> Engine:
    """Its weights are still to be initialised or loaded."""
    if device == "cpu" and spec.suits_kernels:
        spec.check()
        return KernelEngine(spec, trained, size)
    from stampede.networks.building import build_network

    network = build_network(spec)
    if device != "cpu":
        network.move(device)
    return engine_for(network, trained, size)


def _has_layers_of(spec: NetworkSpec, network: Network) -> bool:
    """Whoever holds a module may have replaced some."""
    return list(spec.shapes().items()) == list(shapes_of(network).items())


def engine_for(network: nn.Module, trained: bool, size: int = 0) -> Engine:
    """The quickest engine that suits it."""
    from stampede.networks.network import Network
    from stampede.networks.torch_engine import GraphEngine, TorchEngine
    from stampede.networks.trunks import ConvolutionalTrunk, SparseTrunk

    if not (isinstance(network, Network) and isinstance(network.trunk, SparseTrunk)):
        return TorchEngine(network, trained, size)
    spec = network.kernel_spec
    if network.device.type == "cpu" and spec and _has_layers_of(spec, network):
        engine = KernelEngine(spec, trained, size)
        engine.attach(network)
        return engine
    is_plain = isinstance(network.trunk, ConvolutionalTrunk) and network.has_kernel_heads and not network.state_size
    if network.device.type == "cuda" and is_plain:
        return GraphEngine(network, trained, size)
    return TorchEngine(network, trained, size)


def frozen(network: Network) -> Network:
    """A copy for playing, which prepares its weights once rather than at every step."""
    return engine_for(copy.deepcopy(network), trained=False).network


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Small batches run fastest on one thread, and give the same result on every machine size."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
