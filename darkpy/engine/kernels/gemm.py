"""gemm, the general matrix product: C = A @ B, or C += A @ B.

Threads share the product, and each cuts its part into pieces that fit the caches:

    for each block of B's columns, and each block of the depth K:
        copy ("pack") that piece of B into the order in which the register tile reads it
        for each block of A's rows:
            run the register tiles of tile.py over it
"""

from functools import cache, lru_cache
from typing import Any

from numpy.lib.stride_tricks import as_strided

from darkpy.engine.kernels.moves import clear, copy, transpose
from darkpy.engine.kernels.tile import PANEL_VECTORS, as_panels, multiply, panel_runs, tile_rows
from darkpy.engine.runtime import replay, tape
from darkpy.engine.runtime.memory import Floats, borrow, scratch, staggered
from darkpy.engine.runtime.target import LANES, whole_vectors
from darkpy.engine.runtime.threads import eager_threads

NR, MR = PANEL_VECTORS * LANES, tile_rows(PANEL_VECTORS)  # a register tile's columns and rows
KC, NC = 256, 256  # a packed block of B, which stays in the second-level cache
MC = 16 * MR  # rows of A at a time
STREAMED_ROWS = 16  # of B at a time, when it is not packed
SERIAL_WORK = 1 << 18  # multiply-adds below which a second thread costs more than it saves


def _pack(b: Floats, panels: Floats) -> None:
    """panels (count, K, width) = b, with zeros beyond its last column."""
    width = min(b.shape[1], panels.shape[2])
    if width < LANES:
        clear(panels)
    if b.strides[1] != b.itemsize:
        transpose(as_panels(b, width).swapaxes(1, 2)[None], panels[None])
    else:  # row by row, as b lies in memory
        copy(as_panels(b, width).swapaxes(0, 1), panels[..., :width].swapaxes(0, 1))


def _record_block(a: Floats, b: Floats, c: Floats, add: bool) -> None:
    """c (+)= a @ b, for a b that fits the cache. Columns that do not fill a last vector go
    by way of scratch."""
    (depth, columns), whole = b.shape, b.shape[1] // LANES * LANES
    runs = panel_runs(whole) + [(slice(whole, columns), LANES)] * (whole < columns)
    packed: list[Floats] = []
    for run, width in runs:
        count, size = whole_vectors(run.stop - run.start) // width, depth * width
        panels = scratch(f"b {len(packed)}", count, staggered(size))[:, :size]
        packed.append(panels.reshape(count, depth, width))
        _pack(b[:, run], packed[-1])
    for m in range(0, len(a), MC):
        rows, out = a[m : m + MC], c[m : m + MC]
        if rows.strides[1] != a.itemsize:
            stored, rows = rows.T, scratch("a", len(rows), staggered(depth))
            transpose(stored[None, None], rows[None, None])
        for (run, width), panels in zip(runs, packed):
            operands = rows[:1], rows.strides[0] // 4, 1, panels[None]
            if run.stop > whole:
                multiply(*operands, sums := scratch("edge", 1, 1, len(out), LANES), max_depth=0)
                copy(sums[0, 0, :, : columns - whole], out[:, run], add)
            else:
                multiply(*operands, as_panels(out[None, :, run], width), add, max_depth=0)


def _record_share(a: Floats, b: Floats, c: Floats, add: bool) -> None:
    """One thread's part."""
    (M, K), first = a.shape, 0
    # With one tile's worth of rows, B is read only once, so packing it cannot pay.
    if M <= MR and b.strides[1] == b.itemsize and b.shape[1] >= NR:
        first = b.shape[1] // NR * NR
        (down, across), out = a.strides, as_panels(c[None, :, :first], NR)
        for k in range(0, K, STREAMED_ROWS):
            some_b = as_panels(b[None, k : k + STREAMED_ROWS, :first], NR)
            multiply(a[:1, k:], down // 4, across // 4, some_b, out, add or k > 0, max_depth=0)
    blocks = -(-K // KC)
    for n in range(first, b.shape[1], NC):
        for block in range(blocks):
            depths = tape.share(range(0, K, LANES), block, blocks)
            terms, some = slice(depths.start, depths.stop), slice(n, n + NC)
            _record_block(a[:, terms], b[terms, some], c[:, some], add or block > 0)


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


def record_gemm(a: Floats, b: Floats, c: Floats, add: bool = False) -> None:
    """c (+)= a @ b. Each has contiguous rows, but a and b may also be the transposes of such."""
    (M, K), N = a.shape, b.shape[1]
    workers = tape.free_workers() if M * N * K + 8 * N * K > SERIAL_WORK else 1
    down, across, deep = _grid(a.strides[1] != 4, b.strides[1] != 4, M, N, K, workers)
    sums = [c, *(borrow(M, N) for _ in range(deep - 1))]
    for worker in tape.each_worker():
        layer, cell = divmod(worker, down * across)
        rows = tape.share(range(M), cell // across, down)
        panels = tape.share(range(0, N, NR), cell % across, across)
        if layer < deep and rows and panels:
            depths = tape.share(range(K), layer, deep)
            m, n, k = (slice(x.start, x.stop) for x in (rows, panels, depths))
            _record_share(a[m, k], b[k, n], sums[layer][m, n], add and not layer)
    for mine in tape.parallel_slices(M) if deep > 1 else ():
        for partial_sum in sums[1:]:
            copy(partial_sum[mine], sums[0][mine], add=True)


def tiled_gemm(
    TA: int, TB: int, ALPHA: float, a: Floats, b: Floats, BETA: float, c: Floats
) -> None:
    """Run a product at once. The arrays are the stored matrices, each with contiguous rows."""
    if BETA and BETA != 1:
        c *= BETA
    if not (ALPHA and a.size and b.size):
        c[:] = c if BETA else 0
        return
    if ALPHA != 1:
        a, b = (ALPHA * a, b) if a.size < b.size else (a, ALPHA * b)
    a, b = a.T if TA else a, b.T if TB else b
    layouts = (a.shape, a.strides), (b.shape, b.strides), (c.shape, c.strides)
    _recording_for(eager_threads(), layouts, BETA != 0).run_on(a, b, c)


@lru_cache(maxsize=128)
def _recording_for(threads: int, layouts: tuple[Any, ...], add: bool) -> replay.Template:
    def record(*flats: Floats) -> None:
        a, b, c = (as_strided(flat, *layout) for flat, layout in zip(flats, layouts))
        record_gemm(a, b, c, add)

    return replay.Template(threads, record, 3)
