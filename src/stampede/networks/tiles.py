"""The trunk for colour tiles in torch, which defines it. `tile_path` computes the same by the kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stampede.kernels.tile_network import BLOCKS, GRID_SHARE, KERNEL, OUTPUTS, POSITIONS, SPAN, STRIDE
from stampede.kernels.tiles import CELLS, COLOURS, COMMON, FEATURE_BYTES, MOST_FEATURES, STILL
from stampede.networks.descriptions import TileLayers
from stampede.networks.geometry import Geometry
from stampede.networks.layers import Convolution, Dense
from stampede.networks.sparse import KernelPath
from stampede.networks.sparse_layers import Arrays
from stampede.networks.tile_path import TilePath, lift_gradient
from stampede.networks.trunks import SparseTrunk


class Threshold(nn.Module):
    """Passes on what is above `threshold` after a bias, the lift, for each channel.

    A channel that is never active gets no gradient, and would stay dead. So a lift ignores the loss: it rises while
    its channel is active in less than the share `least_activity` of a batch's places, and only weight decay lowers it.
    """

    def __init__(self, channels: int, threshold: float, least_activity: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.least_activity = least_activity
        self.lift = nn.Parameter(torch.zeros(channels))

    def forward(self, sums: Tensor, is_used: Tensor) -> Tensor:
        """`sums` are [batch, channel, row, column], and `is_used` is [batch, 1, row, column]."""
        lift = self.lift.clone()
        outputs = functional.threshold(sums + lift[:, None, None] * is_used, self.threshold, 0)
        if lift.requires_grad and not torch.compiler.is_compiling():
            gradient = lift_gradient((outputs > 0).sum((0, 2, 3)), self.least_activity * is_used.sum())
            lift.register_hook(lambda _: gradient)
        return outputs


class TileLayer(nn.Module):
    """Adds up a row of weights for each feature, by its colour, its frame and its place in a block of 4 × 4 cells.

    Each row is a sum of parts, most of which it shares. What is learned about a colour in one place then serves the
    other places too, and what is learned about a place serves a colour that has not been seen.
    """

    strengths: Tensor

    def __init__(self, layers: TileLayers) -> None:
        super().__init__()
        frames, channels = layers.frames, layers.channels
        self.geometry = Geometry(COLOURS, CELLS, CELLS, channels, SPAN, SPAN, "valid")
        self.own = nn.Parameter(torch.zeros(COLOURS, frames, SPAN, SPAN, channels))
        self.by_colour = nn.Parameter(torch.zeros(COLOURS, frames, 1, 1, channels))
        self.by_row = nn.Parameter(torch.zeros(COLOURS, frames, SPAN, 1, channels))
        self.by_column = nn.Parameter(torch.zeros(COLOURS, frames, 1, SPAN, channels))
        self.by_place = nn.Parameter(torch.zeros(frames, SPAN, SPAN, channels))
        self.activation = Threshold(channels, layers.threshold, layers.least_activity)
        self.register_buffer("strengths", torch.from_numpy(layers.strengths()), persistent=False)

    def table(self) -> Tensor:
        """[colour, frame, row, column, channel]: the weights of a feature, by its place in its block."""
        return self.own + self.by_colour + self.by_row + self.by_column + self.by_place

    def forward(self, features: Tensor) -> Tensor:
        """From [batch, frame, feature, 4] bytes to [batch, channel, 10, 10]."""
        frames, _, _, channels = self.by_place.shape
        y, x, colours, values = features.long().unbind(-1)
        y, x = y.clamp(max=CELLS - 1), x.clamp(max=CELLS - 1)
        frame = torch.arange(frames, device=features.device)[:, None]
        counts = ((values >= STILL).cumsum(2) == 0) | (frame == frames - 1)  # older frames give only what moved
        rows = (colours % COLOURS * frames + frame) * SPAN**2 + y % SPAN * SPAN + x % SPAN
        strengths = (self.strengths[values] * counts).flatten(1)
        terms = functional.embedding(rows.flatten(1), self.table().reshape(-1, channels))
        has_pixels = (counts & (values % COMMON > 0)).flatten(1)
        terms = torch.cat([terms * strengths[..., None], has_pixels[..., None].to(terms.dtype)], 2)
        blocks = (y // SPAN * BLOCKS + x // SPAN).flatten(1)[..., None].expand_as(terms)
        sums = terms.new_zeros(terms.shape[0], BLOCKS * BLOCKS, channels + 1).scatter_add(1, blocks, terms)
        sums = sums.transpose(1, 2).unflatten(2, (BLOCKS, BLOCKS))
        return self.activation(sums[:, :-1], sums[:, -1:] > 0)


class _TileConvolution(Convolution):
    def __init__(self, layers: TileLayers) -> None:
        geometry = Geometry(layers.channels, BLOCKS, BLOCKS, layers.filters, KERNEL, STRIDE, "valid")
        super().__init__(geometry, bias=False, layer_norm=False)
        self.activation = Threshold(geometry.filters, layers.threshold, layers.least_activity)

    def forward(self, images: Tensor) -> Tensor:
        sums = functional.conv2d(images, self.weight.permute(3, 2, 0, 1), stride=STRIDE)
        return self.activation(sums, torch.ones_like(sums[:, :1]))


class _GridDense(Dense):
    """The positions in a row of the convolution's output share a part of their weights, as do those in a column."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.by_row = nn.Parameter(torch.zeros(OUTPUTS, 1, inputs // POSITIONS, outputs))
        self.by_column = nn.Parameter(torch.zeros(OUTPUTS, inputs // POSITIONS, outputs))

    def forward(self, features: Tensor) -> Tensor:
        shared = (self.by_row + self.by_column).flatten(0, 2)
        return torch.addmm(self.bias, features, self.weight + GRID_SHARE * shared)


class TileTrunk(SparseTrunk):
    _plain_dense = _GridDense

    def __init__(self, layers: TileLayers, path: str) -> None:
        shape = layers.frames, MOST_FEATURES, FEATURE_BYTES
        super().__init__([TileLayer(layers), _TileConvolution(layers)], layers.units, shape, False, path)
        self._layers = layers
        self.activation = Threshold(layers.units, 0.0, layers.least_dense_activity)

    def features_from(self, maps: Tensor) -> Tensor:
        if not self._is_plain:  # a noisy layer keeps its units alive by itself
            return super().features_from(maps)
        sums = self.dense(maps.permute(0, 2, 3, 1).flatten(1))[..., None, None]
        return self.activation(sums, torch.ones_like(sums[:, :1])).flatten(1)

    def _new_path(self, has_dense: bool, weight_of: Arrays) -> KernelPath:
        return TilePath(self._layers, has_dense, weight_of)
