"""One thread's part of gemm: the loops that cut a product into pieces that fit the caches.

for each block of B's columns, and each block of the depth K:
    copy ("pack") that piece of B into the order in which the register tile reads it
    for each block of A's rows:
        run the register tiles of tile.py over it
"""

from functools import partial

import numpy as np

from darkpy.engine.kernels.moves import write_transpose
from darkpy.engine.kernels.tile import PANEL_VECTORS, tile_rows, write_product
from darkpy.engine.runtime.jit import inline, kernel, vector_code
from darkpy.engine.runtime.memory import LINE, Floats, scratch
from darkpy.engine.runtime.simd import Int, View, loop
from darkpy.engine.runtime.target import LANES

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
