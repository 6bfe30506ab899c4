"""The trunk for colour tiles by the kernels, which touch only what is not zero."""

import math
from typing import Any

import numpy as np

from stampede.frames import FrameFormat, Frames
from stampede.kernels import tile_backward, tile_forward
from stampede.kernels import tile_network as kernels
from stampede.kernels.blocks import block_lanes
from stampede.kernels.compiler import Settled
from stampede.kernels.simd import LANES, aligned_zeros, huge_page_zeros
from stampede.kernels.tile_network import BLOCKS, CORNERS, POSITIONS, SPAN
from stampede.kernels.tiles import COLOURS, FEATURE_BYTES, MOST_FEATURES
from stampede.networks.descriptions import TileLayers
from stampede.networks.sparse import KernelPath, SparseInputs
from stampede.networks.sparse_layers import Arrays

# The kernels' names for the trunk's parameters.
_NAMES = {
    **{name: f"convolutions.0.{name}" for name in ("own", "by_colour", "by_row", "by_column", "by_place")},
    "block_lifts": "convolutions.0.activation.lift",
    "convolution": "convolutions.1.weight",
    "filter_lifts": "convolutions.1.activation.lift",
}
_DENSE_NAMES = {
    "dense": "dense.weight",
    "dense_rows": "dense.by_row",
    "dense_columns": "dense.by_column",
    "bias": "dense.bias",
    "unit_lifts": "activation.lift",
}
_LIFT_GRADIENT = 1e-3  # too small to bear on clipping. Adam gives it a step of the usual size
# Empty arrays with the usual numbers of dimensions, so that the kernels are compiled only once.
_WITHOUT_DENSE = {
    name: np.zeros((0,) * dimensions, np.float32)
    for name, dimensions in {"dense": 2, "dense_rows": 4, "dense_columns": 3, "bias": 1, "unit_lifts": 1}.items()
}


def lift_gradient(counts: Any, wanted: Any) -> Any:
    return (counts - wanted) * (_LIFT_GRADIENT / (wanted + 1e-9)) * (counts < wanted)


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
    def __init__(self, layers: TileLayers, has_dense: bool, weight_of: Arrays) -> None:
        super().__init__(weight_of)
        self._layers = layers
        self._has_dense = has_dense
        self._names = _NAMES | _DENSE_NAMES if has_dense else _NAMES
        frames, channels, filters = layers.frames, layers.channels, layers.filters
        table = COLOURS * frames * SPAN * SPAN * channels
        square = CORNERS * channels
        self._width = layers.units if has_dense else POSITIONS * filters
        self._most_entries = BLOCKS * BLOCKS * channels + POSITIONS * filters
        shape = frames, MOST_FEATURES, FEATURE_BYTES
        self._format = FrameFormat(shape, frames, False, np.zeros((1, *shape[1:]), np.uint8), is_list=True)
        self._layout = kernels.Layout(
            tuple(range(0, channels, LANES)),
            block_lanes(filters // LANES),
            block_lanes(self._width // LANES),
            block_lanes(square // LANES),
            strengths=layers.strengths(),
            threshold=np.float32(layers.threshold),
            places=kernels.place_table(),
            has_seen=np.zeros(COLOURS, np.bool_),
            transposed=_aligned(CORNERS, filters, square),
            sums=aligned_zeros(BLOCKS * BLOCKS * channels),
            is_touched=np.zeros(BLOCKS * BLOCKS, np.bool_),
            inputs=aligned_zeros(square),
            outputs=_aligned(POSITIONS, filters),
            transposed_gradients=_aligned(CORNERS, filters, square),
            first_gradients=aligned_zeros(table),
            has_gradient=np.zeros(COLOURS, np.bool_),
            dense_gradients=aligned_zeros(filters * self._width),
        )
        self._first = _aligned(table)
        self._convolution = _aligned(CORNERS, square, filters)
        self._dense = _aligned(POSITIONS * filters, layers.units) if has_dense else _WITHOUT_DENSE["dense"]
        self._prepared: kernels.Prepared | None = None
        self._prepare = Settled(tile_forward.prepare)
        self._count_active = Settled(tile_forward.count_active)
        self._forward = Settled(tile_forward.forward)
        self._backward = Settled(tile_backward.backward)

    def forget_weights(self) -> None:
        self._prepared = None

    def _arrays(self, array_of: Arrays) -> kernels.Weights:
        return kernels.Weights(**_WITHOUT_DENSE | {name: array_of(each) for name, each in self._names.items()})

    def _current_weights(self) -> kernels.Prepared:
        if self._prepared is None:
            weights = self._arrays(self._weight_of)  # an engine may have moved them
            bias = weights.bias + weights.unit_lifts
            self._prepared = kernels.Prepared(
                self._first, weights.block_lifts, self._convolution, weights.filter_lifts, self._dense, bias
            )
            self._prepare(weights, self._layout, self._prepared)
        return self._prepared

    def find_changes(self, images: np.ndarray | Frames) -> TileLists:
        return TileLists(self._format.pack(images))

    def _new_tape(self, samples: int) -> kernels.Tape:
        entries = samples * self._most_entries + LANES  # `append_above` writes whole vectors
        starts = np.zeros((samples, kernels.LISTS + 1), np.int64)
        values, gradients = np.empty((2, entries), np.float32)
        units = np.empty(self._width, np.int32)
        blocks, scratch = np.empty((2, samples), np.int64)
        return kernels.Tape(starts, np.empty(entries, np.uint32), values, gradients, blocks, scratch, units)

    def forward(self, inputs: Any, tape: Any) -> np.ndarray:
        results = np.empty((len(inputs), self._width), np.float32)
        while not self._forward(*inputs.arrays, self._current_weights(), self._layout, tape, results):
            self.forget_weights()
        return results

    def backward(self, gradients: np.ndarray, inputs: Any, tape: Any, gradient_of: Arrays) -> None:
        upstream = np.ascontiguousarray(gradients, np.float32)
        goals = self._arrays(gradient_of)
        self._backward(*inputs.arrays, self._current_weights(), self._layout, tape, upstream, goals)
        if not (least := self._layers.least_activity):
            return
        samples = len(inputs)
        channels = np.zeros((CORNERS, len(goals.block_lifts)), np.int32)
        filters = np.zeros((POSITIONS, len(goals.filter_lifts)), np.int32)
        self._count_active(tape, samples, channels.ravel(), filters.ravel())
        goals.block_lifts[:] += lift_gradient(channels.sum(0), least * tape.blocks[:samples].sum())
        goals.filter_lifts[:] += lift_gradient(filters.sum(0), least * POSITIONS * samples)
        if self._has_dense:
            wanted = self._layers.least_dense_activity * samples
            goals.unit_lifts[:] += lift_gradient(tape.units, wanted)
