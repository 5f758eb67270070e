"""precision=16: rounding the operands of a product to int16, and multiplying them in pairs.

A 32-bit word holds two numbers that are neighbours in the sum, and one instruction multiplies both
pairs and adds them to a 32-bit total. So the register tile runs as ever, over half as many words.

Each row of A, and each column of B, is scaled to the Euclidean length LENGTH. Then each element
fits 16 bits, and by the Cauchy-Schwarz inequality no sum can exceed LENGTH * LENGTH, however long.
The word after a row's or column's last pair is the float32 factor that scales it back. A NaN or an
infinity makes that factor NaN or infinite, so it is still noticed.

A channel far larger than the others would leave them few bits. But what counts is its size times
that of its weights. So each input is first multiplied by the size of its weights, and they are
divided by it: that `balance` changes no product, and depends on no other pixel.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import reduce
from operator import add

from llvmlite import ir

from darkpy.engine.runtime import simd
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, emit, fma, loop, when, where
from darkpy.engine.runtime.target import FEATURES, LANES

LENGTH = 32000.0  # a little under 2^15, since rounding can make a vector longer
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits
WORDS, HALVES = ir.VectorType(simd.I32, LANES), ir.IntType(16)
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
    return Vec(emit().add(total.ir, simd.call_intrinsic(_PAIRWISE, WORDS, *halves)))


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
    with when(simd.Mask(emit().icmp_unsigned("!=", flags, flags.type(0)))):  # squares left float32
        prescale.value = where(is_large, 2.0**-70, where(is_small, 2.0**64, 1.0))
        total.value = squares(prescale.value) + 2.0**-80
    back = total.value.apply("sqrt") * (1 / LENGTH)
    is_scaled = is_large | is_small
    return prescale.value / back, back * where(is_large, 2.0**70, where(is_scaled, 2.0**-64, 1.0))


def _rounded(x: Vec, scale: Vec) -> ir.Value:
    return emit().bitcast(fma(x, scale, ROUNDER).ir, WORDS)


@vector_kernel
def measure_weights(weights: View, balance: View, *, of_filters: bool) -> None:
    """balance[0] = each channel's sum of |weight|, or each filter's, and balance[1] = 1 / that.
    weights is (taps, channels, filters)."""
    taps, channels, filters = weights.shape
    for i in loop(filters if of_filters else 0, step=LANES):
        balance[0, i] = ZERO
    for channel in loop(channels):
        total = Variable(ZERO)
        for tap in loop(taps):
            for i in loop(filters, step=LANES):
                size = weights[tap, channel, i].apply("fabs")
                if of_filters:
                    balance[0, i] += size
                total.value += size
        if not of_filters:
            balance.store_one(channel, simd.add_lanes(total.value))
    for i in loop(balance.shape[1], step=LANES):
        balance[1, i] = 1 / simd.at_least(balance[0, i], 2.0**-120)


@vector_kernel
def quantise_rows(
    a: View, rows: View | Int, runs: View | Int, count: Int, balance: View, out: View
) -> None:
    """Round A, for a stack of matrices. Row m has `count` runs as long as `balance`, of which run
    r starts rows[m] + runs[r] after a[matrix, 0]. out is (matrices, rows, pairs + 1), and a vector
    may run over the end of each of its rows."""
    for matrix in loop(out.shape[0]):
        for first, size in simd.loop_in_groups(out.shape[1], (4, 1)):
            some = [a.at(matrix).skip(offset_of(rows, first + m)) for m in range(size)]
            targets = [out.at(matrix, first + m) for m in range(size)]
            _quantise_rows(some, runs, count, balance, targets)


def _quantise_rows(
    rows: list[View], runs: View | Int, count: Int, balance: View, targets: list[View]
) -> None:
    """A few rows take turns, and share one square root: lane m serves row m."""
    size, length = len(rows), balance.shape[0]

    def vectors() -> Iterator[tuple[Int, int, Vec]]:
        for run in loop(count):
            start = offset_of(runs, run)
            for i in loop(length, step=LANES):
                weight = balance[i]
                yield from ((run * length + i, m, rows[m][start + i] * weight) for m in range(size))

    def squares(prescale: Vec | None) -> Vec:
        totals = [Variable(ZERO) for _ in rows]
        for _, m, x in vectors():
            x = x * prescale.lane(m) if prescale else x
            totals[m].value = fma(x, x, totals[m].value)
        return simd.add_lanes(*(total.value for total in totals))

    scale, back = _scales(squares)
    for k, m, x in vectors():
        halves = emit().trunc(_rounded(x, scale.lane(m)), ir.VectorType(HALVES, LANES))
        place = emit().gep(emit().bitcast(targets[m].pointer, HALVES.as_pointer()), [k.ir])
        emit().store(halves, emit().bitcast(place, halves.type.as_pointer()), align=2)
    for m, target in enumerate(targets):
        target.store_one(target.shape[0] - 1, back.lane(m))


@vector_kernel
def quantise_columns(
    b: View, rows: View | Int, count: Int, runs: View | Int, factors: View | None, out: View
) -> None:
    """Round B, or an A that is stored transposed. Its `count` rows lie as for `quantise_rows`, and
    row k is multiplied by factors[k]. out is (matrices, runs, pairs + 1, the length of a run)."""
    for matrix in loop(out.shape[0]):
        for run in loop(out.shape[1]):
            for i in loop(out.shape[3], step=LANES):
                column = b.at(matrix).skip(offset_of(runs, run) + i)
                _quantise_column(column, rows, count, factors, out.at(matrix, run).skip(i))


def _quantise_column(
    column: View, rows: View | Int, count: Int, factors: View | None, out: View
) -> None:
    def element(k: Int) -> Vec:
        x = column[offset_of(rows, k)]
        return x * factors.spread(k) if factors else x

    def pairs() -> Iterator[tuple[Int, list[Vec]]]:
        for first, size in simd.loop_in_groups(count // 2, (2, 1)):
            for pair in (first + i for i in range(size)):
                yield pair, [element(2 * pair), element(2 * pair + 1)]
        for pair in loop((count + 1) // 2, count // 2):  # an odd last row is paired with zeros
            yield pair, [element(2 * pair), ZERO]

    def squares(prescale: Vec | None) -> Vec:
        totals = deque(Variable(ZERO) for _ in range(4))  # so that no sum waits for the last
        for _, values in pairs():
            for x in values:
                x = x * prescale if prescale else x
                totals[0].value = fma(x, x, totals[0].value)
                totals.rotate()
        return reduce(add, (total.value for total in totals))

    scale, back = _scales(squares)
    for pair, values in pairs():
        out[pair, 0] = _join(*(_rounded(x, scale) for x in values))
    out[out.shape[0] - 1, 0] = back


def _join(low: ir.Value, high: ir.Value) -> Vec:
    """Words made of the low halves of two others."""
    low, high = emit().and_(low, WORDS([0xFFFF] * LANES)), emit().shl(high, WORDS([16] * LANES))
    return Vec(emit().bitcast(emit().or_(low, high), ZERO.ir.type))


def with_slope(value: Vec, slope: Vec) -> Vec:
    """An activation's value and slope in one word, each as bfloat16: a float32's upper half.

    Read as a float32, the word is the value to within 0.5%. A usual slope adds a quarter of the
    value's last place to that, so the value is rounded up by only another quarter.
    """

    def upper(x: Vec, rounding: int) -> ir.Value:
        bits = emit().add(emit().bitcast(x.ir, WORDS), WORDS([rounding] * LANES))
        return emit().lshr(bits, WORDS([16] * LANES))

    return _join(upper(slope, 0x8000), upper(value, 0x4000))


def kept_slope(word: Vec) -> Vec:
    return word.shift_bits(16)
