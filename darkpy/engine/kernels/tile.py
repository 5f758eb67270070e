"""The register tile: the one loop in which nearly all of darkpy's multiplications happen.

    C[m, n] (+)= sum over k of A[m, k] * B[k, n]

A tile of C, a few rows by a few vectors, stays in registers for the whole sum. Each step loads one
row of B and one element per row of A, and makes rows x vectors multiply-adds out of them. At 6 x 2
that is 12 for 8 loads, so the arithmetic units never wait for memory. B and C are cut into panels,
strips as wide as a tile. gemm, direct convolution and Winograd's method all end up here.

The tile also fetches the next strip from memory.
Left alone, a thread takes turns: it waits for memory with idle arithmetic units, then computes
with an idle memory bus. So each worker keeps a queue of the address ranges that it will need next,
and the kernels that multiply ask for them a line at a time, evenly spread over their work.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product

import numpy as np

from darkpy.engine.kernels.crossing import EXTRA, TERMS, add_crossed
from darkpy.engine.kernels.epilogue import Epilogue, bend_of, curve_of, write_epilogue
from darkpy.engine.kernels.quantise import ZERO_TOTAL, add_pairs, offset_of, total_to_float
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import LINE, Floats, scratch
from darkpy.engine.runtime.simd import (
    ZERO,
    Int,
    Variable,
    Vec,
    View,
    at_most,
    fma,
    loop,
    prefetch,
    when,
    where,
)
from darkpy.engine.runtime.target import LANES, REGISTERS, round_up

MOST_RANGES = 8
# The queue has the current range, the bytes to fetch for UNIT multiply-adds of vectors, the words
# on a stack of further ranges, and that stack.
NEXT, END, PACE, WAITING, STACK = range(5)
UNIT, LINE_BYTES = 256, 64


def prefetch_queue() -> np.ndarray:
    """The current worker's. A stale one does no harm, since a prefetch cannot fault."""
    return scratch("queue", 2 * (STACK + 2 * MOST_RANGES)).view(np.int64)


@vector_kernel
def _replace(queue: View, new: View) -> None:
    for i in loop(new.shape[0]):
        queue.store_integer(i, new.integer(i))


