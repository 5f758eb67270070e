"""A square window that slides over an image.

im2col turns its places into the rows of a matrix, and pooling turns each into one number.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from darkpy.errors import DarkpyError
from darkpy.ops.operation import Tensor, check_alike, jit_by_image, operation


class Window(NamedTuple):
    size: int
    stride_y: int
    stride_x: int
    padding: int  # of both sides together

    @property
    def before(self) -> int:
        """How far the first window starts above, and to the left of, the image."""
        return self.padding // 2

    def output(self, height: int, width: int) -> tuple[int, int]:
        """How many places the window has, down and across."""
        rows = (height + self.padding - self.size) // self.stride_y + 1
        columns = (width + self.padding - self.size) // self.stride_x + 1
        return rows, columns


@jit_by_image
def _im2col(images: Tensor, stride_y: int, stride_x: int, cols: Tensor) -> None:
    """Copy each row of each place of the window. Its pixels lie side by side, with their channels.

    images  (n, groups, H, W * channels), with their border of zeros; stride_x counts numbers
    cols    (n, OH, OW, groups, size, size * channels), fully overwritten
    """
    for n, oy, ox, group in np.ndindex(cols.shape[:4]):
        for ky in range(cols.shape[4]):
            row = images[n, group, oy * stride_y + ky, ox * stride_x :]
            for i in range(cols.shape[5]):
                cols[n, oy, ox, group, ky, i] = row[i]


@jit_by_image
def _col2im(cols: Tensor, stride_y: int, stride_x: int, images: Tensor) -> None:
    """The loops of _im2col, but each entry of cols is added to the pixel that it came from."""
    for n, oy, ox, group in np.ndindex(cols.shape[:4]):
        for ky in range(cols.shape[4]):
            row = images[n, group, oy * stride_y + ky, ox * stride_x :]
            for i in range(cols.shape[5]):
                row[i] += cols[n, oy, ox, group, ky, i]


def _cols_shape(images: Tensor, window: Window, groups: int = 1) -> tuple[int, int]:
    count, height, width, channels = images.shape
    out_height, out_width = window.output(height, width)
    return count * out_height * out_width, window.size**2 * channels


def _lay_out(
    cols: Tensor, shape: tuple[int, ...], window: Window, groups: int
) -> tuple[Tensor, Tensor, Tensor, tuple[int, int]]:
    """For the loops above: a view of cols; zeros for images with a border; a view of the images
    within that border, as (n, H, W, groups, channels); and the strides."""
    (count, height, width, channels), first = shape, window.before
    sides = height + window.padding, width + window.padding
    bordered = np.zeros((count, groups, *sides, channels // groups), cols.dtype)
    return (
        cols.reshape(count, *window.output(height, width), groups, window.size, -1),
        bordered.reshape(count, groups, sides[0], -1),
        np.moveaxis(bordered[:, :, first : first + height, first : first + width], 1, 3),
        (window.stride_y, window.stride_x * channels // groups),
    )


@operation(shape=_cols_shape)
def im2col(images: Tensor, window: Window, groups: int = 1) -> Tensor:
    """Copy each place of the window into a row: (places, size * size * channels).

    With `groups`, a row has the window over the first group of channels, then over the second...
    """
    cols = np.empty(_cols_shape(images, window), images.dtype)
    if cols.size:
        target, bordered, inside, strides = _lay_out(cols, images.shape, window, groups)
        inside[:] = images.reshape(inside.shape)
        _im2col(bordered, *strides, target)
    return cols


@operation(shape=lambda d_cols, shape, *_: tuple(shape))
def col2im(d_cols: Tensor, shape: tuple[int, ...], window: Window, groups: int = 1) -> Tensor:
    """im2col's backward step, for images of `shape`. A pixel gets the sum over its copies."""
    places = math.prod(window.output(*shape[1:3]))
    if d_cols.size != shape[0] * places * window.size**2 * shape[3]:
        raise DarkpyError(f"col2im: {d_cols.shape} is not what im2col gives for {tuple(shape)}")
    source, bordered, inside, strides = _lay_out(
        np.ascontiguousarray(d_cols), shape, window, groups
    )
    _col2im(source, *strides, bordered)
    return np.ascontiguousarray(inside).reshape(shape)


# Pooling. Cells beyond the border are left out.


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
