"""darkpy.im2col, for use on its own: it takes plain numbers for the window, and checks them."""

import numpy as np

from darkpy.engine.kernels.window import Window
from darkpy.errors import DarkpyError
from darkpy.ops import products
from darkpy.ops.operation import Tensor


def im2col(images: Tensor, size: int, stride: int = 1, pad: int = 0) -> Tensor:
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
    (_, height, width, _), window = images.shape, Window(size, stride, stride, 2 * pad)
    if min(window.output(height, width)) < 1:
        raise DarkpyError(f"im2col: a window of {size} does not fit in {height} x {width} pixels")
    return products.im2col(images, window)
