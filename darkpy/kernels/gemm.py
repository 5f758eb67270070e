"""gemm, the general matrix product: C = ALPHA * op(A) @ op(B) + BETA * C.

Threads each take a block of C. Within it, loops cut the product into pieces that fit the caches,
and copy ("pack") each piece of B into the order in which the register tile of tile.py reads it.
"""

import ctypes
import operator
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darkpy.errors import DarkpyError
from darkpy.kernels import tape
from darkpy.kernels.jit import inline, kernel, vector_code
from darkpy.kernels.memory import Floats, borrow, scratch
from darkpy.kernels.moves import copy, write_transpose
from darkpy.kernels.simd import Int, View, loop
from darkpy.kernels.target import LANES
from darkpy.kernels.threads import default_threads
from darkpy.kernels.tile import PANEL_VECTORS, tile_rows, write_product

NR = PANEL_VECTORS * LANES  # columns of a register tile
MR = tile_rows(PANEL_VECTORS)  # its rows
KC, NC = 256, 256  # a packed block of B, which stays in the second-level cache
MC = 8 * MR  # rows of A at a time
A_STEP = KC + 16  # from row to row in a packed block of A
PANEL_STEP = KC * NR + 16  # from panel to panel in a packed block of B
SERIAL_WORK = 1 << 18  # multiply-adds below which a second thread costs more than it saves


def _write_tiles(
    rows: Int, columns: Int, depth: Int,
    a: View, a_at: Int, a_row: Int, a_column: Int,
    b: View, b_at: Int, b_panel: Int, ldb: Int,
    c: View, c_at: Int, ldc: Int, accumulate: Int,
    vectors: int,
) -> None:  # fmt: skip
    one, width = Int.like(1), Int.like(vectors * LANES)
    write_product(
        rows,
        depth,
        lambda m: a.skip(a_at + m * a_row),
        lambda k: k * a_column,
        View(b.skip(b_at).pointer, (columns // width, depth, width), (b_panel, ldb, one)),
        View(c.skip(c_at).pointer, (columns // width, rows, width), (width, ldc, one)),
        accumulate,
        vectors,
    )


_wide_tiles = vector_code(partial(_write_tiles, vectors=PANEL_VECTORS))
_narrow_tiles = vector_code(partial(_write_tiles, vectors=1))


@vector_code
def _transpose(
    source: View, at: Int, step: Int, to: View, to_at: Int, to_step: Int, m: Int, n: Int
) -> None:
    write_transpose(source.skip(at), step, to.skip(to_at), to_step, m, n)


@vector_code
def _copy_panels(b: View, at: Int, ldb: Int, packed: View, depth: Int, panels: Int) -> None:
    for k in loop(depth):
        for panel in loop(panels):
            for i in range(0, NR, LANES):
                packed[panel * PANEL_STEP + k * NR + i] = b[at + k * ldb + panel * NR + i]


@inline
def _pack_b(
    TB: int, B: Floats, ldb: int, k0: int, n0: int, depth: int, columns: int, packed: Floats
) -> None:
    """packed[panel, k, :] = op(B)[k0 + k, n0 + panel * NR : ...], with zeros beyond `columns`."""
    whole = columns // NR
    last = whole * PANEL_STEP
    if columns % NR:
        for i in range(depth * NR):
            packed[np.uint64(last + i)] = 0
    if TB:
        for n in range(0, columns, NR):
            at, to = (n0 + n) * ldb + k0, n // NR * PANEL_STEP
            _transpose(B, at, ldb, packed, to, NR, min(NR, columns - n), depth)
        return
    _copy_panels(B, k0 * ldb + n0, ldb, packed, depth, whole)
    for n in range(columns % NR):
        for k in range(depth):
            packed[last + k * NR + n] = B[(k0 + k) * ldb + n0 + whole * NR + n]


@kernel
def gemm_block(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Floats, lda: int,
    B: Floats, ldb: int, BETA: float, C: Floats, ldc: int,
    packed_a: Floats, packed_b: Floats, edge: Floats,
) -> None:  # fmt: skip
    """One thread's gemm. All arrays are flat; the last three are its workspace."""
    if BETA != 1 and (BETA != 0 or K == 0):
        for m in range(M):
            for n in range(N):
                at = np.uint64(m * ldc + n)
                C[at] = np.float32(BETA) * C[at] if BETA else np.float32(0)

    done = 0
    if M <= MR and not TB and ALPHA == 1:  # B is read only once, so packing it cannot pay
        done = N // NR * NR
        a_row, a_column = (1, lda) if TA else (lda, 1)
        for k0 in range(0, K, 16):
            a_at, add = k0 * a_column, BETA != 0 or k0 > 0
            _wide_tiles(
                M,
                done,
                min(16, K - k0),
                A,
                a_at,
                a_row,
                a_column,
                B,
                k0 * ldb,
                NR,
                ldb,
                C,
                0,
                ldc,
                add,
            )

    for n0 in range(done, N, NC):
        columns = min(NC, N - n0)
        wide = columns // NR * NR
        blocks = (K + KC - 1) // KC
        for block in range(blocks):
            k0 = K * block // blocks
            depth, add = K * (block + 1) // blocks - k0, BETA != 0 or k0 > 0
            _pack_b(TB, B, ldb, k0, n0, depth, columns, packed_b)
            if ALPHA != 1:
                for i in range((columns + NR - 1) // NR * PANEL_STEP):
                    packed_b[i] *= np.float32(ALPHA)
            for m0 in range(0, M, MC):
                rows = min(MC, M - m0)
                a, a_at, a_row, a_column = A, m0 * lda + k0, lda, 1
                if TA:
                    _transpose(A, k0 * lda + m0, lda, packed_a, 0, A_STEP, depth, rows)
                    a, a_at, a_row = packed_a, 0, A_STEP
                c_at, b_at = m0 * ldc + n0, wide // NR * PANEL_STEP
                _wide_tiles(
                    rows, wide, depth, a, a_at, a_row, a_column,
                    packed_b, 0, PANEL_STEP, NR, C, c_at, ldc, add,
                )  # fmt: skip
                if wide < columns:  # the last panel goes by way of `edge`, as C ends within it
                    _narrow_tiles(
                        rows, columns - wide + LANES - 1, depth, a, a_at, a_row, a_column,
                        packed_b, b_at, LANES, NR, edge, 0, NR, 0,
                    )  # fmt: skip
                    for m in range(rows):
                        for n in range(columns - wide):
                            at = np.uint64(c_at + m * ldc + wide + n)
                            C[at] = edge[np.uint64(m * NR + n)] + (C[at] if add else np.float32(0))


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
        adding = 24 * (grid[2] > 1)
        return (
            (rows + 8)
            * (columns + 4)
            * (depth + adding)
            * (0.75 if grid[preferred] == lanes else 1)
        )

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
            gemm_block(
                TA, TB, len(rows), min(N, panels.stop) - n, len(depths), ALPHA,
                A[k * lda + m if TA else m * lda + k :], lda, B[n * ldb + k if TB else k * ldb + n :], ldb,
                beta, c[m * step + n :], step,
                scratch("a", MC * A_STEP), scratch("b", NC // NR * PANEL_STEP), scratch("edge", MC * NR),
            )  # fmt: skip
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


def _floats_at(address: int, size: int) -> Floats:
    return np.frombuffer((ctypes.c_float * size).from_address(address), np.float32)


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
