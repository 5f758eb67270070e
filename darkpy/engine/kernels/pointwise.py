"""Kernels that treat each element alone, or sum over a channel: activations, batchnorm, dropout.

All take views of (images, rows, columns, channels), with whole vectors of channels, and `affine`,
whose first rows are a scale and a shift for each channel. They are bound by memory, so each does
all that it can in one pass, and in address order, which lets the CPU fetch ahead.
"""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.moves import merge_axes
from darkpy.engine.kernels.normalisation import MEAN, SCALE, SHIFT
from darkpy.engine.kernels.quantise import kept_slope, with_slope
from darkpy.engine.runtime.jit import inline, kernel, vector_kernel
from darkpy.engine.runtime.memory import Floats, scratch
from darkpy.engine.runtime.simd import ZERO, Int, Vec, View, fma, loop, loop_in_groups
from darkpy.engine.runtime.target import LANES

Place = tuple[Int, Int, Int, Int]


def sweep(view: View, together: int = 2) -> Iterator[tuple[Int, list[Place]]]:
    """Emit loops over a view: a vector of channels, and its places in a few neighbouring pixels,
    which share the channel's constants and sums."""
    images, rows, columns, channels = view.shape
    for n in loop(images):
        for y in loop(rows):
            for x, count in loop_in_groups(columns, (together, 1)):
                for c in loop(channels, step=LANES):
                    yield c, [(n, y, x + i, c) for i in range(count)]


def _normalise(affine: View | None, c: Int, values: list[Vec]) -> list[Vec]:
    if affine is None:
        return values
    scale, shift = affine[SCALE, c], affine[SHIFT, c]
    return [fma(value, scale, shift) for value in values]


def _add_to(sums: View, c: Int, *rows: list[Vec]) -> None:
    for row, values in enumerate(rows):
        sums[row, c] = sums[row, c] + reduce(add, values)


def _clear(partial: View) -> None:
    for c in loop(partial.shape[1], step=LANES):
        partial[0, c] = partial[1, c] = ZERO


@vector_kernel
def _activate(z: View, affine: View | None, other: View | None, y: View, *, name: str) -> None:
    """The kernel of `activate`. The activation is a constant, so its formula is compiled in."""
    for c, places in sweep(y):
        for at, value in zip(places, _normalise(affine, c, [z[at] for at in places])):
            value = ACTIVATIONS[name].value(value)
            y[at] = value + other[at] if other else value


def activate(
    z: Floats, affine: Floats | None, name: str, y: Floats, other: Floats | None = None
) -> None:
    """y = activation(z * scale + shift) (+ other)."""
    z, other, y = merge_axes(z, other, y)
    _activate(z, affine, other, y, name=name)


@vector_kernel
def _activate_and_keep(z: View, affine: View, kept: View, *, name: str) -> None:
    """The kernel of `activate_and_keep`. Value and slope share most of their steps."""
    for c, places in sweep(z):
        for at, value in zip(places, _normalise(affine, c, [z[at] for at in places])):
            z[at] = y = ACTIVATIONS[name].value(value)
            kept[at] = with_slope(y, y.like(ACTIVATIONS[name].slope(value)))


def activate_and_keep(z: Floats, affine: Floats, name: str, kept: Floats) -> None:
    """`activate` in place. Each value and its slope go into `kept`, in 16 bits each."""
    z, kept = merge_axes(z, kept)
    _activate_and_keep(z, affine, kept, name=name)


@vector_kernel
def _activate_backward(
    dy: View, other: View | None, z: View, affine: View | None, g: View | None, sums: View | None,
    partial: View, *, name: str | None,
) -> None:  # fmt: skip
    """The kernel. One strip is summed in float32, in `partial`, and then added to `sums`."""
    slope = ACTIVATIONS[name].slope if name else kept_slope
    _clear(partial)
    for c, places in sweep(z):
        zs = [z[at] for at in places]
        gs = [
            (dy[at] + other[at] if other else dy[at]) * slope(value)
            for at, value in zip(places, _normalise(affine, c, zs))
        ]
        if sums:
            mean = affine[MEAN, c] if affine else ZERO
            _add_to(partial, c, gs, [one * (value - mean) for one, value in zip(gs, zs)])
        if g:
            for at, value in zip(places, gs):
                g[at] = value
    if sums:
        for c in loop(z.shape[3], step=LANES):
            _add_to(sums, c, [partial[0, c].to_float64()], [partial[1, c].to_float64()])