@contextmanager
def prefetching(strips: list[Floats]) -> Iterator[None]:
    """Have the kernels in the block fetch these strips, in this order, if they are contiguous."""
    strips = [strip for strip in strips if strip.flags.c_contiguous][:MOST_RANGES]
    if not strips:
        yield
        return
    stack = [x.ctypes.data + offset for x in reversed(strips) for offset in (0, x.nbytes)]
    queue, before = np.array([0, 0, 0, len(stack), *stack], np.int64), tape.current().multiply_adds
    _replace(prefetch_queue(), queue)
    yield
    work = max(tape.current().multiply_adds - before, 1)
    queue[PACE] = -(-UNIT * sum(strip.nbytes for strip in strips) * 5 // (4 * work))


def write_reservation(
    queue: View, steps: Int, multiply_adds: int, lines: int, idle: Int
) -> tuple[Int, Int]:
    """Emit code that takes a stretch off the queue, for a loop of so many steps to fetch.

    Returns its first address, and its bytes a step, which are at most so many lines. If the queue
    is empty, the loop is left to fetch the address `idle` over and over.
    """
    waiting = queue.integer(WAITING)
    with when(~(queue.integer(NEXT) < queue.integer(END)) & (waiting > 0)):
        for field in (NEXT, END):
            queue.store_integer(field, queue.integer(waiting + (STACK - 2 + field)))
        queue.store_integer(WAITING, waiting - 2)
    address = queue.integer(NEXT)
    is_left = address < queue.integer(END)
    pace = at_most((queue.integer(PACE) * multiply_adds + (UNIT - 1)) // UNIT, lines * LINE_BYTES)
    pace = where(is_left, pace, 0)
    queue.store_integer(NEXT, address + steps * pace)
    return where(is_left, address, idle), pace


Offsets = np.ndarray | int  # a table of them, or an even step
PANEL_VECTORS = REGISTERS // 8
B_BLOCK = 1 << 15  # floats of B that stay in the second-level cache while A's rows go by
A_BLOCK = 1 << 12  # floats of A that stay in the first-level cache while B's panels go by
CALL_WORK = 1 << 22  # multiply-adds in a call. Threads can trade work only between calls


def tile_rows(vectors: int, is_crossed: bool = False) -> int:
    """As many as fit beside a row of B and an element of A; beyond 8, addresses run short."""
    operands = 2 * (vectors + 2) if is_crossed else vectors + 1  # two of each, and their sums
    return min(8, (REGISTERS - operands) // vectors)


@cache
def panel_runs(columns: int, usual: int = PANEL_VECTORS) -> list[tuple[slice, int]]:
    """Cut whole vectors of columns into runs of equal panels: (columns, panel width) for each."""
    vectors = columns // LANES
    last = vectors % usual
    if last == 1 and vectors > 1:  # a lone vector would make a slow tile: widen the last panel
        last += usual
    cut = (vectors - last) * LANES
    runs = [(slice(0, cut), usual * LANES), (slice(cut, columns), last * LANES)]
    return [(run, width) for run, width in runs if run.stop > run.start]


def as_panels(matrix: Floats, width: int) -> Floats:
    """(..., rows, columns) seen as (..., panels, rows, width)."""
    return matrix.reshape(*matrix.shape[:-1], -1, width).swapaxes(-2, -3)


def write_product(
    rows: Int,
    depth: Int,
    a_row: Callable[[Int], View],
    a_column: Callable[[Int], Int],
    b: View,
    c: View,
    accumulate: Int,
    vectors: int,
    fetch: Callable[[int], tuple[Int, Int]] | None = None,
    factors_at: Int | None = None,
    finish: Callable[[Vec, Int, Int, int], Vec] | None = None,
    is_crossed: bool = False,
) -> None:
    """Emit it. A[m, k] is a_row(m).skip(a_column(k)); b and c are (panels, rows, width).

    fetch(cells)    gives a tile an address to prefetch from, and the bytes to move on in each step
    factors_at      if the operands are scaled, as int16 or to be crossed, the k of their factors
    finish(sum, panel, row, column)     gives what is stored in the place of a sum
    """
    is_quantised = factors_at is not None and not is_crossed
    zero, multiply_add = (ZERO_TOTAL, add_pairs) if is_quantised else (ZERO, fma)
    terms = TERMS if is_crossed else 1

    def write_tile(first: Int, height: int) -> None:
        a = [a_row(first + m) for m in range(height)]
        cells = [(m, v) for m in range(height) for v in range(vectors)]
        for panel in loop(b.shape[0]):
            totals = {cell: Variable(zero) for cell in cells}
            out, stream = c.at(panel), fetch and fetch(len(cells))
            for m in range(height):  # C arrives while the sum is made
                for column_start in range(0, vectors * LANES, LINE):
                    out.at(first + m).skip(column_start).prefetch_to_write()
            for k in loop(depth, step=terms):
                column = a_column(k)
                if is_crossed:
                    b_pairs = [[b[panel, k + j, v * LANES] for j in (0, 1)] for v in range(vectors)]
                    for m in range(height):
                        a_pair = [a[m].skip(column + j).spread() for j in (0, 1)]
                        for v, b_pair in enumerate(b_pairs):
                            totals[m, v].value = add_crossed(a_pair, b_pair, totals[m, v].value)
                b_row = [b[panel, k + (terms - 1), v * LANES] for v in range(vectors)]
                for j in range(terms if stream else 0):
                    prefetch(stream[0] + (k + j) * stream[1], level=2)  # type: ignore[index]
                for m in range(height):
                    element = a[m].skip(column + (terms - 1)).spread()
                    for v in range(vectors):
                        totals[m, v].value = multiply_add(element, b_row[v], totals[m, v].value)
            if factors_at:
                for m, v in cells:
                    of_a, total = a[m].skip(a_column(factors_at)), totals[m, v].value
                    if is_crossed:
                        total -= of_a.skip(1).spread() + b[panel, factors_at + 1, v * LANES]
                    total = (total_to_float(total) if is_quantised else total) * of_a.spread()
                    totals[m, v] = Variable(total * b[panel, factors_at, v * LANES])
            with when(accumulate > 0):
                for m, v in cells:
                    totals[m, v].value += out[first + m, v * LANES]
            for m, v in cells:
                total = totals[m, v].value
                out[first + m, v * LANES] = (
                    finish(total, panel, first + m, v * LANES) if finish else total
                )

    # Tiles of nearly equal height, because a short last one would not fill the pipeline.
    tallest = tile_rows(vectors, is_crossed)
    tiles = (rows + tallest - 1) // tallest
    short = rows // tiles
    cut = (rows - short * tiles) * (short + 1)  # the rows before it go in tiles one row taller
    for height in range(1, tallest + 1):
        start = where(short.equals(height), cut, 0)
        stop = where(short.equals(height), rows, where(short.equals(height - 1), cut, 0))
        for first in loop(stop, start, height):
            write_tile(first, height)


@vector_kernel
def _multiply(
    a: View, rows: View | Int, columns: View | Int, b: View, c: View,
    block: Int, together: Int, accumulate: Int, b_pace: Int, queue: View,
    affine: View | None, slope: Vec, top: Vec, plus: View | None,
    *, vectors: int, is_quantised: bool, is_crossed: bool, curve: str | None, plus_first: bool,
) -> None:  # fmt: skip
    """The kernel of `multiply`. So many panels go together, and K goes in blocks, so that the part
    of b in use stays in cache. With a `b_pace`, the next part is fetched meanwhile."""
    whole_depth = b.shape[2] - (is_quantised + EXTRA * is_crossed)

    def write_block(matrix: Int, first_panel: Int, k0: Int) -> None:
        some_b, some_c = (x.at(matrix).part(first_panel, together) for x in (b, c))
        some_b, depth = some_b.skip(k0 * b.strides[2]), at_most(whole_depth - k0, block)
        next_b = Variable(some_b.skip(depth * b.strides[2]).address())

        def fetch(cells: int) -> tuple[Int, Int]:
            steps = where(b_pace > 0, 0, depth)
            address, pace = write_reservation(queue, steps, cells, 1, some_b.address())
            address, next_b.value = (
                where(b_pace > 0, next_b.value, address),
                next_b.value + depth * b_pace,
            )
            return address, where(b_pace > 0, b_pace, pace)

        def finish(total: Vec, panel: Int, row: Int, column: int) -> Vec:
            assert affine
            other = plus[first_panel + panel, row, column] if plus else None
            rows = affine.at(first_panel + panel)
            return write_epilogue(total, rows, column, slope, top, curve, other, plus_first)

        write_product(
            c.shape[2],
            depth,
            lambda m: a.at(matrix).skip(offset_of(rows, m)),
            lambda k: offset_of(columns, k0 + k),
            some_b,
            some_c,
            accumulate + k0,
            vectors,
            fetch,
            whole_depth - k0 if is_quantised or is_crossed else None,
            finish if affine else None,
            is_crossed,
        )

    for matrix in loop(b.shape[0]):
        for first_panel in loop(b.shape[1], step=together):
            for k0 in loop(whole_depth, step=block):
                write_block(matrix, first_panel, k0)


def multiply(
    a: Floats,
    rows: Offsets,
    columns: Offsets,
    b: Floats,
    c: Floats,
    accumulate: bool = False,
    max_depth: int = 512,
    is_quantised: bool = False,
    streams_b: bool = False,
    epilogue: Epilogue | None = None,
    is_crossed: bool = False,
) -> None:
    """c[i] = A[i] @ b[i] for a stack of matrices, on one thread.

    b is (stack, panels, K, width), and c is (stack, panels, M, width). A is never laid out:
    A[i, m, k] lies rows[m] + columns[k] places after a[i, 0]. That is im2col for the price of two
    small tables, and swapping them is a transpose.

    `is_quantised` is for operands from quantise.py, `is_crossed` for those from crossing.py, and
    `streams_b` for a b too large for the cache. An epilogue's arrays are in panels, as c[0] is.
    """
    (_, panels, depth, width), count = b.shape, c.shape[2]
    depth, vectors = depth - is_quantised - EXTRA * is_crossed, width // LANES
    is_small = count * min(depth, max_depth) <= A_BLOCK
    together = 1 if streams_b or is_small else panels
    if epilogue or is_crossed:  # which need the whole sum at once
        block, together = depth, min(together, max(1, 2 * B_BLOCK // (depth * width)))
    else:
        block = -(-depth // -(-depth // min(max_depth, max(64, B_BLOCK // (together * width)))))
    tiles = -(-count // tile_rows(vectors, is_crossed))
    b_pace = min(LINE_BYTES, -(-4 * width // tiles)) if streams_b else 0
    affine, activation, plus, plus_first = epilogue or (None, "linear", None, False)
    constants = {"vectors": vectors, "is_quantised": is_quantised, "plus_first": plus_first}
    tape.current().multiply_adds += c.size * depth // LANES

    per_call = max(1, CALL_WORK // (count * depth * width))  # panels
    stacked, per_call = max(1, per_call // panels), round_up(per_call, together)
    for i, j in product(range(0, len(b), stacked), range(0, panels, per_call)):
        some = slice(i, i + stacked), slice(j, j + per_call)
        extras = [None if x is None else x[some[1]] for x in (affine, plus)]
        _multiply(
            a[some[0]], rows, columns, b[some], c[some], block, together, int(accumulate), b_pace,
            prefetch_queue(), extras[0], *bend_of(activation), extras[1],
            curve=curve_of(activation), is_crossed=is_crossed, **constants,
        )  # fmt: skip
