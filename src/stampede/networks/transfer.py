"""Copying and freezing a network's lower layers."""

import torch
from torch import nn

from stampede.config.guidance import Transfer
from stampede.networks.network import Network
from stampede.networks.trunks import SparseTrunk
from stampede.util.errors import InputError


def layers_up_to(network: Network, depth: str) -> nn.Module:
    if depth in ("dense", "all"):
        return network.trunk if depth == "dense" else network
    layers = network.trunk.convolutions if isinstance(network.trunk, SparseTrunk) else nn.ModuleList()
    count = {"none": 0, "convolutions": len(layers) or 1}.get(depth, depth[-1])
    if int(count) > len(layers):
        raise InputError(f"There is no '{depth}' to copy or freeze: the network has {len(layers)} convolutions.")
    return nn.ModuleList(list(layers)[: int(count)])


def copy_layers(source: Network, network: Network, settings: Transfer, is_clone: bool) -> None:
    """A clone's policy head is scaled down to magnitudes of at most 1, so that it explores (de la Cruz et al. 2019).

    It is never scaled up: a policy that is certain of every action has no gradient.
    """
    given, wanted = (dict(layers_up_to(each, settings.depth).named_parameters()) for each in (source, network))
    for name in sorted(given.keys() | wanted.keys()):
        shapes = [tuple(each[name].shape) if name in each else "absent" for each in (given, wanted)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"The policy's network does not fit: its {name} is {shapes[0]}, and this run's is {shapes[1]}. "
                "Use the policy's preset, or a lower transfer.depth."
            )
    if len(list(layers_up_to(network, settings.frozen).parameters())) > len(wanted):
        raise InputError("transfer.frozen goes above transfer.depth, and would freeze random weights.")
    with torch.no_grad():
        for name, parameter in wanted.items():
            parameter.copy_(given[name])
        if settings.depth == "all" and is_clone and network.head == "policy" and network.log_deviations is None:
            for parameter in network.scores.parameters():
                parameter.div_(max(parameter.abs().max().item(), 1))
