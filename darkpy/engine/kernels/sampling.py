"""Dropout's mask. A draw is a hash of the seed and the element's position, so it depends on no
earlier step and on no thread."""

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


@kernel
def draw_mask(
    seed: np.ndarray, first: int, channels: int, probability: float, mask: Floats
) -> None:
    """Fill `mask` with 0, with that probability, or else with 1 / (1 - probability).

    seed is (the step's key, the layer's number). mask is (pixels, channels and their padding), and
    starts at pixel number `first` of the batch.
    """
    key = (np.int64(_hash(seed[0], 2 * seed[1])) << 32) | np.int64(_hash(seed[0], 2 * seed[1] + 1))
    threshold, kept = np.uint32(probability * 2**32), np.float32(1 / (1 - probability))
    for pixel in range(len(mask)):
        start = (first + pixel) * channels
        for c in range(mask.shape[1]):
            mask[pixel, c] = kept if _hash(key, start + c) >= threshold else np.float32(0)
