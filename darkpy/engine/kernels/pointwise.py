"""Kernels that treat each element alone, or sum over a channel or a pixel.

All take views of (images, rows, columns, channels), with whole vectors of channels, and `affine`,
whose first rows are a scale and a shift for each channel. They are bound by memory, so each does
all that it can in one pass, and in address order, which lets the CPU fetch ahead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from operator import add

import numpy as np

from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.moves import pixel_kernel
from darkpy.engine.kernels.normalisation import MEAN, SCALE, SHIFT
from darkpy.engine.kernels.quantise import kept_slope, with_slope
from darkpy.engine.runtime import simd
from darkpy.engine.runtime.jit import inline, kernel, vector_kernel
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, fma, loop
from darkpy.engine.runtime.target import LANES

LAYER_EPSILON = 1e-6
Place = tuple[Int, Int, Int, Int]


def sweep(view: View, together: int = 2) -> Iterator[tuple[Int, list[Place]]]:
    """Emit loops over a view: a vector of channels, and its places in a few neighbouring pixels,
    which share the channel's constants and sums."""
    images, rows, columns, channels = view.shape
    for n in loop(images):
        for y in loop(rows):
            for x, count in simd.loop_in_groups(columns, (together, 1)):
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


@contextmanager
def _summing(partial: View, sums: View | None) -> Iterator[None]:
    """A strip is summed in float32, in `partial`, and that is then added to `sums`."""
    for c in loop(partial.shape[1], step=LANES):
        partial[0, c] = partial[1, c] = ZERO
    yield
    if sums:
        for c in loop(partial.shape[1], step=LANES):
            _add_to(sums, c, [partial[0, c].to_float64()], [partial[1, c].to_float64()])


@pixel_kernel
def activate(z: View, affine: View | None, name: str, y: View, other: View | None = None) -> None:
    """y = activation(z * scale + shift) (+ other)."""
    for c, places in sweep(y):
        for at, value in zip(places, _normalise(affine, c, [z[at] for at in places])):
            value = ACTIVATIONS[name].value(value)
            y[at] = value + other[at] if other else value


@pixel_kernel
def activate_and_keep(z: View, affine: View, name: str, kept: View) -> None:
    """`activate` in place. Each value and its slope go into `kept`, in 16 bits each."""
    for c, places in sweep(z):
        for at, value in zip(places, _normalise(affine, c, [z[at] for at in places])):
            z[at] = y = ACTIVATIONS[name].value(value)
            kept[at] = with_slope(y, y.like(ACTIVATIONS[name].slope(value)))


@pixel_kernel
def activate_backward(
    dy: View, other: View | None, z: View, affine: View | None, name: str | None, g: View | None,
    sums: View | None = None, partial: View | None = None,
) -> None:  # fmt: skip
    """Backward through `activate`: g = (dy + other) * slope(z * scale + shift).

    Adds the sums of g and of g * (z - mean) to `sums`, (2, channels) in float64; they become the
    gradients of bias and scale. The mean is affine's third row. Without a name, z is what
    `activate_and_keep` has kept.
    """
    slope = ACTIVATIONS[name].slope if name else kept_slope
    with _summing(partial, sums) if partial else nullcontext():
        for c, places in sweep(z):
            zs = [z[at] for at in places]
            gs = [
                (dy[at] + other[at] if other else dy[at]) * slope(value)
                for at, value in zip(places, _normalise(affine, c, zs))
            ]
            if partial:
                mean = affine[MEAN, c] if affine else ZERO
                _add_to(partial, c, gs, [one * (value - mean) for one, value in zip(gs, zs)])
            if g:
                for at, value in zip(places, gs):
                    g[at] = value


@pixel_kernel
def add_moments(z: View, sums: View, partial: View) -> None:
    """Add each channel's sum of z and of z * z to `sums`, (2, channels) in float64."""
    # Measured from the first pixel, float32 squares lose nothing to a large mean.
    with _summing(partial, None):
        for c, places in sweep(z, together=8):
            pivot = z[0, 0, 0, c]
            offsets = [z[at] - pivot for at in places]
            squares = [reduce(lambda s, d: fma(d, d, s), offsets[half::2], ZERO) for half in (0, 1)]
            _add_to(partial, c, offsets, squares)
    count = (z.shape[0] * z.shape[1] * z.shape[2]).spread().to_float64()
    for c in loop(z.shape[3], step=LANES):
        pivot, offset, square = (
            v.to_float64() for v in (z[0, 0, 0, c], partial[0, c], partial[1, c])
        )
        total = fma(pivot, count, offset)
        _add_to(sums, c, [total], [fma(pivot, total + offset, square)])


