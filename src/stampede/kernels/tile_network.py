"""The tile network. Every layer is one operation: add up the rows of weights of the inputs that are not zero.

    features → 10 × 10 blocks of 4 × 4 cells → a convolution of 4 × 4 with stride 2 → a dense layer

data, spans   uint8 [byte], int64 [sample, frame, (start, size)]: lists of features, as `kernels.tiles` makes them
own           float32 [colour, frame, row in a block, column, channel]: the first layer's weights
by_…          float32: parts that are added to `own`, each without some of its axes
convolution   float32 [row, column, channel, filter]
lifts         float32 [channel], [filter], [unit]: biases that ignore the loss. Only blocks with features get theirs
dense         float32 [position · filter, unit]; empty to give the convolution's output instead
dense_…       float32 [a position's row or column, filter, unit]: added to `dense`, times GRID_SHARE

This file holds what the passes in `tile_forward` and `tile_backward` share. `networks.tiles` computes the same in
torch, and is the oracle.
"""

import functools
from typing import NamedTuple

import numpy as np

from stampede.kernels.blocks import Lanes, add_to_row, load_row
from stampede.kernels.compiler import inlined
from stampede.kernels.simd import LANES
from stampede.kernels.tiles import CELLS, COLOURS, COMMON, FEATURE_BYTES, STILL

SPAN = 4  # cells along a block
PLACES = SPAN * SPAN
BLOCKS = CELLS // SPAN
KERNEL = 4
STRIDE = 2
PAIRS = BLOCKS // STRIDE  # squares of 2 × 2 blocks along the screen. An output sees 2 × 2 of them
OUTPUTS = PAIRS - 1
SQUARES = PAIRS * PAIRS
CORNERS = STRIDE * STRIDE  # the blocks of a square, and likewise the squares that an output sees
POSITIONS = OUTPUTS * OUTPUTS
LISTS = SQUARES + POSITIONS
GRID_SHARE = 0.5  # so that the dense layer's shared parts learn at half the rate


class Weights(NamedTuple):
    own: np.ndarray
    by_colour: np.ndarray
    by_row: np.ndarray
    by_column: np.ndarray
    by_place: np.ndarray
    block_lifts: np.ndarray
    convolution: np.ndarray
    filter_lifts: np.ndarray
    dense: np.ndarray
    dense_rows: np.ndarray
    dense_columns: np.ndarray
    bias: np.ndarray
    unit_lifts: np.ndarray


class Prepared(NamedTuple):
    """The weights as the kernels read them."""

    first: np.ndarray  # [colour, frame, place in a block, channel]: the sum of its parts
    block_lifts: np.ndarray
    convolution: np.ndarray  # [an output's corner, a square's corner · channel, filter]
    filter_lifts: np.ndarray
    dense: np.ndarray  # [position, block of units, filter, unit], so that the rows of a block fit the fastest cache
    bias: np.ndarray  # with `unit_lifts` added


class Layout(NamedTuple):
    channels: Lanes  # all of a block's
    filters: Lanes  # as many as fit in registers, and likewise the units and a square's channels
    units: Lanes
    square: Lanes
    strengths: np.ndarray  # float32 [a feature's last byte]
    threshold: np.float32  # an activation up to this counts as 0
    places: np.ndarray  # uint16 [a feature's first two bytes]: its block · PLACES + its place
    has_seen: np.ndarray  # bool [colour]: whether any input has had it. Only those are in `Prepared.first`
    transposed: np.ndarray  # float32: scratch space for `Prepared.convolution` with its last two axes swapped
    sums: np.ndarray  # float32 [square, corner, channel]: scratch space that is left at zero, as is all the rest
    is_touched: np.ndarray  # bool [square · corner]
    inputs: np.ndarray  # float32 [corner · channel]: one square's activations
    outputs: np.ndarray  # float32 [position, filter]
    transposed_gradients: np.ndarray
    first_gradients: np.ndarray  # float32, as `Prepared.first`
    has_gradient: np.ndarray  # bool [colour]
    dense_gradients: np.ndarray  # float32 [filter, unit of a block]


