"""A small language for vector kernels: Python that, when run, writes LLVM instructions.

A function that uses these types is run once, at compile time. Each `a * b` on them emits one
instruction. `for i in loop(n)` emits a loop, while a plain Python `for` is unrolled, which is how
one function yields a register tile or a Winograd transform of any size and vector width.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from llvmlite import ir
from numba.core import cgutils

from darkpy.engine.runtime.target import LANES, WIDEST, X86

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
_writing = threading.local()


@contextmanager
def writing_to(builder: ir.IRBuilder) -> Iterator[None]:
    _writing.builder = builder
    yield
    del _writing.builder


def emit() -> ir.IRBuilder:
    return _writing.builder


def call_intrinsic(name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return emit().call(cgutils.get_or_insert_function(emit().module, signature, name), args)


@dataclass(frozen=True)
class Mask:
    """The outcome of a comparison: one truth value for Ints, one per lane for Vecs."""

    ir: ir.Value

    def __and__(self, other: Mask) -> Mask:
        return Mask(emit().and_(self.ir, other.ir))

    def __or__(self, other: Mask) -> Mask:
        return Mask(emit().or_(self.ir, other.ir))

    def __invert__(self) -> Mask:
        return Mask(emit().not_(self.ir))


def _operator(instruction: str, swapped: bool = False, **options: Any) -> Any:
    def apply(self: Any, other: Any) -> Any:
        left, right = (self.like(other), self) if swapped else (self, self.like(other))
        return type(self)(getattr(emit(), instruction)(left.ir, right.ir, **options))

    return apply


def _comparison(instruction: str, symbol: str) -> Any:
    return lambda a, b: Mask(getattr(emit(), instruction)(symbol, a.ir, a.like(b).ir))


@dataclass(frozen=True)
class Int:
    """A 64-bit integer that is known only when the kernel runs."""

    ir: ir.Value

    @staticmethod
    def like(value: Int | int) -> Int:
        return value if isinstance(value, Int) else Int(I64(int(value)))

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("udiv"), _operator("udiv", swapped=True)  # both >= 0
    __lt__, __gt__ = _comparison("icmp_signed", "<"), _comparison("icmp_signed", ">")
    equals = _comparison("icmp_signed", "==")

    def spread(self) -> Vec:
        """This integer as a float in every lane."""
        return spread(emit().sitofp(self.ir, F32))


@dataclass(frozen=True)
class Vec:
    """LANES floats side by side in a register."""

    ir: ir.Value

    def like(self, value: Vec | float) -> Vec:
        return value if isinstance(value, Vec) else Vec(self.ir.type([float(value)] * LANES))

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", swapped=True)
    __lt__, __gt__ = _comparison("fcmp_ordered", "<"), _comparison("fcmp_ordered", ">")
    equals = _comparison("fcmp_ordered", "==")

    def __neg__(self) -> Vec:
        return Vec(emit().fneg(self.ir))

    def apply(self, function: str, *others: Vec | float) -> Vec:
        """One of LLVM's own functions, such as sqrt or floor."""
        name = f"llvm.{function}.v{LANES}{self.ir.type.element.intrinsic_name}"
        return Vec(call_intrinsic(name, self.ir.type, self.ir, *(self.like(v).ir for v in others)))

    def pinned(self, *others: Vec) -> Vec:
        """The same, but finished before any later load starts, and while `others` keep their
        registers. Left alone, LLVM moves the sums of a loop about, and some end up in memory."""
        if not X86 or LANES > WIDEST:
            return self
        operands = [x.ir for x in (self, *others)]
        signature = ir.FunctionType(self.ir.type, [x.type for x in operands])
        return Vec(emit().asm(signature, "", "=v,0" + ",v" * len(others), operands, True))

    def to_float64(self) -> Vec:
        return Vec(emit().fpext(self.ir, ir.VectorType(F64, LANES)))

    def to_float32(self) -> Vec:
        return Vec(emit().fptrunc(self.ir, ir.VectorType(F32, LANES)))

    def shift_bits(self, count: int) -> Vec:
        """Each float32 with its bit pattern moved `count` places to the left."""
        bits = ir.VectorType(I32, LANES)
        shifted = emit().shl(emit().bitcast(self.ir, bits), bits([count] * LANES))
        return Vec(emit().bitcast(shifted, self.ir.type))

    def shuffle(self, other: Vec, lanes: Sequence[int]) -> Vec:
        """Pick lanes out of this vector and `other`, numbered as if laid end to end."""
        return Vec(emit().shuffle_vector(self.ir, other.ir, ir.VectorType(I32, LANES)(list(lanes))))

    def lane(self, index: int) -> Vec:
        """One lane, in every lane."""
        return self.shuffle(self, [index] * LANES)


Value = TypeVar("Value", Int, Vec)
Index = Int | int
ZERO = Vec(ir.VectorType(F32, LANES)([0.0] * LANES))


def spread(scalar: ir.Value) -> Vec:
    empty = ir.VectorType(scalar.type, LANES)(None)
    return Vec(emit().insert_element(empty, scalar, I32(0))).lane(0)


def fma(a: Vec, b: Vec | float, c: Vec | float) -> Vec:
    """a * b + c, in one instruction where the CPU has it."""
    return a.apply("fmuladd", b, c)