def activate_backward(
    dy: Floats, other: Floats | None, z: Floats, affine: Floats | None, name: str | None,
    g: Floats | None, sums: Any,
) -> None:  # fmt: skip
    """Backward through `activate`: g = (dy + other) * slope(z * scale + shift).

    Adds the sums of g and of g * (z - mean) to `sums`, (2, channels) in float64; they become the
    gradients of bias and scale. The mean is affine's third row. Without a name, z is what
    `activate_and_keep` has kept.
    """
    dy, other, z, g = merge_axes(dy, other, z, g)
    _activate_backward(dy, other, z, affine, g, sums, scratch("sums", 2, z.shape[3]), name=name)


@vector_kernel
def _add_moments(z: View, sums: View, partial: View) -> None:
    """The kernel of `add_moments`. It runs on a strip that is still in cache."""
    # Measured from the first pixel, float32 squares lose nothing to a large mean.
    _clear(partial)
    for c, places in sweep(z, together=8):
        pivot = z[0, 0, 0, c]
        differences = [z[at] - pivot for at in places]
        squares = [reduce(lambda s, d: fma(d, d, s), differences[half::2], ZERO) for half in (0, 1)]
        _add_to(partial, c, differences, squares)
    count = (z.shape[0] * z.shape[1] * z.shape[2]).spread().to_float64()
    for c in loop(z.shape[3], step=LANES):
        pivot, offset, square = (
            v.to_float64() for v in (z[0, 0, 0, c], partial[0, c], partial[1, c])
        )
        total = fma(pivot, count, offset)
        _add_to(sums, c, [total], [fma(pivot, total + offset, square)])


def add_moments(z: Floats, sums: np.ndarray) -> None:
    """Add each channel's sum of z and of z * z to `sums`, (2, channels) in float64."""
    _add_moments(*merge_axes(z), sums, scratch("sums", 2, z.shape[3]))


@vector_kernel
def _mix(g: View, z: View, factors: View, dz: View) -> None:
    """The kernel of `mix`: two multiply-adds for each element."""
    for c, places in sweep(dz):
        of_g, of_z, constant = (factors[row, c] for row in range(3))
        for at in places:
            dz[at] = fma(g[at], of_g, fma(z[at], of_z, constant))


def mix(g: Floats, z: Floats, factors: Floats, dz: Floats) -> None:
    """dz = factors[0] * g + factors[1] * z + factors[2], which is batchnorm's backward step."""
    g, z, dz = merge_axes(g, z, dz)
    _mix(g, z, factors, dz)


@vector_kernel
def _multiply(a: View, b: View, out: View) -> None:
    """The kernel of `multiply_elements`. A stride of 0 broadcasts at no cost."""
    for _, places in sweep(out):
        for at in places:
            out[at] = a[at] * b[at]


def multiply_elements(a: Floats, b: Floats, out: Floats) -> None:
    """out = a * b, where a and b are broadcast along the first three axes."""
    _multiply(*merge_axes(np.broadcast_to(a, out.shape), np.broadcast_to(b, out.shape), out))


@vector_kernel
def add_over_pixels(x: View, totals: View) -> None:
    """totals[n, 0, 0] += the sum of x[n] over its rows and columns."""
    for c, places in sweep(x, together=4):
        place = (places[0][0], 0, 0, c)
        totals[place] = reduce(add, [x[at] for at in places]) + totals[place]


@inline
def _hash(key: np.int64, position: int) -> np.uint32:
    """32 well-mixed bits: two rounds of xor-shift and multiply, on half of the key each."""
    x = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1) + np.uint32(key))
    x = np.uint32(
        np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B) + np.uint32(key >> 32)
    )
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(x ^ (x >> np.uint32(16)))


@kernel
def draw_mask(
    seed: np.ndarray, first: int, channels: int, probability: float, mask: Floats
) -> None:
    """Fill dropout's `mask` with 0, with that probability, or else with 1 / (1 - probability).

    A draw is a hash of the seed and the position, so it depends on no earlier step or thread.
    seed is (the step's key, the layer's number). mask is (pixels, channels and their padding), and
    starts at pixel number `first` of the batch.
    """
    key = (np.int64(_hash(seed[0], 2 * seed[1])) << 32) | np.int64(_hash(seed[0], 2 * seed[1] + 1))
    threshold, kept = np.uint32(probability * 2**32), np.float32(1 / (1 - probability))
    for pixel in range(len(mask)):
        start = (first + pixel) * channels
        for c in range(mask.shape[1]):
            mask[pixel, c] = kept if _hash(key, start + c) >= threshold else np.float32(0)
