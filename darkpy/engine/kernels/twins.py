"""Slow, obvious float64 twins of the kernels, on (images, channels, height, width) arrays.

They share no code with the kernels. The tests use them as the truth, and the gradient check as
its forward pass. Read them first.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from darkpy.engine.kernels.window import Window

Doubles = NDArray[np.float64]


def _logistic(x: Doubles) -> Doubles:
    return np.exp(-np.logaddexp(0, -x))


def _elu(x: Doubles, alpha: float = 1.0) -> Doubles:
    return np.where(x >= 0, x, alpha * np.expm1(np.minimum(x, 0)))


ACTIVATIONS: dict[str, Callable[[Doubles], Doubles]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "revleaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "ramp": lambda x: np.maximum(x, 0) + 0.1 * x,
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardtan": lambda x: np.clip(x, -1, 1),
    "lhtan": lambda x: np.where(x < 0, 0.001 * x, np.where(x > 1, 1 + 0.001 * (x - 1), x)),
    "plse": lambda x: np.where(
        x < -4, 0.01 * (x + 4), np.where(x > 4, 1 + 0.01 * (x - 4), 0.125 * x + 0.5)
    ),
    "stair": lambda x: np.floor(x / 2) + np.where(np.floor(x) % 2, x - np.floor(x), 0),
    "logistic": _logistic,
    "loggy": lambda x: 2 * _logistic(x) - 1,
    "tanh": np.tanh,
    "elu": _elu,
    "selu": lambda x: 1.0507 * _elu(x, 1.6732),
    "swish": lambda x: x * _logistic(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_mish": lambda x: np.where(x > 0, x, np.where(x > -2, x * x / 2 + x, 0)),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
}


def _pad(x: Doubles, window: Window, value: float) -> Doubles:
    sides = (window.before, window.padding - window.before)
    return np.pad(x, [(0, 0), (0, 0), sides, sides], constant_values=value)


def _cells(padded: Doubles, window: Window) -> Iterator[tuple[int, int, Doubles]]:
    """For each position (ky, kx) in the window, the pixel that every window has there."""
    rows, columns = (length - window.size + 1 for length in padded.shape[2:])
    for ky, kx in np.ndindex(window.size, window.size):
        yield (
            ky,
            kx,
            padded[:, :, ky : ky + rows : window.stride_y, kx : kx + columns : window.stride_x],
        )


def _grouped(x: Doubles, groups: int, axis: int = 1) -> Doubles:
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


def convolve(x: Doubles, weights: Doubles, window: Window, groups: int) -> Doubles:
    """z[n, f, y, x] = the sum, over f's group of channels and the window, of pixel * weight."""
    w = _grouped(weights, groups, axis=0)
    z = sum(
        np.einsum("ngcyx,gfc->ngfyx", _grouped(cell, groups), w[..., ky, kx], optimize=True)
        for ky, kx, cell in _cells(_pad(x, window, 0), window)
    )
    return np.reshape(z, (len(x), len(weights), *window.output(*x.shape[2:])))


def convolve_backward(
    x: Doubles, weights: Doubles, window: Window, groups: int, dz: Doubles
) -> tuple[Doubles, Doubles]:
    """The gradients of x and of the weights. Each product pixel * weight sends dz to both."""
    padded, w, dz = _pad(x, window, 0), _grouped(weights, groups, axis=0), _grouped(dz, groups)
    d_padded, dw = np.zeros_like(padded), np.zeros_like(w)
    for (ky, kx, cell), (_, _, d_cell) in zip(_cells(padded, window), _cells(d_padded, window)):
        dw[..., ky, kx] = np.einsum("ngcyx,ngfyx->gfc", _grouped(cell, groups), dz, optimize=True)
        shares = np.einsum("ngfyx,gfc->ngcyx", dz, w[..., ky, kx], optimize=True)
        d_cell += shares.reshape(cell.shape)
    rows, columns = (slice(window.before, window.before + length) for length in x.shape[2:])
    return d_padded[:, :, rows, columns], dw.reshape(weights.shape)


def max_pool(x: Doubles, window: Window) -> Doubles:
    return np.max([cell for _, _, cell in _cells(_pad(x, window, -np.inf), window)], axis=0)


def average_pool(x: Doubles, window: Window) -> Doubles:
    total, count = (
        np.sum([cell for _, _, cell in _cells(_pad(maps, window, 0), window)], axis=0)
        for maps in (x, np.ones_like(x))
    )
    return total / count


def per_channel(values: Doubles) -> Doubles:
    return values[:, None, None]


def normalise(z: Doubles, mean: Doubles, variance: Doubles) -> Doubles:
    return (z - per_channel(mean)) / np.sqrt(per_channel(variance) + 1e-5)


def log_softmax(x: Doubles) -> Doubles:
    """Along the last axis."""
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def cost(x: Doubles, targets: Doubles, kind: str) -> Doubles:
    error = np.abs(x - targets)
    return {
        "sse": error**2 / 2,
        "masked": np.where(targets == -1234, 0, error**2 / 2),
        "smooth": np.where(error < 1, error**2 / 2, error - 0.5),
        "l1": error,
    }[kind]
