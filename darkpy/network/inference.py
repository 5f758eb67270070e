"""From images to a net's output, a few images at a time; and to any layer's output, on request."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.config.options import InputOptions
from darkpy.errors import DarkpyError
from darkpy.layers.layer import Heads, Layer
from darkpy.layers.param import Version
from darkpy.network.inputs import Images
from darkpy.ops import Tensor

FLOATS_AT_ONCE = 1 << 21  # of one layer's maps
MOST_IMAGES_AT_ONCE = 256
MOST_BYTES = 1 << 27  # of the latest images that are kept


def images_at_once(layers: list[Layer], threads: int) -> int:
    fit = FLOATS_AT_ONCE // max(layer.shape.size for layer in layers)
    return min(MOST_IMAGES_AT_ONCE, 1 << max(fit, threads, 4).bit_length() - 1)


class Inference(ABC):
    """eager.py and compiled.py each have a way to `run`."""

    def __init__(self, heads: Heads, input: InputOptions, threads: int) -> None:
        self.heads, self.layers, self.ends = heads, heads.net, heads.layers
        self.input, self.threads, self.shape = input, threads, heads.shape

    @abstractmethod
    def run(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        """The maps of each end, for images[rows]. The next run may overwrite them."""

    def output(self, images: Images, at_once: int, mirror_too: bool = False) -> Tensor:
        count = len(images.array)
        result = np.empty((count, *self.shape), np.float32)
        for first in range(0, count, at_once):
            rows = np.arange(first, min(first + at_once, count))
            mine = result[first : first + at_once]
            self.heads.join(self.run(images, rows), mine)
            if mirror_too:
                mirrored = np.empty_like(mine)
                self.heads.join(self.run(images.mirrored(rows), rows - first), mirrored)
                mine[:] = (mine + mirrored) / 2
        return result

    def maps(self, images: Images, at_once: int) -> Tensor:
        """The last layer's output as (n, C, H, W), even if it is one pixel."""
        return self.output(images, at_once).reshape(len(images.array), *self.layers[-1].shape)


class LatestImages:
    """The images of the latest inference, from which `layer.output` is worked out on request.

    Inference itself keeps no layer's output, since that would take memory and time.
    """

    def __init__(self, version: Version) -> None:
        self.version = version
        self._is_joining = False
        self._parts: list[Images] = []
        self.forget()

    def forget(self) -> None:
        self._spare, self._parts, self._bytes = self._parts[:1], [], 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Count all passes in the block as one."""
        self.forget()
        self._is_joining = True
        try:
            yield
        finally:
            self._is_joining = False

    def add(self, images: Images) -> None:
        """Keep a copy, since the caller may refill the array."""
        if not self._is_joining:
            self.forget()
        self._bytes, self._seen_version = self._bytes + images.array.nbytes, self.version.number
        spare = self._spare.pop().array if self._spare else None
        if self._bytes > MOST_BYTES:
            self._parts = []
        elif spare is not None and (spare.shape, spare.dtype) == (
            images.array.shape,
            images.array.dtype,
        ):
            spare[...] = images.array  # new memory would cost more than the copying
            self._parts.append(Images(spare, images.planar))
        else:
            self._parts.append(Images(np.array(images.array), images.planar))

    def parts(self) -> list[Images]:
        if self._bytes > MOST_BYTES:
            raise DarkpyError(
                f"the latest pass had more than {MOST_BYTES >> 20} MB of images, so they were not "
                "kept\nhelp: to look at a layer's output, run fewer at once"
            )
        if not self._parts:
            raise DarkpyError("a layer has no output until the network has been run")
        if self._seen_version != self.version.number:
            raise DarkpyError("the weights have changed since the latest pass\nhelp: run it again")
        return self._parts
