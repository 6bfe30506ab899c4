"""Writes one function of LLVM IR as text, and folds what constants and known bounds decide."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

INT = "i64"
MASK = "<4 x i64>"
HUGE = 1 << 62

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "ashr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "udiv": operator.floordiv,
    "urem": operator.mod,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
}


class Value(NamedTuple):
    """Something that is known only at run time. Any other Python object is a constant."""

    name: str
    type: str = INT
    low: int = -HUGE
    high: int = HUGE
    flag: str = ""  # the i1 that this value widens, if any
    rare: bool = False


class Array(NamedTuple):
    pointer: str
    dtype: np.dtype


def is_constant(value: Any) -> bool:
    return type(value) is not Value


def bounds(value: Any) -> tuple[int, int]:
    return (value, value) if is_constant(value) else (value.low, value.high)


def type_of(*values: Any) -> str:
    return MASK if any(type(value) is Value and value.type == MASK for value in values) else INT


def text(value: Any, kind: str = INT) -> str:
    if not is_constant(value):
        return str(value.name)
    if kind == INT:
        return str(int(value))
    return "<" + ", ".join(f"i64 {value >> 64 * word & 2**64 - 1}" for word in range(4)) + ">"


def _stored(dtype: np.dtype) -> str:
    return MASK if dtype.itemsize == 32 else f"i{dtype.itemsize * 8}"


class Builder:
    def __init__(self) -> None:
        self.blocks: dict[str, list[str]] = {"entry": []}
        self.label: str | None = "entry"  # None where no code can be reached
        self._serial = 0

    def __str__(self) -> str:
        return "\n".join(f"{label}:\n" + "\n".join(code) for label, code in self.blocks.items())

    def fresh(self) -> str:
        self._serial += 1
        return f"v{self._serial}"

    def start(self, label: str) -> None:
        self.label = label
        self.blocks[label] = []

    def emit(self, line: str) -> None:
        assert self.label is not None
        self.blocks[self.label].append(line)

    def end_block(self, line: str) -> None:
        self.emit(line)
        self.label = None

    def name(self, instruction: str) -> str:
        """Emit an instruction, and return the name of its result."""
        name = "%" + self.fresh()
        self.emit(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, *facts: Any) -> Value:
        return Value(self.name(instruction), *facts)

    def branch(self, test: Value) -> tuple[str, str]:
        """The labels for yes and no."""
        yes = self.fresh()
        no = self.fresh()
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' if test.rare else ""
        self.end_block(f"br i1 {test.flag}, label %{yes}, label %{no}{weights}")
        return yes, no

    def phi(self, values: Sequence[Any], labels: Sequence[str]) -> Any:
        if all(value is values[0] or value == values[0] for value in values):
            return values[0]
        values = [0 if value is None else value for value in values]
        kind = type_of(*values)
        lows, highs = zip(*map(bounds, values), strict=True)
        arms = ", ".join(f"[{text(value, kind)}, %{label}]" for value, label in zip(values, labels, strict=True))
        return self.value(f"phi {kind} {arms}", kind, min(lows), max(highs))

    def element(self, array: Array, index: Any) -> str:
        return self.name(f"getelementptr inbounds {_stored(array.dtype)}, ptr {array.pointer}, i64 {text(index)}")

    def pointer(self, address: Any) -> str:
        return self.name(f"inttoptr i64 {text(address)} to ptr")

    def load(self, pointer: str, dtype: np.dtype) -> Value:
        """Integers of less than 64 bits are unsigned."""
        kind = _stored(dtype)
        value = self.value(f"load {kind}, ptr {pointer}, align 1", kind)
        if dtype.itemsize >= 8:
            return value
        return self.value(f"zext {kind} {value.name} to i64", INT, 0, 256**dtype.itemsize - 1)

    def store(self, pointer: str, dtype: np.dtype, value: Any) -> None:
        kind = _stored(dtype)
        operand = self.name(f"trunc i64 {text(value)} to {kind}") if dtype.itemsize < 8 else text(value, kind)
        # Masks are volatile so that neighbours are not fused into wider moves, which would miss store forwarding.
        self.emit(f"store {'volatile ' * (kind == MASK)}{kind} {operand}, ptr {pointer}, align 1")

    def arithmetic(self, name: str, a: Any, b: Any) -> Any:
        apply = _ARITHMETIC[name]
        if is_constant(a) and is_constant(b):
            return apply(a, b)
        kind = type_of(a, b)
        if kind == MASK:
            return self.value(f"{name} {MASK} {text(a, MASK)}, {text(b, MASK)}", MASK)
        if name in ("udiv", "urem"):
            left, right = (self.name(f"trunc i64 {text(each)} to i32") for each in (a, b))
            return self.value(f"zext i32 {self.name(f'{name} i32 {left}, {right}')} to i64", INT, 0, 2**32)
        a_low, a_high = bounds(a)
        b_low, b_high = bounds(b)
        span = -HUGE, HUGE
        if name == "and" and is_constant(b) and b > 0:
            lowest_bit = b & -b
            if a_low // lowest_bit == a_high // lowest_bit:  # those bits are the same over the whole range
                return a_low & b
            keeps_order = b & b + 1 == 0 and a_low & ~b == a_high & ~b
            span = (a_low & b, a_high & b) if keeps_order else (0, b)
            if keeps_order and span == (a_low, a_high):
                return a
        elif name in ("and", "or", "xor"):
            if min(a_low, b_low) >= 0:
                span = 0, min(a_high, b_high) if name == "and" else 2 ** max(a_high, b_high).bit_length() - 1
        elif name in ("add", "sub", "mul") or 0 <= b_low <= b_high < 64:
            corners = [apply(x, y) for x in (a_low, a_high) for y in (b_low, b_high)]
            span = min(corners), max(corners)
        return self.value(f"{name} i64 {text(a)}, {text(b)}", INT, *span)

    def flag(self, instruction: str) -> Value:
        flag = self.name(instruction)
        return self.value(f"zext i1 {flag} to i64", INT, 0, 1, flag)

    def truth(self, value: Any) -> Any:
        if is_constant(value):
            return bool(value)
        if value.flag:
            return value
        if value.type == MASK:
            return self.flag(f"icmp ne i256 {self.name(f'bitcast {MASK} {value.name} to i256')}, 0")
        return self.compare("ne", value, 0)

    def compare(self, name: str, a: Any, b: Any) -> Any:
        apply = _COMPARISONS[name]
        if is_constant(a) and is_constant(b):
            return apply(a, b)
        a_low, a_high = bounds(a)
        b_low, b_high = bounds(b)
        if name in ("eq", "ne"):
            is_decided = a_high < b_low or b_high < a_low
        else:
            is_decided = apply(a_low, b_high) == apply(a_high, b_low)
        return apply(a_low, b_high) if is_decided else self.flag(f"icmp {name} i64 {text(a)}, {text(b)}")

    def logic(self, name: str, tests: Iterable[Any]) -> Any:
        """The `and` or the `or` of truth values. Those after a constant that decides it are not evaluated."""
        deciding = name == "or"
        result: Any = not deciding
        for test in tests:
            if not is_constant(test):
                result = test if is_constant(result) else self.flag(f"{name} i1 {result.flag}, {test.flag}")
            elif bool(test) == deciding:
                return deciding
        return result

    def select(self, test: Any, a: Any, b: Any) -> Any:
        if is_constant(test):
            return a if test else b
        kind = type_of(a, b)
        span = bounds(a) + bounds(b)
        instruction = f"select i1 {test.flag}, {kind} {text(a, kind)}, {kind} {text(b, kind)}"
        return self.value(instruction, kind, min(span), max(span))
