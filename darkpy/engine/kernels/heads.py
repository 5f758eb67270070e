"""What becomes of a net's scores: softmax and its loss, or a detector's boxes.

Softmax's arrays are (images, groups, classes in a group), but for `losses`. They are tiny beside
the maps, so plain loops will do.

Decoding boxes takes one exponential for each score.
A vector holds scores of all kinds, so all go through one formula, with factors for each channel:

    y = (SQUARE * p + LINEAR) * p + POWER * e^x + CONSTANT + COLUMN * column + ROW * row
"""

from typing import Any

import numpy as np

from darkpy.engine.kernels.activations import exp
from darkpy.engine.runtime.jit import inline, kernel, vector_kernel
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.simd import Int, View, fma, loop
from darkpy.engine.runtime.target import LANES


@inline
def _log_sum(x: Floats) -> float:
    """ln(sum of e^x). The largest x is taken out first, so nothing overflows."""
    largest = x[0]
    for value in x:
        largest = max(largest, value)
    total = 0.0
    for value in x:
        total += np.exp(value - largest)
    return largest + np.log(total)


@kernel
def softmax(x: Floats, p: Floats) -> None:
    for n, group in np.ndindex(x.shape[:2]):
        log_sum = _log_sum(x[n, group])
        for i in range(x.shape[2]):
            p[n, group, i] = np.exp(np.float32(x[n, group, i] - log_sum))


@kernel
def cross_entropy(x: Floats, targets: Floats, losses: Floats) -> None:
    for n in range(len(x)):
        loss = 0.0
        for group in range(x.shape[1]):
            log_sum = _log_sum(x[n, group])
            for i in range(x.shape[2]):
                loss -= targets[n, group, i] * (x[n, group, i] - log_sum)
        losses[n] = loss


@kernel
def cross_entropy_gradient(p: Floats, targets: Floats, dx: Floats) -> None:
    for n, group in np.ndindex(p.shape[:2]):
        total = 0.0
        for target in targets[n, group]:
            total += target
        for i in range(p.shape[2]):
            dx[n, group, i] = total * p[n, group, i] - targets[n, group, i]


SQUARE, LINEAR, POWER, CONSTANT, COLUMN, ROW = range(6)


def decoding_factors(slots: Any, shape: tuple[int, ...]) -> np.ndarray:
    """(6, channels), for maps of this shape and a Decoding of darkpy.ops."""
    _, rows, columns, channels = shape
    factors = np.zeros((6, len(slots.anchors), channels // len(slots.anchors)))
    cell = np.array([1 / columns, 1 / rows])
    factors[LINEAR, :, :2], factors[LINEAR, :, 4:] = slots.scale_x_y * cell, 1
    factors[CONSTANT, :, :2] = (1 - slots.scale_x_y) / 2 * cell
    factors[COLUMN, :, 0], factors[ROW, :, 1] = cell
    if slots.is_squared:
        factors[SQUARE, :, 2:4] = 4 * slots.anchors
    else:
        factors[POWER, :, 2:4] = slots.anchors
    return factors.reshape(6, channels)


@vector_kernel
def decode(x: View, factors: View, first_row: Int, y: View, *, is_activated: bool) -> None:
    """x and y are strips of (images, rows, columns, channels), from `first_row` of the maps on."""
    images, rows, columns, channels = y.shape
    for n in loop(images):
        for row in loop(rows):
            for column in loop(columns):
                for c in loop(channels, step=LANES):
                    p = x[n, row, column, c]
                    rest = fma(factors[ROW, c], (first_row + row).spread(), factors[CONSTANT, c])
                    rest = fma(factors[COLUMN, c], column.spread(), rest)
                    if not is_activated:
                        power = exp(p)
                        p, rest = power / (1 + power), fma(factors[POWER, c], power, rest)
                    slope = fma(factors[SQUARE, c], p, factors[LINEAR, c])
                    y[n, row, column, c] = fma(slope, p, rest)
