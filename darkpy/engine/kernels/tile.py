"""The register tile: the one loop in which nearly all of darkpy's multiplications happen.

    C[m, n] (+)= sum over k of A[m, k] * B[k, n]

A tile of C, a few rows by a few vectors, stays in registers for the whole sum. Each step loads one
row of B and one element per row of A, and makes rows x vectors multiply-adds out of them. At 6 x 2
that is 12 for 8 loads, so the arithmetic units never wait for memory. B and C are cut into panels,
strips as wide as a tile. gemm, direct convolution and Winograd's method all end up here.

Left alone, a thread takes turns: it waits for memory with idle arithmetic units, then computes
with an idle memory bus. So each worker keeps a queue of the address ranges that it will need next,
and the kernels that multiply prefetch them a line at a time, evenly spread over their work.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from darkpy.engine.kernels.maps import BENDS, Epilogue, write_epilogue
from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.quantise import ZERO_TOTAL, add_pairs, offset_of, total_to_float
from darkpy.engine.runtime import simd, tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import LINE, Floats, scratch
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, fma, loop, when, where
from darkpy.engine.runtime.target import LANES, REGISTERS, round_up

Offsets = np.ndarray | int  # a table of them, or an even step
PANEL_VECTORS = REGISTERS // 8
B_BLOCK = 1 << 15  # floats of B that stay in the second-level cache while A's rows go by
A_BLOCK = 1 << 12  # floats of A that stay in the first-level cache while B's panels go by
CALL_WORK = 1 << 22  # multiply-adds in a call. Threads can trade work only between calls
MOST_RANGES = 8
# The queue has the current range, the bytes to fetch for UNIT multiply-adds of vectors, the words
# on a stack of further ranges, and that stack.
NEXT, END, PACE, WAITING, STACK = range(5)
UNIT, LINE_BYTES = 256, 64


def prefetch_queue() -> np.ndarray:
    """The current worker's. A stale one does no harm, since a prefetch cannot fault."""
    return scratch("queue", 2 * (STACK + 2 * MOST_RANGES)).view(np.int64)


