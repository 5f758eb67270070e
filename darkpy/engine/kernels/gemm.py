"""gemm, the general matrix product: C = ALPHA * op(A) @ op(B) + BETA * C.

This file checks the arguments and shares the product among threads. gemm_block.py has each
thread's loops, and tile.py the innermost one.
"""

import ctypes
import operator
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darkpy.engine.kernels.gemm_block import NR, gemm_block, workspace
from darkpy.engine.kernels.moves import copy
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, borrow
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError

SERIAL_WORK = 1 << 18  # multiply-adds below which a second thread costs more than it saves


@cache
def _grid(TA: int, TB: int, M: int, N: int, K: int, lanes: int) -> tuple[int, int, int]:
    """How many ways to cut M, N and K: evenly, and with little to pack twice or to add up.

    Given the choice, each thread gets whole stored rows of the largest matrix. For a layer's
    weights those are the same rows in all three products and in the update, so they stay in that
    thread's cache.
    """
    _, preferred = max((M * N, 0), (K * N, 1 if TB else 2), (M * K, 2 if TA else 0))

    def time(grid: tuple[int, int, int]) -> float:
        rows, columns, depth = -(-M // grid[0]), -(-N // (grid[1] * NR)) * NR, -(-K // grid[2])
        adding, bonus = 24 * (grid[2] > 1), 0.75 if grid[preferred] == lanes else 1
        return (rows + 8) * (columns + 4) * (depth + adding) * bonus

    cuts = [(m, n) for m in range(1, lanes + 1) for n in range(1, lanes // m + 1)]
    return min(((m, n, max(1, min(K, lanes // (m * n)))) for m, n in cuts), key=time)


def record_gemm(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Floats, lda: int,
    B: Floats, ldb: int, BETA: float, C: Floats, ldc: int,
) -> None:  # fmt: skip
    lanes = tape.free_lanes() if M * N * K + 8 * N * K > SERIAL_WORK else 1
    down, across, deep = _grid(TA, TB, M, N, K, lanes)
    partial_sums = borrow(deep - 1, M, N) if deep > 1 else C[:0]
    for lane in tape.each_lane():
        layer, cell = divmod(lane, down * across)
        rows = tape.share(range(M), cell // across, down)
        panels = tape.share(range(0, N, NR), cell % across, across)
        if layer < deep and rows and panels:
            depths = tape.share(range(K), layer, deep)
            m, n, k = rows.start, panels.start, depths.start
            beta, c, step = (0.0, partial_sums[layer - 1].ravel(), N) if layer else (BETA, C, ldc)
            a, b = A[k * lda + m if TA else m * lda + k :], B[n * ldb + k if TB else k * ldb + n :]
            sizes, c = (len(rows), min(N, panels.stop) - n, len(depths)), c[m * step + n :]
            gemm_block(TA, TB, *sizes, ALPHA, a, lda, b, ldb, beta, c, step, *workspace())
    if deep > 1:
        for mine in tape.parallel_slices(M):
            for partial_sum in partial_sums:
                copy(partial_sum[mine], as_strided(C, (M, N), (4 * ldc, 4))[mine], add=True)


def gemm(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Floats, lda: int,
    B: Floats, ldb: int, BETA: float, C: Floats, ldc: int,
) -> None:  # fmt: skip
    """C = ALPHA * op(A) @ op(B) + BETA * C, where op transposes if TA or TB is set.

    op(A) is (M, K), op(B) is (K, N) and C is (M, N). All are float32 and row-major, flat or 2-D;
    lda, ldb and ldc count the elements from one stored row to the next. BETA = 0 never reads C.
    While a tape is recorded the product is added to it; otherwise it runs now, on all cores.
    """
    try:
        M, N, K, lda, ldb, ldc = map(operator.index, (M, N, K, lda, ldb, ldc))
        TA, TB, ALPHA, BETA = int(bool(TA)), int(bool(TB)), float(ALPHA), float(BETA)
    except (TypeError, ValueError) as error:
        raise DarkpyError(
            f"gemm: sizes must be integers, and ALPHA and BETA numbers: {error}"
        ) from None
    if min(M, N, K) < 0:
        raise DarkpyError(f"gemm: M, N and K cannot be negative, but are {M}, {N} and {K}")
    a = _flat("A", A, *((K, M) if TA else (M, K)), lda)
    b = _flat("B", B, *((N, K) if TB else (K, N)), ldb)
    c = _flat("C", C, M, N, ldc)
    if not C.flags.writeable:
        raise DarkpyError("gemm: C is read-only")
    if any(np.may_share_memory(c, x) and np.shares_memory(C, X) for x, X in ((a, A), (b, B))):
        raise DarkpyError("gemm: C overlaps A or B")
    K = K if ALPHA else 0
    if tape.is_recording():
        record_gemm(TA, TB, M, N, K, ALPHA, a, lda, b, ldb, BETA, c, ldc)
    else:
        places = [(x.ctypes.data, x.size) for x in (a, b, c)]
        _tape_for(
            TA, TB, M, N, K, ALPHA, places[0], lda, places[1], ldb, BETA, places[2], ldc
        ).run()


@lru_cache(maxsize=64)
def _tape_for(*arguments: Any) -> tape.Tape:
    """Arrays come as (address, size), so that a kept tape keeps none of the caller's alive."""
    with tape.record(default_threads()) as recorded:
        record_gemm(*(_floats_at(*x) if isinstance(x, tuple) else x for x in arguments))
    return recorded


def _floats_at(address: int, size: int) -> Any:
    return np.ctypeslib.as_array((ctypes.c_float * size).from_address(address))


def _flat(name: str, matrix: Any, rows: int, columns: int, step: int) -> Floats:
    """The memory that a rows x columns matrix spans, once it is sure to lie within the array."""
    if not isinstance(matrix, np.ndarray) or matrix.dtype != np.float32 or not matrix.flags.aligned:
        raise DarkpyError(f"gemm: {name} must be a float32 array")
    if not columns <= step < 1 << 48:
        raise DarkpyError(f"gemm: {name}'s rows have {columns} elements, but its ld is {step}")
    span = (rows - 1) * step + columns if rows and columns else 0
    if matrix.flags.c_contiguous and matrix.size >= span:
        return matrix.reshape(-1)[:span]
    if matrix.strides == (4 * step, 4) and matrix.shape[0] >= rows and matrix.shape[1] >= columns:
        return as_strided(matrix, (span,), (4,))  # some columns of a wider array
    raise DarkpyError(
        f"gemm: {name} must hold {rows} row-major rows of {columns}, {step} elements apart, "
        f"but has the shape {matrix.shape} and the strides {matrix.strides}"
    )