@pixel_kernel
def mix(g: View, z: View, factors: View, dz: View) -> None:
    """dz = factors[0] * g + factors[1] * z + factors[2], which is batchnorm's backward step."""
    for c, places in sweep(dz):
        of_g, of_z, constant = (factors[row, c] for row in range(3))
        for at in places:
            dz[at] = fma(g[at], of_g, fma(z[at], of_z, constant))


@pixel_kernel
def multiply(a: View, b: View, out: View) -> None:
    for _, places in sweep(out):
        for at in places:
            out[at] = a[at] * b[at]


@vector_kernel
def add_over_pixels(x: View, totals: View) -> None:
    """totals[n, 0, 0] += the sum of x[n] over its rows and columns."""
    for c, places in sweep(x, together=4):
        place = (places[0][0], 0, 0, c)
        totals[place] = reduce(add, [x[at] for at in places]) + totals[place]


# Layer normalisation's sums run along the channels of one pixel, and so across lanes. `real` is 1
# for a channel and 0 for the padding, which must stay out of them. `share` is 1 / their length.


def _pixel_groups(*views: View) -> Iterator[list[list[View]]]:
    """A few pixels of each view. They take turns, as each step on one waits for the one before."""
    images, rows, columns, _ = views[0].shape
    for n in loop(images):
        for y in loop(rows):
            for x, count in simd.loop_in_groups(columns, (4, 1)):
                yield [[view.at(n, y, x + i) for i in range(count)] for view in views]


def _means(real: View, share: Vec, count: int, term: Callable[[int, Int], Vec]) -> Vec:
    """In lane i, the mean of term(i, channel), for each of `count` pixels."""
    totals = [Variable(ZERO) for _ in range(count)]
    for c in loop(real.shape[0], step=LANES):
        for i, total in enumerate(totals):
            total.value = fma(term(i, c), real[c], total.value)
    return simd.add_lanes(*(total.value for total in totals)) * share


def _standardised(x: list[View], real: View, share: Vec) -> tuple[Callable[[int, Int], Vec], Vec]:
    """A function that gives y for a pixel and a channel; and in lane i, 1 / pixel i's deviation."""
    means = _means(real, share, len(x), lambda i, c: x[i][c])
    variances = _means(real, share, len(x), lambda i, c: (d := x[i][c] - means.lane(i)) * d)
    inverses = 1 / (variances + LAYER_EPSILON).apply("sqrt")
    return lambda i, c: (x[i][c] - means.lane(i)) * inverses.lane(i), inverses


@pixel_kernel
def standardise(x: View, out: View, affine: View | None, real: View, share: Vec) -> None:
    """out = y * scale + shift, where y = (x - mean) / deviation."""
    for xs, outs in _pixel_groups(x, out):
        y, _ = _standardised(xs, real, share)
        for c in loop(real.shape[0], step=LANES):
            scale, shift = (affine[SCALE, c], affine[SHIFT, c]) if affine else (real[c], ZERO)
            for i, target in enumerate(outs):
                target[c] = fma(y(i, c), scale, shift)


@pixel_kernel
def standardise_backward(
    x: View, dy: View, dx: View, affine: View | None, real: View, share: Vec, sums: View,
    partial: View,
) -> None:  # fmt: skip
    """dx = (g - mean(g) - y * mean(g * y)) / deviation, where g = dy * scale.

    Each channel's sums of dy and of dy * y are added to `sums`, (2, channels) in float64.
    """

    def write_group(xs: list[View], dys: list[View], dxs: list[View]) -> None:
        y, inverses = _standardised(xs, real, share)

        def g(i: int, c: Int) -> Vec:
            return dys[i][c] * affine[SCALE, c] if affine else dys[i][c]

        of_mean = _means(real, share, len(xs), g)
        of_variance = _means(real, share, len(xs), lambda i, c: g(i, c) * y(i, c))
        for c in loop(real.shape[0], step=LANES):
            of_biases, of_scales = partial[0, c], partial[1, c]
            for i, target in enumerate(dxs):
                of_biases, of_scales = of_biases + dys[i][c], fma(dys[i][c], y(i, c), of_scales)
                through_moments = fma(y(i, c), of_variance.lane(i), of_mean.lane(i))
                target[c] = (g(i, c) - through_moments) * inverses.lane(i) * real[c]
            partial[0, c], partial[1, c] = of_biases, of_scales

    with _summing(partial, sums):
        for group in _pixel_groups(x, dy, dx):
            write_group(*group)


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
