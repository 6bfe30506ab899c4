"""The functions that the subset has built in, besides `min` and `max`."""

from typing import Any

import numpy as np

from stampede.atari.compiler.ir import INT, MASK, Array, Builder, Value, is_constant, text
from stampede.atari.compiler.language import intrinsic
from stampede.atari.compiler.lowering import IS_MARKED, Lowering, arguments

_BYTE = np.dtype("u1")
_MASK = np.dtype("V32")


@intrinsic
def known(compiler: Lowering, value: Any) -> bool:
    """Whether the value is a constant."""
    return is_constant(value)


@intrinsic
def rarely(compiler: Lowering, value: Any) -> Any:
    """The same test, laid out as the cold path."""
    test = compiler.code.truth(value)
    return test if is_constant(test) else test._replace(rare=True)


@intrinsic
def plan(compiler: Lowering, function: Any, *constants: int) -> None:
    """Have a threaded function compiled for these constants."""
    compiler.symbol(function, constants)


@intrinsic
def is_planned(compiler: Lowering, function: Any, *constants: int) -> bool:
    return (function, constants) in compiler.symbols


@intrinsic
def mark(compiler: Lowering) -> None:
    compiler.is_marked = True


@intrinsic
def is_marked(compiler: Lowering) -> Value:
    """Whether `mark` is compiled into this function anywhere, before or after this place."""
    return IS_MARKED


@intrinsic
def enter(compiler: Lowering, address: Value) -> None:
    """Hand over to the threaded function at an address."""
    compiler.hand_over(compiler.code.pointer(address))


@intrinsic
def call_exported(compiler: Lowering, address: Value, *values: Any) -> None:
    """Call a function of another module that returns nothing."""
    compiler.code.emit(f"call void {compiler.code.pointer(address)}({arguments(values)})")


@intrinsic
def random_word(compiler: Lowering, address: Value) -> Value:
    """32 bits from the numpy bit generator whose `bitgen_t` lies at an address."""
    code = compiler.code
    fields = Array(code.pointer(address), np.dtype("u8"))
    state, next_uint32 = (code.name(f"load ptr, ptr {code.element(fields, index)}") for index in (0, 2))
    return code.value(f"zext i32 {code.name(f'call i32 {next_uint32}(ptr {state})')} to i64", INT, 0, 2**32 - 1)


@intrinsic
def bytes_at(compiler: Lowering, address: Value) -> Array:
    return Array(compiler.code.pointer(address), _BYTE)


def _byte(compiler: Lowering, array: Any, offset: Any) -> str:
    return compiler.code.element(compiler.array(array)._replace(dtype=_BYTE), offset)


@intrinsic
def mask_at(compiler: Lowering, array: Any, offset: Any) -> Value:
    """The 32 bytes from a byte of an array on."""
    return compiler.code.load(_byte(compiler, array, offset), _MASK)


@intrinsic
def put_mask(compiler: Lowering, array: Array, offset: Any, mask: Any) -> None:
    compiler.code.store(_byte(compiler, array, offset), _MASK, mask)


def _spread(code: Builder, colour: Any, count: int) -> str:
    pixels = f"<{count} x i8>"
    one = code.name(f"insertelement {pixels} poison, i8 {code.name(f'trunc i64 {text(colour)} to i8')}, i32 0")
    return code.name(f"shufflevector {pixels} {one}, {pixels} poison, <{count} x i32> zeroinitializer")


def _blend(code: Builder, mask: Value, first: int, count: int, over: str, under: str) -> str:
    words = f"<{256 // count} x i{count}>"
    whole = code.name(f"bitcast {MASK} {mask.name} to {words}")
    bits = code.name(f"extractelement {words} {whole}, i32 {first // count}")
    lanes = code.name(f"bitcast i{count} {bits} to <{count} x i1>")
    return code.name(f"select <{count} x i1> {lanes}, <{count} x i8> {over}, <{count} x i8> {under}")


@intrinsic
def paint(compiler: Lowering, array: Array, offset: Any, window: Any, background: Any, *layers: Any) -> None:
    """Fill 160 bytes with the background and then each (mask, colour). A window, unless it is None, picks the bytes."""
    code = compiler.code
    line = Array(_byte(compiler, array, offset), _BYTE)
    for first, count in (0, 64), (64, 64), (128, 32):
        pointer = code.element(line, first)
        pixels = _spread(code, background, count)
        for mask, colour in layers:
            pixels = _blend(code, mask, first, count, _spread(code, colour, count), pixels)
        if window is not None:
            old = code.name(f"load <{count} x i8>, ptr {pointer}, align 1")
            pixels = _blend(code, window, first, count, pixels, old)
        code.emit(f"store <{count} x i8> {pixels}, ptr {pointer}, align 1")
