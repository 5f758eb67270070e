"""Checking the caller's arrays, and feeding them to a recorded pass."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from darkpy.config import NetOptions
from darkpy.engine.kernels.feed import feed
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import LINE, Floats, zeros
from darkpy.engine.runtime.target import whole_vectors
from darkpy.errors import DarkpyError
from darkpy.layers import Layer

FULL_SCALE = {"B": 255, "H": 65535, "f": 1}  # by dtype


class Images(NamedTuple):
    """Checked images: contiguous, and (n, C, H, W) if planar or else (n, H, W, C)."""

    array: np.ndarray
    planar: bool

    def mirrored(self, rows: np.ndarray) -> "Images":
        return Images(np.flip(self.array[rows], 3 if self.planar else 2).copy(), self.planar)


def options_for(first: Layer, net: NetOptions) -> NetOptions:
    """The input of a pass that begins at this layer: further in, maps, taken as they are."""
    if first.index == 0:
        return net
    channels, height, width = first.input_shape
    mean, std = (0.0,) * channels, (1.0,) * channels
    maps = replace(net.input, channels=channels, height=height, width=width, mean=mean, std=std)
    return replace(net, input=maps)


def check_planar(x: Any, net: NetOptions) -> Images:
    expected = (net.input.channels, net.input.height, net.input.width)
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or x.shape[1:] != expected:
        raise _wrong_array(x, "float32 in 0..1", expected)
    if x.dtype != np.float32 or not (x.flags.c_contiguous and x.flags.aligned):
        x = np.array(x, np.float32, order="C")
    return Images(x, True)


def check_channels_last(x: Any, net: NetOptions) -> Images:
    expected = (net.input.height, net.input.width, net.input.channels)
    known = isinstance(x, np.ndarray) and x.dtype.char in FULL_SCALE and x.dtype.isnative
    if not known or x.shape[1:] != expected:
        raise _wrong_array(x, "uint8, uint16 or float32", expected)
    return Images(x if x.flags.c_contiguous and x.flags.aligned else x.copy(), False)


def check_indices(what: str, indices: Any, count: int, limit: int) -> np.ndarray:
    indices = np.asarray(indices)
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        raise DarkpyError(
            f"expected {count} integer {what}, not {indices.dtype} of shape {indices.shape}"
        )
    indices = indices.astype(np.int64, copy=False)
    if np.maximum.reduce(indices.view(np.uint64)) >= limit:  # so seen, negative numbers are huge
        raise DarkpyError(
            f"{what} must lie in 0..{limit - 1}, but span {indices.min()}..{indices.max()}"
        )
    return indices


def fill_targets(labels: Any, smoothing: float, targets: Floats) -> None:
    """From class numbers, or rows of probabilities. Smoothing shares a little among the others."""
    count, classes = targets.shape
    low, high = smoothing / max(classes - 1, 1), 1 - smoothing
    try:
        labels = np.asarray(labels)
    except ValueError:
        raise DarkpyError("the labels are not all one shape") from None
    if labels.shape == targets.shape and labels.dtype.kind in "fiu":
        targets[:] = low + (high - low) * labels if smoothing else labels
    else:
        targets.fill(low)
        targets[np.arange(count), check_indices("labels", labels, count, classes)] = high


class Entrance:
    """The normalised input maps of one pass, and for each kind of array a tape to fill them."""

    def __init__(self, net: NetOptions, first: Layer, count: int, threads: int) -> None:
        # A dense product takes channels one by one, so there the few of an image need no padding.
        dense = first.index == 0 and "weights" in first.params and getattr(first, "groups", 1) == 1
        pitch = net.input.channels if dense else whole_vectors(net.input.channels)
        self.maps = Maps(zeros(count, net.input.height, net.input.width, pitch), net.input.channels)
        self.net, self.threads = net, threads
        self.address, self.rows = np.zeros(1, np.int64), np.zeros(count, np.int64)
        self.tapes: dict[tuple[str, bool], tape.Tape] = {}

    def fill(self, images: Images, rows: np.ndarray) -> None:
        kind = images.array.dtype.char, images.planar
        self.address[0], self.rows[:] = images.array.ctypes.data, rows
        (self.tapes.get(kind) or self.record(*kind)).run()

    def record(self, dtype: str, planar: bool) -> tape.Tape:
        count, height, width, pitch = self.maps.shape
        mean, std = np.array(self.net.input.mean), np.array(self.net.input.std)
        affine = np.array([1 / (FULL_SCALE[dtype] * std), -mean / std], np.float32)
        out, like, pixels = self.maps.z.reshape(count, -1), np.zeros(1, dtype), height * width
        layout = {"channels": self.net.input.channels, "pitch": pitch, "planar": int(planar)}
        with tape.record(self.threads) as self.tapes[dtype, planar]:
            for mine in tape.parallel_slices(count * pixels, LINE):
                feed(self.address, like, self.rows, affine, mine.start, mine.stop, out, **layout)
        return self.tapes[dtype, planar]


def _wrong_array(x: Any, types: str, shape: tuple[int, ...]) -> DarkpyError:
    given = f"{x.dtype} of shape {x.shape}" if isinstance(x, np.ndarray) else type(x).__name__
    return DarkpyError(f"expected an array of {types}, of shape (n, {str(shape)[1:]}, not {given}")
