"""gemm multiplies matrices, and im2col turns a convolution into such a product."""

import math
import operator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darkpy.engine.kernels.gemm import tiled_gemm
from darkpy.engine.kernels.window import Window
from darkpy.errors import DarkpyError
from darkpy.ops.operation import Tensor, is_interpreted, jit, jit_by_image, operation


@jit
def _multiply(a: Tensor, b: Tensor, c: Tensor) -> None:
    """c += a @ b, for each group. a is (groups, M, K), b (groups, K, N), and c (groups, M, N)."""
    groups, M, K = a.shape
    for group in range(groups):
        for m in range(M):
            for k in range(K):
                element = a[group, m, k]
                for n in range(b.shape[2]):
                    c[group, m, n] += element * b[group, k, n]


@operation(shape=lambda *_: None)
def gemm(
    TA: int, TB: int, M: int, N: int, K: int, ALPHA: float, A: Tensor, lda: int,
    B: Tensor, ldb: int, BETA: float, C: Tensor, ldc: int, groups: int = 1,
) -> None:  # fmt: skip
    """C = ALPHA * op(A) @ op(B) + BETA * C, where op transposes if TA or TB is set.

    op(A) is (M, K), op(B) is (K, N) and C is (M, N). The arrays are row-major, of any shape; lda,
    ldb and ldc count the elements from one stored row to the next. BETA = 0 never reads C.

    With `groups`, the stored columns of A, B and C are each cut into so many blocks, and each block
    meets only its two counterparts. M, N and K count the columns of all blocks together.
    """
    try:
        M, N, K, lda, ldb, ldc = map(operator.index, (M, N, K, lda, ldb, ldc))
        TA, TB, ALPHA, BETA = int(bool(TA)), int(bool(TB)), float(ALPHA), float(BETA)
    except (TypeError, ValueError) as error:
        message = f"gemm: sizes must be integers, and ALPHA and BETA numbers: {error}"
        raise DarkpyError(message) from None
    if min(M, N, K) < 0:
        raise DarkpyError(f"gemm: M, N and K cannot be negative, but are {M}, {N} and {K}")
    if groups < 1 or N % groups or (M if TA else K) % groups:
        raise DarkpyError(f"gemm: {groups} groups do not divide the columns of A and C")
    m, n, k = (M // groups, N // groups, K) if TA else (M, N // groups, K // groups)
    a = _matrix("A", A, *((k, M) if TA else (m, K)), lda)
    b = _matrix("B", B, *((n, K) if TB else (k, N)), ldb)
    c = _matrix("C", C, m, N, ldc)
    if not a.dtype == b.dtype == c.dtype:
        raise DarkpyError("gemm: A, B and C must all be float32, or all float64")
    if not C.flags.writeable:
        raise DarkpyError("gemm: C is read-only")
    if np.shares_memory(c, a) or np.shares_memory(c, b):
        raise DarkpyError("gemm: C overlaps A or B")

    if c.dtype == np.float32 and groups == 1 and not is_interpreted():
        tiled_gemm(TA, TB, ALPHA, a, b, BETA, c)  # the same product, in an order that suits the CPU
        return
    a, b, c = (x.reshape(len(x), groups, x.shape[1] // groups).swapaxes(0, 1) for x in (a, b, c))
    product = np.zeros(c.shape, c.dtype)
    _multiply((a.mT if TA else a).copy(), (b.mT if TB else b).copy(), product)
    c[:] = ALPHA * product + (BETA * c if BETA else 0)


def _matrix(name: str, array: Tensor, rows: int, columns: int, ld: int) -> Tensor:
    """A view of rows x columns, once it is sure to lie within the array."""
    if (
        not isinstance(array, np.ndarray)
        or array.dtype not in ("f", "d")
        or not array.flags.aligned
    ):
        raise DarkpyError(f"gemm: {name} must be a float32 or float64 array")
    if not columns <= ld < 1 << 48:
        raise DarkpyError(f"gemm: {name}'s rows have {columns} elements, but its ld is {ld}")
    size, span = array.itemsize, (rows - 1) * ld + columns if rows and columns else 0
    if array.flags.c_contiguous and array.size >= span:
        return as_strided(array, (rows, columns), (size * ld, size))
    if array.ndim == 2 and array.strides[1] == size:  # some columns of a wider array
        (height, width), step = array.shape, array.strides[0] // size
        if height >= rows and step >= width >= columns and ld in (width, step):
            return array[:rows, :columns]
    raise DarkpyError(
        f"gemm: {name} must hold {rows} row-major rows of {columns}, {ld} elements apart, "
        f"but has the shape {array.shape} and the strides {array.strides}"
    )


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
