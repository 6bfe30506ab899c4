"""The buffers and kernel calls of each sparse layer.

A layer is used twice: on the background, as one sample against a base of biases, and on a batch,
against the background's result. Buffers are sized for the worst case, but the system only provides
the pages that get written.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stampede.kernels import changes, convolution, dense
from stampede.kernels.vectors import BLOCK, BYTE_LANES, LANES, aligned_zeros, round_up
from stampede.networks.geometry import Geometry
from stampede.networks.layers import Convolution, Dense
from stampede.packed import PackedObservations

GradientOf = Callable[[Tensor], np.ndarray]  # the array that collects a parameter's gradient

_ONE_SAMPLE = np.arange(1)


def _matrix(rows: int, columns: int) -> np.ndarray:
    return aligned_zeros(rows * columns).reshape(rows, columns)


class Changes:
    """A layer's input; `kernels.changes` describes the arrays."""

    def __init__(self, samples: int, groups: int, entries: int, differentiable: bool) -> None:
        self.capacity = samples
        room = samples * entries + LANES
        self.starts = np.zeros(samples + 1, np.int32)
        self.origins = np.zeros(samples * groups, np.int32)
        self.firsts = np.zeros(samples * groups + 1, np.int64)
        self.rows = np.zeros(room, np.int32)
        self.values = np.zeros(room, np.float32)
        self.gradients = np.zeros(room if differentiable else 0, np.float32)
        self.arrays = self.starts, self.origins, self.firsts, self.rows, self.values


