"""The trunk for colour tiles: in torch, which defines it, and by the kernels, which touch only what is not zero."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stampede.config.network import Network as NetworkSettings
from stampede.frames import FrameFormat, Frames
from stampede.kernels import tile_backward, tile_forward
from stampede.kernels import tile_network as kernels
from stampede.kernels.blocks import block_lanes
from stampede.kernels.compiler import Settled
from stampede.kernels.simd import LANES, aligned_zeros, huge_page_zeros
from stampede.kernels.tile_network import BLOCKS, GRID_SHARE, KERNEL, OUTPUTS, POSITIONS, SPAN, STRIDE
from stampede.kernels.tiles import CELLS, COLOURS, COMMON, FEATURE_BYTES, MOST_FEATURES, STILL
from stampede.networks.geometry import Geometry
from stampede.networks.layers import Convolution, Dense
from stampede.networks.sparse import KernelPath, SparseInputs
from stampede.networks.sparse_layers import GradientOf
from stampede.networks.trunks import SparseTrunk

_USUAL_CELL = 20  # pixels
_COVERAGE_POWER = 0.4  # so that a ball counts for much beside a wall
_COMMON_WEIGHT = 0.62  # for each COMMON of a feature. Large areas would otherwise drown the small objects
_DENSE_ACTIVITY = 5  # times `least_activity`, since a dense unit has only one place in a sample
_COLOUR_SPREAD = 0.05
_PLACE_SPREAD = 0.03
_LIFT_GRADIENT = 1e-3  # too small to bear on clipping. Adam gives it a step of the usual size
# Empty arrays with the usual numbers of dimensions, so that the kernels are compiled only once.
_WITHOUT_DENSE = {
    name: np.zeros((0,) * dimensions, np.float32)
    for name, dimensions in {"dense": 2, "dense_rows": 4, "dense_columns": 3, "bias": 1, "unit_lifts": 1}.items()
}


def _strengths(still_weight: float) -> Tensor:
    """The network's input for each last byte of a feature."""
    values = torch.arange(STILL)
    moving = (values % COMMON / _USUAL_CELL) ** _COVERAGE_POWER * _COMMON_WEIGHT ** (values // COMMON)
    return torch.cat([moving, still_weight * moving])


def _lift_gradient(counts: Any, wanted: Any) -> Any:
    return -_LIFT_GRADIENT * (1 - counts / (wanted + 1e-9)).clip(min=0) * (wanted > 0)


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
            gradient = _lift_gradient((outputs > 0).sum((0, 2, 3)), self.least_activity * is_used.sum())
            lift.register_hook(lambda _: gradient)
        return outputs


class TileLayer(nn.Module):
    """Adds up a row of weights for each feature, by its colour, its frame and its place in a block of 4 × 4 cells.

    Each row is a sum of parts, most of which it shares. What is learned about a colour in one place then serves the
    other places too, and what is learned about a place serves a colour that has not been seen.
    """

    strengths: Tensor

    def __init__(self, frames: int, channels: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.geometry = Geometry(COLOURS, CELLS, CELLS, channels, SPAN, SPAN, "valid")
        self.own = nn.Parameter(torch.zeros(COLOURS, frames, SPAN, SPAN, channels))
        self.by_colour = nn.Parameter(torch.zeros(COLOURS, frames, 1, 1, channels))
        self.by_row = nn.Parameter(torch.zeros(COLOURS, frames, SPAN, 1, channels))
        self.by_column = nn.Parameter(torch.zeros(COLOURS, frames, 1, SPAN, channels))
        self.by_place = nn.Parameter(torch.zeros(frames, SPAN, SPAN, channels))
        self.activation = Threshold(channels, settings.threshold, settings.least_activity)
        self.register_buffer("strengths", _strengths(settings.still_weight), persistent=False)

    def initialise(self, generator: torch.Generator) -> None:
        self.by_colour.normal_(0, _COLOUR_SPREAD, generator=generator)
        self.by_place.normal_(0, _PLACE_SPREAD, generator=generator)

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
    def __init__(self, geometry: Geometry, settings: NetworkSettings) -> None:
        super().__init__(geometry, bias=False, layer_norm=False)
        self.activation = Threshold(geometry.filters, settings.threshold, settings.least_activity)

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

    def __init__(self, frames: int, widths: tuple[int, int, int], settings: NetworkSettings) -> None:
        """`widths` are the first layer's channels, the convolution's filters and the dense layer's units."""
        channels, filters, units = widths
        first = TileLayer(frames, channels, settings)
        second = _TileConvolution(Geometry(channels, BLOCKS, BLOCKS, filters, KERNEL, STRIDE, "valid"), settings)
        super().__init__([first, second], units, (frames, MOST_FEATURES, FEATURE_BYTES), False, settings.path)
        self.activation = Threshold(units, 0.0, _DENSE_ACTIVITY * settings.least_activity)

    def features_from(self, maps: Tensor) -> Tensor:
        if not self._is_plain:  # a noisy layer keeps its units alive by itself
            return super().features_from(maps)
        sums = self.dense(maps.permute(0, 2, 3, 1).flatten(1))[..., None, None]
        return self.activation(sums, torch.ones_like(sums[:, :1])).flatten(1)

    def _new_path(self, dense: Dense | None) -> KernelPath:
        first, second = self.convolutions
        assert isinstance(first, TileLayer) and isinstance(second, _TileConvolution)
        assert dense is None or isinstance(dense, _GridDense)
        return TilePath(first, second, dense, self.activation)


class TileLists(SparseInputs):
    def __init__(self, frames: Frames) -> None:
        self.frames = frames

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: np.ndarray) -> "TileLists":
        return TileLists(self.frames[rows])

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self.frames.data, np.ascontiguousarray(self.frames.spans)


def _aligned(*shape: int) -> np.ndarray:
    return huge_page_zeros(math.prod(shape)).reshape(shape)


class TilePath(KernelPath):
    def __init__(self, first: TileLayer, second: _TileConvolution, dense: _GridDense | None, last: Threshold) -> None:
        self._named: dict[str, Tensor] = {
            "own": first.own,
            "by_colour": first.by_colour,
            "by_row": first.by_row,
            "by_column": first.by_column,
            "by_place": first.by_place,
            "block_lifts": first.activation.lift,
            "convolution": second.weight,
            "filter_lifts": second.activation.lift,
        }
        if dense:
            self._named |= {"dense": dense.weight, "dense_rows": dense.by_row, "dense_columns": dense.by_column}
            self._named |= {"bias": dense.bias, "unit_lifts": last.lift}
        super().__init__(list(self._named.values()))
        self._last = last if dense else None
        self._least_activity = first.activation.least_activity
        frames, _, _, channels = first.by_place.shape
        filters = second.geometry.filters
        self._width = len(dense.bias) if dense else POSITIONS * filters
        self._most_entries = BLOCKS * BLOCKS * channels + POSITIONS * filters
        shape = frames, MOST_FEATURES, FEATURE_BYTES
        self._format = FrameFormat(shape, frames, False, np.zeros((1, *shape[1:]), np.uint8), is_list=True)
        self._layout = kernels.Layout(
            tuple(range(0, channels, LANES)),
            block_lanes(filters // LANES),
            block_lanes(self._width // LANES),
            strengths=first.strengths.numpy(),
            threshold=np.float32(first.activation.threshold),
            places=kernels.place_table(),
            sums=aligned_zeros(BLOCKS * BLOCKS * channels),
            is_touched=np.zeros(BLOCKS * BLOCKS, np.bool_),
            outputs=aligned_zeros(POSITIONS * filters).reshape(POSITIONS, filters),
            first_gradients=aligned_zeros(COLOURS * first.by_place.numel()),
            has_gradient=np.zeros(COLOURS, np.bool_),
            dense_gradients=aligned_zeros(filters * self._width),
        )
        self._first = _aligned(COLOURS * first.by_place.numel())
        self._dense = _aligned(*dense.weight.shape) if dense else _WITHOUT_DENSE["dense"]
        self._prepared: kernels.Prepared | None = None
        self._prepare = Settled(tile_forward.prepare)
        self._count_active = Settled(tile_forward.count_active)
        self._forward = Settled(tile_forward.forward)
        self._backward = Settled(tile_backward.backward)

    def forget_weights(self) -> None:
        self._prepared = None

    def _arrays(self, array_of: GradientOf) -> kernels.Weights:
        return kernels.Weights(**_WITHOUT_DENSE | {name: array_of(each) for name, each in self._named.items()})

    def _current_weights(self) -> kernels.Prepared:
        if self._prepared is None:
            weights = self._arrays(lambda parameter: parameter.detach().numpy())  # an engine may have moved them
            bias = weights.bias + weights.unit_lifts
            self._prepared = kernels.Prepared(
                self._first, weights.block_lifts, weights.convolution, weights.filter_lifts, self._dense, bias
            )
            self._prepare(weights, self._layout, self._prepared)
        return self._prepared

    def find_changes(self, images: np.ndarray | Frames) -> TileLists:
        return TileLists(self._format.pack(images))

    def _new_tape(self, samples: int) -> kernels.Tape:
        entries = samples * self._most_entries
        starts = np.zeros((samples, kernels.LISTS + 1), np.int64)
        values, gradients = np.empty((2, entries), np.float32)
        is_active = np.empty((samples, self._width), np.bool_)
        blocks, scratch = np.empty((2, samples), np.int64)
        return kernels.Tape(starts, np.empty(entries, np.uint32), values, gradients, blocks, scratch, is_active)

    def forward(self, inputs: Any, tape: Any) -> np.ndarray:
        results = np.empty((len(inputs), self._width), np.float32)
        self._forward(*inputs.arrays, self._current_weights(), self._layout, tape, results)
        np.greater(results, 0, out=tape.is_active[: len(results)])
        return results

    def backward(self, gradients: np.ndarray, inputs: Any, tape: Any, gradient_of: GradientOf) -> None:
        upstream = np.ascontiguousarray(gradients, np.float32)
        goals = self._arrays(gradient_of)
        self._backward(*inputs.arrays, self._current_weights(), self._layout, tape, upstream, goals)
        if not self._least_activity:
            return
        samples = len(inputs)
        channels = np.zeros((KERNEL * KERNEL, len(goals.block_lifts)), np.int32)
        filters = np.zeros((POSITIONS, len(goals.filter_lifts)), np.int32)
        self._count_active(tape, samples, channels.ravel(), filters.ravel())
        goals.block_lifts[:] += _lift_gradient(channels.sum(0), self._least_activity * tape.blocks[:samples].sum())
        goals.filter_lifts[:] += _lift_gradient(filters.sum(0), self._least_activity * POSITIONS * samples)
        if self._last:
            goals.unit_lifts[:] += _lift_gradient(tape.is_active[:samples].sum(0), self._last.least_activity * samples)
