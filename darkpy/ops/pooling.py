"""Pooling: one number for each place of a window. Cells beyond the border are left out."""

from collections.abc import Iterator

import numpy as np

from darkpy.ops.operation import Tensor, check_alike, jit_by_image, operation
from darkpy.ops.windows import Window


def _pooled_shape(x: Tensor, window: Window) -> tuple[int, ...]:
    return len(x), *window.output(*x.shape[1:3]), x.shape[3]


@jit_by_image
def _find_maxima(x: Tensor, size: int, stride_y: int, stride_x: int, pad: int, y: Tensor) -> None:
    for n, oy, ox in np.ndindex(y.shape[:3]):
        top, left = oy * stride_y - pad, ox * stride_x - pad
        for row in range(max(top, 0), min(top + size, x.shape[1])):
            for column in range(max(left, 0), min(left + size, x.shape[2])):
                for c in range(x.shape[3]):
                    y[n, oy, ox, c] = np.maximum(y[n, oy, ox, c], x[n, row, column, c])


@operation(shape=_pooled_shape)
def max_pool(x: Tensor, window: Window) -> Tensor:
    y = np.full(_pooled_shape(x, window), -np.inf, x.dtype)
    _find_maxima(np.ascontiguousarray(x), *window[:3], window.before, y)
    return y


@jit_by_image
def _send_to_maxima(
    x: Tensor, size: int, stride_y: int, stride_x: int, pad: int, y: Tensor, unsent: Tensor,
    dx: Tensor,
) -> None:  # fmt: skip
    for n, oy, ox in np.ndindex(y.shape[:3]):
        top, left = oy * stride_y - pad, ox * stride_x - pad
        for row in range(max(top, 0), min(top + size, x.shape[1])):
            for column in range(max(left, 0), min(left + size, x.shape[2])):
                for c in range(x.shape[3]):
                    share = unsent[n, oy, ox, c] * (x[n, row, column, c] == y[n, oy, ox, c])
                    dx[n, row, column, c] += share
                    unsent[n, oy, ox, c] -= share


@operation()
def max_pool_gradient(x: Tensor, window: Window, y: Tensor, dy: Tensor) -> Tensor:
    """Only a window's winner had any effect, so it gets all of dy. Of equals, the first wins."""
    check_alike("max_pool_gradient", [np.broadcast_to(0, _pooled_shape(x, window)), y, dy], [])
    x, y, dx = np.ascontiguousarray(x), np.ascontiguousarray(y), np.zeros(x.shape, x.dtype)
    _send_to_maxima(x, *window[:3], window.before, y, dy.copy(), dx)
    return dx


def _places(x: Tensor, window: Window) -> Iterator[tuple[int, int, Tensor]]:
    """Each place of the window, with a view of the pixels under it."""
    for oy, ox in np.ndindex(window.output(*x.shape[1:3])):
        top, left = oy * window.stride_y - window.before, ox * window.stride_x - window.before
        yield oy, ox, x[:, max(top, 0) : top + window.size, max(left, 0) : left + window.size]


@operation(shape=_pooled_shape)
def average_pool(x: Tensor, window: Window) -> Tensor:
    y = np.empty(_pooled_shape(x, window), x.dtype)
    for oy, ox, cells in _places(x, window):
        y[:, oy, ox] = cells.mean(axis=(1, 2))
    return y


@operation(shape=lambda shape, *_: tuple(shape))
def average_pool_gradient(shape: tuple[int, ...], window: Window, dy: Tensor) -> Tensor:
    """Each cell of a window gets an equal share of dy. `shape` is that of x."""
    dx = np.zeros(shape, dy.dtype)
    for oy, ox, cells in _places(dx, window):
        cells += dy[:, oy, ox, None, None] / (cells.shape[1] * cells.shape[2])
    return dx