class Tape(NamedTuple):
    """The active units of each sample: a list for each square of blocks, and then one for each output position."""

    starts: np.ndarray  # int64 [sample, list + 1]
    rows: np.ndarray  # uint32 [entry]: the row of the next layer's weights
    values: np.ndarray  # float32 [entry]
    gradients: np.ndarray  # float32 [entry], of the convolution's outputs
    blocks: np.ndarray  # int64 [sample]: how many have features
    samples: np.ndarray  # int64 [sample]: scratch space
    units: np.ndarray  # int32 [unit]: in how many samples each of the results is above zero


@functools.cache
def place_table() -> np.ndarray:
    """`Layout.places`. Features stay in bounds whatever a file held."""
    x, y = np.minimum(np.indices((256, 256)), CELLS - 1)
    row = y // SPAN
    column = x // SPAN
    square = row // STRIDE * PAIRS + column // STRIDE
    block = square * CORNERS + row % STRIDE * STRIDE + column % STRIDE
    return (block * PLACES + y % SPAN * SPAN + x % SPAN).astype(np.uint16).ravel()


@inlined
def part_offsets(colour: int, frame: int, place: int, frames: int, channels: int) -> tuple[int, int, int, int, int]:
    """Where a row of `Prepared.first` begins, as in `own`, and then where each of its shared parts does."""
    table = colour * frames + frame
    return (
        (table * PLACES + place) * channels,
        table * channels,
        (table * SPAN + place // SPAN) * channels,
        (table * SPAN + place % SPAN) * channels,
        (frame * PLACES + place) * channels,
    )


@inlined
def grid_offsets(position: int, source: int, filters: int, units: int) -> tuple[int, int, int]:
    """Where the weights of one filter at a position begin in `dense`, `dense_rows` and `dense_columns`."""
    return (
        (position * filters + source) * units,
        (position // OUTPUTS * filters + source) * units,
        (position % OUTPUTS * filters + source) * units,
    )


@inlined
def dense_offset(position: int, lane: int, filters: int, units: int, width: int) -> int:
    """In `Prepared.dense`, where row 0 would be if all rows lay as those of this position and block do."""
    return (position * (units - width) + lane) * filters


@inlined
def square_of(position: int, corner: int) -> int:
    """One of the four squares that an output sees."""
    return (position // OUTPUTS + (corner >> 1)) * PAIRS + position % OUTPUTS + (corner & 1)


@inlined
def position_of(square: int, corner: int) -> int:
    """The output that has this square at that corner, or −1 if there is none."""
    row = square // PAIRS - (corner >> 1)
    column = square % PAIRS - (corner & 1)
    return row * OUTPUTS + column if min(row, column) >= 0 and max(row, column) < OUTPUTS else -1


@inlined
def kernel_place(corner: int, block: int) -> tuple[int, int]:
    """The row and column of the convolution's weights that meet a block of the square at an output's corner."""
    return STRIDE * (corner >> 1) + (block >> 1), STRIDE * (corner & 1) + (block & 1)


@inlined
def embed(data: np.ndarray, spans: np.ndarray, first: np.ndarray, layout: Layout, back: bool) -> None:
    """Add one sample's features to `layout.sums`. Going `back`, it holds gradients for the features' rows."""
    channels = len(layout.channels) * LANES
    for frame in range(len(spans)):
        start, size = spans[frame]
        most = STILL if frame < len(spans) - 1 else 2 * STILL  # older frames give only what moved
        for at in range(start, start + size - FEATURE_BYTES + 1, FEATURE_BYTES):
            value = data[np.uintp(at + 3)]
            if value >= most:
                break
            cell = layout.places[np.uintp(data[np.uintp(at)]) | np.uintp(data[np.uintp(at + 1)]) << np.uintp(8)]
            block = np.intp(cell >> 4)
            colour = np.intp(data[np.uintp(at + 2)] & COLOURS - 1)
            row = ((colour * len(spans) + frame) * PLACES + (cell & PLACES - 1)) * channels
            if back:
                above = load_row(layout.sums, block * channels, layout.channels)
                add_to_row(above, layout.strengths[value], layout.first_gradients, row)
                layout.has_gradient[np.uintp(colour)] = True
            else:
                add_to_row(
                    load_row(first, row, layout.channels), layout.strengths[value], layout.sums, block * channels
                )
                layout.has_seen[np.uintp(colour)] = True
                layout.is_touched[np.uintp(block)] |= value % COMMON != 0
