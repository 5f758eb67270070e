"""Trading a third of a product's multiplications for additions, by Winograd's identity of 1968:

    a0 * b0 + a1 * b1  =  (a0 + b1) * (a1 + b0)  -  a0 * a1  -  b0 * b1

The last two terms belong to a row of A alone and to a column of B alone, so they are summed once,
beforehand. That leaves one multiply-add and two additions. Some CPUs have adders beside their
multipliers, which a matrix product leaves idle. Crossing two of every three terms keeps all busy.

A sum such as a0 + b1 would lose the smaller number. So rows and columns are first scaled to one
length, as in quantise.py, and the error is then a few roundings of the product of their lengths.
After its numbers, each row or column holds the factor that scales it back, and its own term.
"""

from collections.abc import Iterator

from llvmlite import binding, ir

from darkpy.engine.kernels.quantise import column_scales, offset_of, row_scales
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, add_lanes, emit, fma, loop
from darkpy.engine.runtime.target import CPU, LANES

IS_FASTER = CPU == "znver5" and LANES == 16  # where it has been measured
TERMS = 3  # in each step of the sum: two that are crossed, and one that is not
PANEL_VECTORS = 3  # narrower than usual, since a step holds two rows of B in registers
EXTRA = 2  # numbers after a row or a column


def add_crossed(a: list[Vec], b: list[Vec], total: Vec) -> Vec:
    """The counterpart of fma, for the first two terms of a step: total + (a0 + b1) * (a1 + b0).

    Left to itself, LLVM puts the result in place of a sum, and then runs out of registers to move
    the totals back. So these three instructions are spelt out.
    """
    binding.initialize_native_asmparser()
    code = "vaddps $4, $3, $1; vaddps $6, $5, $2; vfmadd231ps $2, $1, $0"
    signature = ir.FunctionType(ir.LiteralStructType([total.ir.type] * 3), [total.ir.type] * 5)
    operands = [x.ir for x in (a[0], b[1], a[1], b[0], total)]
    results = emit().asm(signature, code, "=v,=&v,=&v,v,v,v,v,0", operands, side_effect=True)
    return Vec(emit().extract_value(results, 0))


@vector_kernel
def prepare_rows(
    a: View, rows: View | Int, runs: View | Int, length: Int, count: Int, out: View
) -> None:
    """A's rows lie as for `quantise_rows`, and `length` is a multiple of TERMS * LANES."""
    for matrix in loop(out.shape[0]):
        for m in loop(out.shape[1]):
            row, target = a.at(matrix).skip(offset_of(rows, m)), out.at(matrix, m)
            (scale, back), own = row_scales(row, runs, length, count), Variable(ZERO)
            for run in loop(count):
                for i in loop(length, step=TERMS * LANES):
                    source, place = row.skip(offset_of(runs, run) + i), run * length + i
                    values = [source[j * LANES] * scale for j in range(TERMS)]
                    for j, value in enumerate(values):
                        target[place + j * LANES] = value
                    firsts, seconds = _deal(values)
                    own.value = fma(firsts, seconds, own.value)
            target.store_one(length * count, back)
            target.store_one(length * count + 1, add_lanes(own.value))


def _deal(values: list[Vec]) -> Iterator[Vec]:
    """Out of TERMS vectors, each step's first number, and then each step's second."""
    for term in range(2):
        places = range(term, TERMS * LANES, TERMS)
        early = values[0].shuffle(values[1], [place % (2 * LANES) for place in places])
        lanes = [lane if place < 2 * LANES else place - LANES for lane, place in enumerate(places)]
        yield early.shuffle(values[2], lanes)


@vector_kernel
def prepare_columns(b: View, rows: Int, count: Int, out: View) -> None:
    """B has `count` rows that are `rows` apart. out is (count + EXTRA, columns)."""
    for i in loop(out.shape[1], step=LANES):
        (scale, back), own = column_scales(b.skip(i), rows, count), Variable(ZERO)
        for k in loop(count, step=TERMS):
            values = [b[(k + j) * rows + i] * scale for j in range(TERMS)]
            for j, value in enumerate(values):
                out[k + j, i] = value
            own.value = fma(values[0], values[1], own.value)
        out[count, i], out[count + 1, i] = back, own.value
