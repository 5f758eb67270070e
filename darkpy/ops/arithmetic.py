"""Arithmetic on each element, and sums over pixels."""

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
