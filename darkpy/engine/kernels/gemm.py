"""gemm, the general matrix product: C = ALPHA * op(A) @ op(B) + BETA * C.

Threads share the product, and each cuts its part into pieces that fit the caches:

    for each block of B's columns, and each block of the depth K:
        copy ("pack") that piece of B into the order in which the register tile reads it
        for each block of A's rows:
            run the register tiles of tile.py over it
"""

from functools import cache, lru_cache, partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darkpy.engine.kernels.moves import copy, write_transpose
from darkpy.engine.kernels.tile import CALL_WORK, PANEL_VECTORS, tile_rows, write_product
from darkpy.engine.runtime import replay, tape
from darkpy.engine.runtime.jit import inline, kernel, vector_code
from darkpy.engine.runtime.memory import LINE, Floats, borrow, scratch
from darkpy.engine.runtime.simd import Int, View, loop
from darkpy.engine.runtime.target import LANES
from darkpy.engine.runtime.threads import eager_threads

NR = PANEL_VECTORS * LANES  # columns of a register tile, and of a panel of B
MR = tile_rows(PANEL_VECTORS)  # its rows
KC, NC = 256, 256  # a packed block of B, which stays in the second-level cache
MC = 8 * MR  # rows of A at a time
A_STEP = KC + LINE  # from row to row in a packed block of A
PANEL_STEP = KC * NR + LINE  # from panel to panel in a packed block of B
STREAMED_ROWS = 16  # of B at a time, when it is not packed


def _write_tiles(
    rows: Int, panels: Int, depth: Int,
    a: View, lda: Int, b: View, panel_step: Int, ldb: Int, c: View, ldc: Int,
    accumulate: Int, vectors: int,
) -> None:  # fmt: skip
    one, width = Int.like(1), Int.like(vectors * LANES)
    b = View(b.pointer, (panels, depth, width), (panel_step, ldb, one))
    c = View(c.pointer, (panels, rows, width), (width, ldc, one))
    write_product(rows, depth, lambda m: a.skip(m * lda), lambda k: k, b, c, accumulate, vectors)


_wide_tiles = vector_code(partial(_write_tiles, vectors=PANEL_VECTORS))
_narrow_tiles = vector_code(partial(_write_tiles, vectors=1))
_transpose = vector_code(write_transpose)


@vector_code
def _copy_panels(b: View, ldb: Int, packed: View, depth: Int, panels: Int) -> None:
    for k in loop(depth):
        for panel in loop(panels):
            for i in range(0, NR, LANES):
                packed[panel * PANEL_STEP + k * NR + i] = b[k * ldb + panel * NR + i]


