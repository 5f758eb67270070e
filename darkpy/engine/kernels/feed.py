"""The way in: the caller's images become normalised float32 maps with their channels last."""

import ctypes
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from darkpy.engine.runtime import replay, tape
from darkpy.engine.runtime.jit import kernel
from darkpy.engine.runtime.memory import Floats

FEWEST_PIXELS = 1 << 10  # that are worth another thread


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


def _address_of(array: Any) -> int:
    """numpy's own way takes a thirtieth of a small net's pass. This one needs a writable array."""
    if array.flags.writeable:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data


class Feeder:
    """Fills a program's input maps. It keeps a tape for each kind of array."""

    def __init__(self, maps: Floats | None, threads: int) -> None:
        self.maps, self.threads = maps, threads
        self.address = np.zeros(1, np.int64)
        self.rows = np.zeros(0 if maps is None else len(maps), np.int64)
        self.tapes: dict[tuple[str, bool], replay.Recording] = {}

    def fill(self, images: np.ndarray, planar: bool, rows: np.ndarray, affine: Floats) -> None:
        """maps = images[rows] * affine[0] + affine[1]. Any further maps get the first image."""
        if self.maps is not None:
            kind = images.dtype.char, planar
            self.address[0] = _address_of(images)
            if len(rows) < len(self.rows):
                self.rows[: len(rows)], self.rows[len(rows) :] = rows, 0
            else:
                self.rows[...] = rows
            (self.tapes.get(kind) or self._record(self.maps, *kind, affine)).run()

    def _record(self, maps: Floats, dtype: str, planar: bool, affine: Floats) -> replay.Recording:
        count, height, width, pitch = maps.shape
        out, like = maps.reshape(count, -1), np.zeros(1, dtype)
        layout = {"channels": affine.shape[1], "pitch": pitch, "planar": int(planar)}
        with replay.record(self.threads) as self.tapes[dtype, planar]:
            for mine in tape.parallel_slices(count * height * width, FEWEST_PIXELS):
                feed(self.address, like, self.rows, affine, mine.start, mine.stop, out, **layout)
        return self.tapes[dtype, planar]
