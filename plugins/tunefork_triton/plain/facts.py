"""Follows values through a kernel's source and the functions that it calls, to find what the kernel relies on.

A check shows that a config is right for one call's data. These facts rule out the configs that could pass it by luck:
by the timing of warps, or because the call's lengths happen to fit. Branches that constants rule out do not count. In
doubt, it finds a reason to leave things as they are.
"""

from __future__ import annotations

import ast
import builtins
import collections
import operator
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs
import triton
import triton.language as tl

from .. import sources
from ..internals import autotuner, jit
from .values import Value, constant, either, mixed, product, quotient

_MAX_DEPTH, _MAX_STEPS = 24, 400_000
_WARPS = re.compile(r"warp(?!_?speciali[sz])|num_threads", re.IGNORECASE)
# Special registers, and instructions that reach memory or other threads.
_NOT_ELEMENTWISE = re.compile(
    r"%(n?tid|lane|n?warp|n?cta|n?sm|cluster)|mbarrier|membar|fence|multimem|activemask"
    r"|\b(shfl|vote|match|redux|elect|bar|barrier|ld|st|cp|atom|red|mma|wgmma|ldmatrix|stmatrix)\.|\b(ds|s|global|flat)_"
)
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_WITH_METHODS = (tl.tensor, tl.dtype, tl.core.tensor_descriptor_base)
_SYNCHRONISES = "it waits on or signals other programs or ranks"
_DEPENDS_ON_WARPS = "its source depends on its number of warps"


@attrs.define
class Facts:
    """What a kernel does with one set of constants. Names are those of its parameters."""

    obstacle: str | None = None
    """Why nothing at all may be varied."""
    sizes: set[str] = attrs.Factory(set)
    """What its masks and the bounds of its loops are computed from."""
    has_dot: bool = False
    has_loop: bool = False
    read: set[str] = attrs.Factory(set)
    written: set[str] = attrs.Factory(set)
    reads_back: bool = False
    """Whether it reads through a pointer that it has written through, with no barrier in between."""
    extents: set[str] = attrs.Factory(set)
    """What the sides of its blocks are computed from."""
    looped: set[str] = attrs.Factory(set)
    """The tiles that a loop steps through."""
    spread: dict[str, set[int]] = attrs.Factory(lambda: collections.defaultdict(set))
    """For each tile that program IDs are multiplied by, their axes."""
    indexing: set[int] = attrs.Factory(set)
    """The axes whose program ID is an index into some array."""
    in_layout: set[str] = attrs.Factory(set)
    """The tiles that data is laid out by, such as the size of a page or of a group with one scale."""

    def is_free(self, tile: str, grid_follows: bool) -> bool:
        """Whether a tile only decides how the work is cut up."""
        if tile not in self.extents or tile in self.in_layout:
            return False
        if tile in self.spread:
            return grid_follows and not self.spread[tile] & self.indexing
        return tile in self.looped


def facts_of(kernel: Any, constants: Mapping[str, Any], pointers: Collection[str], tiles: Collection[str]) -> Facts:
    """`constants` has the arguments that the compiler knows. Of `tiles`, any value is taken to be possible."""
    reader, arguments = _Reader(frozenset(pointers)), {}
    for name in kernel.arg_names:
        given = constant(constants[name]) if name in constants and name not in tiles else Value()
        arguments[name] = attrs.evolve(given, names=frozenset([name]), multiple_of=frozenset({name} & {*tiles}))
    try:
        reader.enter(kernel, arguments)
        if sources.makes_pointers(kernel):
            raise _Obstacle("it makes pointers of integers, which may lead to other ranks")
    except _Obstacle as obstacle:
        return Facts(obstacle=str(obstacle))
    return reader.facts


class _Obstacle(Exception):
    """Ends the reading with a reason to leave the kernel alone."""


@attrs.define
class _Frame:
    """One call of a jitted function."""

    scope: Mapping[str, Any]
    variables: dict[str, Value]
    returned: Value | None = None


