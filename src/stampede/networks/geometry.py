"""Shapes of a convolution, and the lookup tables that its sparse kernels use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stampede.kernels.vectors import BLOCK, LANES, round_up


@dataclass(frozen=True)
class Geometry:
    """An input at padded row p reaches the `reach` grid rows from p // stride on; columns likewise.

    Which weights it meets depends only on its phase, p % stride, and its channel. Packed weights
    therefore have a row for each phase and channel, holding every filter for every reached cell.
    """

    channels: int
    height: int
    width: int
    filters: int
    kernel: int
    stride: int
    same_padding: bool

    def _outputs(self, size: int) -> int:
        return -(-size // self.stride) if self.same_padding else (size - self.kernel) // self.stride + 1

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
        return (
            (self.height - 1 + top) // self.stride + self.reach,
            (self.width - 1 + left) // self.stride + self.reach,
        )

    @property
    def packed_shape(self) -> tuple[int, int]:
        return self.stride**2 * self.channels, round_up(self.reach**2 * self.cell_width, BLOCK)

    def input_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """For each input position: its origin on the grid, and the packed row of its first channel."""
        left, _, top, _ = self.padding
        y, x = np.divmod(np.arange(self.height * self.width), self.width)
        (grid_y, phase_y), (grid_x, phase_x) = divmod(y + top, self.stride), divmod(x + left, self.stride)
        origins = grid_y * self.grid_size[1] + grid_x
        rows = (phase_y * self.stride + phase_x) * self.channels
        return origins.astype(np.int32), rows.astype(np.int32)

    def reached(self) -> np.ndarray:
        """Grid places that an input reaches, relative to its origin."""
        y, x = np.divmod(np.arange(self.reach**2), self.reach)
        return (y * self.grid_size[1] + x).astype(np.int32)

    def lane_offsets(self) -> np.ndarray:
        """Where each vector of a packed row lands on the grid. Padding adds zeros at offset 0."""
        used = self.reached()[:, None] * self.cell_width + np.arange(0, self.cell_width, LANES)
        return np.pad(used.ravel(), (0, self.packed_shape[1] // LANES - used.size)).astype(np.int32)

    def cell_places(self) -> np.ndarray:
        """The grid place of each output cell."""
        y, x = np.divmod(np.arange(self.cells), self.output_size[1])
        return ((y + self.reach - 1) * self.grid_size[1] + x + self.reach - 1).astype(np.int32)

    def grid_cells(self) -> np.ndarray:
        """The output cell at each grid place, or −1 in the margin."""
        cells = np.full(self.grid_size[0] * self.grid_size[1], -1, np.int32)
        cells[self.cell_places()] = np.arange(self.cells)
        return cells

    def packed_offsets(self) -> np.ndarray:
        """Where the filters of each (kernel row, kernel column, channel) start in the packed weights."""
        y, x, channel = np.indices((self.kernel, self.kernel, self.channels)).reshape(3, -1)
        (back_y, phase_y), (back_x, phase_x) = divmod(y, self.stride), divmod(x, self.stride)
        row = (phase_y * self.stride + phase_x) * self.channels + channel
        place = (self.reach - 1 - back_y) * self.reach + self.reach - 1 - back_x
        return row * self.packed_shape[1] + place * self.cell_width
