"""Layer normalisation, whose sums run along the channels of one pixel, and so across lanes.

Views are (images, rows, columns, channels). `real` is (channels,): 1 for a channel and 0 for the
padding, which must stay out of the sums. `share` is 1 / the number of real channels.
"""

from collections.abc import Callable, Iterator

from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, fma, loop, loop_in_groups
from darkpy.engine.runtime.target import LANES

EPSILON = 1e-6
Pixel = tuple[Int, Int, Int]


def _pixel_groups(view: View) -> Iterator[list[Pixel]]:
    """Each step on a pixel waits for the one before, so a few pixels take turns."""
    for n in loop(view.shape[0]):
        for y in loop(view.shape[1]):
            for x, count in loop_in_groups(view.shape[2], (4, 1)):
                yield [(n, y, x + i) for i in range(count)]


def _means(real: View, share: Vec, count: int, term: Callable[[int, Int], Vec]) -> list[Vec]:
    """For each of `count` pixels, the mean of term(pixel, channel), in every lane."""
    totals = [Variable(ZERO) for _ in range(count)]
    for c in loop(real.shape[0], step=LANES):
        for i, total in enumerate(totals):
            total.value = fma(term(i, c), real[c], total.value)
    return [_add_lanes(total.value) * share for total in totals]


def _add_lanes(x: Vec) -> Vec:
    for bit in range(LANES.bit_length() - 1):
        x += x.shuffle(x, [lane ^ (1 << bit) for lane in range(LANES)])
    return x


def _moments(x: list[View], real: View, share: Vec) -> tuple[list[Vec], list[Vec]]:
    """Each pixel's mean, and 1 / its deviation."""
    means = _means(real, share, len(x), lambda i, c: x[i][c])
    variances = _means(real, share, len(x), lambda i, c: (d := x[i][c] - means[i]) * d)
    return means, [1 / (variance + EPSILON).apply("sqrt") for variance in variances]


@vector_kernel
def standardise(x: View, real: View, share: Vec, out: View) -> None:
    """out = (x - mean) / deviation."""
    for pixels in _pixel_groups(x):
        means, inverses = _moments([x.at(*pixel) for pixel in pixels], real, share)
        for c in loop(real.shape[0], step=LANES):
            for pixel, mean, inverse in zip(pixels, means, inverses):
                out[(*pixel, c)] = (x[(*pixel, c)] - mean) * inverse * real[c]


@vector_kernel
def standardise_backward(x: View, dy: View, real: View, share: Vec, dx: View) -> None:
    """dx = (dy - mean(dy) - y * mean(dy * y)) / deviation, where y = (x - mean) / deviation."""
    for pixels in _pixel_groups(x):
        _write_backward(*([v.at(*pixel) for pixel in pixels] for v in (x, dy, dx)), real, share)  # type: ignore[call-arg, arg-type]


def _write_backward(x: list[View], dy: list[View], dx: list[View], real: View, share: Vec) -> None:
    means, inverses = _moments(x, real, share)

    def y(i: int, c: Int) -> Vec:
        return (x[i][c] - means[i]) * inverses[i]

    of_mean = _means(real, share, len(x), lambda i, c: dy[i][c])
    of_variance = _means(real, share, len(x), lambda i, c: dy[i][c] * y(i, c))
    for c in loop(real.shape[0], step=LANES):
        for i in range(len(x)):
            through_moments = fma(y(i, c), of_variance[i], of_mean[i])
            dx[i][c] = (dy[i][c] - through_moments) * inverses[i] * real[c]
