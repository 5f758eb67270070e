"""Pooling over windows of (images, rows, columns, channels) views.

A cell beyond the border is moved to the nearest one inside. That changes no maximum, so the loops
need no special case for edges. No mask is stored: backward finds each maximum again by its value.
"""

from collections.abc import Iterator

from darkpy.engine.kernels.maps import ALL, STRIP_FLOATS, Part, Source, channels_of, parallel_strips
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import simd
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import LINE, Floats
from darkpy.engine.runtime.simd import ZERO, Int, Variable, View, at_least, fma, loop, where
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

    rows, columns = (
        inside(oy * window.stride_y, whole.shape[1]),
        inside(ox * window.stride_x, whole.shape[2]),
    )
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


@vector_kernel
def average_pool(whole: View, pooled: View, *, window: Window, backward: bool) -> None:
    """pooled = the mean of each window's cells inside the image; backward adds it back to them."""

    def inside(start: Int, length: Int) -> tuple[Int, Int]:
        return simd.at_most(start + window.size, length), at_least(start, 0)

    for n in loop(pooled.shape[0]):
        for oy in loop(pooled.shape[1]):
            for ox in loop(pooled.shape[2]):
                rows = inside(oy * window.stride_y - window.before, whole.shape[1])
                columns = inside(ox * window.stride_x - window.before, whole.shape[2])
                weight = 1 / ((rows[0] - rows[1]) * (columns[0] - columns[1])).spread()
                for c in loop(pooled.shape[3], step=LANES):
                    total = Variable(ZERO)
                    for y in loop(*rows):
                        for x in loop(*columns):
                            if backward:
                                whole[n, y, x, c] = fma(
                                    pooled[n, oy, ox, c], weight, whole[n, y, x, c]
                                )
                            else:
                                total.value += whole[n, y, x, c]
                    if not backward:
                        pooled[n, oy, ox, c] = total.value * weight


class Unpooled(Source):
    """The gradient g of `pooled`, sent back to the winners in z; `factors` are batchnorm's."""

    def __init__(
        self, z: Floats, pooled: Floats, g: Floats, window: Window, factors: Floats | None
    ) -> None:
        self.z, self.pooled, self.g, self.window, self.factors = z, pooled, g, window, factors
        self.shape, self.row_step = z.shape, window.size

    def arrays(self) -> list[Floats]:
        return [self.g, self.z, self.pooled]

    def write(self, part: Part, out: Floats) -> None:
        small, factors = pooled_part(part, self.window), channels_of(self.factors, part)
        pooled, g = self.pooled[small], self.g[small]
        max_unpool(self.z[part], pooled, g, factors, out, window=self.window, add=False)
