"""Max pooling over windows of (images, rows, columns, channels) views.

A cell beyond the border is moved to the nearest one inside. That changes no maximum, so the loops
need no special case for edges. No mask is stored: backward finds each maximum again by its value.
"""

from collections.abc import Iterator

from darkpy.engine.kernels.maps import ALL, STRIP_FLOATS, Part, parallel_strips
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import simd
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import LINE
from darkpy.engine.runtime.simd import Int, View, at_least, fma, loop, where
from darkpy.engine.runtime.target import LANES, round_up


def pooled_part(part: Part, window: Window) -> Part:
    """Where whole rows end up under a window that tiles them."""
    images, rows, _, channels = part
    return images, slice(rows.start // window.size, -(-rows.stop // window.size)), ALL, channels


def pooling_strips(shape: tuple[int, ...], window: Window) -> Iterator[tuple[Part, Part]]:
    """Record one stage of pooling: matching parts of the maps before and after."""
    _, height, width, _ = shape
    if window.tiles(height, width):
        for part in parallel_strips(shape, window.size):
            yield part, pooled_part(part, window)
        return
    # Windows reach across any cut between rows, so large maps are cut between channels.
    step = round_up(max(1, 4 * STRIP_FLOATS // (height * width)), LINE)
    for some, rows, columns, mine in parallel_strips(shape, height):
        for first in range(mine.start, mine.stop, step):
            few = slice(first, min(first + step, mine.stop))
            yield (some, rows, columns, few), (some, ALL, ALL, few)


def _windows(
    pooled: View, whole: View, window: Window, first_row: Int | int = 0
) -> Iterator[tuple[Int, Int, Int, list[View]]]:
    """Emit loops over the windows, giving (n, oy, ox) and each one's pixels, row by row."""
    for n in loop(pooled.shape[0]):
        for oy in loop(pooled.shape[1]):
            for ox in loop(pooled.shape[2]):
                yield n, oy, ox, _cells(whole, n, oy + first_row, ox, window)


def _cells(whole: View, n: Int, oy: Int, ox: Int, window: Window) -> list[View]:
    def inside(start: Int, length: Int) -> list[Int]:
        places = [start + (i - window.before) for i in range(window.size)]
        return [simd.at_most(at_least(i, 0) if window.before else i, length - 1) for i in places]

    rows = inside(oy * window.stride_y, whole.shape[1])
    columns = inside(ox * window.stride_x, whole.shape[2])
    return [whole.at(n, y, x) for y in rows for x in columns]


@vector_kernel
def max_pool(x: View, signs: View | None, y: View, first_row: Int, *, window: Window) -> None:
    """y[n, oy, ox, c] = the largest x[n, :, :, c] in the window at (first_row + oy, ox).

    In a channel whose entry in `signs`, (channels,), is negative, it is the smallest. The window is
    a constant, so it is unrolled into one comparison for each cell and vector of channels.
    """
    for n, oy, ox, cells in _windows(y, x, window, first_row):
        for c in loop(y.shape[3], step=LANES):
            sign = where(signs[c] < 0.0, -1.0, 1.0) if signs else 1.0
            best = cells[0][c] * sign
            for cell in cells[1:]:
                best = at_least(best, cell[c] * sign)
            y[n, oy, ox, c] = best * sign


@vector_kernel
def max_unpool(
    x: View, y: View, dy: View, factors: View | None, dx: View, *, window: Window, add: bool
) -> None:
    """Send dy to the first cell of each window at which x equals y, and 0 to the others.

    With `factors`, batchnorm's backward step (pointwise.mix) follows in the same pass.
    """
    for n, oy, ox, cells in _windows(y, x, window):
        targets = _cells(dx, n, oy, ox, window)
        for c in loop(y.shape[3], step=LANES):
            best, left = y[n, oy, ox, c], dy[n, oy, ox, c]
            if factors:
                left = left * factors[0, c]
            shares = []
            for cell in cells:
                is_best = cell[c].equals(best)
                share, left = where(is_best, left, 0.0), where(is_best, 0.0, left)
                if factors:
                    share += fma(cell[c], factors[1, c], factors[2, c])
                shares.append(share)
            # Last to first, so that a cell inside the image overwrites those moved onto it.
            for target, share in zip(targets[::-1], shares[::-1]):
                target[c] = target[c] + share if add else share
