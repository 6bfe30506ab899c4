"""Shapes of a convolution, and the lookup tables that its sparse kernels use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stampede.kernels.simd import LANES, round_up


@dataclass(frozen=True)
class Geometry:
    """An input at padded row p reaches the `reach` grid rows from p // stride on; columns likewise.

    Which weights it meets depends only on its phase, p % stride, and its channel. Packed weights
    therefore have a row for each phase and *plane*, holding every filter for every reached cell.
    A plane is a channel, or the one after the last, which holds the sum of their weights.
    """

    channels: int
    height: int
    width: int
    filters: int
    kernel: int
    stride: int
    padding_rule: str  # a value of `network.padding`

    def _outputs(self, size: int) -> int:
        if self.padding_rule == "same":
            return -(-size // self.stride)
        strides, rest = divmod(size - self.kernel, self.stride)
        return 1 + strides + (self.padding_rule == "cover" and strides >= 0 and rest > 0)

    def _padding(self, size: int) -> tuple[int, int]:
        needed = max((self._outputs(size) - 1) * self.stride + self.kernel - size, 0)
        return needed // 2, needed - needed // 2

    @cached_property
    def output_size(self) -> tuple[int, int]:
        return self._outputs(self.height), self._outputs(self.width)

    @cached_property
    def padding(self) -> tuple[int, int, int, int]:
        """Left, right, top and bottom, as torch's `pad` takes them."""
        return *self._padding(self.width), *self._padding(self.height)

    @property
    def cells(self) -> int:
        return self.output_size[0] * self.output_size[1]

    @property
    def cell_width(self) -> int:
        """Floats stored for each output cell: whole vectors."""
        return round_up(self.filters, LANES)

    @property
    def reach(self) -> int:
        return -(-self.kernel // self.stride)

    @property
    def grid_size(self) -> tuple[int, int]:
        left, _, top, _ = self.padding
        rows, columns = self.output_size  # with a kernel smaller than the stride, the last may see only padding
        return (
            max((self.height - 1 + top) // self.stride, rows - 1) + self.reach,
            max((self.width - 1 + left) // self.stride, columns - 1) + self.reach,
        )

    def packed_shape(self, planes: int) -> tuple[int, int]:
        return self.stride**2 * planes, self.reach**2 * self.cell_width

    def input_places(self, planes: int) -> np.ndarray:
        """For each input position: its origin on the grid, and the packed row of its first plane."""
        left, _, top, _ = self.padding
        y, x = np.divmod(np.arange(self.height * self.width), self.width)
        (grid_y, phase_y) = divmod(y + top, self.stride)
        (grid_x, phase_x) = divmod(x + left, self.stride)
        origins = grid_y * self.grid_size[1] + grid_x
        rows = (phase_y * self.stride + phase_x) * planes
        return np.stack([origins, rows], 1).astype(np.uint32)

    def reached(self) -> np.ndarray:
        """Grid places that an input reaches, relative to its origin."""
        y, x = np.divmod(np.arange(self.reach**2), self.reach)
        return (y * self.grid_size[1] + x).astype(np.int32)

    def lane_offsets(self) -> np.ndarray:
        """Where each vector of a packed row lands on the grid."""
        offsets = self.reached()[:, None] * self.cell_width + np.arange(0, self.cell_width, LANES)
        return offsets.ravel().astype(np.int64)

    def cell_places(self) -> np.ndarray:
        """The grid place of each output cell."""
        y, x = np.divmod(np.arange(self.cells), self.output_size[1])
        return ((y + self.reach - 1) * self.grid_size[1] + x + self.reach - 1).astype(np.int32)

    def grid_cells(self) -> np.ndarray:
        """The output cell at each grid place, or −1 in the margin."""
        cells = np.full(self.grid_size[0] * self.grid_size[1], -1, np.int32)
        cells[self.cell_places()] = np.arange(self.cells)
        return cells

    def packed_offsets(self, planes: int) -> np.ndarray:
        """Where the filters of each (kernel row, kernel column, channel) go in the packed weights: once or twice."""
        y, x, channel = np.indices((self.kernel, self.kernel, self.channels)).reshape(3, -1, 1)
        (back_y, phase_y) = divmod(y, self.stride)
        (back_x, phase_x) = divmod(x, self.stride)
        plane = np.hstack([channel, np.full((len(channel), planes - self.channels), self.channels)])
        row = (phase_y * self.stride + phase_x) * planes + plane
        place = (self.reach - 1 - back_y) * self.reach + self.reach - 1 - back_x
        return row * self.packed_shape(planes)[1] + place * self.cell_width


def visible_size(layers: Sequence[Geometry]) -> tuple[int, int]:
    """How far down and across an image the last layer sees. A stride that does not fit drops the rest."""
    rows, columns = layers[-1].output_size
    for layer in reversed(layers):
        left, _, top, _ = layer.padding
        rows = min((rows - 1) * layer.stride + layer.kernel - top, layer.height)
        columns = min((columns - 1) * layer.stride + layer.kernel - left, layer.width)
    return rows, columns
