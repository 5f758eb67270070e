"""Operations that move numbers about, and resize maps."""

import math

import numpy as np

from darkpy.ops.operation import Tensor, operation

MapShape = tuple[int, ...]  # (images, height, width, channels)


@operation(shape=lambda *xs: (*xs[0].shape[:-1], sum(x.shape[-1] for x in xs)))
def concatenate(*maps: Tensor) -> Tensor:
    """The channels of all the maps, side by side."""
    return np.concatenate(maps, axis=-1)


@operation(shape=lambda x, first, count: (*x.shape[:-1], count))
def take_channels(x: Tensor, first: int, count: int) -> Tensor:
    return x[..., first : first + count].copy()


@operation(shape=lambda x, first, channels: (*x.shape[:-1], channels))
def place_channels(x: Tensor, first: int, channels: int) -> Tensor:
    """take_channels' backward step: maps of so many channels, with x from `first` on, else 0."""
    y = np.zeros((*x.shape[:-1], channels), x.dtype)
    y[..., first : first + x.shape[-1]] = x
    return y


@operation(shape=lambda x, height, width: (len(x), height, width, x.shape[3]))
def repeat_pixels(x: Tensor, height: int, width: int) -> Tensor:
    """Maps of one pixel become maps that have it everywhere. This is pixel_sums' backward step."""
    return np.tile(x, (1, height, width, 1))


def _enlarged(x: Tensor, stride: int) -> MapShape:
    return len(x), x.shape[1] * stride, x.shape[2] * stride, x.shape[3]


def _shrunk(y: Tensor, stride: int) -> MapShape:
    return len(y), y.shape[1] // stride, y.shape[2] // stride, y.shape[3]


@operation(shape=_enlarged)
def upsample(x: Tensor, stride: int) -> Tensor:
    """Each pixel becomes a block of stride x stride."""
    return x.repeat(stride, axis=1).repeat(stride, axis=2)


@operation(shape=_shrunk)
def upsample_gradient(dy: Tensor, stride: int) -> Tensor:
    """The sum of each block."""
    images, height, width, channels = dy.shape
    blocks = dy.reshape(images, height // stride, stride, width // stride, stride, channels)
    return blocks.sum(axis=(2, 4))


def neighbours(old: int, new: int) -> tuple[Tensor, Tensor, Tensor]:
    """A side of `old` pixels is resized to `new`. For each new pixel: the two old ones between
    whose centres its own lies, and the share of the second. Beyond the outermost there is one."""
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    first = centres.astype(int)
    return first, np.minimum(first + 1, old - 1), centres - first


def _shares(old: int, new: int, like: Tensor) -> Tensor:
    """(new, old): how much each new pixel takes of each old one."""
    (first, second, share), pixels = neighbours(old, new), np.eye(old)
    return ((1 - share) * pixels[:, first] + share * pixels[:, second]).T.astype(like.dtype)


@operation(shape=_enlarged)
def interpolate(x: Tensor, stride: int) -> Tensor:
    """Bilinear enlargement: each new pixel blends the four old ones round it, by their nearness."""
    down, across = (_shares(side, side * stride, x) for side in x.shape[1:3])
    return np.einsum("Yy,Xx,nyxc->nYXc", down, across, x, optimize=True).copy()


@operation(shape=_shrunk)
def interpolate_gradient(dy: Tensor, stride: int) -> Tensor:
    """An old pixel gets from each new one the share that it gave."""
    down, across = (_shares(side // stride, side, dy) for side in dy.shape[1:3])
    return np.einsum("Yy,Xx,nYXc->nyxc", down, across, dy, optimize=True).copy()


def meeting_slices(shape: MapShape, other: MapShape) -> tuple[slice, ...]:
    """The elements of maps of `shape` that meet those of maps of another shape."""
    _, height, width, channels = map(min, shape, other)
    step = shape[2] // width
    rows, columns = slice(0, height * step, step), slice(0, width * step, step)
    return slice(None), rows, columns, slice(channels)


@operation(shape=lambda x, shape: tuple(shape))
def resample(x: Tensor, shape: MapShape) -> Tensor:
    """x in maps of another shape, and 0 where it does not reach. It is its own backward step.

    The pixels of the smaller maps meet every so many pixels of the larger, from the corner on.
    """
    y = np.zeros(shape, x.dtype)
    y[meeting_slices(shape, x.shape)] = x[meeting_slices(x.shape, shape)]
    return y


@operation(shape=lambda x: (len(x), 1, 1, math.prod(x.shape[1:])))
def flatten(x: Tensor) -> Tensor:
    """All of an image's numbers as the channels of one pixel, in Darknet's order: map by map."""
    return x.transpose(0, 3, 1, 2).reshape(len(x), 1, 1, -1)


@operation(shape=lambda x, shape: tuple(shape))
def unflatten(x: Tensor, shape: MapShape) -> Tensor:
    images, height, width, channels = shape
    return x.reshape(images, channels, height, width).transpose(0, 2, 3, 1).copy()


def _cut(x: Tensor, height: int, width: int, seed: Tensor | None, flip: bool) -> Tensor:
    spare = np.array(x.shape[1:3]) - (height, width)
    if seed is None:
        (top, left), mirrored = spare // 2, False
    else:
        top, left, mirrored = np.random.default_rng(seed).integers([*(spare + 1), flip + 1])
    return x[:, top : top + height, left : left + width][:, :, :: -1 if mirrored else 1]


@operation(shape=lambda x, height, width, *_: (len(x), height, width, x.shape[3]))
def crop(x: Tensor, height: int, width: int, seed: Tensor | None, flip: bool) -> Tensor:
    """The centre of the maps; or with a seed, a part at random, which `flip` lets be mirrored."""
    return _cut(x, height, width, seed, flip).copy()


@operation(shape=lambda shape, *_: tuple(shape))
def crop_gradient(shape: MapShape, seed: Tensor | None, flip: bool, dy: Tensor) -> Tensor:
    """dy where the crop was, and 0 round it. `shape` is that of x."""
    dx = np.zeros(shape, dy.dtype)
    _cut(dx, dy.shape[1], dy.shape[2], seed, flip)[:] = dy
    return dx
