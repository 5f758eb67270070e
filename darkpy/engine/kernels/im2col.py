"""im2col lays each window of an image out as a row, so that a convolution becomes one gemm."""

import numpy as np

from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.jit import kernel
from darkpy.engine.runtime.memory import Floats
from darkpy.errors import DarkpyError


@kernel
def _im2col(
    images: Floats, stride_y: int, stride_x: int, pad: int, first: int, stop: int, cols: Floats
) -> None:
    """cols[n, oy, ox, ky, kx, c] = images[n, oy*stride_y + ky - pad, ox*stride_x + kx - pad, c]

    images  (n, H, W, C), only read; pixels beyond the border count as 0
    cols    (n, OH, OW, size, size, C); of its n * OH rows, those from first to stop are written

    The channels are the innermost loop, so loads and stores both run in address order.
    """
    _, height, width, channels = images.shape
    _, out_height, out_width, size, _, _ = cols.shape
    for row in range(first, stop):
        n, oy = divmod(row, out_height)
        for ox in range(out_width):
            for ky in range(size):
                for kx in range(size):
                    y, x = oy * stride_y + ky - pad, ox * stride_x + kx - pad
                    inside = 0 <= y < height and 0 <= x < width
                    for c in range(channels):
                        cols[n, oy, ox, ky, kx, c] = images[n, y, x, c] if inside else 0


@kernel
def _col2im(
    cols: Floats, stride_y: int, stride_x: int, pad: int, first: int, stop: int, images: Floats
) -> None:
    """images[n, oy*stride_y + ky - pad, ox*stride_x + kx - pad, c] += cols[n, oy, ox, ky, kx, c]

    The shapes are _im2col's. It goes by rows of the images, first to stop, and not by windows:
    those overlap, and two threads would add to the same pixel.
    """
    _, height, width, channels = images.shape
    _, out_height, out_width, size, _, _ = cols.shape
    for row in range(first, stop):
        n, y = divmod(row, height)
        for ky in range((y + pad) % stride_y, size, stride_y):
            oy = (y + pad - ky) // stride_y
            if not 0 <= oy < out_height:
                continue
            for ox in range(out_width):
                for kx in range(size):
                    x = ox * stride_x + kx - pad
                    if 0 <= x < width:
                        for c in range(channels):
                            images[n, y, x, c] += cols[n, oy, ox, ky, kx, c]


def record_im2col(images: Floats, window: Window, cols: Floats) -> None:
    """images (n, H, W, C) to cols (n, OH, OW, size, size, C). Threads share the output rows."""
    for rows in tape.parallel(range(cols.shape[0] * cols.shape[1])):
        _im2col(
            images, window.stride_y, window.stride_x, window.before, rows.start, rows.stop, cols
        )


def record_col2im(cols: Floats, window: Window, images: Floats) -> None:
    """im2col's backward step: add each entry of cols to the pixel that it was copied from."""
    for rows in tape.parallel(range(images.shape[0] * images.shape[1])):
        _col2im(
            cols, window.stride_y, window.stride_x, window.before, rows.start, rows.stop, images
        )


def im2col(images: Floats, size: int, stride: int = 1, pad: int = 0) -> Floats:
    """Return the size x size windows of float32 images (n, H, W, C) as the rows of a matrix.

        cols[(n*OH + oy)*OW + ox, (ky*size + kx)*C + c]
            = images[n, oy*stride + ky - pad, ox*stride + kx - pad, c]

    OH = (H + 2*pad - size)//stride + 1, and OW alike. Pixels beyond the border count as 0.
    `cols @ weights`, with weights of (size*size*C, filters), is the convolution.
    """
    if not isinstance(images, np.ndarray) or images.dtype != np.float32 or images.ndim != 4:
        raise DarkpyError("im2col: images must be a float32 array of shape (n, H, W, C)")
    limits = ((size, 1), (stride, 1), (pad, 0))
    if not all(isinstance(v, int | np.integer) and low <= v < 1 << 31 for v, low in limits):
        raise DarkpyError("im2col: size and stride must be integers from 1, and pad from 0")
    count, height, width, channels = images.shape
    window = Window(int(size), int(stride), int(stride), 2 * int(pad))
    out_height, out_width = window.output(height, width)
    if min(out_height, out_width) < 1:
        raise DarkpyError(f"im2col: a window of {size} does not fit in {height} x {width} pixels")
    cols = np.empty((count, out_height, out_width, size, size, channels), np.float32)
    with tape.run_now():
        record_im2col(np.require(images, requirements=("C", "A")), window, cols)
    return cols.reshape(count * out_height * out_width, size * size * channels)
