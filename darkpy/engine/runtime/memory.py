"""Buffers, aligned to cache lines. All are allocated while a tape is recorded, none as it runs."""

import math
import weakref
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from darkpy.engine.runtime.tape import current
from darkpy.engine.runtime.target import round_up, whole_vectors

Floats = NDArray[np.float32]
LINE = 16  # floats in a cache line
_scratch: dict[tuple[int, str], Floats] = {}


def zeros(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A buffer of its own, for values that must last."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 8 * LINE, np.uint8)  # room to align, and for a vector to run over the end
    start = -raw.ctypes.data % (4 * LINE)
    return raw[start : start + size].view(dtype).reshape(shape)


def padded(array: Floats) -> Floats:
    """An array with the padding that follows each of its rows in memory, up to whole vectors."""
    shape = (*array.shape[:-1], whole_vectors(array.shape[-1]))
    return as_strided(array, shape, [4 * math.prod(shape[i + 1 :]) for i in range(len(shape))])


def padded_zeros(*shape: int) -> Floats:
    """An array that the engine can use in place, because `padded` may be called on it."""
    return zeros(*shape[:-1], whole_vectors(shape[-1]))[..., : shape[-1]]


def borrow(*shape: int) -> Floats:
    """A buffer with anything in it, for as long as Python holds on to it or to a view of it.

    After that, later stages of the tape get the same memory. Lowering lets go of each value after
    its last reader in the trace.
    """
    assert current().worker is None, "workers run at once, so they cannot take turns with a buffer"
    blocks, size = current().buffers, math.prod(shape)
    free = [block for block in blocks if block[1]() is None and block[0].size >= size]
    if free:
        block = min(free, key=lambda block: block[0].size)
    else:
        block = [zeros(size), None]
        blocks.append(block)
    lease = np.frombuffer(block[0].data, np.float32)  # views keep this alive, not the block
    block[1] = weakref.ref(lease)
    # Threads share maps in order. So about a common middle, a line tends to stay with one core.
    start = (len(lease) - size) // (2 * LINE) * LINE
    return lease[start : start + size].reshape(shape)


def scratch(name: str, *shape: int) -> Floats:
    """The current worker's workspace of that name. Every call reuses it, so it stays in cache."""
    key, size = (current().worker or 0, name), math.prod(shape)
    space = _scratch.get(key)
    if space is None or space.size < size + LINE:  # a vector may run over the end
        space = _scratch[key] = zeros(1 << (size + LINE).bit_length())
    return space[:size].reshape(shape)


def staggered(floats: int) -> int:
    """A stride of at least `floats` that spreads over the cache, as powers of two do not."""
    return floats if floats < 4 * LINE else round_up(floats, LINE) | LINE


def scratch_maps(name: str, images: int, height: int, width: int, channels: int) -> Floats:
    return scratch(name, images, height, width, staggered(channels))[..., :channels]
