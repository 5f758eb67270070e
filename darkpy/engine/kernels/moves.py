"""Kernels that only move numbers: copy, clear, transpose, blend, gather and scatter."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darkpy.engine.runtime.jit import kernel, vector_kernel
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.simd import ZERO, Int, Vec, View, fma, loop, when, where
from darkpy.engine.runtime.target import LANES


def merge_axes(*views: Any, axes: int = 3) -> tuple[Any, ...]:
    """The same 4-D views, with as much as possible moved into the last of their first `axes`.

    Fewer, longer loops cost less. A None among the views stays None.
    """
    real = [view for view in views if view is not None]
    lengths, inner = list(real[0].shape), axes - 1
    steps = [view.strides[inner] for view in real]
    for outer in reversed(range(inner)):
        strides = [view.strides[outer] for view in real]
        if lengths[inner] == 1 and axes < 4:  # the fourth axis has to stay contiguous
            steps = strides
        elif lengths[outer] > 1 and strides != [step * lengths[inner] for step in steps]:
            break
        lengths[inner], lengths[outer] = lengths[inner] * lengths[outer], 1
    return tuple(None if view is None else view.reshape(lengths, copy=False) for view in views)


def pixel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A vector kernel to which all pixels are alike, so that the axes of its maps may be merged."""
    compiled = vector_kernel(function)

    def record(*args: Any) -> None:
        maps = [x if isinstance(x, np.ndarray) and x.ndim == 4 else None for x in args]
        compiled(*(x if merged is None else merged for x, merged in zip(args, merge_axes(*maps))))

    return record


def windows(maps: Floats, size: tuple[int, int], stride: tuple[int, int]) -> Floats:
    """(n, H, W, C) seen as (n, windows down, windows across, *size, C), with nothing copied."""
    (images, height, width, channels), (image, row, column, channel) = maps.shape, maps.strides
    counts = (height - size[0]) // stride[0] + 1, (width - size[1]) // stride[1] + 1
    steps = image, row * stride[0], column * stride[1], row, column, channel
    return as_strided(maps, (images, *counts, *size, channels), steps)


@vector_kernel
def _copy(source: View | None, target: View, *, add: bool) -> None:
    """target (a, b, c, length) = source, or 0; or += source. Whole vectors, then the ragged end."""
    images, rows, columns, length = target.shape
    whole = length // LANES * LANES
    for n in loop(images):
        for y in loop(rows):
            for x in loop(columns):
                out = target.at(n, y, x)
                for i in loop(whole, step=LANES):
                    value = source[n, y, x, i] if source else ZERO
                    out[i] = out[i] + value if add else value
                done = whole
                if not add:  # a last vector that overlaps the others does for the ragged end
                    with when((whole > 0) & (whole < length)):
                        out[length - LANES] = source[n, y, x, length - LANES] if source else ZERO
                    done = where(whole > 0, length, 0)
                for i in loop(length, done):
                    value = source.spread(n, y, x, i) if source else ZERO
                    out.store_one(i, out.spread(i) + value if add else value)


def copy(source: Floats | None, target: Floats, add: bool = False) -> None:
    """target = source, or target += source. Both have up to four axes; the last is contiguous."""
    if target.size:
        views = [None if v is None else v[(None,) * (4 - v.ndim)] for v in (source, target)]
        _copy(*merge_axes(*views, axes=4), add=add)


def clear(target: Floats) -> None:
    copy(None, target)


@vector_kernel
def clear_border(maps: View, top: Int, bottom: Int, left: Int, right: Int) -> None:
    """Zero (images, H, W, C) outside rows top:bottom and columns left:right.

    Stores are whole vectors, and may run on into the next pixel: fill the inside afterwards.
    """
    images, rows, columns, channels = maps.shape

    def zero(n: Int, ys: tuple[Any, Any], xs: tuple[Any, Any]) -> None:
        for y in loop(ys[1], ys[0]):
            for x in loop(xs[1], xs[0]):
                for c in loop(channels, step=LANES):
                    maps[n, y, x, c] = ZERO

    for n in loop(images):
        zero(n, (0, top), (0, columns))
        zero(n, (top, bottom), (0, left))
        zero(n, (top, bottom), (right, columns))
        zero(n, (bottom, rows), (0, columns))


def _turned(rows: list[Vec]) -> list[Vec]:
    """The transpose of LANES x LANES floats, in registers: swap ever larger corner blocks."""
    size = 1
    while size < LANES:
        upper = [j - size + LANES if j & size else j for j in range(LANES)]
        lower = [j + LANES if j & size else j + size for j in range(LANES)]
        for i in range(LANES):
            if not i & size:
                a, b = rows[i], rows[i + size]
                rows[i], rows[i + size] = a.shuffle(b, upper), a.shuffle(b, lower)
        size *= 2
    return rows


@vector_kernel
def transpose(source: View, target: View) -> None:
    """target[a, b, j, i] = source[a, b, i, j]. Squares turn in registers: all access is by row."""
    m, n = source.shape[2:]
    whole_m, whole_n = m // LANES * LANES, n // LANES * LANES
    for a in loop(source.shape[0]):
        for b in loop(source.shape[1]):
            old, new = source.at(a, b), target.at(a, b)
            for i in loop(whole_m, step=LANES):
                for j in loop(whole_n, step=LANES):
                    for k, row in enumerate(_turned([old[i + k, j] for k in range(LANES)])):
                        new[j + k, i] = row
            for rows, columns in (((m, whole_m), (n, 0)), ((whole_m, 0), (n, whole_n))):  # edges
                for i in loop(*rows):
                    for j in loop(*columns):
                        new.at(j).store_one(i, old.spread(i, j))


@vector_kernel
def blend(x: View, taken: View, weights: View, y: View, *, taps: int) -> None:
    """y[n, i] = the sum over t of weights[i, t] * x[n, taken[i, t]], for maps x and y."""
    images, rows, columns, channels = y.shape
    for n in loop(images):
        for i in loop(rows):
            terms = [(x.at(n, taken.integer(i, t)), weights.spread(i, t)) for t in range(taps)]
            for j in loop(columns):
                for c in loop(channels, step=LANES):
                    total = ZERO
                    for row, weight in terms:
                        total = fma(row[j, c], weight, total)
                    y[n, i, j, c] = total


@kernel
def gather(source: Floats, positions: np.ndarray, target: Floats) -> None:
    """target[i] = source[positions[i]], or 0 where the position is negative. All are flat."""
    for i in range(len(target)):
        target[i] = source[positions[i]] if positions[i] >= 0 else 0


@kernel
def scatter(source: Floats, positions: np.ndarray, target: Floats) -> None:
    """The reverse of gather: target[positions[i]] = source[i]."""
    for i in range(len(source)):
        if positions[i] >= 0:
            target[positions[i]] = source[i]
