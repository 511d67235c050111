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
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs
import triton
import triton.language as tl

from .. import sources
from ..internals import autotuner, jit
from .obstacles import SYNCHRONISES, Obstacle, refuse_unsafe, refuse_warps
from .values import Value, argument, constant, either, mixed, product, quotient

_MAX_DEPTH, _MAX_STEPS = 24, 400_000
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
    unmasked: set[str] = attrs.Factory(set)
    """The tiles that are read or written whole, with no mask."""
    bound_by_data: set[str] = attrs.Factory(set)
    """The tiles whose positions or number come from memory."""
    loads: dict[tuple[str, str], int] = attrs.Factory(dict)
    """By pointer and by the address as it is spelt, how many elements a load has at least."""
    stores: set[tuple[str, str]] = attrs.Factory(set)

    @property
    def least_updated(self) -> int:
        """The smallest block that it loads from memory that it writes. One that is not stored back counts as 1."""
        updated = (place for place in self.loads if place[0] in self.written)
        return min((self.loads[place] if place in self.stores else 1 for place in updated), default=0)

    def may_grow(self, tile: str) -> bool:
        """With no mask, lengths must be multiples of the tile. Nothing can check that of lengths in a tensor."""
        return tile not in self.unmasked & self.bound_by_data

    def is_free(self, tile: str, grid_follows: bool) -> bool:
        """Whether a tile only decides how the work is cut up."""
        if tile not in self.extents or tile in self.in_layout:
            return False
        if tile in self.spread:
            return grid_follows and not self.spread[tile] & self.indexing
        return tile in self.looped


def facts_of(kernel: Any, constants: Mapping[str, Any], pointers: Mapping[str, str], tiles: Collection[str]) -> Facts:
    """The facts for one kind of launch.

    Args:
        constants: The arguments that the compiler knows.
        pointers: For each pointer, the first parameter that has the same address.
        tiles: The constants of which any value is taken to be possible.
    """
    reader, arguments = _Reader(pointers), {}
    for name in kernel.arg_names:
        is_known = name in constants and name not in tiles
        given = constant(constants[name]) if is_known else Value(as_written=constants.get(name))
        arguments[name] = attrs.evolve(given, names=frozenset([name]), multiple_of=frozenset({name} & {*tiles}))
    try:
        reader.enter(kernel, arguments)
        if sources.makes_pointers(kernel):
            raise Obstacle("it makes pointers of integers, which may lead to other ranks")
    except Obstacle as obstacle:
        return Facts(obstacle=str(obstacle))
    return reader.facts


@attrs.define
class _Frame:
    """One call of a jitted function."""

    scope: Mapping[str, Any]
    variables: dict[str, Value]
    returned: Value | None = None


@attrs.frozen
class _Site:
    """A call in the source."""

    node: ast.Call
    is_discarded: bool
    """Whether its result is not used."""

    @property
    def address(self) -> str:
        """For a load or a store: the text of all that says where."""
        call, method = self.node, self.node.func
        first = call.args[0] if call.args else call.keywords[0].value if call.keywords else method
        return f"{ast.unparse(method).rpartition('.')[0]} {ast.unparse(first)}"


