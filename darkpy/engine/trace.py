"""Tracing: a layer's own functions run on symbols, and each operation that they call is noted.

A symbol has a shape but no numbers, and refuses everything that needs numbers. That is how the
engine learns that a layer is written in numpy, and has to run eagerly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from darkpy.engine.checked import is_checked
from darkpy.engine.kernels.window import Window

Shape = tuple[int, ...]

# The operations whose maps must all have one shape, and whose vectors must match their channels.
STRICT = {"normalise", "normalise_gradient", "scales_gradient", "activation_gradient"}
STRICT |= {"max_pool_gradient", "average_pool_gradient", "standardise_gradient"}


class NeedsNumbers(TypeError):
    """A symbol was used in a way that only an array can be."""


class Unchecked(NeedsNumbers):
    """No kernel is known to do what this function does. The message is its name."""


@dataclass(eq=False, repr=False)
class Node:
    """One operation in a trace. It also stands for its result, in the arguments of later nodes."""

    op: str
    args: tuple[Any, ...]  # nodes and constants
    shape: Shape = ()  # of the result
    label: Hashable = None  # says which layer it comes from
    eager: Callable[..., Any] | None = None  # computes it from arrays
    has_effect: bool = False  # then it must run even if nothing reads its result

    @property
    def inputs(self) -> list[Node]:
        return [arg for arg in self.args if isinstance(arg, Node)]

    def become(self, op: str, *args: Any) -> None:
        """Compute the same result in another way."""
        self.op, self.args, self.eager = op, args, None

    def __repr__(self) -> str:
        args = (arg.op if isinstance(arg, Node) else repr(arg) for arg in self.args)
        return f"{self.op}({', '.join(args)}) {self.shape}"


class Trace:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.label: Hashable = None  # of the nodes that are noted next

    def add(self, op: str, args: Sequence[Any], shape: Shape | None, eager: Any = None) -> Any:
        """Note an operation, and return its result. Without a shape, it works in place."""
        nodes = tuple(arg.read() if isinstance(arg, Symbol) else arg for arg in args)
        node = Node(op, nodes, shape or (), self.label, eager, has_effect=shape is None)
        self.nodes.append(node)
        return None if shape is None else Symbol(self, node)

    def images(self, shape: Shape) -> Any:
        """A symbol for the maps that the program will be fed."""
        return self.add("images", (), shape)

    def array(self, array: np.ndarray) -> Any:
        """A symbol for an array that outlasts the program, such as a layer's weights."""
        return self.add("array", (array,), array.shape)

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], shapes: Sequence[Shape]
    ) -> list[Any]:
        """Have the program call a Python function, which returns an array for each shape."""
        call = self.add("call", args, (), function)
        call.node.has_effect = True
        return [self.add("returned", (call, i), shape) for i, shape in enumerate(shapes)]

    def fill(self, loops: Any, args: Sequence[Any], shapes: Sequence[Shape]) -> list[Any]:
        """Have the program run a kernel that fills an array of each shape, image by image."""
        node = self.add("fill_by_image", (loops, shapes, *args), ())
        return [self.add("returned", (node, i), shape) for i, shape in enumerate(shapes)]

    def note(self, function: Callable[..., Any], args: Sequence[Any], shape: Shape | None) -> Any:
        """Note one of darkpy.ops."""
        if not is_checked(function):
            raise Unchecked(function.__name__)
        if any(isinstance(arg, np.ndarray) for arg in args):
            raise NeedsNumbers("an array from outside the trace may be another in the next pass")
        # The engine works a window's geometry out for itself, so that darkpy.ops can check it.
        args = [Window(*x) if getattr(x, "_fields", ()) == Window._fields else x for x in args]
        if function.__name__ in STRICT:
            _check_shapes(function, args)
        if function.__name__ == "gemm":
            return self._note_gemm(function, *args)
        if function.__name__ == "empty":
            return Symbol(self, Node("empty", (), shape or ()), is_fillable=True)
        if shape is None and args[0].node.op != "array":
            raise NeedsNumbers("only a layer's own arrays can be changed in place")
        return self.add(function.__name__, args, shape, function)

    def _note_gemm(
        self, gemm: Callable[..., None], TA: int, TB: int, M: int, N: int, K: int, ALPHA: float,
        A: Symbol, lda: int, B: Symbol, ldb: int, BETA: float, C: Symbol, ldc: int, groups: int,
    ) -> None:  # fmt: skip
        """gemm changes C, and a node never changes. So C comes to stand for a new node."""
        m, n, k = (M // groups, N // groups, K) if TA else (M, N // groups, K // groups)
        stored = [(k, M) if TA else (m, K), (n, K) if TB else (k, N), (m, N)]
        for matrix, ld, (rows, columns) in zip((A, B, C), (lda, ldb, ldc), stored):
            if ld != columns or matrix.size != rows * columns or matrix.shape[-1] == 0:
                raise NeedsNumbers("only a product of whole arrays can be traced")

        def multiply(a: np.ndarray, b: np.ndarray, *_: object) -> np.ndarray:
            gemm(
                TA, TB, M, N, K, 1, a, lda, b, ldb, 0, c := np.empty(C.shape, a.dtype), ldc, groups
            )
            return c

        sizes = int(bool(TA)), int(bool(TB)), M, N, K, groups
        product = self.add("product", (A, B, *sizes), C.shape, multiply)
        product = product if ALPHA == 1 else product * ALPHA
        C[...] = product + C * BETA if BETA else product


def _check_shapes(function: Callable[..., Any], args: Sequence[Any]) -> None:
    """Kernels check no bounds, so the eager form is left to refuse arguments that do not fit."""
    shapes = [arg.shape for arg in args if isinstance(arg, Symbol)]
    for window in (arg for arg in args if isinstance(arg, Window)):
        images, height, width, channels = args[0] if isinstance(args[0], tuple) else shapes.pop(0)
        shapes.append((images, *window.output(height, width), channels))
    if set(shapes) - {shapes[0], shapes[0][-1:]}:
        raise NeedsNumbers(f"the arguments of {function.__name__} differ in shape")


def _refuse(symbol: Symbol, *_: Any, **__: Any) -> NoReturn:
    raise NeedsNumbers(f"this needs the numbers of {symbol!r}")


class Symbol:
    """Stands for an array while a layer is traced."""

    def __init__(self, trace: Trace, node: Node, is_fillable: bool = False) -> None:
        self.trace, self.node, self.is_fillable = trace, node, is_fillable
        self.shape, self.ndim, self.size = node.shape, len(node.shape), math.prod(node.shape)

    def __repr__(self) -> str:
        return f"<a symbol of shape {self.shape}; with --plain it is an array of numbers>"

    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __bool__ = __float__ = __str__ = __format__ = __eq__ = __getitem__ = _refuse

    def __len__(self) -> int:
        return self.shape[0]

    def read(self) -> Node:
        return _refuse(self) if self.node.op == "empty" else self.node

    def __iter__(self) -> Iterator[Symbol]:
        """For `mean, variance = moments(z)`."""
        if self.node.op != "moments":
            _refuse(self)
        return iter([self.trace.add("row", (self, i), self.shape[1:]) for i in range(len(self))])

    def __setitem__(self, index: Any, value: Any) -> None:
        whole = index is Ellipsis or (isinstance(index, slice) and index == slice(None))
        if not (whole and isinstance(value, Symbol) and value.shape == self.shape):
            _refuse(self)
        if self.node.op == "array":
            self.trace.add("store", (self, value), None, np.copyto)
        else:
            self.node = value.read() if self.is_fillable else _refuse(self)

    def reshape(self, *shape: Any) -> Symbol:
        new = np.broadcast_to(0, self.shape).reshape(*shape).shape
        self.is_fillable = False  # the two would share their memory
        return self.trace.add("reshape", (self, new), new, np.reshape)

    def __add__(self, other: Any) -> Symbol:
        return self._combine("add", operator.add, other, lambda number: (1.0, number))

    def __mul__(self, other: Any) -> Symbol:
        return self._combine("multiply", operator.mul, other, lambda number: (number, 0.0))

    __radd__, __rmul__ = __add__, __mul__
    __iadd__ = __imul__ = __isub__ = __itruediv__ = _refuse  # others may hold the same array

    def __neg__(self) -> Symbol:
        return self * -1

    def __sub__(self, other: Any) -> Symbol:
        return self + -other

    def __rsub__(self, other: Any) -> Symbol:
        return -self + other

    def __truediv__(self, other: Any) -> Symbol:
        return self * (1 / other)

    def _combine(self, op: str, eager: Any, other: Any, as_scale: Any) -> Symbol:
        if isinstance(other, Symbol):
            shape = np.broadcast_shapes(self.shape, other.shape)
            return self.trace.add(op, (self, other), shape, eager)
        if not isinstance(other, int | float):
            _refuse(self)
        return self.trace.add("scale", (self, *as_scale(float(other))), self.shape)
