"""The buffers and kernel calls of each sparse layer.

A layer is used twice: on the background, as one sample against a base of biases, and on a batch,
against the background's result. Buffers are sized for the worst case, but the system only provides
the pages that get written.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stampede.frames import FrameFormat, Frames
from stampede.kernels import activation, convolution, dense, pixels
from stampede.kernels.activation import Base, Grid
from stampede.kernels.blocks import block_lanes
from stampede.kernels.cells import MASK_BITS, Cells
from stampede.kernels.compiler import Settled
from stampede.kernels.dense import Order
from stampede.kernels.pixels import Finder, Pixels
from stampede.kernels.simd import BYTE_LANES, LANES, aligned_zeros, round_up
from stampede.networks.descriptions import ConvolutionalLayers
from stampede.networks.geometry import Geometry
from stampede.networks.patches import PatchConvolution

Arrays = Callable[[str], np.ndarray]  # from a parameter's name in its trunk, to its values or its gradient

ONE_SAMPLE = np.arange(1)


def _matrix(rows: int, columns: int) -> np.ndarray:
    return aligned_zeros(rows * columns).reshape(rows, columns)


def damped(weight: Any, still_weight: float) -> Any:
    """Scaling the mean over a convolution's input channels is the same as scaling that of its weights, or gradient."""
    if still_weight == 1:
        return weight
    return weight - (1 - still_weight) / weight.shape[2] * weight.sum(2)[:, :, None]


class PixelFinder:
    """Lists where images of shape [channels, height, width] differ from a background."""

    def __init__(self, geometry: Geometry, background: np.ndarray, scale: float) -> None:
        planes = geometry.channels + 1
        size = geometry.height * geometry.width
        alike = (background == background[0]).all(0).ravel()
        alike_bits = np.packbits(np.pad(alike, (0, -size % BYTE_LANES)), bitorder="little").view("<i8")
        self._finder = Finder(
            background.ravel().copy(), alike_bits, geometry.input_places(planes), scale,
            np.zeros((planes, len(alike_bits)), np.int64), np.zeros(len(alike_bits), np.uint32),
            np.zeros(size + pixels.SPARE_POSITIONS, np.uint32),
        )  # fmt: skip
        self._unpacked = np.zeros(background.size, np.uint8)
        self._list = Settled(pixels.list_pixels)
        self._list_packed = Settled(pixels.list_packed_pixels)
        self._background = background
        self._fitting: FrameFormat | None = None  # the last format that was seen to have this background

    def allocate(self, samples: int) -> Pixels:
        most = samples * len(self._unpacked)
        origins, rows = np.zeros((2, most), np.uint32)
        return Pixels(np.zeros(samples + 1, np.int64), origins, rows, np.zeros(most, np.float32))

    def find(self, images: np.ndarray | Frames, most_share: float, found: Pixels) -> bool:
        """Give up if there are more entries than that share of the pixels."""
        common = int(most_share * len(self._unpacked)), self._finder, found
        if isinstance(images, Frames) and self._fits(images.format):
            return self._list_packed(images.data, np.ascontiguousarray(images.spans), self._unpacked, *common)
        return self._list(np.asarray(images).ravel(), len(images), *common)

    def _fits(self, layout: FrameFormat) -> bool:
        is_new = layout is not self._fitting and layout.stack == len(self._background)
        if is_new and (layout.reference == self._background).all():
            self._fitting = layout
        return layout is self._fitting