class Pixels:
    """Finds the first layer's changes in images of shape [channels, height, width]."""

    def __init__(self, geometry: Geometry, scale: float) -> None:
        origins, rows = geometry.input_tables()
        self._scale = scale
        self._origins = np.tile(origins, geometry.channels).astype(np.uint32)
        self._rows = (np.arange(geometry.channels, dtype=np.int32)[:, None] + rows).ravel()
        self._bucket_sizes = np.zeros(origins.max() + 1, np.uint32)
        self._buckets = np.zeros((len(self._bucket_sizes), geometry.packed_shape[0]), np.uint32)
        self._chunks = np.zeros((len(self._rows) // BYTE_LANES + 2, 2), np.int64)
        self._shades = np.zeros(len(self._rows), np.uint8)

    def allocate(self, samples: int) -> Changes:
        return Changes(samples, len(self._bucket_sizes), len(self._rows), differentiable=False)

    def find(self, images: np.ndarray | PackedObservations, background: np.ndarray, found: Changes) -> None:
        tables = background, self._scale, self._origins, self._rows
        outputs = self._bucket_sizes, self._buckets, *found.arrays
        if isinstance(images, PackedObservations):
            changes.list_packed_changes(images.data, images.spans, *tables, self._shades, *outputs)
        else:
            changes.find_changes(images, *tables, self._chunks, *outputs)


class Cells:
    """A convolution's touched cells, and the changes that they pass on."""

    def __init__(self, samples: int, geometry: Geometry) -> None:
        most = samples * geometry.cells
        self.count = 0
        self.positions = np.zeros(most, np.int32)
        self.sums = _matrix(most, geometry.cell_width)
        self.normalised = self.sums
        self.gradients = _matrix(most, geometry.cell_width)
        self.changes = Changes(samples, geometry.cells, geometry.cells * geometry.filters, True)


class SparseConvolution:
    def __init__(self, layer: Convolution, following: Geometry | None) -> None:
        self.layer = layer
        self.geometry = geometry = layer.geometry
        if following is None:
            cells = np.arange(geometry.cells, dtype=np.int32)
            self._next_origins, self._next_rows = cells, cells * geometry.filters
        else:
            self._next_origins, self._next_rows = following.input_tables()
        self._offsets = geometry.packed_offsets()
        self._lanes, self._reached = geometry.lane_offsets(), geometry.reached()
        self._grid_cells, self._places = geometry.grid_cells(), geometry.cell_places()
        self._grid = aligned_zeros(len(self._grid_cells) * geometry.cell_width)
        self._touched = np.zeros(len(self._grid_cells), np.bool_)
        self._scratch = aligned_zeros(2 * LANES)
        self._weights, self._weight_gradients = (_matrix(*geometry.packed_shape) for _ in range(2))
        self._zeros, self._biases, self._bias_gradients, self._sum_gradients, self._relu_gradients = (
            _matrix(geometry.cells, geometry.cell_width) for _ in range(5)
        )
        self.background = Cells(1, geometry)

    def prepare(self, inputs: Changes) -> Changes:
        """Take in the layer's current weights and evaluate the background."""
        weights = self.layer.weight.detach().numpy().reshape(-1, self.geometry.filters)
        convolution.pack_weights(weights, self._offsets, self._weights.ravel())
        if self.layer.bias is not None:
            self._biases[:, : self.geometry.filters] = self.layer.bias.detach().numpy()
        return self._forward(_ONE_SAMPLE, inputs, self.background, self._biases, self._zeros)

    def forward(self, samples: np.ndarray, inputs: Changes, cells: Cells) -> Changes:
        return self._forward(samples, inputs, cells, self.background.sums, self.background.normalised)

    def _forward(
        self, samples: np.ndarray, inputs: Changes, cells: Cells, base: np.ndarray, relu_base: np.ndarray
    ) -> Changes:
        outputs = cells.changes
        cells.count = convolution.convolve(
            samples, *inputs.arrays, self._weights, base, cells is self.background,
            self._lanes, self._reached, self._grid_cells, self._grid, self._touched,
            outputs.starts, cells.positions, cells.sums,
        )  # fmt: skip
        if self.layer.norm is not None:
            with torch.no_grad():
                cells.normalised = self._normalise(torch.from_numpy(cells.sums[: cells.count])).numpy()
        changes.rectify(
            cells.count, cells.positions, cells.normalised, relu_base,
            self._next_origins, self._next_rows, self._scratch, *outputs.arrays[1:],
        )  # fmt: skip
        return outputs

    def backward(
        self, samples: np.ndarray, inputs: Changes, background: Changes, cells: Cells, gradient_of: GradientOf
    ) -> None:
        """Carry gradients from the changes that this layer passed on to its inputs and parameters."""
        for collected in self._relu_gradients, self._sum_gradients, self._bias_gradients:
            collected.fill(0)
        self._activation_backward(cells, gradient_of)
        self._convolve_backward(samples, inputs, cells, self._sum_gradients)
        self._activation_backward(self.background, gradient_of)
        self.background.gradients += self._sum_gradients
        self._convolve_backward(_ONE_SAMPLE, background, self.background, self._bias_gradients)
        filters = self.geometry.filters
        weight_gradients = gradient_of(self.layer.weight).reshape(-1, filters)
        convolution.unpack_gradients(self._weight_gradients.ravel(), self._offsets, weight_gradients)
        if self.layer.bias is not None:
            gradient_of(self.layer.bias)[:] += self._bias_gradients.sum(0)[:filters]

    def _normalise(self, sums: Tensor) -> Tensor:
        assert self.layer.norm is not None
        padding = self.geometry.cell_width - self.geometry.filters
        if not padding:
            return self.layer.norm(sums)
        return functional.pad(self.layer.norm(sums[:, :-padding]), (0, padding))

    def _activation_backward(self, cells: Cells, gradient_of: GradientOf) -> None:
        outputs, norm = cells.changes, self.layer.norm
        changes.rectify_backward(
            cells.count, cells.positions, cells.normalised, self._next_rows,
            outputs.firsts, outputs.rows, outputs.gradients,
            self._relu_gradients, cells is self.background, cells.gradients,
        )  # fmt: skip
        if norm is not None:
            gradients = cells.gradients[: cells.count]
            sums = torch.from_numpy(cells.sums[: cells.count]).requires_grad_()
            trained = [parameter for parameter in norm.parameters() if parameter.requires_grad]
            with torch.enable_grad():
                found = torch.autograd.grad(self._normalise(sums), [sums, *trained], torch.from_numpy(gradients))
            gradients[:] = found[0].numpy()
            for parameter, gradient in zip(trained, found[1:], strict=True):
                gradient_of(parameter)[:] += gradient.numpy()

    def _convolve_backward(self, samples: np.ndarray, inputs: Changes, cells: Cells, base: np.ndarray) -> None:
        convolution.convolve_backward(
            samples, *inputs.arrays, self._weights, self._lanes, self._places, self._grid,
            cells.changes.starts, cells.positions, cells.gradients,
            base, self._weight_gradients, inputs.gradients,
        )  # fmt: skip


class CellOrder:
    """The last convolution's changes sorted by cell, for the dense layer."""

    def __init__(self, samples: int, cells: int) -> None:
        self.ends = np.zeros(cells, np.int64)
        self.pairs = np.zeros((samples * cells, 2), np.int32)


class SparseDense:
    def __init__(self, layer: Dense, cells: int) -> None:
        self.layer = layer
        self._units = len(layer.bias)
        self._width = round_up(self._units, BLOCK)
        self._background_order = CellOrder(1, cells)
        self._tile, self._gradient_tile = (_matrix(len(layer.weight) // cells, BLOCK) for _ in range(2))

    def _widened(self, matrix: np.ndarray) -> np.ndarray:
        """Kernels take whole blocks of columns. The usual widths need no copy."""
        extra = self._width - self._units
        return np.pad(matrix, ((0, 0), (0, extra))) if extra else matrix

    def prepare(self, inputs: Changes) -> None:
        self._weights = self._widened(self.layer.weight.detach().numpy())
        biases = self._widened(self.layer.bias.detach().numpy()[None])
        self._base = self._forward(1, inputs, self._background_order, biases)

    def forward(self, samples: int, inputs: Changes, order: CellOrder) -> np.ndarray:
        return self._forward(samples, inputs, order, self._base)[:, : self._units]

    def _forward(self, samples: int, inputs: Changes, order: CellOrder, base: np.ndarray) -> np.ndarray:
        outputs = base.repeat(samples, 0)
        dense.sort_by_cell(samples, inputs.starts, inputs.origins, order.ends, order.pairs)
        dense.multiply(order.ends, order.pairs, *inputs.arrays[2:], self._weights, self._tile, outputs)
        return outputs

    def backward(
        self, gradients: np.ndarray, inputs: Changes, background: Changes, order: CellOrder, gradient_of: GradientOf
    ) -> None:
        summed = gradients.sum(0, keepdims=True)
        gradient_of(self.layer.bias)[:] += summed[0]
        collected = gradient_of(self.layer.weight)
        weight_gradients = self._widened(collected)
        for source, cells, upstream in (inputs, order, gradients), (background, self._background_order, summed):
            dense.multiply_backward(
                cells.ends, cells.pairs, *source.arrays[2:], self._weights, self._tile, self._gradient_tile,
                self._widened(upstream), weight_gradients, source.gradients,
            )  # fmt: skip
        if weight_gradients is not collected:
            collected[:] = weight_gradients[:, : self._units]
