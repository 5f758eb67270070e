"""The way in: the caller's images become normalised float32 maps with their channels last."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from darkpy.engine.runtime.jit import kernel
from darkpy.engine.runtime.memory import Floats


def _type_pointer(_: Any, address: Any, like: Any) -> Any:
    """An integer address as a pointer to elements of the same type as those of the array `like`."""
    kind = numba.types.CPointer(like.dtype)
    return kind(address, like), lambda c, b, _, args: b.inttoptr(args[0], c.get_value_type(kind))


_pointer: Any = intrinsic(_type_pointer)


@kernel
def feed(
    address: np.ndarray, like: np.ndarray, rows: np.ndarray, affine: Floats, first: int, stop: int,
    out: Floats, channels: int, pitch: int, planar: int,
) -> None:  # fmt: skip
    """out[i] = images[rows[i]] * scale + shift, for the batch's pixels from first to stop.

    The images lie at address[0], so that one tape serves any array without copying it. They are
    (n, C, pixels) if planar, else (n, pixels, C). out is (len(rows), pixels * pitch).
    """
    images, pixels = _pointer(address[0], like), out.shape[1] // pitch
    for i in range(first // pixels, (stop - 1) // pixels + 1):
        start = rows[i] * pixels * channels
        begin, end = max(first - i * pixels, 0), min(stop - i * pixels, pixels)
        for pixel in range(np.uint64(begin), np.uint64(end)):
            for c in range(channels):
                p = np.int64(pixel)
                value = images[start + (c * pixels + p if planar else p * channels + c)]
                out[i, np.uint64(p * pitch + c)] = np.float32(value) * affine[0, c] + affine[1, c]
