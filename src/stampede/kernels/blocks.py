"""Blocks: as many vectors as a kernel can keep in registers while it runs through rows of weights.

A block's size comes from a tuple of *lanes*, the offsets of its vectors, so numba compiles each size separately.
"""

import functools
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.extending import intrinsic

from stampede.kernels.simd import FLOATS, LANES, VECTOR, address, broadcast, call, has_avx512, lane_sum

Lanes = tuple[int, ...]


def _most_vectors() -> int:
    """Half of the registers: 32 of one vector with AVX-512, against 16 of half or 32 of a quarter."""
    return 16 if has_avx512() else 4


def block_lanes(vectors: int) -> Lanes:
    """The lanes of a contiguous block that divides a row of so many vectors. Few sizes keep compilation short."""
    size = next(size for size in (16, 12, 8, 4, 3, 1) if size <= _most_vectors() and not vectors % size)
    return tuple(range(0, size * LANES, LANES))


def patch_lanes(kernel: int) -> tuple[Lanes, Lanes]:
    """A block of patches, and a run of taps that divides a row of the kernel. Each has at most 8, for the registers."""
    most = min(_most_vectors(), 8)
    run = next(size for size in range(most, 0, -1) if not kernel % size)
    return tuple(range(most)), tuple(range(0, run * LANES, LANES))


def _pointers(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, steps: Sequence[Any]) -> list[Any]:
    return [address(context, builder, array_type, array, builder.add(offset, step), FLOATS) for step in steps]


def _row(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, size: int) -> list[Any]:
    return _pointers(context, builder, array_type, array, offset, [offset.type(LANES * at) for at in range(size)])


def _members(builder: Any, members: Any) -> list[Any]:
    return [builder.extract_value(members, index) for index in range(len(members.type))]


@intrinsic
def lanes_at(_: Any, offsets: Any, first: Any, like: Any) -> Any:
    """As many 64-bit offsets as `like` has lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = [builder.add(args[1], args[1].type(at)) for at in range(len(like))]
        pointers = [address(context, builder, offsets, args[0], index, args[1].type) for index in indices]
        return context.make_tuple(builder, like, [builder.load(pointer) for pointer in pointers])

    return like(offsets, types.intp, like), generate


@intrinsic
def zero_block(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, [FLOATS(None)] * len(lanes))

    return types.UniTuple(VECTOR, len(lanes))(lanes), generate


@intrinsic
def gather(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The vectors at `offset` plus each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _pointers(context, builder, array, args[0], args[1], _members(builder, args[2]))
        return context.make_tuple(builder, signature.return_type, [builder.load(at, align=4) for at in pointers])

    return types.UniTuple(VECTOR, len(lanes))(array, types.intp, lanes), generate


@intrinsic
def scatter(_: Any, array: Any, offset: Any, lanes: Any, block: Any) -> Any:
    """The reverse of `gather`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _pointers(context, builder, array, args[0], args[1], _members(builder, args[2]))
        for pointer, vector in zip(pointers, _members(builder, args[3]), strict=True):
            builder.store(vector, pointer, align=4)

    return types.void(array, types.intp, lanes, block), generate


@intrinsic
def scatter_add(_: Any, array: Any, offset: Any, lanes: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _pointers(context, builder, array, args[0], args[1], _members(builder, args[2]))
        for pointer, vector in zip(pointers, _members(builder, args[3]), strict=True):
            builder.store(builder.fadd(builder.load(pointer, align=4), vector), pointer, align=4)

    return types.void(array, types.intp, lanes, block), generate


@intrinsic
def plus_row(_: Any, block: Any, factor: Any, array: Any, offset: Any) -> Any:
    """block + factor·array[offset:]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scale = broadcast(builder, args[1])
        pointers = _row(context, builder, array, args[2], args[3], len(block))
        pairs = zip(pointers, _members(builder, args[0]), strict=True)
        sums = [call(builder, "fmuladd", scale, builder.load(at, align=4), vector) for at, vector in pairs]
        return context.make_tuple(builder, block, sums)

    return block(block, types.float32, array, types.intp), generate


def _scalars(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: int) -> list[Any]:
    """Consecutive elements as vectors. Fixed steps from one address let the processor fold each into its multiply."""
    first = address(context, builder, array_type, array, offset, FLOATS.element)
    return [broadcast(builder, builder.load(builder.gep(first, [offset.type(at)]))) for at in range(count)]


@intrinsic
def plus_dot(_: Any, block: Any, vectors: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """block + Σ_k array[offset + lane + k]·vectors[k], for each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = _members(builder, args[0])
        starts = [builder.add(args[3], lane) for lane in _members(builder, args[4])]
        rows = [_scalars(context, builder, array, args[2], start, len(vectors)) for start in starts]
        for at, vector in enumerate(_members(builder, args[1])):
            sums = [call(builder, "fmuladd", row[at], vector, total) for row, total in zip(rows, sums, strict=True)]
        return context.make_tuple(builder, block, sums)

    return block(block, vectors, array, types.intp, lanes), generate


@intrinsic
def plus_scaled(_: Any, block: Any, vector: Any, array: Any, offset: Any) -> Any:
    """block[k] + array[offset + k]·vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(
            _scalars(context, builder, array, args[2], args[3], len(block)), _members(builder, args[0]), strict=True
        )
        return context.make_tuple(builder, block, [call(builder, "fmuladd", x, args[1], total) for x, total in pairs])

    return block(block, vector, array, types.intp), generate


@intrinsic
def load_row(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many consecutive vectors as `like` has lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _row(context, builder, array, args[0], args[1], len(like))
        return context.make_tuple(builder, signature.return_type, [builder.load(at, align=4) for at in pointers])

    return types.UniTuple(VECTOR, len(like))(array, types.intp, like), generate


@intrinsic
def add_to_row(_: Any, block: Any, factor: Any, array: Any, offset: Any) -> Any:
    """array[offset:] += factor·block."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        scale = broadcast(builder, args[1])
        pointers = _row(context, builder, array, args[2], args[3], len(block))
        for pointer, vector in zip(pointers, _members(builder, args[0]), strict=True):
            builder.store(call(builder, "fmuladd", scale, vector, builder.load(pointer, align=4)), pointer, align=4)

    return types.void(block, types.float32, array, types.intp), generate


@intrinsic
def dot_row(_: Any, block: Any, array: Any, offset: Any) -> Any:
    """block·array[offset:]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.load(at, align=4) for at in _row(context, builder, array, args[1], args[2], len(block))]
        chains: list[Any] = []  # two, so that one need not wait for the other
        for index, (row, vector) in enumerate(zip(rows, _members(builder, args[0]), strict=True)):
            earlier = chains.pop(0) if index > 1 else None
            chains.append(
                builder.fmul(row, vector) if earlier is None else call(builder, "fmuladd", row, vector, earlier)
            )
        return lane_sum(builder, functools.reduce(builder.fadd, chains))

    return types.float32(block, array, types.intp), generate
