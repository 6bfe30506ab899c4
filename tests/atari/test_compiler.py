"""The compiler of the subset, against Python itself."""

import hypothesis
import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import strategies

from stampede.atari import frame, translator
from stampede.atari.compiler import native
from stampede.atari.compiler.language import Record, Registers, exported, outlined, table
from stampede.atari.compiler.lowering import Lowering, Snippet
from stampede.atari.state import r

FIELDS = np.dtype([("a", "u1"), ("b", "u1"), ("result", "i8")])
record = Record(FIELDS)
source = Record(np.dtype([]))
SQUARES = table(np.arange(16) ** 2)


@exported
def run() -> None:
    source.code()


def compiled(function, constants=None):
    library = native.Library(native.assemble(Lowering(Registers({}), constants or {}).module([(function, ())])))
    return library, library.function(function.__name__, function.__code__.co_argcount)


def combined(parts):
    operators = strategies.sampled_from(["+", "-", "&", "|", "^", "<", "<=", "==", "!=", ">"])
    return (
        strategies.builds("({} {} {})".format, parts, operators, parts)
        | strategies.builds(
            "({} {} {})".format, parts, strategies.sampled_from(["<<", ">>", "*"]), strategies.integers(0, 8)
        )
        | strategies.builds("({} if {} else {})".format, parts, parts, parts)
        | strategies.builds("{}({}, {})".format, strategies.sampled_from(["min", "max"]), parts, parts)
        | strategies.builds("({} {})".format, strategies.sampled_from(["-", "not"]), parts)
    )


LEAVES = strategies.sampled_from(["a", "b", "a", "b", "1", "15", "127", "128", "255", "256", "0xF00", "0x1000"])


@hypothesis.given(strategies.recursive(LEAVES, combined, max_leaves=7))
@hypothesis.settings(max_examples=150)
def test_what_bounds_decide_is_what_python_computes(expression):
    text = f"a = record.a; b = record.b; record.result = {expression}"
    _library, function = compiled(run, {source: {"code": Snippet(text, globals())}})
    memory = np.zeros(1, FIELDS)
    for a in 0, 1, 127, 128, 200, 255:
        for b in 0, 15, 128, 255:
            memory[0] = a, b, 0
            function(memory.ctypes.data)
            assert memory["result"][0] == eval(expression)


@outlined
def halved(value: int) -> int:
    return value // 2


@exported
def loops(value: int) -> int:
    steps = 0
    while value != 1:
        if value % 2:  # noqa: SIM108
            value = 3 * value + 1
        else:
            value = halved(value)
        steps += 1
    for index in range(3):
        steps += SQUARES[index + (steps & 7)]
    return steps


@pytest.mark.parametrize("value", [1, 6, 27, 97])
def test_loops_calls_and_tables(value):
    _library, function = compiled(loops)
    steps = 0
    number = value
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        steps += 1
    for index in range(3):
        steps += (index + steps % 8) ** 2
    assert function(0, value) == steps


@pytest.mark.parametrize(
    ("triple", "processor", "signature"),
    [
        ("arm64-apple-darwin", "apple-m1", b"\xcf\xfa\xed\xfe"),
        ("x86_64-pc-windows-msvc-elf", "skylake-avx512", b"\x7fELF"),
    ],
)
def test_the_console_compiles_for_other_machines(triple, processor, signature, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(native, "host", lambda: (triple, processor, ""))
    code = native.assemble(Lowering(r, {}).module([(translator.interpret, ()), (frame.frame, ())]))
    assert code.startswith(signature)
    assert b"interpret" in code
    # Nothing would supply these when it is loaded.
    assert not [name for name in (b"memcpy", b"memset", b"chkstk") if name in code]
