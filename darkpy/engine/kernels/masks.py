"""The softmax and loss of each pixel.

A pixel's few classes would fill only a part of a vector, and summing across a vector is slow. So a
strip of scores is first transposed into planes, (images, classes, pixels), where a vector holds one
class of neighbouring pixels. Masks are (images, pixels), and `lanes` holds 0, 1, 2...
"""

from darkpy.engine.kernels.activations import exp
from darkpy.engine.runtime import simd
from darkpy.engine.runtime.jit import kernel, vector_kernel
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, at_least, fma, loop, where
from darkpy.engine.runtime.target import LANES


def _log(x: Vec) -> Vec:
    """For x from 1 to 65,536. Its 16th root is near enough to 1 for the series of 2 artanh z."""
    for _ in range(4):
        x = x.apply("sqrt")
    z, series = (x - 1) / (x + 1), ZERO
    for term in (11, 9, 7, 5, 3, 1):
        series = fma(series, z * z, 1 / term)
    return 32 * z * series


def _classes_at(masks: View, lanes: View, n: Int, i: Int) -> Vec:
    """Lanes beyond the last pixel are not counted."""
    return where(lanes[0] < (masks.shape[1] - i).spread(), masks[n, i], -1)


@vector_kernel
def softmax(planes: View, masks: View | None, lanes: View, losses: View | None) -> None:
    """Scores become probabilities. With masks they become 0 where a pixel is not counted, and
    `losses`, (images, pixels), gets -ln p of each pixel's true class."""
    images, classes, pixels = planes.shape
    for n in loop(images):
        for i in loop(pixels, step=LANES):
            truth = _classes_at(masks, lanes, n, i) if masks else ZERO
            largest, true_score, total = Variable(planes[n, 0, i]), Variable(ZERO), Variable(ZERO)
            for c in loop(classes):
                score = planes[n, c, i]
                largest.value = at_least(score, largest.value)
                true_score.value = where(truth.equals(c.spread()), score, true_score.value)
            for c in loop(classes):
                planes[n, c, i] = power = exp(planes[n, c, i] - largest.value)
                total.value += power
            factor = 1 / total.value
            for c in loop(classes):
                planes[n, c, i] = where(truth < 0, 0, planes[n, c, i] * factor)
            if losses:
                losses[n, i] = _log(total.value) + (largest.value - true_score.value)


@vector_kernel
def add_sums(p: View, masks: View, lanes: View, losses: View, sums: View) -> None:
    """Add to the rows of `class_sums`, which are float64 here: (4, classes)."""
    images, classes, pixels = p.shape
    for n in loop(images):
        for c in loop(classes):
            totals = [Variable(ZERO) for _ in range(4)]
            for i in loop(pixels, step=LANES):
                is_true, share = _classes_at(masks, lanes, n, i).equals(c.spread()), p[n, c, i]
                loss, overlap, count = (where(is_true, x, 0) for x in (losses[n, i], share, 1))
                for total, term in zip(totals, (loss, overlap, share, count)):
                    total.value += term
            for row, total in enumerate(totals):
                added = simd.add_lanes(total.value.to_float64())
                sums.at(row).store_one(c, sums.spread(row, c) + added)


@kernel
def loss_and_slopes(
    sums: Floats, dice: float, weight: float, losses: Floats, slopes: Floats
) -> None:
    """`slopes` has rows for the loss's slope by any p of a class; what a true p adds to that; and
    the factor on cross-entropy's p - t."""
    classes, entropy, counted, overlap = sums.shape[1], 0.0, 0.0, 0.0
    for c in range(classes):
        entropy, counted = entropy + sums[0, c], counted + sums[3, c]
    for c in range(classes):
        above, below = 2.0 * sums[1, c] + 1, 1.0 + sums[2, c] + sums[3, c]
        overlap += above / below / classes
        slopes[0, c] = weight * dice / classes * above / below**2
        slopes[1, c] = weight * dice / classes * -2 / below
        slopes[2, c] = weight / max(counted, 1.0)
    losses[:] = entropy / max(counted, 1.0) + dice * (1 - overlap)


@vector_kernel
def gradient(planes: View, masks: View, slopes: View) -> None:
    """Probabilities become the gradient by the scores, and the planes of padding 0."""
    (images, channels, pixels), classes = planes.shape, slopes.shape[1]
    for n in loop(images):
        for i in loop(pixels, step=LANES):
            truth, mean = masks[n, i], Variable(ZERO)
            for c in loop(classes):
                dp = slopes.spread(0, c) + where(truth.equals(c.spread()), slopes.spread(1, c), 0)
                mean.value = fma(planes[n, c, i], dp, mean.value)
            for c in loop(classes):
                p, t = planes[n, c, i], where(truth.equals(c.spread()), 1, 0)
                dp = fma(t, slopes.spread(1, c), slopes.spread(0, c))
                planes[n, c, i] = fma(p, dp - mean.value, slopes.spread(2, c) * (p - t))
            for c in loop(channels, classes):
                planes[n, c, i] = ZERO
