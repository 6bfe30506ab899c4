"""Calls from kernels to machine code that they know only by its address: the emulator, and numpy's generators."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stampede.kernels.compiler import inlined

_INT64 = ir.IntType(64)
# The places of its state and its functions in numpy's `bitgen_t`.
_STATE = 0
_NEXT_UINT32 = 2
_NEXT_DOUBLE = 3


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """A C function whose arguments, which come as a tuple, and whose result are 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            context.cast(builder, builder.extract_value(args[1], index), kind, types.int64)
            for index, kind in enumerate(arguments)
        ]
        function = ir.FunctionType(_INT64, [_INT64] * len(values))
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), values)

    return types.int64(types.int64, arguments), generate


def _draw(builder: Any, address: Any, place: int, result: Any) -> Any:
    fields = builder.inttoptr(address, _INT64.as_pointer())
    state, function = (builder.load(builder.gep(fields, [_INT64(index)])) for index in (_STATE, place))
    pointer = ir.IntType(8).as_pointer()
    callee = builder.inttoptr(function, ir.FunctionType(result, [pointer]).as_pointer())
    return builder.call(callee, [builder.inttoptr(state, pointer)])


@intrinsic
def random_share(_: Any, address: Any) -> Any:
    """What `Generator.random()` would give."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _draw(builder, args[0], _NEXT_DOUBLE, ir.DoubleType())

    return types.float64(types.int64), generate


@intrinsic
def _random_word(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(_draw(builder, args[0], _NEXT_UINT32, ir.IntType(32)), _INT64)

    return types.int64(types.int64), generate


@inlined
def random_below(address: int, end: int) -> int:
    """What `Generator.integers(end)` would give, for an end below 2**31. It is Lemire's method, as in GCC's library."""
    if end <= 1:
        return 0
    while True:
        product = _random_word(address) * end
        if product & 0xFFFFFFFF >= (2**32 - end) % end:
            return product >> 32


@intrinsic
def byte_pointer(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.uint8)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.int64), generate
