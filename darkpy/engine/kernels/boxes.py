"""Decoding a detector's scores, with one exponential for each.

A vector holds scores of all kinds, so all go through one formula, with factors for each channel:

    y = (SQUARE * p + LINEAR) * p + POWER * e^x + CONSTANT + COLUMN * column + ROW * row
"""

from typing import Any

import numpy as np

from darkpy.engine.kernels.activations import exp
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import Int, View, fma, loop
from darkpy.engine.runtime.target import LANES

SQUARE, LINEAR, POWER, CONSTANT, COLUMN, ROW = range(6)


def decoding_factors(slots: Any, shape: tuple[int, ...]) -> np.ndarray:
    """(6, channels), for maps of this shape and the Slots of darkpy.ops."""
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
