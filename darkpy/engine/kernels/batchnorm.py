"""The per-channel arithmetic of batchnorm. The passes over the maps are in pointwise.py.

`sums` is (threads, 2, channels) in float64: each thread adds to its own, and these kernels add
them up in a fixed order and clear them. `affine` has the rows scale, shift, mean and 1 / deviation.
"""

import math

import numpy as np

from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, at_least, fma, loop, where
from darkpy.engine.runtime.target import LANES

SCALE, SHIFT, MEAN, INVERSE = range(4)  # the rows of `affine`
EPSILON = 1e-5
ROLLING_RATE = 0.01


def rolling_rate(batches_seen: float) -> float:
    """The weight of the newest batch in the rolling statistics.

    It starts at 1 and falls to ROLLING_RATE, so that the average holds nothing of its made-up
    starting value. Loaded statistics count as having seen infinitely many batches.
    """
    return ROLLING_RATE / (1 - (1 - ROLLING_RATE) ** (batches_seen + 1))


def identity_affine(affine: np.ndarray) -> np.ndarray:
    affine[:] = [[1], [0], [0], [1]]
    return affine


def _collect(sums: View, channel: Int) -> list[Vec]:
    totals = [Variable(ZERO.to_float64()), Variable(ZERO.to_float64())]
    for thread in loop(sums.shape[0]):
        for row, total in enumerate(totals):
            total.value += sums[thread, row, channel]
            sums[thread, row, channel] = ZERO.to_float64()
    return [total.value for total in totals]


def _write_affine(
    scales: View, biases: View, mean: Vec, variance: Vec, c: Int, affine: View
) -> None:
    """y = scale * (z - mean) / deviation + bias, rearranged into one multiply-add."""
    inverse = 1 / (variance + EPSILON).apply("sqrt")
    scale = scales[c] * inverse
    for row, value in enumerate((scale, fma(-mean, scale, biases[c]), mean, inverse)):
        affine[row, c] = value


@vector_kernel
def affine_from_rolling(
    scales: View, biases: View, means: View, variances: View, affine: View
) -> None:
    """Normalise by the rolling statistics. The first four arguments are (channels,)."""
    for c in loop(scales.shape[0], step=LANES):
        _write_affine(scales, biases, means[c], variances[c], c, affine)


@vector_kernel
def affine_from_batch(
    sums: View,
    count: Int,
    scales: View,
    biases: View,
    means: View,
    variances: View,
    rate: View,
    affine: View,
) -> None:
    """Normalise by the batch's own statistics, and move the rolling ones towards them.

    mean = sum(z) / count        variance = sum(z * z) / count - mean * mean
    rolling += rate[0] * (the batch's - rolling), with the variance over count - 1
    """
    for c in loop(scales.shape[0], step=LANES):
        total, squares = (value / count.spread().to_float64() for value in _collect(sums, c))
        mean, variance = total.to_float32(), at_least(squares - total * total, 0.0).to_float32()
        _write_affine(scales, biases, mean, variance, c, affine)
        unbiased = variance * count.spread() / at_least(count - 1, 1).spread()
        finite = unbiased < math.inf  # a batch that diverges must not ruin the net
        for rolling, newest in ((means, mean), (variances, unbiased)):
            moved = fma(rate.spread(0), newest - rolling[c], rolling[c])
            rolling[c] = where(finite, moved, rolling[c])


@vector_kernel
def gradients_from_sums(
    sums: View,
    count: Int,
    affine: View,
    d_biases: View | None,
    d_scales: View | None,
    factors: View | None,
) -> None:
    """From the sums of g and g * (z - mean): the gradients of bias and scale, and mix's factors.

    With x = (z - mean) / deviation:  dz = scale / deviation * (g - mean(g) - x * mean(g * x)).
    """
    for c in loop(sums.shape[2], step=LANES):
        total, moment = (value.to_float32() for value in _collect(sums, c))
        if d_biases:
            d_biases[c] = total
        if d_scales and factors:
            scale, mean, inverse = (affine[row, c] for row in (SCALE, MEAN, INVERSE))
            d_scales[c] = moment * inverse
            of_z = -scale * moment * inverse * inverse / count.spread()
            factors[0, c], factors[1, c] = scale, of_z
            factors[2, c] = -scale * total / count.spread() - of_z * mean
