"""gemm, the general matrix product: C = ALPHA * op(A) @ op(B) + BETA * C.

This file shares the product among threads. gemm_block.py has each
thread's loops, and tile.py the innermost one.
"""

from functools import cache, lru_cache
from itertools import product

from numpy.lib.stride_tricks import as_strided

from darkpy.engine.kernels.gemm_block import KC, MC, NC, NR, gemm_block, workspace
from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.tile import CALL_WORK
from darkpy.engine.runtime import replay, tape
from darkpy.engine.runtime.memory import Floats, borrow
from darkpy.engine.runtime.threads import eager_threads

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
