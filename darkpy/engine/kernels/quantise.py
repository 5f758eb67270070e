"""precision=16: rounding the operands of a product to int16, and multiplying them in pairs.

A 32-bit word holds two numbers that are neighbours in the sum, and one instruction multiplies both
pairs and adds them to a 32-bit total. So the register tile runs as ever, over half as many words.

Each row of A, and each column of B, is scaled to the Euclidean length LENGTH. Then each element
fits 16 bits, and by the Cauchy-Schwarz inequality no sum can exceed LENGTH * LENGTH, however long.
The word after a row's or column's last pair is the float32 factor that scales it back. A NaN or an
infinity makes that factor NaN or infinite, so it is still noticed.
"""

from collections.abc import Callable, Iterator

from llvmlite import ir

from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import (
    I32,
    ZERO,
    Int,
    Mask,
    Variable,
    Vec,
    View,
    add_lanes,
    call_intrinsic,
    emit,
    fma,
    loop,
    when,
    where,
)
from darkpy.engine.runtime.target import FEATURES, LANES

LENGTH = 32000.0  # a little under 2^15, since rounding can make a vector longer
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits
WORDS, HALVES = ir.VectorType(I32, LANES), ir.IntType(16)
# By the vector's width: the CPU feature, and its instruction. Elsewhere int16 gains nothing.
_NEEDS, _PAIRWISE = {
    16: ("+avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    8: ("+avx2", "llvm.x86.avx2.pmadd.wd"),
}.get(LANES, (None, ""))
IS_FASTER = _NEEDS in FEATURES.split(",")
ZERO_TOTAL = Vec(WORDS([0] * LANES))


def add_pairs(a: Vec, b: Vec, total: Vec) -> Vec:
    """The counterpart of fma, on words of two int16 and a total of int32."""
    halves = (emit().bitcast(x.ir, ir.VectorType(HALVES, 2 * LANES)) for x in (a, b))
    return Vec(emit().add(total.ir, call_intrinsic(_PAIRWISE, WORDS, *halves)))


def total_to_float(total: Vec) -> Vec:
    return Vec(emit().sitofp(total.ir, ZERO.ir.type))


def offset_of(offsets: View | Int, index: Int) -> Int:
    """Offsets come as a table, or as an even step."""
    return offsets.integer(index) if isinstance(offsets, View) else offsets * index


def _scales(squares: Callable[[Vec | None], Vec]) -> tuple[Vec, Vec]:
    """The factors to and from the length LENGTH. squares(p) sums the squares of p * elements."""
    total, prescale = Variable(squares(None)), Variable(ZERO + 1)
    is_large, is_small = total.value > 2.0**100, total.value < 2.0**-80
    flags = emit().bitcast((is_large | is_small).ir, ir.IntType(LANES))
    with when(Mask(emit().icmp_unsigned("!=", flags, flags.type(0)))):  # squares left float32
        prescale.value = where(is_large, 2.0**-70, where(is_small, 2.0**64, 1.0))
        total.value = squares(prescale.value) + 2.0**-80
    back = total.value.apply("sqrt") * (1 / LENGTH)
    is_scaled = is_large | is_small
    return prescale.value / back, back * where(is_large, 2.0**70, where(is_scaled, 2.0**-64, 1.0))


def _rounded(x: Vec, scale: Vec) -> ir.Value:
    return emit().bitcast(fma(x, scale, ROUNDER).ir, WORDS)


@vector_kernel
def quantise_rows(
    a: View, rows: View | Int, runs: View | Int, length: Int, count: Int, out: View
) -> None:
    """Round A, for a stack of matrices. Row m has `count` runs of `length` floats, of which run r
    starts rows[m] + runs[r] after a[matrix, 0]. out is (matrices, rows, pairs + 1)."""
    for matrix in loop(out.shape[0]):
        for m in loop(out.shape[1]):
            _quantise_row(
                a.at(matrix).skip(offset_of(rows, m)), runs, length, count, out.at(matrix, m)
            )


def _row_vectors(row: View, runs: View | Int, length: Int, count: Int) -> Iterator[tuple[Int, Vec]]:
    for run in loop(count):
        start = row.skip(offset_of(runs, run))
        for i in loop(length, step=LANES):
            yield run * length + i, start[i]


def row_scales(row: View, runs: View | Int, length: Int, count: Int) -> tuple[Vec, Vec]:
    def squares(prescale: Vec | None) -> Vec:
        partial = Variable(ZERO)
        for _, x in _row_vectors(row, runs, length, count):
            x = x * prescale if prescale else x
            partial.value = fma(x, x, partial.value)
        return add_lanes(partial.value)

    return _scales(squares)


def _quantise_row(row: View, runs: View | Int, length: Int, count: Int, out: View) -> None:
    scale, back = row_scales(row, runs, length, count)
    for k, x in _row_vectors(row, runs, length, count):
        halves = emit().trunc(_rounded(x, scale), ir.VectorType(HALVES, LANES))
        emit().store(
            halves, emit().bitcast(out.skip(k // 2).pointer, halves.type.as_pointer()), align=2
        )
    out.store_one(out.shape[0] - 1, back)


@vector_kernel
def quantise_columns(b: View, rows: View | Int, count: Int, runs: View | Int, out: View) -> None:
    """Round B, or an A that is stored transposed. Its `count` rows lie as for `quantise_rows`.
    out is (matrices, runs, pairs + 1, the length of a run)."""
    for matrix in loop(out.shape[0]):
        for run in loop(out.shape[1]):
            for i in loop(out.shape[3], step=LANES):
                column = b.at(matrix).skip(offset_of(runs, run) + i)
                _quantise_column(column, rows, count, out.at(matrix, run).skip(i))


def _column_pairs(column: View, rows: View | Int, count: Int) -> Iterator[tuple[Int, list[Vec]]]:
    for pair in loop(count // 2):
        yield pair, [column[offset_of(rows, 2 * pair + half)] for half in (0, 1)]
    for pair in loop((count + 1) // 2, count // 2):  # an odd last row is paired with zeros
        yield pair, [column[offset_of(rows, 2 * pair)], ZERO]


def column_scales(column: View, rows: View | Int, count: Int) -> tuple[Vec, Vec]:
    def squares(prescale: Vec | None) -> Vec:
        totals = [Variable(ZERO), Variable(ZERO)]
        for _, values in _column_pairs(column, rows, count):
            for total, x in zip(totals, values):
                x = x * prescale if prescale else x
                total.value = fma(x, x, total.value)
        return totals[0].value + totals[1].value

    return _scales(squares)


def _quantise_column(column: View, rows: View | Int, count: Int, out: View) -> None:
    scale, back = column_scales(column, rows, count)
    for pair, values in _column_pairs(column, rows, count):
        low, high = (_rounded(x, scale) for x in values)
        low, high = emit().and_(low, WORDS([0xFFFF] * LANES)), emit().shl(high, WORDS([16] * LANES))
        out[pair, 0] = Vec(emit().bitcast(emit().or_(low, high), ZERO.ir.type))
    out[out.shape[0] - 1, 0] = back
