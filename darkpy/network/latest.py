"""The images of the latest inference, from which `layer.output` is worked out on request.

Inference itself keeps no layer's output, since that would take memory and time.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.errors import DarkpyError
from darkpy.layers.param import Version
from darkpy.network.inputs import Images

MOST_BYTES = 1 << 27


class LatestImages:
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