class SparseConvolution:
    """The first of a network has `patches`, and reads listed pixels or whole images. The others read cells."""

    def __init__(
        self, layers: ConvolutionalLayers, number: int, patches: PatchConvolution | None, has_background: bool
    ) -> None:
        """Without `has_background`, the layer's output on the background is zero whatever its weights."""
        self._name = f"convolutions.{number}"
        self._still_weight = layers.still_weight_of(number)
        self._has_bias = layers.bias
        self._patches = patches
        is_first = patches is not None
        self.geometry = geometry = layers.geometries[number]
        planes = geometry.channels + is_first
        width = geometry.cell_width
        self._offsets = geometry.packed_offsets(planes)
        self._places = geometry.input_places(planes)
        lanes = geometry.lane_offsets()
        reached = geometry.reached()
        positions = geometry.grid_cells()
        marks = np.zeros(reached[-1] + round_up(len(positions), BYTE_LANES), np.uint8)
        self._grid = Grid(_matrix(len(positions) + 1, width), marks, reached, lanes, positions, geometry.cell_places())
        self._block = block_lanes(len(lanes))
        self._convolve = Settled(convolution.convolve_pixels if is_first else convolution.convolve_cells)
        self._weights, self._weight_gradients = (_matrix(*geometry.packed_shape(planes)) for _ in range(2))
        self._norm = _matrix(5 * layers.layer_norm, width)
        if layers.layer_norm:
            self._norm[activation.PRESENT, : geometry.filters] = 1 / geometry.filters
        self.background = background = self.allocate(1, keeps_sums=True)
        self._biases = _matrix(geometry.cells, width)
        zeros = _matrix(geometry.cells, width)
        none = _matrix(0, width)
        self._sum_gradients = _matrix(geometry.cells * has_background, width)
        value_gradients = background.gradients if has_background else none
        self._bases = {
            True: Base(self._biases, zeros, self._sum_gradients, none, self._norm, True),
            False: Base(background.sums, background.values, self._sum_gradients, value_gradients, self._norm, False),
        }

    def allocate(self, samples: int, keeps_sums: bool = False) -> Cells:
        # Kernels write each cell before they know whether to keep it.
        most = samples * self.geometry.cells + 1
        width = self.geometry.cell_width
        return Cells(
            starts=np.zeros(samples + 1, np.int64),
            positions=np.zeros(most, np.int32),
            masks=np.zeros((most, -(-width // MASK_BITS)), np.int64),
            values=_matrix(most, width),
            gradients=_matrix(most, width),
            sums=_matrix(most * (keeps_sums or len(self._norm) > 0), width),
        )

    def take_weights(self, weight_of: Arrays) -> None:
        weights = damped(weight_of(f"{self._name}.weight"), self._still_weight)
        convolution.pack_weights(weights.reshape(-1, self.geometry.filters), self._offsets, self._weights.ravel())
        if self._patches is not None:
            self._patches.take_weights(weights)
        if self._has_bias:
            self._biases[:, : self.geometry.filters] = weight_of(f"{self._name}.bias")
        if len(self._norm):
            self._norm[activation.GAIN, : self.geometry.filters] = weight_of(f"{self._name}.norm.weight")
            self._norm[activation.SHIFT, : self.geometry.filters] = weight_of(f"{self._name}.norm.bias")

    def forward(self, samples: np.ndarray, inputs: Any, outputs: Cells) -> Cells:
        """`samples` picks among pixels. Of cells, all are taken in order."""
        common = self._weights, self._block, self._grid, self._bases[outputs is self.background], outputs
        if self._patches and isinstance(inputs, np.ndarray):
            self._patches.forward(samples, inputs, *common[2:])
        elif self._patches:
            self._convolve(samples, inputs, *common)
        else:
            self._convolve(len(samples), inputs, self._places, *common)
        return outputs

    def backward(self, samples: np.ndarray, inputs: Any, outputs: Cells) -> None:
        """Carry the gradients of the outputs to the inputs, and collect those of the parameters."""
        common = self._weight_gradients, self._block, self._grid, self._bases[outputs is self.background], outputs
        if self._patches and isinstance(inputs, np.ndarray):
            self._patches.backward(samples, inputs, *common[2:])
        elif self._patches:
            convolution.convolve_pixels_backward(samples, inputs, *common)
        else:
            convolution.convolve_cells_backward(len(samples), inputs, self._places, self._weights, *common)

    def hand_over_gradients(self, gradient_of: Arrays) -> None:
        filters = self.geometry.filters
        collected = gradient_of(f"{self._name}.weight")
        found = collected if self._still_weight == 1 else np.zeros_like(collected)
        convolution.unpack_gradients(self._weight_gradients.ravel(), self._offsets, found.reshape(-1, filters))
        if self._patches is not None:
            self._patches.hand_over_gradients(found)
        if found is not collected:
            collected += damped(found, self._still_weight)
        if self._has_bias:
            gradient_of(f"{self._name}.bias")[:] += self._sum_gradients.sum(0)[:filters]
        self._sum_gradients.fill(0)
        if len(self._norm):
            for name, row in ("weight", activation.GAIN_GRADIENT), ("bias", activation.SHIFT_GRADIENT):
                gradient_of(f"{self._name}.norm.{name}")[:] += self._norm[row, :filters]
                self._norm[row] = 0


class SparseDense:
    def __init__(self, units: int, positions: int) -> None:
        self._positions = positions
        self._units = units
        self._width = round_up(self._units, LANES)
        self._lanes = block_lanes(self._width // LANES)
        self._background_order = self.allocate(1)
        self._kernel = Settled(dense.multiply)

    def allocate(self, samples: int) -> Order:
        return Order(np.zeros(self._positions, np.int64), np.zeros((samples * self._positions, 2), np.int32))

    def _widened(self, matrix: np.ndarray) -> np.ndarray:
        """Kernels take whole vectors. The usual widths need no copy."""
        extra = self._width - self._units
        return np.pad(matrix, ((0, 0), (0, extra))) if extra else matrix

    def prepare(self, weight_of: Arrays, background: Cells | None) -> None:
        self._weights = self._widened(np.ascontiguousarray(weight_of("dense.weight")))
        self._base = self._widened(weight_of("dense.bias")[None])
        if background is not None:
            self._base = self._multiply(1, background, self._background_order)

    def forward(self, samples: int, inputs: Cells, order: Order) -> np.ndarray:
        outputs = self._multiply(samples, inputs, order)
        return outputs if self._units == self._width else outputs[:, : self._units].copy()

    def _multiply(self, samples: int, inputs: Cells, order: Order) -> np.ndarray:
        outputs = _matrix(samples, self._width) if samples > 16 else np.empty((samples, self._width), np.float32)
        self._kernel(inputs, order, self._weights, self._lanes, self._base, outputs)
        return outputs

    def backward(
        self, gradients: np.ndarray, inputs: Cells, background: Cells | None, order: Order, gradient_of: Arrays
    ) -> None:
        summed = gradients.sum(0, keepdims=True)
        gradient_of("dense.bias")[:] += summed[0]
        collected = gradient_of("dense.weight")
        widened = self._widened(collected)
        for cells, pairs, upstream in (inputs, order, gradients), (background, self._background_order, summed):
            if cells is not None:
                dense.multiply_backward(cells, pairs, self._weights, self._lanes, self._widened(upstream), widened)
        if widened is not collected:
            collected[:] = widened[:, : self._units]


class SparseFlatten:
    """Stands in the place of `SparseDense`, and gives its input: [sample, position · channel]."""

    def __init__(self, geometry: Geometry) -> None:
        self._filters = geometry.filters
        self._base = np.zeros((geometry.cells, geometry.filters), np.float32)

    def allocate(self, samples: int) -> Any:
        return None

    def prepare(self, weight_of: Arrays, background: Cells | None) -> None:
        if background is not None:
            self._base = background.values[: len(self._base), : self._filters]

    @staticmethod
    def _places(samples: int, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The sample and the position of each cell."""
        return np.arange(samples).repeat(np.diff(cells.starts[: samples + 1])), cells.positions[: cells.starts[samples]]

    def forward(self, samples: int, inputs: Cells, order: Any) -> np.ndarray:
        maps = np.tile(self._base, (samples, 1, 1))
        maps[self._places(samples, inputs)] += inputs.values[: inputs.starts[samples], : self._filters]
        return maps.reshape(samples, -1)

    def backward(
        self, gradients: np.ndarray, inputs: Cells, background: Cells | None, order: Any, gradient_of: Arrays
    ) -> None:
        samples = len(gradients)
        maps = gradients.reshape(samples, *self._base.shape)
        inputs.gradients[: inputs.starts[samples], : self._filters] = maps[self._places(samples, inputs)]
        if background is not None:
            background.gradients[: len(self._base), : self._filters] = maps.sum(0)
