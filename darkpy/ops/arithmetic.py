"""Arithmetic on each element, sums over pixels, and dropout's random factors."""

import numpy as np

from darkpy.ops.operation import Tensor, jit, operation, rows


def _broadcast(a: Tensor, b: Tensor) -> tuple[int, ...]:
    return np.broadcast_shapes(a.shape, b.shape)


@operation(shape=_broadcast)
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@operation(shape=_broadcast)
def multiply(a: Tensor, b: Tensor) -> Tensor:
    """Element by element. As in numpy, b may be a vector, or maps of a single pixel."""
    return a * b


@operation()
def scale(x: Tensor, factor: float, shift: float = 0) -> Tensor:
    return float(factor) * x + float(shift)


@operation()
def add_bias(z: Tensor, biases: Tensor) -> Tensor:
    """Add each channel's bias to all of its pixels."""
    return z + biases


@jit
def _add_rows(x: Tensor, sums: Tensor) -> None:
    for pixel in range(x.shape[0]):
        for c in range(x.shape[1]):
            sums[c] += x[pixel, c]


@operation(shape=lambda x: x.shape[-1:])
def channel_sums(x: Tensor) -> Tensor:
    """Each channel's sum over all images and pixels: (channels,)."""
    sums = np.zeros(x.shape[-1])  # in float64, since the sums are long
    _add_rows(rows(x), sums)
    return sums.astype(x.dtype)


@operation(shape=lambda x: (len(x), 1, 1, x.shape[3]))
def pixel_sums(x: Tensor) -> Tensor:
    """Each map's sum over its pixels: (images, 1, 1, channels)."""
    return x.sum(axis=(1, 2), keepdims=True)


def _random_bits(key: int, positions: Tensor) -> Tensor:
    """32 bits for each position: two rounds of xor-shift and multiply, on half of the key each."""
    high, low = divmod(key, 1 << 32)
    x = positions.astype(np.uint32) * 0x9E3779B1 + low
    x = (x ^ x >> 16) * 0x85EBCA6B + high
    x = (x ^ x >> 13) * 0xC2B2AE35
    return x ^ x >> 16


@operation()
def dropout_mask(like: Tensor, seed: Tensor, probability: float) -> Tensor:
    """0 with that probability, and otherwise 1 / (1 - probability).

    A draw depends only on its position and on the seed, which is (the step's key, the layer's
    number). So a resumed run repeats it.
    """
    high, low = _random_bits(int(seed[0]), 2 * seed[1] + np.arange(2)).tolist()
    draws = _random_bits(high << 32 | low, np.arange(like.size)).reshape(like.shape)
    is_kept = draws >= int(probability * 2**32)
    return np.multiply(is_kept, np.float32(1 / (1 - probability)), dtype=like.dtype)
