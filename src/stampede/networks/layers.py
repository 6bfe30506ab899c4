"""Layers whose weights are stored input-major, the layout that the sparse kernels read."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stampede.networks.geometry import Geometry
from stampede.networks.sparse_layers import damped


class Convolution(nn.Module):
    """Convolution, optional LayerNorm over channels, and ReLU. `weight` is [row, column, in, out]."""

    def __init__(self, geometry: Geometry, bias: bool, layer_norm: bool, still_weight: float = 1.0) -> None:
        super().__init__()
        self.geometry = geometry
        self.still_weight = still_weight
        shape = geometry.kernel, geometry.kernel, geometry.channels, geometry.filters
        self.weight = nn.Parameter(torch.zeros(shape))
        self.bias = nn.Parameter(torch.zeros(geometry.filters)) if bias else None
        self.norm = nn.LayerNorm(geometry.filters) if layer_norm else None

    def forward(self, images: Tensor) -> Tensor:
        if any(self.geometry.padding):
            images = functional.pad(images, self.geometry.padding)
        weight = damped(self.weight, self.still_weight).permute(3, 2, 0, 1).contiguous()
        maps = functional.conv2d(images, weight, self.bias, self.geometry.stride)
        if self.norm is not None:
            maps = self.norm(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return maps.relu()


class Dense(nn.Module):
    """A linear layer. `weight` is [in, out]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)

    def after_relu(self, features: Tensor) -> Tensor:
        """`forward`, for features that come straight from a ReLU. That discards the gradients of their zeros."""
        return self(features)