class _Reader:
    """Goes through statements as the compiler does, and collects `facts`."""

    def __init__(self, pointers: Mapping[str, str]) -> None:
        self.facts, self._pointers = Facts(), pointers
        self._frames: list[_Frame] = []
        self._unfenced: set[tuple[str, str]] = set()
        """The pointers that were written through since the last barrier, each with the address as it is spelt."""
        self._loads: list[Value] = []
        """The address of each load so far."""
        self._discarded: ast.expr | None = None
        self._repeats = self._steps = 0

    def enter(self, jitted: Any, arguments: Mapping[str, Value]) -> Value:
        if len(self._frames) >= _MAX_DEPTH:
            raise Obstacle("its calls are nested too deeply to be read")
        defaults = {name: constant(value) for name, value in autotuner.defaults(jitted).items()}
        scope = collections.ChainMap(sources.cells_of(jitted.fn), jitted.fn.__globals__, vars(builtins))
        self._frames.append(frame := _Frame(scope, {**defaults, **arguments}))
        refuse_warps(*frame.variables)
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
                    raise Obstacle(f"its line {ast.unparse(statement).splitlines()[0]!r} cannot be read")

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
        frame, repeats, first_load = self._frames[-1], self._repeats, len(self._loads)
        self.facts.has_loop = True
        counter = self._value(loop.iter) if isinstance(loop, ast.For) else Value(moves_with=frozenset([f"{id(loop)}"]))
        stored = (node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        for name in frame.variables.keys() & {*stored}:
            frame.variables[name] = either(frame.variables[name], Value(moves_with=counter.moves_with))
        while True:
            before = dict(frame.variables)
            if isinstance(loop, ast.For):
                self._assign(loop.target, mixed([counter]))
            else:
                self._value(loop.test)
            self._block(loop.body)
            frame.variables = _joined(before, frame.variables)
            if frame.variables == before:
                break
            self._repeats = repeats + 1
        self._repeats = repeats
        loads = self._loads[first_load:] if isinstance(loop, ast.While) else []
        if loads and not counter.moves_with & mixed(loads).moves_with:
            raise Obstacle(SYNCHRONISES)  # It reads the same addresses again and again.

    # Expressions.

    def _value(self, node: ast.expr) -> Value:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Obstacle("its source is too long to be read")
        match node:
            case ast.Constant(value=literal):
                return constant(literal)
            case ast.Name(id=name):
                refuse_warps(name)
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
        refuse_warps(name)
        if owner.known is not None and hasattr(owner.known.value, name):
            return constant(getattr(owner.known.value, name))
        return Value() if name in ("dtype", "type", "shape") else mixed([owner])

    def _arithmetic(self, sign: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(sign, ast.FloorDiv | ast.Div | ast.Mod):
            return quotient(left, right)
        if isinstance(sign, ast.Add | ast.Sub):
            return attrs.evolve(mixed([left, right]), elements=max(left.elements, right.elements))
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
            return mixed(operands) if truths[0] is None else constant(not truths[0])
        deciding = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or)
        if deciding in truths:
            return operands[truths.index(deciding)]
        return mixed(operands) if None in truths else operands[-1]

    # Calls.

    def _call(self, node: ast.Call) -> Value:
        site, owner, name = _Site(node, node is self._discarded), Value(), ""
        if isinstance(node.func, ast.Attribute):
            owner, name = self._value(node.func.value), node.func.attr
            callee = self._attribute(owner, name)
        else:
            callee = self._value(node.func)
        args = [self._value(each) for each in node.args]
        kwargs = {each.arg or "**": self._value(each.value) for each in node.keywords}
        refuse_warps(*kwargs)
        if callee.known is None and any(hasattr(kind, name) for kind in _WITH_METHODS):
            return self._operation(name, [owner, *args], kwargs, site)
        function: Any = callee.known.value if callee.known else None
        plain = function.fn if jit.is_jitted(function) else function
        package = str(getattr(plain, "__module__", "")).partition(".")[0]
        if package == "triton" or (plain is function and package in sys.stdlib_module_names):
            return self._operation(name or plain.__name__, args, kwargs, site)
        if isinstance(function, triton.JITFunction) or jit.is_interpreted(function):
            if "**" in kwargs or any(isinstance(each, ast.Starred) for each in node.args):
                return self.enter(function, dict.fromkeys(function.arg_names, mixed([*args, *kwargs.values()])))
            return self.enter(function, {**dict(zip(function.arg_names, args, strict=False)), **kwargs})
        if jit.is_jitted(function) or (isinstance(function, type) and issubclass(function, tuple)):
            return mixed([*args, *kwargs.values()])  # It runs in the compiler, or only groups values.
        raise Obstacle(f"it calls {ast.unparse(node.func)}, which cannot be read")

    def _operation(self, name: str, args: Sequence[Value], kwargs: Mapping[str, Value], site: _Site) -> Value:
        """A function of Triton's own, or of Python's. A method has its owner as the first argument."""
        facts, every = self.facts, [*args, *kwargs.values()]
        refuse_unsafe(name, args, kwargs, site.is_discarded)
        if name in ("load", "store", "gather", "scatter") or name.startswith("atomic_"):
            return self._access(name, args, kwargs, site)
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
            facts.extents |= (sides := mixed(every)).names
            return attrs.evolve(sides, spans=sides.names, elements=_length(*every) if len(args) == 2 else 1)
        if name in ("make_block_ptr", "make_tensor_descriptor"):
            sides = argument(args, kwargs, 4 if name == "make_block_ptr" else 3, "block_shape")
            facts.extents |= sides.names
            facts.sizes |= argument(args, kwargs, 1, "shape").names
            return mixed([*every, Value(spans=sides.names)])
        if name in ("dot", "dot_scaled"):
            facts.has_dot = True
        elif name == "debug_barrier":
            self._unfenced = set()
        elif name.startswith(("rand", "philox")):  # A seed is no size.
            return Value()
        return mixed(every)

    def _access(self, name: str, args: Sequence[Value], kwargs: Mapping[str, Value], site: _Site) -> Value:
        facts, is_load = self.facts, name in ("load", "gather")
        # A descriptor takes its offsets in a list.
        offsets = [each for each in (*args[1:2], kwargs.get("offsets", Value())) if each.items is not None]
        address = mixed([first := argument(args, kwargs, 0, "pointer"), *offsets])
        facts.in_layout |= address.counts | (address.moves_with - address.spans)
        facts.indexing |= address.axes
        if address.is_loaded:
            facts.bound_by_data |= address.moves_with
        # A page's number is right for all that lies in it, and the data on that page has a mask of its own.
        if not (offsets or "boundary_check" in kwargs or (is_load and address.is_quotient)):
            facts.unmasked |= address.spans - argument(args, kwargs, 1 if is_load else 2, "mask").spans
        pointers = {self._pointers[each] for each in address.names if each in self._pointers}
        places = {(pointer, site.address) for pointer in pointers}
        if is_load:
            facts.read |= pointers
            facts.loads.update({each: min(first.elements, facts.loads.get(each, first.elements)) for each in places})
            self._loads.append(address)
            # In a later round of a loop, the very address that was written has moved on, or is this thread's own.
            earlier = (pointer for pointer, text in self._unfenced if not (self._repeats and text == site.address))
            facts.reads_back |= not pointers.isdisjoint(earlier)
        else:
            facts.written |= pointers
            facts.stores |= places
            self._unfenced |= places
        return Value(is_loaded=True, moves_with=address.moves_with, spans=address.spans)

    def _counter(self, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        start, stop = (args[0], args[1]) if len(args) > 1 else (Value(), argument(args, kwargs, 0, "arg1"))
        both, tiles = mixed([start, stop]), argument(args, kwargs, 2, "step").multiple_of | stop.counts
        self.facts.sizes |= both.names
        self.facts.looped |= tiles
        if both.is_loaded:
            self.facts.bound_by_data |= tiles
        moves_with = start.moves_with | tiles
        return attrs.evolve(both, names=start.names, axes=start.axes, moves_with=moves_with, spans=frozenset())


def _length(start: Value, end: Value, *_: Value) -> int:
    """That of an `arange`, or 1 if it is not known."""
    length = end.as_written if end.known is None else end.known.value
    return length if start.equals(0) and type(length) is int else 1


def _truth(value: Value) -> bool | None:
    return bool(value.known.value) if value.known is not None and value.known.is_literal else None


def _compared(node: ast.Compare, operands: Sequence[Value]) -> Value:
    left, right = operands[0].known, operands[-1].known
    if len(operands) == 2 and left and right and (compare := _COMPARISONS.get(type(node.ops[0]))):
        is_ordered = type(node.ops[0]) in (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
        kinds = (int, float) if is_ordered else (int, float, str, type(None))
        if isinstance(left.value, kinds) and isinstance(right.value, kinds):
            return constant(compare(left.value, right.value))
    return mixed(operands)


def _joined(first: Mapping[str, Value], second: Mapping[str, Value]) -> dict[str, Value]:
    return {**first, **second, **{name: either(first[name], second[name]) for name in first.keys() & second.keys()}}


def _expressions_in(node: ast.AST) -> Iterable[ast.expr]:
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, ast.expr) else _expressions_in(child)
