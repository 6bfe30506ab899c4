"""A leaning towards networks that play the mirror image of a game in the mirrored way.

In every layer, the k-th filter or unit from the start is the partner of the k-th from the end. A network is *symmetric*
when each weight equals its partner's on the other side of the screen. Then Q(mirrored s, mirrored a) = Q(s, a), as in
van der Pol et al. (2020), and a lesson learned on one side holds on the other.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from stampede.networks.network import Network
from stampede.networks.trunks import ConvolutionalTrunk

_Reflection = Callable[[Tensor], Tensor]


def mirrored_actions(names: Sequence[str]) -> list[int]:
    """For each of the joystick's actions, that with left and right swapped, or itself if the game has no such action."""
    swapped = [name.replace("LEFT", "RIGHT") if "LEFT" in name else name.replace("RIGHT", "LEFT") for name in names]
    return [names.index(other) if other in names else action for action, other in enumerate(swapped)]


def can_mirror(network: Network) -> bool:
    return type(network) is Network and isinstance(network.trunk, ConvolutionalTrunk) and network.memory is None


def _flipped(shape: Sequence[int], axes: Sequence[int], weights: Tensor) -> Tensor:
    return weights.view(*shape).flip(*axes).view_as(weights)


def _swapped(actions: list[int], weights: Tensor) -> Tensor:
    by_action = weights.unflatten(-1, (len(actions), -1))[..., actions, :].flatten(-2)
    return by_action.flip(0) if weights.ndim == 2 else by_action


def _reflections(network: Network, actions: list[int]) -> Iterator[tuple[nn.Parameter, _Reflection]]:
    trunk = network.trunk
    assert isinstance(trunk, ConvolutionalTrunk)
    for depth, layer in enumerate(trunk.convolutions):
        for parameter in layer.parameters():
            # The first layer's inputs are frames, which have no partners.
            axes = [0] if parameter.ndim == 1 else [1, 2, 3] if depth else [1, 3]
            yield parameter, partial(_flipped, parameter.shape, axes)
    last = trunk.geometries[-1]
    streams = -1, len(network.scores.weight)
    yield trunk.dense.weight, partial(_flipped, (*last.output_size, last.filters, *streams), [1, 2, 4])
    for parameter in trunk.dense.bias, *(trunk.norm.parameters() if trunk.norm else ()):
        yield parameter, partial(_flipped, streams, [1])
    for parameter in network.scores.parameters():
        yield parameter, partial(_swapped, actions)
    if network.value is not None:
        yield network.value.weight, partial(_flipped, network.value.weight.shape, [0])


class Mirror:
    def __init__(self, network: Network, actions: list[int], strength: float) -> None:
        """`actions` comes from `mirrored_actions`."""
        self._reflections = list(_reflections(network, actions))
        self._strength = strength

    @torch.no_grad()
    def symmetrise(self) -> None:
        """Make fresh weights symmetric, at the spread that they have."""
        for parameter, reflect in self._reflections:
            parameter.add_(reflect(parameter)).div_(math.sqrt(2) if parameter.ndim > 1 else 2)

    def share_gradients(self) -> None:
        """Scale the asymmetric part of the gradient by 1 − strength."""
        for parameter, reflect in self._reflections:
            assert parameter.grad is not None
            parameter.grad.lerp_(reflect(parameter.grad), self._strength / 2)
