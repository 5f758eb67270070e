"""Kernels that draw at random. A draw is a hash of the step's key and the element's position, so
it depends on no earlier step and on no thread."""

import numpy as np

from darkpy.engine.runtime.jit import inline, kernel
from darkpy.engine.runtime.memory import Floats


@inline
def _hash(key: np.int64, position: int) -> np.uint32:
    """32 well-mixed bits: two rounds of xor-shift and multiply, on half of the key each."""
    x = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1) + np.uint32(key))
    x = np.uint32(
        np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B) + np.uint32(key >> 32)
    )
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(x ^ (x >> np.uint32(16)))


@inline
def _layer_key(key: np.ndarray, layer: int) -> np.int64:
    return (np.int64(_hash(key[0], 2 * layer)) << 32) | np.int64(_hash(key[0], 2 * layer + 1))


@kernel
def draw_mask(key: np.ndarray, layer: int, first: int, probability: float, mask: Floats) -> None:
    """Fill a flat mask with 0, with that probability, or else with 1 / (1 - probability)."""
    mine = _layer_key(key, layer)
    threshold, kept = np.uint32(probability * 2**32), np.float32(1 / (1 - probability))
    for i in range(len(mask)):
        mask[i] = kept if _hash(mine, first + i) >= threshold else np.float32(0)


@kernel
def draw_crop(
    key: np.ndarray, layer: int, spare_rows: int, spare_columns: int, flip: int, place: np.ndarray
) -> None:
    """place = (top, left, mirrored), for a whole mini-batch."""
    mine = _layer_key(key, layer)
    for i, choices in enumerate((spare_rows + 1, spare_columns + 1, flip + 1)):
        place[i] = _hash(mine, i) % choices


@kernel
def crop(
    whole: Floats, place: np.ndarray, scale: float, shift: float, backward: int, cut: Floats
) -> None:
    """cut = scale * (the window of `whole` at `place`) + shift; backward fills that window.

    Both are (images, rows, columns, channels).
    """
    images, height, width, channels = cut.shape
    for n in range(images):
        for y in range(height):
            for x in range(width):
                source = whole[n, place[0] + y, place[1] + (width - 1 - x if place[2] else x)]
                for c in range(channels):
                    if backward:
                        source[c] = cut[n, y, x, c] * np.float32(scale)
                    else:
                        cut[n, y, x, c] = source[c] * np.float32(scale) + np.float32(shift)
