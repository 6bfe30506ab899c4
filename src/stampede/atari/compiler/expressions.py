"""Compiles the expressions of the subset, apart from calls."""

import ast
import builtins
from collections.abc import Mapping
from typing import Any

import numpy as np

from stampede.atari.compiler.ir import Array, Builder, is_constant
from stampede.atari.compiler.language import Record, Registers

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.LShift: "shl",
    ast.RShift: "ashr",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.FloorDiv: "udiv",
    ast.Mod: "urem",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
    ast.And: "and",
    ast.Or: "or",
}
_BYTE = np.dtype("u1")
_OWNERS = Record, Registers

Constants = Mapping[Record, Mapping[str, Any]]  # the fields whose values are known when compiling


class Expressions:
    """Each method compiles the syntax node that it is named after."""

    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.tables: dict[int, tuple[str, np.ndarray]] = {}  # by `id`, with their symbols
        self.code = Builder()
        self.globals: Mapping[str, Any] = {}
        self.locals: dict[str, Any] = {}
        self.registers: dict[str, Any] = {}

    def visit(self, node: Any) -> Any:
        # Half of all nodes are names and numbers, and this is most of a translation's time.
        kind = type(node)
        if kind is ast.Name:
            name = node.id
            if name in self.locals:
                return self.locals[name]
            return self.globals[name] if name in self.globals else getattr(builtins, name)
        return node.value if kind is ast.Constant else getattr(self, kind.__name__)(node)

    def array(self, value: Array | np.ndarray) -> Array:
        if isinstance(value, Array):
            return value
        symbol, _ = self.tables.setdefault(id(value), (f"@table{len(self.tables)}", value))
        return Array(symbol, value.dtype)

    def field(self, record: Any, name: str) -> Array:
        base = "%record"
        if record.pointer is not None:
            base = self.code.pointer(self.code.load(*self.field(*record.pointer)))
        dtype, offset = record.dtype.fields[name]
        return Array(self.code.element(Array(base, _BYTE), offset), dtype)

    def get(self, owner: Any, key: Any) -> Any:
        """A register, a field or an item."""
        if isinstance(owner, Registers):
            return self.registers[key]
        if isinstance(owner, Record):
            if key in self.constants.get(owner, ()):
                return self.constants[owner][key]
            pointer, dtype = self.field(owner, key)
            return Array(pointer, dtype.base) if dtype.shape else self.code.load(pointer, dtype)
        if isinstance(owner, np.ndarray) and is_constant(key):
            return int(owner[int(key)])
        if isinstance(owner, Array | np.ndarray):
            return self.code.load(self.code.element(self.array(owner), key), owner.dtype)
        return owner[key]

    def assign(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item)
            return
        if isinstance(target, ast.Name):
            self.locals[target.id] = value
            return
        owner = self.visit(target.value)
        key = target.attr if isinstance(target, ast.Attribute) else self.visit(target.slice)
        if isinstance(owner, Registers):
            self.registers[key] = value
        elif isinstance(owner, Record):
            self.code.store(*self.field(owner, key), value)
        else:
            self.code.store(self.code.element(owner, key), owner.dtype, value)

    def operate(self, operator: ast.operator, left: Any, right: Any) -> Any:
        return self.code.arithmetic(_OPERATORS[type(operator)], self.visit(left), self.visit(right))

    def test(self, node: ast.expr) -> Any:
        return self.code.truth(self.visit(node))

    def values(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += self.visit(node.value) if type(node) is ast.Starred else [self.visit(node)]
        return values

    def Tuple(self, node: ast.Tuple) -> Any:
        return tuple(map(self.visit, node.elts))

    def Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        return self.get(owner, node.attr) if isinstance(owner, _OWNERS) else getattr(owner, node.attr)

    def Subscript(self, node: ast.Subscript) -> Any:
        return self.get(self.visit(node.value), self.visit(node.slice))

    def BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, node.left, node.right)

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.code.compare("eq", self.test(node.operand), 0)
        if isinstance(node.op, ast.USub):
            return self.code.arithmetic("sub", 0, self.visit(node.operand))
        return self.code.arithmetic("xor", self.visit(node.operand), -1)

    def BoolOp(self, node: ast.BoolOp) -> Any:
        return self.code.logic(_OPERATORS[type(node.op)], map(self.test, node.values))

    def Compare(self, node: ast.Compare) -> Any:
        values = [self.visit(node.left), *map(self.visit, node.comparators)]
        if isinstance(node.ops[0], ast.In):
            return self.code.logic("or", (self.code.compare("eq", values[0], each) for each in values[1]))
        if len(values) == 2:
            return self.code.compare(_OPERATORS[type(node.ops[0])], *values)
        pairs = zip(node.ops, values, values[1:], strict=False)
        return self.code.logic("and", (self.code.compare(_OPERATORS[type(op)], a, b) for op, a, b in pairs))

    def IfExp(self, node: ast.IfExp) -> Any:
        test = self.test(node.test)
        if is_constant(test):
            return self.visit(node.body if test else node.orelse)
        return self.code.select(test, self.visit(node.body), self.visit(node.orelse))
