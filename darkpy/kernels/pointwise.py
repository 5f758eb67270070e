"""Kernels that treat each element alone, or sum over a channel: activations and batchnorm.

All take views of (images, rows, columns, channels), with whole vectors of channels, and `affine`,
whose two rows are a scale and a shift for each channel. They are bound by memory, so each does
all that it can in one pass.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from darkpy.kernels.activations import ACTIVATIONS
from darkpy.kernels.jit import vector_kernel
from darkpy.kernels.memory import Floats
from darkpy.kernels.moves import merge_axes
from darkpy.kernels.simd import ZERO, Int, Variable, Vec, View, at_least, at_most, fma, loop
from darkpy.kernels.target import LANES

Place = tuple[Int, Int, Int, Int]


class Run:
    """One vector of channels in a few neighbouring pixels. Iterating emits the loop over them."""

    def __init__(self, n: Int, y: Int, first: Int, count: Int, channel: Int) -> None:
        self.start: Place = (n, y, first, channel)
        self.count, self.channel = count, channel

    def __iter__(self) -> Iterator[Place]:
        n, y, first, channel = self.start
        for x in loop(first + self.count, first):
            yield n, y, x, channel


def sweep(view: View) -> Iterator[Run]:
    """Emit loops over a view. Runs are long enough to keep a channel's constants in registers,
    and short enough that memory is still read nearly in order."""
    images, rows, columns, channels = view.shape
    length = at_most(at_least(1024 // channels, 8), 64)
    for n in loop(images):
        for y in loop(rows):
            for first in loop(columns, step=length):
                for channel in loop(channels, step=LANES):
                    yield Run(n, y, first, at_most(columns - first, length), channel)


def _add_to(sums: View, row: int, channel: Int, value: Vec) -> None:
    sums[row, channel] = sums[row, channel] + value


def _affine_map(affine: View | None, channel: Int) -> Callable[[Vec], Vec]:
    if affine is None:
        return lambda z: z
    scale, shift = affine[0, channel], affine[1, channel]
    return lambda z: fma(z, scale, shift)


@vector_kernel
def _activate(z: View, affine: View | None, other: View | None, y: View, *, name: str) -> None:
    for run in sweep(y):
        normalise = _affine_map(affine, run.channel)
        for at in run:
            value = ACTIVATIONS[name].value(normalise(z[at]))
            y[at] = value + other[at] if other else value


def activate(
    z: Floats, affine: Floats | None, name: str, y: Floats, other: Floats | None = None
) -> None:
    """y = activation(z * scale + shift) (+ other)."""
    z, other, y = merge_axes(z, other, y)
    _activate(z, affine, other, y, name=name)


@vector_kernel
def _gate(
    dy: View,
    other: View | None,
    z: View,
    affine: View | None,
    g: View | None,
    sums: View | None,
    *,
    name: str,
) -> None:
    for run in sweep(z):
        normalise = _affine_map(affine, run.channel)
        mean = affine[2, run.channel] if affine else ZERO
        total, moment = Variable(ZERO), Variable(ZERO)
        for at in run:
            value, before = dy[at] + other[at] if other else dy[at], z[at]
            value = value * ACTIVATIONS[name].slope(normalise(before))
            moment.value += value * (before - mean)
            total.value += value
            if g:
                g[at] = value
        if sums:
            _add_to(sums, 0, run.channel, total.value.to_float64())
            _add_to(sums, 1, run.channel, moment.value.to_float64())


def gate(
    dy: Floats,
    other: Floats | None,
    z: Floats,
    affine: Floats | None,
    name: str,
    g: Floats | None,
    sums: Any,
) -> None:
    """Backward through `activate`: g = (dy + other) * slope(z * scale + shift).

    Adds the sums of g and of g * (z - mean) to `sums`, (2, channels) in float64; they become the
    gradients of bias and scale. The mean is affine's third row.
    """
    dy, other, z, g = merge_axes(dy, other, z, g)
    _gate(dy, other, z, affine, g, sums, name=name)


@vector_kernel
def _add_moments(z: View, sums: View) -> None:
    for run in sweep(z):
        pivot = z[run.start]  # measured from it, the squares lose nothing to a large mean
        total, squares = Variable(ZERO), Variable(ZERO)
        for at in run:
            difference = z[at] - pivot
            total.value += difference
            squares.value += difference * difference
        base, offset = pivot.to_float64(), total.value.to_float64()
        whole = fma(base, run.count.spread().to_float64(), offset)
        _add_to(sums, 0, run.channel, whole)
        _add_to(sums, 1, run.channel, fma(base, whole + offset, squares.value.to_float64()))


def add_moments(z: Floats, sums: np.ndarray) -> None:
    """Add each channel's sum of z and of z * z to `sums`, (2, channels) in float64."""
    _add_moments(*merge_axes(z), sums)


@vector_kernel
def _mix(g: View, z: View, factors: View, dz: View) -> None:
    for run in sweep(dz):
        of_g, of_z, constant = (factors[row, run.channel] for row in range(3))
        for at in run:
            dz[at] = fma(g[at], of_g, fma(z[at], of_z, constant))


def mix(g: Floats, z: Floats, factors: Floats, dz: Floats) -> None:
    """dz = factors[0] * g + factors[1] * z + factors[2], which is batchnorm's backward step."""
    g, z, dz = merge_axes(g, z, dz)
    _mix(g, z, factors, dz)


@vector_kernel
def _multiply(a: View, b: View, out: View) -> None:
    for run in sweep(out):
        for at in run:
            out[at] = a[at] * b[at]


def multiply_elements(a: Floats, b: Floats, out: Floats) -> None:
    """out = a * b, where a and b are broadcast along the first three axes."""
    _multiply(*merge_axes(np.broadcast_to(a, out.shape), np.broadcast_to(b, out.shape), out))


@vector_kernel
def add_over_pixels(x: View, factor: Vec, totals: View) -> None:
    """totals[n, 0, 0] += factor * the sum of x[n] over its rows and columns."""
    for run in sweep(x):
        total = Variable(ZERO)
        for at in run:
            total.value += x[at]
        place = (run.start[0], 0, 0, run.channel)
        totals[place] = fma(total.value, factor, totals[place])