@inline
def _pack_b(TB: int, b: Floats, ldb: int, depth: int, columns: int, packed: Floats) -> None:
    """packed[panel, k, :] = op(b)[k, panel * NR : ...], with zeros beyond `columns`."""
    whole = columns // NR
    last = packed[whole * PANEL_STEP :]
    if columns % NR:
        for i in range(depth * NR):
            last[i] = 0
    if TB:
        for n in range(0, columns, NR):
            panel = packed[n // NR * PANEL_STEP :]
            _transpose(b[n * ldb :], ldb, panel, NR, min(NR, columns - n), depth)
    else:
        _copy_panels(b, ldb, packed, depth, whole)
        for n in range(columns % NR):
            for k in range(depth):
                last[k * NR + n] = b[k * ldb + whole * NR + n]


@inline
def _scale(c: Floats, ldc: int, rows: int, columns: int, factor: float) -> None:
    for m in range(rows):
        row = c[m * ldc :]
        for n in range(columns):
            row[n] = np.float32(factor) * row[n] if factor else np.float32(0)


@kernel
def gemm_block(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Floats, lda: int,
    B: Floats, ldb: int, BETA: float, C: Floats, ldc: int,
    packed_a: Floats, packed_b: Floats, edge: Floats,
) -> None:  # fmt: skip
    """gemm on one thread. All arrays are flat; the last three are its `workspace`."""
    if BETA != 1 and (BETA != 0 or K == 0):
        _scale(C, ldc, M, N, BETA)
    n0 = 0
    while n0 < N:
        # With one tile's worth of rows, B is read only once, so packing it cannot pay.
        streamed = M <= MR and not TB and ALPHA == 1 and N - n0 >= NR
        columns = (N - n0) // NR * NR if streamed else min(NC, N - n0)
        panels, rest = divmod(columns, NR)
        blocks = -(-K // (STREAMED_ROWS if streamed else KC))
        for block in range(blocks):
            k0 = K * block // blocks
            depth, add = K * (block + 1) // blocks - k0, BETA != 0 or k0 > 0
            b, panel_step, b_step = B[n0 * ldb + k0 if TB else k0 * ldb + n0 :], NR, ldb
            if not streamed:
                _pack_b(TB, b, ldb, depth, columns, packed_b)
                b, panel_step, b_step = packed_b, PANEL_STEP, NR
                if ALPHA != 1:
                    _scale(b, PANEL_STEP, -(-columns // NR), depth * NR, ALPHA)

            for m0 in range(0, M, MC):
                rows, c = min(MC, M - m0), C[m0 * ldc + n0 :]
                a, a_step = A[k0 * lda + m0 if TA else m0 * lda + k0 :], lda
                if TA:
                    _transpose(a, lda, packed_a, A_STEP, depth, rows)
                    a, a_step = packed_a, A_STEP
                _wide_tiles(rows, panels, depth, a, a_step, b, panel_step, b_step, c, ldc, add)
                if rest:  # C ends within the last panel, so that goes by way of `edge`
                    last, vectors = b[panels * PANEL_STEP :], -(-rest // LANES)
                    _narrow_tiles(rows, vectors, depth, a, a_step, last, LANES, NR, edge, NR, 0)
                    for m in range(rows):
                        row, sums = c[m * ldc + panels * NR :], edge[m * NR :]
                        for n in range(rest):
                            row[n] = row[n] + sums[n] if add else sums[n]
        n0 += columns


def workspace() -> tuple[Floats, Floats, Floats]:
    a, b = scratch("a", MC * A_STEP), scratch("b", NC // NR * PANEL_STEP)
    return a, b, scratch("edge", MC * NR)


SERIAL_WORK = 1 << 18  # multiply-adds below which a second thread costs more than it saves


@cache
def _grid(TA: int, TB: int, M: int, N: int, K: int, workers: int) -> tuple[int, int, int]:
    """How many ways to cut M, N and K: evenly, and with little to pack twice or to add up.

    Given the choice, each thread gets whole stored rows of the largest matrix. For a layer's
    weights those are the same rows in all three products and in the update, so they stay in that
    thread's cache.
    """
    _, preferred = max((M * N, 0), (K * N, 1 if TB else 2), (M * K, 2 if TA else 0))

    def time(grid: tuple[int, int, int]) -> float:
        rows, columns, depth = -(-M // grid[0]), -(-N // (grid[1] * NR)) * NR, -(-K // grid[2])
        adding, bonus = 24 * (grid[2] > 1), 0.75 if grid[preferred] == workers else 1
        return (rows + 8) * (columns + 4) * (depth + adding) * bonus

    cuts = [(m, n) for m in range(1, workers + 1) for n in range(1, workers // m + 1)]
    return min(((m, n, max(1, min(K, workers // (m * n)))) for m, n in cuts), key=time)


def record_gemm(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Floats, lda: int,
    B: Floats, ldb: int, BETA: float, C: Floats, ldc: int,
) -> None:  # fmt: skip
    """The arguments are those of ops.gemm, with flat arrays."""
    workers = tape.free_workers() if M * N * K + 8 * N * K > SERIAL_WORK else 1
    down, across, deep = _grid(TA, TB, M, N, K, workers)
    partial_sums = borrow(deep - 1, M, N) if deep > 1 else C[:0]
    for worker in tape.each_worker():
        layer, cell = divmod(worker, down * across)
        rows = tape.share(range(M), cell // across, down)
        panels = tape.share(range(0, N, NR), cell % across, across)
        if layer < deep and rows and panels:
            depths = tape.share(range(K), layer, deep)
            m, n, k = rows.start, panels.start, depths.start
            beta, c, step = (0.0, partial_sums[layer - 1].ravel(), N) if layer else (BETA, C, ldc)
            a, b = A[k * lda + m if TA else m * lda + k :], B[n * ldb + k if TB else k * ldb + n :]
            sizes, c = (len(rows), min(N, panels.stop) - n, len(depths)), c[m * step + n :]
            _record_blocks(TA, TB, *sizes, ALPHA, a, lda, b, ldb, beta, c, step)
    if deep > 1:
        for mine in tape.parallel_slices(M):
            for partial_sum in partial_sums:
                copy(partial_sum[mine], as_strided(C, (M, N), (4 * ldc, 4))[mine], add=True)


def _record_blocks(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Floats, lda: int,
    B: Floats, ldb: int, BETA: float, C: Floats, ldc: int,
) -> None:  # fmt: skip
    """One worker's product in several calls, since threads can trade work only between calls."""
    is_long = M * N * K > CALL_WORK
    rows, columns, depth = (8 * MC, NC, KC) if is_long else (M, N, K)
    for n, k, m in product(range(0, N, columns), range(0, K or 1, depth or 1), range(0, M, rows)):
        a, b = A[k * lda + m if TA else m * lda + k :], B[n * ldb + k if TB else k * ldb + n :]
        sizes = min(rows, M - m), min(columns, N - n), min(depth, K - k)
        beta, c = 1.0 if k else BETA, C[m * ldc + n :]
        gemm_block(TA, TB, *sizes, ALPHA, a, lda, b, ldb, beta, c, ldc, *workspace())


def tiled_gemm(
    TA: int, TB: int, ALPHA: float, a: Floats, b: Floats, BETA: float, c: Floats
) -> None:
    """Run a product at once. The arrays are the stored matrices, each with contiguous rows."""
    (M, N), K = c.shape, a.shape[0 if TA else 1] if ALPHA else 0
    steps = (x.strides[0] // 4 for x in (a, b, c))
    _recording_for(eager_threads(), TA, TB, M, N, K, ALPHA, BETA, *steps).run_on(a, b, c)


@lru_cache(maxsize=128)
def _recording_for(
    threads: int, TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, BETA: float,
    lda: int, ldb: int, ldc: int,
) -> replay.Template:  # fmt: skip
    def record(A: Floats, B: Floats, C: Floats) -> None:
        record_gemm(TA, TB, M, N, K, ALPHA, A, lda, B, ldb, BETA, C, ldc)

    return replay.Template(threads, record, 3)