class _Reader:
    """Goes through statements as the compiler does, and collects `facts`."""

    def __init__(self, pointers: frozenset[str]) -> None:
        self.facts, self._pointers = Facts(), pointers
        self._frames: list[_Frame] = []
        self._unfenced: set[str] = set()
        """The pointers that were written through since the last barrier."""
        self._discarded: ast.expr | None = None
        self._repeats = self._steps = 0

    def enter(self, jitted: Any, arguments: Mapping[str, Value]) -> Value:
        if len(self._frames) >= _MAX_DEPTH:
            raise _Obstacle("its calls are nested too deeply to be read")
        defaults = {name: constant(value) for name, value in autotuner.defaults(jitted).items()}
        scope = collections.ChainMap(sources.cells_of(jitted.fn), jitted.fn.__globals__, vars(builtins))
        self._frames.append(frame := _Frame(scope, {**defaults, **arguments}))
        self._notice(*frame.variables)
        self._block(sources.parse(jitted).body)
        self._frames.pop()
        return frame.returned or Value()

    # Statements.

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        frame = self._frames[-1]
        for statement in statements:
            match statement:
                case ast.Assign(targets=targets, value=value):
                    self._assign(ast.Tuple(targets), Value(items=(self._value(value),) * len(targets)))
                case ast.AnnAssign(target=target, value=ast.expr() as value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target=target, op=sign, value=value):
                    self._assign(target, self._arithmetic(sign, self._value(target), self._value(value)))
                case ast.If():
                    self._branch(statement)
                case ast.For() | ast.While():
                    self._loop(statement)
                case ast.Return(value=ast.expr() as value):
                    result = self._value(value)
                    frame.returned = either(frame.returned or result, result)
                case ast.Expr(value=value):
                    self._discarded = value
                    self._value(value)
                case ast.Pass() | ast.Return() | ast.Assert() | ast.AnnAssign():
                    pass
                case _:
                    raise _Obstacle(f"its line {ast.unparse(statement).splitlines()[0]!r} cannot be read")

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._frames[-1].variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            is_matched = value.items is not None and len(value.items) == len(target.elts)
            for at, part in enumerate(target.elts):
                self._assign(part, value.items[at] if value.items and is_matched else mixed([value]))
        elif isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
            self._assign(target.value, mixed([self._value(target.value), value]))

    def _branch(self, statement: ast.If) -> None:
        if (truth := _truth(self._value(statement.test))) is not None:
            self._block(statement.body if truth else statement.orelse)
            return
        frame = self._frames[-1]
        before, unfenced, ends = frame.variables, self._unfenced, []
        for body in (statement.body, statement.orelse):
            frame.variables, self._unfenced = dict(before), set(unfenced)
            self._block(body)
            leaves_kernel = len(self._frames) == 1 and body and isinstance(body[-1], ast.Return)
            ends.append((frame.variables, set() if leaves_kernel else self._unfenced))
        frame.variables, self._unfenced = _joined(ends[0][0], ends[1][0]), ends[0][1] | ends[1][1]

    def _loop(self, loop: ast.For | ast.While) -> None:
        """Go round until nothing new is learned of any variable."""
        frame, repeats = self._frames[-1], self._repeats
        self.facts.has_loop = True
        while True:
            before = dict(frame.variables)
            if isinstance(loop, ast.For):
                self._assign(loop.target, mixed([self._value(loop.iter)]))
            else:
                self._value(loop.test)
            self._block(loop.body)
            frame.variables = _joined(before, frame.variables)
            if frame.variables == before:
                break
            self._repeats = repeats + 1
        self._repeats = repeats

    # Expressions.

    def _value(self, node: ast.expr) -> Value:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise _Obstacle("its source is too long to be read")
        match node:
            case ast.Constant(value=literal):
                return constant(literal)
            case ast.Name(id=name):
                self._notice(name)
                frame = self._frames[-1]
                if name in frame.variables or name not in frame.scope:
                    return frame.variables.get(name, Value())
                return constant(frame.scope[name])
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._value(owner), name)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                items = tuple(map(self._value, parts))
                return attrs.evolve(mixed(items), items=items)
            case ast.BinOp(left=left, op=sign, right=right):
                return self._arithmetic(sign, self._value(left), self._value(right))
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return self._condition(node)
            case ast.IfExp(test=test, body=body, orelse=other):
                truth = _truth(self._value(test))
                if truth is None:
                    return either(self._value(body), self._value(other))
                return self._value(body if truth else other)
            case ast.Call():
                return self._call(node)
        return mixed(self._value(part) for part in _expressions_in(node))

    def _attribute(self, owner: Value, name: str) -> Value:
        self._notice(name)
        if owner.known is not None and hasattr(owner.known.value, name):
            return constant(getattr(owner.known.value, name))
        return Value() if name in ("dtype", "type", "shape") else mixed([owner])

    def _arithmetic(self, sign: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(sign, ast.FloorDiv | ast.Div | ast.Mod):
            return quotient(left, right)
        if not isinstance(sign, ast.Mult):
            return mixed([left, right])
        for factor, other in ((left, right), (right, left)):
            for tile in factor.multiple_of:
                if other.axes:
                    self.facts.spread[tile] |= other.axes
                elif other.is_loaded and tile not in other.counts:
                    self.facts.in_layout.add(tile)
        return product(left, right)

    def _condition(self, node: ast.expr) -> Value:
        operands = [self._value(part) for part in _expressions_in(node)]
        truths = list(map(_truth, operands))
        if isinstance(node, ast.Compare):
            self.facts.sizes |= mixed(operands).names
            return _compared(node, operands)
        if isinstance(node, ast.UnaryOp):
            return Value() if truths[0] is None else constant(not truths[0])
        deciding = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or)
        if deciding in truths:
            return operands[truths.index(deciding)]
        return mixed(operands) if None in truths else operands[-1]

    # Calls.

    def _call(self, node: ast.Call) -> Value:
        is_discarded, owner, name = node is self._discarded, Value(), ""
        if isinstance(node.func, ast.Attribute):
            owner, name = self._value(node.func.value), node.func.attr
            callee = self._attribute(owner, name)
        else:
            callee = self._value(node.func)
        args = [self._value(each) for each in node.args]
        kwargs = {each.arg or "**": self._value(each.value) for each in node.keywords}
        self._notice(*kwargs)
        if callee.known is None and any(hasattr(kind, name) for kind in _WITH_METHODS):
            return self._operation(name, [owner, *args], kwargs, is_discarded)
        function: Any = callee.known.value if callee.known else None
        plain = function.fn if jit.is_jitted(function) else function
        package = str(getattr(plain, "__module__", "")).partition(".")[0]
        if package == "triton" or (plain is function and package in sys.stdlib_module_names):
            return self._operation(name or plain.__name__, args, kwargs, is_discarded)
        if isinstance(function, triton.JITFunction) or jit.is_interpreted(function):
            if "**" in kwargs or any(isinstance(each, ast.Starred) for each in node.args):
                return self.enter(function, dict.fromkeys(function.arg_names, mixed([*args, *kwargs.values()])))
            return self.enter(function, {**dict(zip(function.arg_names, args, strict=False)), **kwargs})
        if jit.is_jitted(function) or (isinstance(function, type) and issubclass(function, tuple)):
            return mixed([*args, *kwargs.values()])  # It runs in the compiler, or only groups values.
        raise _Obstacle(f"it calls {ast.unparse(node.func)}, which cannot be read")

    def _operation(self, name: str, args: Sequence[Value], kwargs: Mapping[str, Value], is_discarded: bool) -> Value:
        """A function of Triton's own, or of Python's. A method has its owner as the first argument."""
        facts, every = self.facts, [*args, *kwargs.values()]
        self._refuse_unsafe(name, args, kwargs, is_discarded)
        if name in ("load", "store", "gather", "scatter") or name.startswith("atomic_"):
            return self._access(name, args, kwargs)
        if name == "program_id":
            axis = every[0].known.value if every and every[0].known else None
            return Value(axes=frozenset([axis] if type(axis) is int else range(3)))
        if name in ("range", "static_range"):
            return self._counter(args, kwargs)
        if name == "cdiv" and len(every) == 2:
            return quotient(*every)
        if name in ("to", "cast", "constexpr", "multiple_of", "max_contiguous", "int") and every:
            return every[0] if name == "constexpr" else attrs.evolve(every[0], known=None)
        if name == "arange":
            facts.extents |= mixed(every).names
        elif name in ("make_block_ptr", "make_tensor_descriptor"):
            sides = _argument(args, kwargs, 4 if name == "make_block_ptr" else 3, "block_shape")
            facts.extents |= sides.names
            facts.sizes |= _argument(args, kwargs, 1, "shape").names
        elif name in ("dot", "dot_scaled"):
            facts.has_dot = True
        elif name == "debug_barrier":
            self._unfenced = set()
        elif name.startswith(("rand", "philox")):  # A seed is no size.
            return Value()
        return mixed(every)

    def _access(self, name: str, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        facts = self.facts
        # A descriptor takes its offsets in a list.
        offsets = [each for each in (*args[1:2], kwargs.get("offsets", Value())) if each.items is not None]
        address = mixed([_argument(args, kwargs, 0, "pointer"), *offsets])
        facts.in_layout |= address.counts
        facts.indexing |= address.axes
        pointers = address.names & self._pointers
        if name in ("load", "gather"):
            facts.read |= pointers
            # The next round of a loop most likely has other elements.
            facts.reads_back |= bool(pointers & self._unfenced) and not self._repeats
        else:
            facts.written |= pointers
            self._unfenced |= pointers
        return Value(is_loaded=True)

    def _counter(self, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        start, stop = (args[0], args[1]) if len(args) > 1 else (Value(), _argument(args, kwargs, 0, "arg1"))
        step = _argument(args, kwargs, 2, "step")
        self.facts.sizes |= start.names | stop.names
        self.facts.looped |= step.multiple_of | stop.counts
        return attrs.evolve(mixed([start, stop]), names=start.names, axes=start.axes)

    def _refuse_unsafe(self, name: str, args: Sequence[Value], kwargs: Mapping[str, Value], is_discarded: bool) -> None:
        def is_set(keyword: str, *harmless: object) -> bool:
            given = kwargs.get(keyword, constant(None)).known
            return given is None or not given.is_literal or given.value not in (None, *harmless)

        if name.startswith("atomic_"):
            is_flag = name in ("atomic_cas", "atomic_xchg") or is_set("sem", "relaxed") or is_set("scope", "gpu", "cta")
            if is_flag or not is_discarded:
                raise _Obstacle(_SYNCHRONISES)
        if is_set("volatile", False):
            raise _Obstacle(_SYNCHRONISES)
        if is_set("warp_specialize", False):
            raise _Obstacle(_DEPENDS_ON_WARPS)
        if name in ("device_print", "print"):
            raise _Obstacle("it prints")
        if name.startswith("extern_"):
            raise _Obstacle("it calls an external function")
        if name == "inline_asm_elementwise":
            text, is_pure = _argument(args, kwargs, 0, "asm").known, _argument(args, kwargs, 4, "is_pure").equals(True)
            if text is None or not is_pure or _NOT_ELEMENTWISE.search(str(text.value)):
                raise _Obstacle("its inline assembly may reach memory or other threads")

    def _notice(self, *names: str) -> None:
        if any(map(_WARPS.search, names)):
            raise _Obstacle(_DEPENDS_ON_WARPS)


def _argument(args: Sequence[Value], kwargs: Mapping[str, Value], position: int, name: str) -> Value:
    return args[position] if position < len(args) else kwargs.get(name, Value())


def _truth(value: Value) -> bool | None:
    return bool(value.known.value) if value.known is not None and value.known.is_literal else None


def _compared(node: ast.Compare, operands: Sequence[Value]) -> Value:
    left, right = operands[0].known, operands[-1].known
    if len(operands) == 2 and left and right and (compare := _COMPARISONS.get(type(node.ops[0]))):
        is_ordered = type(node.ops[0]) in (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
        kinds = (int, float) if is_ordered else (int, float, str, type(None))
        if isinstance(left.value, kinds) and isinstance(right.value, kinds):
            return constant(compare(left.value, right.value))
    return Value()


def _joined(first: Mapping[str, Value], second: Mapping[str, Value]) -> dict[str, Value]:
    return {**first, **second, **{name: either(first[name], second[name]) for name in first.keys() & second.keys()}}


def _expressions_in(node: ast.AST) -> Iterable[ast.expr]:
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, ast.expr) else _expressions_in(child)
