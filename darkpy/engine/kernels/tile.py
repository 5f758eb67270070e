"""The register tile: the one loop in which nearly all of darkpy's multiplications happen.

    C[m, n] (+)= sum over k of A[m, k] * B[k, n]

A tile of C, a few rows by a few vectors, stays in registers for the whole sum. Each step loads one
row of B and one element per row of A, and makes rows x vectors multiply-adds out of them. At 6 x 2
that is 12 for 8 loads, so the arithmetic units never wait for memory. B and C are cut into panels,
strips as wide as a tile. gemm, direct convolution and Winograd's method all end up here.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from darkpy.engine.kernels.prefetching import prefetch_queue, write_fetch
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import LINE, Floats
from darkpy.engine.runtime.simd import ZERO, Int, Variable, View, at_most, fma, loop, when, where
from darkpy.engine.runtime.target import LANES, REGISTERS

Offsets = np.ndarray | int  # a table of them, or an even step
PANEL_VECTORS = REGISTERS // 8
B_BLOCK = 1 << 15  # floats of B that stay in the second-level cache while A's rows go by
A_BLOCK = 1 << 12  # floats of A that stay in the first-level cache while B's panels go by
CALL_WORK = 1 << 22  # multiply-adds in a call. Threads can trade work only between calls


def tile_rows(vectors: int) -> int:
    """As many as fit beside a row of B and an element of A; beyond 8, addresses run short."""
    return min(8, (REGISTERS - vectors - 1) // vectors)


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


def write_product(
    rows: Int,
    depth: Int,
    a_row: Callable[[Int], View],
    a_column: Callable[[Int], Int],
    b: View,
    c: View,
    accumulate: Int,
    vectors: int,
    queue: View | None = None,
) -> None:
    """Emit it. A[m, k] is a_row(m).skip(a_column(k)); b and c are (panels, rows, width)."""

    def write_tile(first: Int, height: int) -> None:
        a = [a_row(first + m) for m in range(height)]
        cells = [(m, v) for m in range(height) for v in range(vectors)]
        for panel in loop(b.shape[0]):
            sums = {cell: Variable(ZERO) for cell in cells}
            out = c.at(panel)
            if queue:
                write_fetch(queue, lines=8)
            for m in range(height):  # C arrives while the sum is made
                for column_start in range(0, vectors * LANES, LINE):
                    out.at(first + m).skip(column_start).prefetch()
            for k in loop(depth):
                b_row = [b[panel, k, v * LANES] for v in range(vectors)]
                column = a_column(k)
                for m in range(height):
                    element = a[m].skip(column).spread()
                    for v in range(vectors):
                        sums[m, v].value = fma(element, b_row[v], sums[m, v].value)
            with when(accumulate > 0):
                for m, v in cells:
                    sums[m, v].value += out[first + m, v * LANES]
            for m, v in cells:
                out[first + m, v * LANES] = sums[m, v].value

    # Tiles of nearly equal height, because a short last one would not fill the pipeline.
    tallest = tile_rows(vectors)
    tiles = (rows + tallest - 1) // tallest
    short = rows // tiles
    cut = (rows - short * tiles) * (short + 1)  # the rows before it go in tiles one row taller
    for height in range(1, tallest + 1):
        start = where(short.equals(height), cut, 0)
        stop = where(short.equals(height), rows, where(short.equals(height - 1), cut, 0))
        for first in loop(stop, start, height):
            write_tile(first, height)


def _offset(offsets: View | Int, index: Int) -> Int:
    return offsets.integer(index) if isinstance(offsets, View) else offsets * index


@vector_kernel
def _multiply(
    a: View,
    rows: View | Int,
    columns: View | Int,
    b: View,
    c: View,
    block: Int,
    together: Int,
    accumulate: Int,
    queue: View,
    *,
    vectors: int,
) -> None:
    """The kernel of `multiply`. K goes in blocks, and so many panels go together, so that the
    part of b in use stays in cache."""

    def write_block(a: View, b: View, c: View, k0: Int) -> None:
        write_product(
            c.shape[1],
            at_most(b.shape[1] - k0, block),
            lambda m: a.skip(_offset(rows, m)),
            lambda k: _offset(columns, k0 + k),
            b.skip(k0 * b.strides[1]),
            c,
            accumulate + k0,
            vectors,
            queue,
        )

    for matrix in loop(b.shape[0]):
        for k0 in loop(b.shape[2], step=block):
            for first in loop(b.shape[1], step=together):
                some_b, some_c = (x.at(matrix).part(first, together) for x in (b, c))
                write_block(a.at(matrix), some_b, some_c, k0)


def multiply(
    a: Floats,
    rows: Offsets,
    columns: Offsets,
    b: Floats,
    c: Floats,
    accumulate: bool = False,
    max_depth: int = 512,
) -> None:
    """c[i] = A[i] @ b[i] for a stack of matrices, on one thread.

    b is (stack, panels, K, width), and c is (stack, panels, M, width). A is never laid out:
    A[i, m, k] lies rows[m] + columns[k] places after a[i, 0]. That is im2col for the price of two
    small tables, and swapping them is a transpose.
    """
    _, panels, depth, width = b.shape
    together = 1 if c.shape[2] * min(depth, max_depth) <= A_BLOCK else panels
    blocks = -(-depth // min(max_depth, max(64, B_BLOCK // (together * width))))
    cuts = -(-depth // blocks), together
    step = max(1, CALL_WORK // (c[0].size * depth))
    if len(b) > step:
        for some in (slice(first, first + step) for first in range(0, len(b), step)):
            multiply(a[some], rows, columns, b[some], c[some], accumulate, max_depth)
        return
    _multiply(
        a, rows, columns, b, c, *cuts, int(accumulate), prefetch_queue(), vectors=width // LANES
    )