def add_lanes(*vectors: Vec, run: int = LANES) -> Vec:
    """The sum of each run of so many lanes, in every lane of the run. Two or four vectors share
    the work: then lane i has a sum of vector i % their number."""
    for gap in (1 << i for i in range(run.bit_length() - 1)):
        own = [lane + LANES * bool(lane & gap) for lane in range(LANES)]
        pairs = zip(vectors[::2], vectors[1::2] or vectors)
        vectors = tuple(a.shuffle(b, own) + a.shuffle(b, [i ^ gap for i in own]) for a, b in pairs)
    return vectors[0]


def where(mask: Mask, yes: Any, no: Any) -> Any:
    per_lane = isinstance(mask.ir.type, ir.VectorType)
    kind = next((v for v in (yes, no) if isinstance(v, Int | Vec)), ZERO if per_lane else Int)
    yes, no = kind.like(yes), kind.like(no)
    return type(yes)(emit().select(mask.ir, yes.ir, no.ir))


def at_least(x: Value, low: Any) -> Value:
    """max(x, low). A NaN in x comes through, so that divergence is noticed."""
    return where(x < low, low, x)


def at_most(x: Value, high: Any) -> Value:
    return where(x > high, high, x)


class Variable(Generic[Value]):
    """A value that a loop changes from one round to the next. It lives in a register."""

    def __init__(self, start: Value) -> None:
        self._kind: type[Value] = type(start)
        self._slot = cgutils.alloca_once(emit(), start.ir.type)
        self.value = start

    @property
    def value(self) -> Value:
        return self._kind(emit().load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        emit().store(new.ir, self._slot)


def loop(stop: Index, start: Index = 0, step: Index = 1) -> Iterator[Int]:
    """range(start, stop, step) in the compiled code: the Python body runs once, to write it."""
    bounds = (Int.like(bound).ir for bound in (start, stop, step))
    with cgutils.for_range_slice(emit(), *bounds) as (index, _):
        yield Int(index)


def loop_in_groups(count: Int, sizes: Sequence[int]) -> Iterator[tuple[Int, int]]:
    """Cover `count` items with as many groups of each size as still fit: (first item, size)."""
    start = Int.like(0)
    for size in sizes:
        stop = start + (count - start) // size * size
        for first in loop(stop, start, size):
            yield first, size
        start = stop


def prefetch(address: Int, level: int = 1, to_write: bool = False) -> None:
    """Ask for a line in that level of the cache, without waiting for it. It cannot fault."""
    pointer = emit().inttoptr(address.ir, ir.IntType(8).as_pointer())
    call_intrinsic(
        "llvm.prefetch.p0", ir.VoidType(), pointer, I32(int(to_write)), I32(4 - level), I32(1)
    )


def when(mask: Mask) -> AbstractContextManager[Any]:
    """`if`, in the compiled code."""
    return emit().if_then(mask.ir)


@dataclass(frozen=True)
class View:
    """An array inside a kernel. `view[i, j]` is the vector that starts at that element."""

    pointer: ir.Value
    shape: tuple[Int, ...]
    strides: tuple[Int, ...]  # in elements; vectors need the last to be 1

    def at(self, *index: Index) -> View:
        """The part that numpy would call array[index]."""
        view = self
        for position in index:
            view = View(view._move(position * view.strides[0]), view.shape[1:], view.strides[1:])
        return view

    def skip(self, elements: Index) -> View:
        return View(self._move(elements), self.shape, self.strides)

    def spread(self, *index: Index) -> Vec:
        """One element, in every lane."""
        return spread(emit().load(self.at(*index).pointer))

    def repeat(self, count: int) -> Vec:
        """The first few elements, over and over."""
        pointer = emit().bitcast(self.pointer, ir.VectorType(F32, count).as_pointer())
        few = Vec(emit().load(pointer, align=4))
        return few.shuffle(few, [lane % count for lane in range(LANES)])

    def integer(self, *index: Index) -> Int:
        return Int(emit().load(self.at(*index).pointer))

    def address(self) -> Int:
        return Int(emit().ptrtoint(self.pointer, I64))

    def prefetch_to_write(self) -> None:
        """Another core may still hold the line, and taking it over is slow."""
        prefetch(self.address(), to_write=True)

    def store_one(self, index: Index, value: Vec) -> None:
        """Write only the first lane."""
        emit().store(emit().extract_element(value.ir, I32(0)), self._move(index))

    def store_integer(self, index: Index, value: Int) -> None:
        emit().store(value.ir, self._move(index))

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Vec:
        return Vec(emit().load(self._vector(index), align=4))

    def __setitem__(self, index: Index | tuple[Index, ...], value: Vec) -> None:
        emit().store(value.ir, self._vector(index), align=4)

    def _move(self, elements: Index) -> ir.Value:
        return emit().gep(self.pointer, [Int.like(elements).ir])

    def _vector(self, index: Index | tuple[Index, ...]) -> ir.Value:
        *outer, last = index if isinstance(index, tuple) else (index,)
        vector = ir.VectorType(self.pointer.type.pointee, LANES)
        return emit().bitcast(self.at(*outer)._move(last), vector.as_pointer())
