"""Gives a torch module the engine that suits it."""

import contextlib
import copy
from collections.abc import Iterator

import torch
from torch import nn

from stampede.networks.engine import Engine, shapes_of
from stampede.networks.kernel_engine import KernelEngine
from stampede.networks.network import Network
from stampede.networks.torch_engine import GraphEngine, TorchEngine
from stampede.networks.trunks import ConvolutionalTrunk, SparseTrunk


def engine_for(network: nn.Module, trained: bool, spare: int = 0) -> Engine:
    """The quickest engine that suits it."""
    if not (isinstance(network, Network) and isinstance(network.trunk, SparseTrunk)):
        return TorchEngine(network, trained, spare)
    if network.device.type == "cpu" and network.kernel_spec is not None:
        engine = KernelEngine(network.kernel_spec, shapes_of(network), trained, spare)
        engine.attach(network)
        return engine
    is_plain = isinstance(network.trunk, ConvolutionalTrunk) and network.has_kernel_heads and not network.state_size
    if network.device.type == "cuda" and is_plain:
        return GraphEngine(network, trained, spare)
    return TorchEngine(network, trained, spare)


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
