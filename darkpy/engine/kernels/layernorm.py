"""Layer normalisation, whose sums run along the channels of one pixel, and so across lanes.

Views are (images, rows, columns, channels). `real` is (channels,): 1 for a channel and 0 for the
padding, which must stay out of the sums. `share` is 1 / the number of real channels.
"""

from collections.abc import Callable, Iterator

from darkpy.engine.kernels.batchnorm import SCALE, SHIFT
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import (
    ZERO,
    Int,
    Variable,
    Vec,
    View,
    add_lanes,
    fma,
    loop,
    loop_in_groups,
)
from darkpy.engine.runtime.target import LANES

EPSILON = 1e-6


def _pixel_groups(*views: View) -> Iterator[list[list[View]]]:
    """A few pixels of each view. They take turns, as each step on one waits for the one before."""
    images, rows, columns, _ = views[0].shape
    for n in loop(images):
        for y in loop(rows):
            for x, count in loop_in_groups(columns, (4, 1)):
                yield [[view.at(n, y, x + i) for i in range(count)] for view in views]


def _means(real: View, share: Vec, count: int, term: Callable[[int, Int], Vec]) -> list[Vec]:
    """For each of `count` pixels, the mean of term(pixel, channel), in every lane."""
    totals = [Variable(ZERO) for _ in range(count)]
    for c in loop(real.shape[0], step=LANES):
        for i, total in enumerate(totals):
            total.value = fma(term(i, c), real[c], total.value)
    return [add_lanes(total.value) * share for total in totals]


def _moments(x: list[View], real: View, share: Vec) -> tuple[list[Vec], list[Vec]]:
    """Each pixel's mean, and 1 / its deviation."""
    means = _means(real, share, len(x), lambda i, c: x[i][c])
    variances = _means(real, share, len(x), lambda i, c: (d := x[i][c] - means[i]) * d)
    return means, [1 / (variance + EPSILON).apply("sqrt") for variance in variances]


@vector_kernel
def standardise(x: View, out: View, affine: View | None, real: View, share: Vec) -> None:
    """out = y * scale + shift, where y = (x - mean) / deviation."""
    for xs, outs in _pixel_groups(x, out):
        means, inverses = _moments(xs, real, share)
        for c in loop(real.shape[0], step=LANES):
            scale, shift = (affine[SCALE, c], affine[SHIFT, c]) if affine else (real[c], ZERO)
            for i, target in enumerate(outs):
                target[c] = fma((xs[i][c] - means[i]) * inverses[i], scale, shift)


@vector_kernel
def standardise_backward(
    x: View, dy: View, dx: View, affine: View | None, real: View, share: Vec, partial: View,
    sums: View,
) -> None:  # fmt: skip
    """dx = (g - mean(g) - y * mean(g * y)) / deviation, where g = dy * scale.

    Each channel's sums of dy and of dy * y are gathered in `partial`, and then added to `sums`,
    which is (2, channels) in float64.
    """

    def write_group(xs: list[View], dys: list[View], dxs: list[View]) -> None:
        means, inverses = _moments(xs, real, share)

        def y(i: int, c: Int) -> Vec:
            return (xs[i][c] - means[i]) * inverses[i]

        def g(i: int, c: Int) -> Vec:
            return dys[i][c] * affine[SCALE, c] if affine else dys[i][c]

        of_mean = _means(real, share, len(xs), g)
        of_variance = _means(real, share, len(xs), lambda i, c: g(i, c) * y(i, c))
        for c in loop(real.shape[0], step=LANES):
            of_biases, of_scales = partial[0, c], partial[1, c]
            for i, target in enumerate(dxs):
                of_biases, of_scales = of_biases + dys[i][c], fma(dys[i][c], y(i, c), of_scales)
                through_moments = fma(y(i, c), of_variance[i], of_mean[i])
                target[c] = (g(i, c) - through_moments) * inverses[i] * real[c]
            partial[0, c], partial[1, c] = of_biases, of_scales

    for c in loop(real.shape[0], step=LANES):
        partial[0, c] = partial[1, c] = ZERO
    for group in _pixel_groups(x, dy, dx):
        write_group(*group)
    for c in loop(real.shape[0], step=LANES):
        for row in range(2):
            sums[row, c] = sums[row, c] + partial[row, c].to_float64()
