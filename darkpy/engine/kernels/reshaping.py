"""Maps in the other layouts that some layers need, and gradients on their way back from them."""

from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import clear, copy, transpose
from darkpy.engine.kernels.strips import parallel_strips
from darkpy.engine.runtime.memory import Floats, borrow
from darkpy.engine.runtime.target import whole_vectors


def cleared(*shape: int) -> Floats:
    """Borrowed maps, which each run of the tape sets to zero."""
    maps = borrow(*shape)
    for part in parallel_strips(shape):
        clear(maps[part])
    return maps


def without_padding(x: Maps) -> Floats:
    """The values, contiguous, with only their real channels."""
    if x.channels == x.shape[3]:
        return x.values()
    dense = borrow(*x.shape[:3], x.channels)
    for part in parallel_strips(x.shape, whole_pixels=True):
        copy(x.read(part)[..., : x.channels], dense[part])
    return dense


def flatten(x: Maps) -> Floats:
    """(images, at least channels * height * width), in Darknet's order: channel by channel."""
    images, height, width, _ = x.shape
    if height * width == 1:
        return x.values().reshape(images, -1)
    rows = borrow(images, 1, x.channels, height * width)
    transpose(x.values().reshape(images, 1, height * width, -1)[..., : x.channels], rows)
    return rows.reshape(images, -1)


def unflatten(gradient: Floats, x: Maps) -> Floats:
    """The reverse of `flatten`, for a gradient whose rows are padded with zeros."""
    images, height, width, _ = x.shape
    if height * width == 1:
        return gradient.reshape(images, 1, 1, whole_vectors(x.channels))
    maps = cleared(*x.shape)
    planes = gradient[:, : x.channels * height * width].reshape(images, 1, x.channels, -1)
    transpose(planes, maps.reshape(images, 1, height * width, -1))
    return maps
