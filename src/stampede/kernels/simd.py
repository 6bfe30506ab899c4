"""Explicit vectors of 16 floats for numba.

Plain loops over 16 or 32 channels do not vectorise. LLVM splits these vectors to the width of the
host, so one source serves AVX2, AVX-512 and NEON. Offsets count elements from the start of a
contiguous array and are not checked.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

from stampede.kernels.compiler import inlined

LANES = 16
BLOCK = 4 * LANES  # flat weights come in multiples of this
BYTE_LANES = 64
STRIP_ROWS = 8

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), BYTE_LANES)
_INT32 = ir.IntType(32)
_INTEGERS = ir.VectorType(_INT32, LANES)


@functools.cache
def has_avx512() -> bool:
    return "+avx512f" in (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)


def aligned_zeros(size: int, boundary: int = 64) -> np.ndarray:
    """Flat float32 zeros that start on a boundary of that many bytes: a cache line by default."""
    padded = np.zeros(round_up(4 * size, boundary) // 4 + boundary // 4, np.float32)
    skip = -padded.ctypes.data % boundary // 4
    return padded[skip : skip + size]


def huge_page_zeros(size: int) -> np.ndarray:
    """NumPy asks Linux for 2 MB pages from 4 MB on. Scattered weight rows then miss the TLB far less."""
    return aligned_zeros(size, 2**21 if size > 2**16 else 64)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, kind: Any) -> Any:
    """A pointer to element `offset` of an array, typed as `kind`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def call(builder: Any, name: str, *arguments: Any) -> Any:
    signature = ir.FunctionType(FLOATS, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _as_bits(builder: Any, lanes: Any) -> Any:
    return builder.zext(builder.bitcast(lanes, ir.IntType(lanes.type.count)), ir.IntType(64))


def broadcast(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    return _shuffle(builder, builder.insert_element(empty, value, _INT32(0)), [0] * LANES)


def lane_sum(builder: Any, vector: Any) -> Any:
    width = LANES
    while width > 1:
        width //= 2
        low = list(range(width))
        high = list(range(width, 2 * width))
        vector = builder.fadd(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
    return builder.extract_element(vector, _INT32(0))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, args[0], args[1], FLOATS), align=4)

    return VECTOR(array, types.intp), generate


@intrinsic
def load_bytes(_: Any, array: Any, offset: Any) -> Any:
    """Sixteen unsigned bytes, as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, array, args[0], args[1], ir.VectorType(ir.IntType(8), LANES))
        return builder.sitofp(builder.zext(builder.load(pointer, align=1), _INTEGERS), FLOATS)

    return VECTOR(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, array, args[0], args[1], FLOATS), align=4)

    return types.void(array, types.intp, VECTOR), generate


@inlined
def add_to(array: np.ndarray, offset: int, vector: Any) -> None:
    store(array, offset, load(array, offset) + vector)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return VECTOR(types.float32), lambda context, builder, signature, args: broadcast(builder, args[0])


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""
    return VECTOR(a, b, c), lambda context, builder, signature, args: call(builder, "fmuladd", *args)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return VECTOR(vector), lambda context, builder, signature, args: call(builder, "sqrt", *args)


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    return VECTOR(vector), lambda context, builder, signature, args: call(builder, "fabs", *args)


@intrinsic
def where_positive(_: Any, condition: Any, vector: Any) -> Any:
    """`vector` in the lanes where `condition` is above zero, and zero in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(FLOATS, None)
        return builder.select(builder.fcmp_ordered(">", args[0], zero), args[1], zero)

    return VECTOR(condition, vector), generate


@intrinsic
def any_nonzero(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", args[0], ir.Constant(FLOATS, None))
        return builder.icmp_unsigned("!=", builder.bitcast(lanes, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(vector), generate


@intrinsic
def positive_bits(_: Any, vector: Any) -> Any:
    """Bit i is set where lane i is above zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_bits(builder, builder.fcmp_ordered(">", args[0], FLOATS(None)))

    return types.int64(vector), generate


@intrinsic
def append_above(_: Any, vector: Any, threshold: Any, first: Any, numbers: Any, values: Any, end: Any) -> Any:
    """Append the lanes above the threshold to `values`, and `first` plus their lane to the 32-bit `numbers`.

    Return the new end. It writes whole vectors, so both need room to spare. Only AVX-512 does this quickly.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kept = builder.fcmp_ordered(">", args[0], broadcast(builder, args[1]))
        lanes = builder.add(broadcast(builder, args[2]), _INTEGERS(list(range(LANES))))
        for source, array_type, array, name in (lanes, numbers, args[3], "i32"), (args[0], values, args[4], "f32"):
            kind = source.type
            compress = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(kind, [kind, kept.type, kind]),
                f"llvm.experimental.vector.compress.v{LANES}{name}",
            )
            pointer = address(context, builder, array_type, array, args[5], kind)
            builder.store(builder.call(compress, [source, kept, source]), pointer, align=4)
        return builder.add(args[5], builder.ctpop(_as_bits(builder, kept)))

    return types.intp(vector, types.float32, types.int32, numbers, values, types.intp), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    return types.float32(vector), lambda context, builder, signature, args: lane_sum(builder, args[0])


@intrinsic
def nonzero_bytes(_: Any, array: Any, offset: Any) -> Any:
    """Bit i is set where byte `offset` + i is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chunk = builder.load(address(context, builder, array, args[0], args[1], _BYTES), align=1)
        return _as_bits(builder, builder.icmp_unsigned("!=", chunk, _BYTES(None)))

    return types.int64(array, types.intp), generate


def _comparison(lane_bytes: int) -> Any:
    """It compares 64 bytes of two arrays. Bit i of its result is set where lane i differs."""
    kind = ir.VectorType(ir.IntType(8 * lane_bytes), BYTE_LANES // lane_bytes)

    @intrinsic
    def differing(_: Any, a: Any, a_offset: Any, b: Any, b_offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left = builder.load(address(context, builder, a, args[0], args[1], kind), align=1)
            right = builder.load(address(context, builder, b, args[2], args[3], kind), align=1)
            return _as_bits(builder, builder.icmp_unsigned("!=", left, right))

        return types.int64(a, types.intp, b, types.intp), generate

    return differing


differing_bytes = _comparison(1)
differing_fours = _comparison(4)


@intrinsic
def equal_in_strip(_: Any, array: Any, offset: Any, stride: Any, value: Any) -> Any:
    """Look at 4 bytes in each of STRIP_ROWS rows. Bit 4·row + column is set where the byte is `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = ir.VectorType(_INT32, STRIP_ROWS)(None)
        values = rows
        four_times = builder.mul(args[3], _INT32(0x01010101))
        for row in range(STRIP_ROWS):
            start = builder.add(args[1], builder.mul(args[2], args[2].type(row)))
            pointer = address(context, builder, array, args[0], start, _INT32)
            rows = builder.insert_element(rows, builder.load(pointer, align=1), _INT32(row))
            values = builder.insert_element(values, four_times, _INT32(row))
        kind = ir.VectorType(ir.IntType(8), 4 * STRIP_ROWS)
        lanes = builder.icmp_unsigned("==", builder.bitcast(rows, kind), builder.bitcast(values, kind))
        return _as_bits(builder, lanes)

    return types.int64(array, types.intp, types.intp, types.uint32), generate


@intrinsic
def copy_bytes(_: Any, source: Any, source_offset: Any, destination: Any, offset: Any) -> Any:
    """Copy 64 bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        chunk = builder.load(address(context, builder, source, args[0], args[1], _BYTES), align=1)
        builder.store(chunk, address(context, builder, destination, args[2], args[3], _BYTES), align=1)

    return types.void(source, types.intp, destination, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element into the cache, without waiting for it. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = address(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])  # to read, into every level, as data

    return types.void(array, types.intp), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return VECTOR(a, b), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    @overload(python_operator, jit_options={"forceinline": True})
    def choose(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if a == VECTOR and b == VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@inlined
def dot(a: np.ndarray, b: np.ndarray) -> float:
    even = odd = splat(0)
    for lane in range(0, len(a) - 2 * LANES + 1, 2 * LANES):
        even = multiply_add(load(a, lane), load(b, lane), even)
        odd = multiply_add(load(a, lane + LANES), load(b, lane + LANES), odd)
    result = total(even + odd)
    for index in range(len(a) - len(a) % (2 * LANES), len(a)):
        result += a[index] * b[index]
    return result
