"""Batchnorm's arithmetic for each channel, and layer normalisation.

Batchnorm's passes over the maps are in pointwise.py. Its vectors are (channels,). `sums` is
(workers, 2, channels) in float64: each worker adds to its own, and these kernels add them up in a
fixed order and clear them.

Layer normalisation's sums run along the channels of one pixel, and so across lanes.
Views are (images, rows, columns, channels). `real` is (channels,): 1 for a channel and 0 for the
padding, which must stay out of the sums. `share` is 1 / the number of real channels.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from darkpy.engine.runtime import simd, tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import zeros
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, fma, loop, where
from darkpy.engine.runtime.target import LANES

BATCH_EPSILON, LAYER_EPSILON = 1e-5, 1e-6
SCALE, SHIFT, MEAN = range(3)  # the rows of `affine`


def make_sums(channels: int) -> np.ndarray:
    return zeros(tape.current().workers, 2, channels, dtype=np.float64)


def _collect(sums: View, channel: Int) -> list[Vec]:
    totals = [Variable(ZERO.to_float64()), Variable(ZERO.to_float64())]
    for worker in loop(sums.shape[0]):
        for row, total in enumerate(totals):
            total.value += sums[worker, row, channel]
            sums[worker, row, channel] = ZERO.to_float64()
    return [total.value for total in totals]


def _inverse_deviation(variance: Vec) -> Vec:
    return 1 / (variance + BATCH_EPSILON).apply("sqrt")


@vector_kernel
def add_up(sums: View, totals: View) -> None:
    """totals (2, channels) = the sum of all workers' sums."""
    for c in loop(sums.shape[2], step=LANES):
        totals[0, c], totals[1, c] = (total.to_float32() for total in _collect(sums, c))


@vector_kernel
def moments_from_sums(sums: View, count: Int, moments: View) -> None:
    """moments[0] = sum(z) / count, the mean; moments[1] = sum(z * z) / count - mean * mean."""
    for c in loop(sums.shape[2], step=LANES):
        mean, squares = (value / count.spread().to_float64() for value in _collect(sums, c))
        moments[0, c] = mean.to_float32()
        moments[1, c] = simd.at_least(squares - mean * mean, 0.0).to_float32()


@vector_kernel
def move_towards(average: View, newest: View, rate: View) -> None:
    """average += rate[0] * (newest - average), where newest is finite."""
    for c in loop(average.shape[0], step=LANES):
        moved = fma(rate.spread(0), newest[c] - average[c], average[c])
        average[c] = where(newest[c].apply("fabs") < math.inf, moved, average[c])


@vector_kernel
def fill_affine(
    biases: View | None, mean: View | None, variance: View | None, scales: View | None,
    affine: View,
) -> None:  # fmt: skip
    """Rearrange y = scale * (z - mean) / deviation + bias into one multiply-add."""
    for c in loop(affine.shape[1], step=LANES):
        scale = scales[c] if scales else ZERO + 1
        if variance:
            scale *= _inverse_deviation(variance[c])
        middle = mean[c] if mean else ZERO
        affine[SCALE, c], affine[MEAN, c] = scale, middle
        affine[SHIFT, c] = fma(-middle, scale, biases[c] if biases else ZERO)


@vector_kernel
def chain_affines(first: View, second: View, both: View) -> None:
    """The multiply-add that does as `first` and then `second`."""
    for c in loop(both.shape[1], step=LANES):
        both[SCALE, c] = first[SCALE, c] * second[SCALE, c]
        both[SHIFT, c] = fma(first[SHIFT, c], second[SCALE, c], second[SHIFT, c])


@vector_kernel
def divide_by_deviation(values: View, variance: View, out: View) -> None:
    for c in loop(out.shape[0], step=LANES):
        out[c] = values[c] * _inverse_deviation(variance[c])


@vector_kernel
def fill_factors(
    totals: View, mean: View, variance: View, scales: View, share: Vec, factors: View
) -> None:
    """The factors with which pointwise.mix turns g into the gradient of z.

    With x = (z - mean) / deviation:  dz = scale / deviation * (g - mean(g) - x * mean(g * x)).
    `totals` has the sums of g and of g * (z - mean), and `share` is 1 / their number of terms.
    """
    for c in loop(factors.shape[1], step=LANES):
        inverse = _inverse_deviation(variance[c])
        scale = scales[c] * inverse
        of_z = -scale * totals[1, c] * inverse * inverse * share
        factors[0, c], factors[1, c] = scale, of_z
        factors[2, c] = -scale * totals[0, c] * share - of_z * mean[c]


def _pixel_groups(*views: View) -> Iterator[list[list[View]]]:
    """A few pixels of each view. They take turns, as each step on one waits for the one before."""
    images, rows, columns, _ = views[0].shape
    for n in loop(images):
        for y in loop(rows):
            for x, count in simd.loop_in_groups(columns, (4, 1)):
                yield [[view.at(n, y, x + i) for i in range(count)] for view in views]


def _means(real: View, share: Vec, count: int, term: Callable[[int, Int], Vec]) -> list[Vec]:
    """For each of `count` pixels, the mean of term(pixel, channel), in every lane."""
    totals = [Variable(ZERO) for _ in range(count)]
    for c in loop(real.shape[0], step=LANES):
        for i, total in enumerate(totals):
            total.value = fma(term(i, c), real[c], total.value)
    return [simd.add_lanes(total.value) * share for total in totals]


def _moments(x: list[View], real: View, share: Vec) -> tuple[list[Vec], list[Vec]]:
    """Each pixel's mean, and 1 / its deviation."""
    means = _means(real, share, len(x), lambda i, c: x[i][c])
    variances = _means(real, share, len(x), lambda i, c: (d := x[i][c] - means[i]) * d)
    return means, [1 / (variance + LAYER_EPSILON).apply("sqrt") for variance in variances]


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
