"""Darknet's two routines, which are also `darkpy.gemm` and `darkpy.im2col`, and check their input.

gemm multiplies matrices, and im2col turns a convolution into such a product.
"""

import operator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darkpy.engine.checked import is_checked
from darkpy.engine.kernels.gemm import tiled_gemm
from darkpy.errors import DarkpyError
from darkpy.ops.operation import Tensor, is_interpreted, jit, operation
from darkpy.ops.windows import Window
from darkpy.ops.windows import im2col as window_rows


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

    if c.dtype == np.float32 and groups == 1 and not is_interpreted() and is_checked(gemm):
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
    return window_rows(images, window)
