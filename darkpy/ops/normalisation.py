"""The steps of batch normalisation, whose means, variances and scales are vectors, and then those
of layer normalisation, which has a mean and a variance for each pixel."""

import numpy as np

from darkpy.ops.arithmetic import channel_sums
from darkpy.ops.operation import Tensor, check_alike, jit, operation, rows

# Added to a variance, these keep a constant channel or pixel from dividing by 0.
BATCH_EPSILON, LAYER_EPSILON = 1e-5, 1e-6


def deviation(variance: Tensor) -> Tensor:
    return np.sqrt(variance + BATCH_EPSILON)


@jit
def _add_products(a: Tensor, a_mean: Tensor, z: Tensor, mean: Tensor, sums: Tensor) -> None:
    for pixel in range(z.shape[0]):
        for c in range(z.shape[1]):
            sums[c] += (a[pixel, c] - a_mean[c]) * (z[pixel, c] - mean[c])


@operation(shape=lambda z: (2, z.shape[-1]))
def moments(z: Tensor) -> Tensor:
    """Each channel's mean and variance over all images and pixels, as two rows."""
    z, squares = rows(z), np.zeros(z.shape[-1])
    mean = channel_sums(z) / len(z)
    _add_products(z, mean, z, mean, squares)
    return np.array([mean, squares / len(z)], z.dtype)


@operation(shape=lambda *_: None)
def move_towards(average: Tensor, newest: Tensor, rate: Tensor) -> None:
    """Update a rolling average in place. A batch that has diverged leaves it as it was."""
    average += np.where(np.isfinite(newest), rate * (newest - average), 0)


@jit
def _standardise(z: Tensor, mean: Tensor, factors: Tensor, y: Tensor) -> None:
    for pixel in range(z.shape[0]):
        for c in range(z.shape[1]):
            y[pixel, c] = factors[c] * (z[pixel, c] - mean[c])


@operation()
def normalise(z: Tensor, mean: Tensor, variance: Tensor, scales: Tensor) -> Tensor:
    """y = scales * (z - mean) / deviation."""
    check_alike("normalise", [z], [mean, variance, scales])
    y = np.empty(z.shape, z.dtype)
    _standardise(rows(z), mean, scales / deviation(variance), rows(y))
    return y


@operation(shape=lambda z, *_: z.shape[-1:])
def scales_gradient(z: Tensor, mean: Tensor, variance: Tensor, dy: Tensor) -> Tensor:
    """The gradient of `normalise` by its scales: the sum of dy * (z - mean) / deviation."""
    check_alike("scales_gradient", [z, dy], [mean, variance])
    sums = np.zeros(len(mean))
    _add_products(rows(dy), np.zeros_like(mean), rows(z), mean, sums)
    return (sums / deviation(variance)).astype(z.dtype)


@jit
def _subtract_shares(
    dy: Tensor, z: Tensor, mean: Tensor, of_mean: Tensor, of_variance: Tensor, factors: Tensor,
    dz: Tensor,
) -> None:  # fmt: skip
    for pixel in range(z.shape[0]):
        for c in range(z.shape[1]):
            through_moments = of_mean[c] + of_variance[c] * (z[pixel, c] - mean[c])
            dz[pixel, c] = factors[c] * (dy[pixel, c] - through_moments)


@operation()
def normalise_gradient(
    z: Tensor, mean: Tensor, variance: Tensor, scales: Tensor, dy: Tensor, from_batch: bool
) -> Tensor:
    """The gradient of `normalise` by z.

    If the mean and variance are the batch's own (`from_batch`), every z also moves every y through
    them. With x = (z - mean) / deviation:

        dz = scales / deviation * (dy - mean(dy) - x * mean(dy * x))
    """
    check_alike("normalise_gradient", [z, dy], [mean, variance, scales])
    factors = scales / deviation(variance)
    if not from_batch:
        return factors * dy
    count, dz = z.size // len(mean), np.empty(z.shape, z.dtype)
    of_mean = channel_sums(dy) / count
    of_variance = scales_gradient(z, mean, variance, dy) / count / deviation(variance)
    _subtract_shares(rows(dy), rows(z), mean, of_mean, of_variance, factors, rows(dz))
    return dz


def _pixel_means(x: Tensor) -> Tensor:
    return x.mean(axis=-1, keepdims=True)


def _pixel_deviations(x: Tensor) -> Tensor:
    return np.sqrt(x.var(axis=-1, keepdims=True) + LAYER_EPSILON)


@operation()
def standardise(x: Tensor) -> Tensor:
    """Give the channels of each pixel a mean of 0 and a variance of 1."""
    return (x - _pixel_means(x)) / _pixel_deviations(x)


@operation()
def standardise_gradient(x: Tensor, dy: Tensor) -> Tensor:
    """Each x moves its own y, and through the mean and the variance every y of its pixel."""
    check_alike("standardise_gradient", [x, dy], [])
    y = standardise(x)
    return (dy - _pixel_means(dy) - y * _pixel_means(dy * y)) / _pixel_deviations(x)