@contextmanager
def prefetching(strips: list[Floats]) -> Iterator[None]:
    """Have the kernels in the block fetch these strips, in this order, if they are contiguous."""
    strips = [strip for strip in strips if strip.flags.c_contiguous][:MOST_RANGES]
    if not strips:
        yield
        return
    stack = [x.ctypes.data + offset for x in reversed(strips) for offset in (0, x.nbytes)]
    queue, before = np.array([0, 0, 0, len(stack), *stack], np.int64), tape.current().multiply_adds
    copy(queue.view(np.float32), prefetch_queue()[: len(queue)].view(np.float32))
    yield
    work = max(tape.current().multiply_adds - before, 1)
    queue[PACE] = -(-UNIT * sum(strip.nbytes for strip in strips) * 5 // (4 * work))


class Prefetcher:
    """Emits the code that works off a queue, in a loop with so many multiply-adds a step."""

    def __init__(self, queue: View, multiply_adds: int, lines: int = 1) -> None:
        pace = (queue.integer(PACE) * multiply_adds + (UNIT * lines - 1)) // (UNIT * lines)
        self.queue, self.lines = queue, lines
        self.pace = Variable(simd.at_most(pace, LINE_BYTES))  # in bytes
        self.next, self.end = (Variable(queue.integer(field)) for field in (NEXT, END))

    def refill(self) -> None:
        """Go on to the next range if this one is done. After the last, stay on the queue itself."""
        with when(~(self.next.value < self.end.value)):
            waiting, idle = self.queue.integer(WAITING), self.queue.address()
            top = self.queue.skip(waiting + (STACK - 2))
            self.next.value = where(waiting > 0, top.integer(NEXT), idle)
            self.end.value = where(waiting > 0, top.integer(END), idle + 1)
            self.pace.value = where(waiting > 0, self.pace.value, 0)
            self.queue.store_integer(WAITING, simd.at_least(waiting - 2, 0))

    def step(self) -> None:
        for _ in range(self.lines):
            simd.prefetch(self.next.value, level=2)
            self.next.value += self.pace.value

    def save(self) -> None:
        self.queue.store_integer(NEXT, self.next.value)
        self.queue.store_integer(END, self.end.value)


def tile_rows(vectors: int, is_quantised: bool = False) -> int:
    """As many as fit beside a row of B, an element of A and, in int16, their product. Beyond 8,
    addresses run short."""
    return min(8, (REGISTERS - vectors - 1 - is_quantised) // vectors)


@cache
def panel_runs(columns: int) -> list[tuple[slice, int]]:
    """Cut whole vectors of columns into runs of equal panels: (columns, panel width) for each."""
    vectors = columns // LANES
    last = vectors % PANEL_VECTORS
    if last == 1 and vectors > 1:  # a lone vector would make a slow tile: widen the last panel
        last += PANEL_VECTORS
    cut = (vectors - last) * LANES
    runs = [(slice(0, cut), PANEL_VECTORS * LANES), (slice(cut, columns), last * LANES)]
    return [(run, width) for run, width in runs if run.stop > run.start]


def as_panels(matrix: Floats, width: int) -> Floats:
    """(..., rows, columns) seen as (..., panels, rows, width)."""
    return matrix.reshape(*matrix.shape[:-1], -1, width).swapaxes(-2, -3)


class Form(NamedTuple):
    """How the operands of a product are stored."""

    is_quantised: bool = False  # they come from quantise.py
    # With few columns, each takes so many lanes of C's one vector, for as many neighbours in A.
    packing: int = 1
    is_transposed: bool = False  # those neighbours are rows of the product, and not terms


PLAIN = Form()


def _tiles(rows: Int, tallest: int) -> Iterator[tuple[Int, int]]:
    """Emit loops over (first row, height). A short last tile would not fill the pipeline, so all
    are of nearly equal height."""
    tiles = (rows + tallest - 1) // tallest
    short = rows // tiles
    cut = (rows - short * tiles) * (short + 1)  # the rows before it go in tiles one row taller
    for height in range(1, tallest + 1):
        start = where(short.equals(height), cut, 0)
        stop = where(short.equals(height), rows, where(short.equals(height - 1), cut, 0))
        yield from ((first, height) for first in loop(stop, start, height))


def _write_tile(
    a: list[View], columns: View | Int, b: View, start: Int, depth: Int, vectors: int, form: Form,
    prefetcher: Prefetcher,
) -> dict[tuple[int, int], Variable[Vec]]:  # fmt: skip
    """Emit so many terms of the sums from k = start on, for some rows of A and one panel of B."""
    zero, multiply_add = (ZERO_TOTAL, add_pairs) if form.is_quantised else (ZERO, fma)
    totals = {cell: Variable(zero) for cell in product(range(len(a)), range(vectors))}
    for k in (start + step for step in loop(depth)):
        column, b_row = offset_of(columns, k), [b[k, v * LANES] for v in range(vectors)]
        if form.is_transposed:
            b_row = [x.shuffle(x, [lane // form.packing for lane in range(LANES)]) for x in b_row]
        prefetcher.step()
        for m, row in enumerate(a):
            element = row.skip(column).repeat(form.packing)
            for v in range(vectors):
                new = multiply_add(element, b_row[v], totals[m, v].value)
                totals[m, v].value = new.pinned() if form.is_quantised else new.pinned(element)
    for (m, v), total in totals.items():
        if form.is_quantised:
            last = b.shape[0] - 1  # the k of the factors
            scaled = total_to_float(total.value) * a[m].skip(offset_of(columns, last)).spread()
            totals[m, v] = Variable(scaled * b[last, v * LANES])
        elif form.packing > 1 and not form.is_transposed:
            firsts = [min(lane * form.packing, LANES) for lane in range(LANES)]
            total.value = simd.add_lanes(total.value, run=form.packing).shuffle(ZERO, firsts)
    return totals


@vector_kernel
def _multiply(
    a: View, rows: View | Int, columns: View | Int, b: View, c: View,
    block: Int, together: Int, accumulate: Int, b_pace: Int, queue: View,
    affine: View | None, slope: Vec, top: Vec, plus: View | None,
    *, vectors: int, form: Form, plus_first: bool,
) -> None:  # fmt: skip
    """The kernel of `multiply`. So many panels go together, and K goes in blocks, so that the part
    of b in use stays in cache. With a `b_pace`, the next part is fetched in place of the queue."""
    depth, tallest = b.shape[2] - form.is_quantised, tile_rows(vectors, form.is_quantised)
    prefetcher = Prefetcher(queue, vectors * tallest)

    def write_block(matrix: Int, first_panel: Int, start: Int, terms: Int) -> None:
        with when(b_pace > 0):
            prefetcher.next.value = b.at(matrix, first_panel, start + terms).address()
            prefetcher.pace.value, prefetcher.end.value = b_pace, Int.like(sys.maxsize)
        for first, height in _tiles(c.shape[2], tallest):
            some_a = [a.at(matrix).skip(offset_of(rows, first + m)) for m in range(height)]
            for panel in loop(simd.at_most(first_panel + together, b.shape[1]), first_panel):
                out = [c.at(matrix, panel, first + m) for m in range(height)]
                for row, column in product(out, range(0, vectors * LANES, LINE)):
                    row.skip(column).prefetch_to_write()  # C arrives while the sums are made
                prefetcher.refill()
                operands = some_a, columns, b.at(matrix, panel), start, terms
                totals = _write_tile(*operands, vectors, form, prefetcher)
                with when(accumulate + start > 0):
                    for (m, v), total in totals.items():
                        total.value += out[m][v * LANES]
                for (m, v), total in totals.items():
                    y, at = total.value, v * LANES
                    if affine:
                        other = plus[panel, first + m, at] if plus else None
                        y = write_epilogue(y, affine.at(panel), at, slope, top, other, plus_first)
                    out[m][at] = y

    for matrix in loop(b.shape[0]):
        for first_panel in loop(b.shape[1], step=together):
            for start in loop(depth, step=block):
                write_block(matrix, first_panel, start, simd.at_most(depth - start, block))
    with when(b_pace.equals(0)):
        prefetcher.save()


def multiply(
    a: Floats, rows: Offsets, columns: Offsets, b: Floats, c: Floats, accumulate: bool = False,
    form: Form = PLAIN, max_depth: int = 512, streams_b: bool = False,
    epilogue: Epilogue | None = None,
) -> None:  # fmt: skip
    """c[i] = A[i] @ b[i] for a stack of matrices, on one thread.

    b is (stack, panels, K, width), and c is (stack, panels, M, width). A is never laid out:
    A[i, m, k] lies rows[m] + columns[k] places after a[i, 0]. That is im2col for the price of two
    small tables, and swapping them is a transpose.

    K goes in blocks of at most `max_depth`; 0 says that the caller has cut b to fit the cache.
    `streams_b` is for a b too large for the cache. An epilogue's arrays are in panels, as c[0] is.
    """
    (_, panels, depth, width), count = b.shape, c.shape[2]
    depth, vectors = depth - form.is_quantised, width // LANES
    is_small = count * min(depth, max_depth) <= A_BLOCK
    together = 1 if streams_b or is_small else panels
    if not max_depth:
        block, together = depth, panels
    elif epilogue:  # which needs the whole sum at once
        block, together = depth, min(together, max(1, 2 * B_BLOCK // (depth * width)))
    else:
        block = -(-depth // -(-depth // min(max_depth, max(64, B_BLOCK // (together * width)))))
    tiles = -(-count // tile_rows(vectors, form.is_quantised))
    b_pace = min(LINE_BYTES, -(-4 * width // tiles)) if streams_b else 0
    affine, activation, plus, plus_first = epilogue or (None, "linear", None, False)
    tape.current().multiply_adds += 0 if streams_b else c.size * depth // LANES

    per_call = max(1, CALL_WORK // (count * depth * width))  # panels
    stacked, per_call = max(1, per_call // panels), round_up(per_call, together)
    for i, j in product(range(0, len(b), stacked), range(0, panels, per_call)):
        some = slice(i, i + stacked), slice(j, j + per_call)
        extras = [None if x is None else x[some[1]] for x in (affine, plus)]
        _multiply(
            a[some[0]], rows, columns, b[some], c[some], block, together, int(accumulate), b_pace,
            prefetch_queue(), extras[0], *BENDS[activation], extras[1],
            vectors=vectors, form=form, plus_first=plus_first,
        )  # fmt: skip
