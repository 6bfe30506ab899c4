"""Compiles functions of the subset, with their statements and calls, into a module of LLVM IR."""

import ast
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from stampede.atari.compiler.expressions import Constants, Expressions
from stampede.atari.compiler.ir import INT, Builder, Value, is_constant, text
from stampede.atari.compiler.language import Intrinsic, Registers

Instance = tuple[Any, tuple[int, ...]]  # a function, and the constants that are its first arguments
IS_MARKED = Value("%is_marked", INT, 0, 1)


class Snippet(NamedTuple):
    """Statements that are called like a function without arguments."""

    source: str
    names: Mapping[str, Any]


class _Path(NamedTuple):
    """One way of getting to a place where several meet."""

    label: str
    locals: dict[str, Any]
    registers: dict[str, Any]
    result: Any


@functools.cache
def _parsed(function: Callable[..., Any]) -> Any:
    return ast.parse(inspect.getsource(function)).body[0]


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return [each.arg for each in _parsed(function).args.args]


def _result_type(function: Callable[..., Any]) -> str:
    return "void" if function.__annotations__["return"] is None else INT


def arguments(values: Iterable[Any]) -> str:
    return ", ".join(["ptr %record", *(f"i64 {text(value)}" for value in values)])


class Lowering(Expressions):
    def __init__(self, registers: Registers, constants: Constants) -> None:
        super().__init__(constants)
        self.symbols: dict[Instance, str] = {}
        self._handed_over = registers.handed_over
        self._waiting: list[Instance] = []
        self._returns: list[_Path] = []
        self._kind = ""
        self.is_marked = False

    def module(self, roots: Iterable[Instance]) -> str:
        """The IR of these functions and all that they reach. Those that are outlined are hidden from the linker."""
        for root in roots:
            self.symbol(*root)
        parts = []
        while self._waiting:
            parts.append(self._define(*self._waiting.pop()))
        for symbol, table in self.tables.values():
            data = "\\" + table.tobytes().hex("\\")
            parts.append(f'{symbol} = internal constant [{table.nbytes} x i8] c"{data}", align 64')
        return "\n".join(parts)

    def symbol(self, function: Any, constants: tuple[Any, ...] = ()) -> str:
        """Asking for a function's symbol has it compiled."""
        instance = function, constants
        if instance not in self.symbols:
            self.symbols[instance] = "_".join([function.__name__, *(f"{each:x}" for each in constants)])
            self._waiting.append(instance)
        return self.symbols[instance]

    def _define(self, function: Any, constants: tuple[Any, ...]) -> str:
        self.code = Builder()
        self._kind = function.kind
        name = self.symbols[function, constants]
        given = [Value(f"%{each}", INT, 0) for each in _parameters(function)[len(constants) :]]
        self.registers = {}
        self.is_marked = False
        if self._kind == "threaded":
            self.registers = {each: Value(f"%{each}", INT, 0, high) for each, high in self._handed_over.items()}
            head = f"dso_local preserve_nonecc void @{name}({arguments(self.registers.values())})"
        else:
            convention = "internal preserve_mostcc" if self._kind == "outlined" else ""
            head = f"{convention} {_result_type(function)} @{name}({arguments(given)}) noinline"
        result = self._inline(function, [*constants, *given])
        if self.code.label:
            self.code.emit("ret void" if _result_type(function) == "void" else f"ret i64 {text(result)}")
        self.code.blocks["entry"].insert(0, f"{IS_MARKED.name} = add i64 0, {int(self.is_marked)}")
        return f"define {head} nounwind {{\n{self.code}\n}}"

    def _enter_scope(self, body: list[ast.stmt], names: Mapping[str, Any], bound: dict[str, Any]) -> Any:
        outer = self.globals, self.locals, self._returns
        self.globals = names
        self.locals = bound
        self._returns = []
        self._run(body)
        self._return(None)
        result = self._join(self._returns)
        self.globals, self.locals, self._returns = outer
        return result

    def _inline(self, function: Any, values: Sequence[Any]) -> Any:
        names = _parameters(function)
        bound = dict(zip(names, values[: len(names)], strict=True))
        node = _parsed(function)
        if node.args.vararg:
            bound[node.args.vararg.arg] = tuple(values[len(names) :])
        return self._enter_scope(node.body, function.__globals__, bound)

    def call(self, function: Any, values: Sequence[Any]) -> Any:
        if type(function) is FunctionType:
            return self._call_function(function, values)
        if isinstance(function, Intrinsic):
            return function.generate(self, *values)
        if isinstance(function, functools.partial):
            return self.call(function.func, [*function.args, *values])
        if isinstance(function, Snippet):
            return self._enter_scope(ast.parse(function.source).body, function.names, {})
        if function in (min, max):
            return self.code.select(self.code.compare("slt" if function is min else "sgt", *values), *values)
        return function(*values)  # such as `range`, of constants

    def _call_function(self, function: Any, values: Sequence[Any]) -> Any:
        kind = function.__dict__.get("kind")
        if kind == "threaded":
            return self.hand_over("@" + self.symbol(function, tuple(values)))
        if kind != "outlined":
            return self._inline(function, values)
        fixed = int(_parameters(function)[:1] == ["i"] and is_constant(values[0]))
        result = _result_type(function)
        symbol = self.symbol(function, tuple(values[:fixed]))
        call = f"call preserve_mostcc {result} @{symbol}({arguments(values[fixed:])})"
        return self.code.emit(call) if result == "void" else self.code.value(call, INT, 0)

    def hand_over(self, target: str) -> None:
        call = f"call preserve_nonecc void {target}({arguments(self.registers[each] for each in self._handed_over)})"
        if self._kind == "threaded":
            self.code.end_block(f"musttail {call}\nret void")
        else:
            self.code.emit(call)

    def _return(self, result: Any) -> None:
        if self.code.label:
            self._returns.append(_Path(self.code.label, {}, self.registers, result))
        self.code.label = None

    def _fork(self, arms: Iterable[tuple[str, Callable[[], Any]]]) -> Any:
        before = self.locals, self.registers
        paths = []
        for label, compile_arm in arms:
            self.code.start(label)
            self.locals, self.registers = map(dict, before)
            result = compile_arm()
            if self.code.label:
                paths.append(_Path(self.code.label, self.locals, self.registers, result))
        return self._join(paths)

    def _join(self, paths: list[_Path]) -> Any:
        code = self.code
        if len(paths) < 2:
            code.label, self.locals, self.registers, result = paths[0] if paths else (None, {}, {}, None)
            return result
        labels, all_locals, all_registers, results = zip(*paths, strict=True)
        code.start(code.fresh())
        for label in labels:
            code.blocks[label].append(f"br label %{code.label}")

        def merged(scopes: Sequence[dict[str, Any]]) -> dict[str, Any]:
            shared = [name for name in scopes[0] if all(name in scope for scope in scopes)]
            return {name: code.phi([scope[name] for scope in scopes], labels) for name in shared}

        self.locals = merged(all_locals)
        self.registers = merged(all_registers)
        return code.phi(results, labels)

    def _run(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.code.label:
                self.visit(node)

    def Pass(self, node: ast.Pass) -> None:
        pass

    def Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def Return(self, node: ast.Return) -> None:
        self._return(node.value and self.visit(node.value))

    def Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def AugAssign(self, node: ast.AugAssign) -> None:
        self.assign(node.target, self.operate(node.op, node.target, node.value))

    def If(self, node: ast.If) -> None:
        test = self.test(node.test)
        if is_constant(test):
            self._run(node.body if test else node.orelse)
            return
        yes, no = self.code.branch(test)
        self._fork([(yes, lambda: self._run(node.body)), (no, lambda: self._run(node.orelse))])

    def For(self, node: ast.For) -> None:
        for item in self.visit(node.iter):
            if self.code.label:
                self.assign(node.target, item)
                self._run(node.body)

    def While(self, node: ast.While) -> None:
        """The loop carries local integers from one round to the next, but no registers."""
        code = self.code
        stored = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        first = {name: value for name, value in self.locals.items() if name in stored}
        before = code.label
        top = code.fresh()
        code.end_block(f"br label %{top}")
        code.start(top)
        carried = {name: Value("%" + code.fresh()) for name in first}
        self.locals |= carried
        test = self.test(node.test)
        after = None
        if not is_constant(test):
            body, after = code.branch(test)
            code.start(body)
        at_top = dict(self.locals)
        self._run(node.body)
        for name, value in carried.items():
            arms = f"[{text(first[name])}, %{before}], [{text(self.locals[name])}, %{code.label}]"
            code.blocks[top].insert(0, f"{value.name} = phi i64 {arms}")
        code.end_block(f"br label %{top}")
        self.locals = at_top
        if after:
            code.start(after)

    def Call(self, node: ast.Call) -> Any:
        if not isinstance(node.func, ast.Subscript):
            return self.call(self.visit(node.func), self.values(node.args))
        functions = self.visit(node.func.value)
        index = self.visit(node.func.slice)
        values = self.values(node.args)
        if is_constant(index):
            return self.call(functions[index], values)
        labels = {function: self.code.fresh() for function in functions}  # a tuple of functions becomes a switch
        cases = " ".join(f"i64 {number}, label %{labels[function]}" for number, function in enumerate(functions))
        self.code.end_block(f"switch i64 {index.name}, label %{labels[functions[0]]} [{cases}]")
        return self._fork((label, functools.partial(self.call, each, values)) for each, label in labels.items())
