"""Pillow's resizing of an RGB picture, to the last bit, but on arrays and several times as fast.

Each new pixel is a weighted sum of a few old ones, first across and then down. Summing whole rows
vectorises and summing along a row does not, so strips of rows are transposed for the first pass.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from darkpy.engine.runtime.jit import inline, kernel

BITS = 22  # of a weight's fraction, which leaves an int32 room for a pixel, a sign and overshoot
STRIP = 64  # rows
U = np.uintp  # Unsigned indices spare numba the test for negative ones.


class Taps(NamedTuple):
    """New pixel i along an axis is the sum of weights[i, k] * old[first[i] + k], k < counts[i]."""

    first: np.ndarray
    counts: np.ndarray
    weights: np.ndarray


def resample(
    pixels: np.ndarray, size: tuple[int, int], interpolation: str, box: tuple[float, ...]
) -> np.ndarray:
    """(H, W, 3) uint8 -> the part in `box` (left, top, right, bottom), at `size` (w, h)."""
    (old_height, old_width, _), (width, height) = pixels.shape, size
    across = _taps(old_width, box[0], box[2], width, interpolation)
    down = _taps(old_height, box[1], box[3], height, interpolation)
    shapes = (old_width, STRIP), (width, STRIP), (old_height, width), (height, width)
    *scratch, out = (np.empty((rows, 3 * columns), np.uint8) for rows, columns in shapes)
    sums = np.empty(3 * max(width, STRIP), np.int32)
    source = np.ascontiguousarray(pixels).reshape(old_height, -1)
    resample_rows.run_now(source, across, down, *scratch, sums, out)
    return out.reshape(height, width, 3)


@lru_cache(maxsize=32)
def _taps(length: int, start: float, stop: float, count: int, interpolation: str) -> Taps:
    """For `count` new pixels between `start` and `stop`. Shrinking widens the filter."""
    step = float(np.float32(stop) - np.float32(start)) / count  # Pillow's box is float32.
    centres = float(np.float32(start)) + (np.arange(count) + 0.5) * step
    widening = max(step, 1)
    reach = widening * (2 if interpolation == "bicubic" else 1)
    first = np.maximum((centres - reach + 0.5).astype(np.int64), 0)
    end = np.minimum((centres + reach + 0.5).astype(np.int64), length)
    places = first[:, None] + np.arange(2 * math.ceil(reach) + 1)
    x = abs((places - centres[:, None] + 0.5) * (1 / widening))
    if interpolation == "bicubic":  # Keys's, with a = -0.5
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    else:
        weights = 1 - x
    weights *= (places < end[:, None]) & (x < reach / widening)
    weights /= weights.cumsum(axis=1)[:, -1:]  # `sum` would add in another order
    return Taps(first, end - first, (weights * 2**BITS + np.copysign(0.5, weights)).astype("i"))


@kernel
def resample_rows(
    source: np.ndarray,
    across: Taps,
    down: Taps,
    strip: np.ndarray,
    narrow_strip: np.ndarray,
    narrow: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Pictures are (rows, 3 * columns). All between `down` and `out` is scratch."""
    bottom = down.first[len(out) - 1] + down.counts[len(out) - 1]
    for top in range(down.first[0], bottom, STRIP):
        rows = min(STRIP, bottom - top)
        _transpose(source[top:], rows, len(strip), strip)
        _sum_rows(strip, across, sums, narrow_strip)
        _transpose(narrow_strip, len(narrow_strip), rows, narrow[top:])
    _sum_rows(narrow, down, sums, out)


@inline
def _transpose(old: np.ndarray, rows: int, columns: int, new: np.ndarray) -> None:
    for x in range(columns):
        for y in range(rows):
            row, i, j = old[U(y)], U(3 * x), U(3 * y)
            r, g, b = row[i], row[i + U(1)], row[i + U(2)]  # Read first, so that the moves merge.
            row = new[U(x)]
            row[j], row[j + U(1)], row[j + U(2)] = r, g, b


@inline
def _sum_rows(old: np.ndarray, taps: Taps, sums: np.ndarray, new: np.ndarray) -> None:
    length = new.shape[1]
    for i in range(len(new)):
        for j in range(length):
            sums[U(j)] = 1 << (BITS - 1)  # a half, to round
        for k in range(taps.counts[i]):
            row, weight = U(taps.first[i] + k), taps.weights[i, k]
            for j in range(length):
                sums[U(j)] += weight * old[row, U(j)]
        for j in range(length):
            new[U(i), U(j)] = min(max(sums[U(j)] >> BITS, 0), 255)
