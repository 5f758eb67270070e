"""Batchnorm's arithmetic for each channel. Its passes over the maps are in pointwise.py.

Vectors are (channels,). `sums` is (workers, 2, channels) in float64: each worker adds to its own,
and these kernels add them up in a fixed order and clear them.
"""

import math

import numpy as np

from darkpy.engine.runtime import simd, tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import Floats, scratch, zeros
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, fma, loop, where
from darkpy.engine.runtime.target import LANES

BATCH_EPSILON = 1e-5
SCALE, SHIFT, MEAN = range(3)  # the rows of `affine`


def make_sums(channels: int) -> np.ndarray:
    return zeros(tape.current().workers, 2, channels, dtype=np.float64)


def own_sums(sums: np.ndarray, channels: slice) -> tuple[np.ndarray, Floats]:
    """The current worker's sums of some channels, and scratch in which to sum one strip."""
    mine = sums[tape.worker(), :, channels]
    return mine, scratch("sums", *mine.shape)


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
def affine_rows(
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
def chained_rows(first: View, second: View, both: View) -> None:
    """The multiply-add that does as `first` and then `second`."""
    for c in loop(both.shape[1], step=LANES):
        both[SCALE, c] = first[SCALE, c] * second[SCALE, c]
        both[SHIFT, c] = fma(first[SHIFT, c], second[SCALE, c], second[SHIFT, c])


@vector_kernel
def batchnorm_factors(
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
