"""Feature maps, as layers hand them forward, and their gradient, as layers hand it back.

Maps are (images, height, width, channels): a vector holds neighbouring channels of one pixel. The
channels are padded to whole vectors, with finite numbers that nobody uses and a gradient of zero.

A layer's last steps, y = activation(z * scale + shift), are cheap beside a trip to memory. So
only z is stored, and those steps run when the next layer reads a strip. In the same way they are
undone as the gradient arrives.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkpy.engine.kernels.moves import clear, copy
from darkpy.engine.kernels.pointwise import activate, activate_backward, mix
from darkpy.engine.kernels.pooling import max_unpool, pooled_part
from darkpy.engine.kernels.strips import Part, Source, parallel_strips
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, borrow, scratch, zeros
from darkpy.engine.runtime.target import LANES

Receive = Callable[[Part, Floats], None]


def _channels(array: np.ndarray | None, part: Part) -> np.ndarray | None:
    return None if array is None else array[..., part[3]]


@dataclass(eq=False)
class Maps(Source):
    z: Floats
    channels: int
    activation: str = "linear"
    affine: Floats | None = None  # (4, channels): see batchnorm.py
    y: Floats | None = None  # the finished values, if they were asked for
    unpooled: Floats | None = None  # z before max pooling, if that was fused into its layer
    saved: Any = None  # whatever else the layer's backward function needs

    senders: int = 0  # the layers whose share of the gradient is still to come
    gradient: Floats | None = None  # their sum; after the last, that of z * scale + shift
    owns_gradient: bool = False  # no other maps share it, so the next can be added in place
    sums: np.ndarray | None = None  # what `activate_backward` gathers for the bias and scale

    def __post_init__(self) -> None:
        self.shape = self.z.shape
        if self.affine is None and self.activation == "linear":
            self.y = self.z

    def stored(self) -> Floats | None:
        return self.y

    def arrays(self) -> list[Floats]:
        return [self.z if self.y is None else self.y]

    def write(self, part: Part, out: Floats, plus: Floats | None = None) -> None:
        if self.shape[3] % LANES:  # the image itself, whose few channels are not padded
            copy(self.z[part], out)
        elif self.y is not None:
            activate(self.y[part], None, "linear", out, plus)
        else:
            activate(self.z[part], _channels(self.affine, part), self.activation, out, plus)

    def receiver(self) -> Receive:
        """For one layer's share of the gradient: a function to call with each part of it."""
        earlier = self._expect_one_less()
        total = earlier if earlier is not None and self.owns_gradient else borrow(*self.shape)
        self.gradient, self.owns_gradient = total, True

        def receive(part: Part, dy: Floats) -> None:
            other = None if earlier is None else earlier[part]
            if self.senders:
                activate(dy, None, "linear", total[part], other)
            else:
                self._activate_backward(part, dy, other, total[part])

        return receive

    def receive(self, dy: Floats, first: int = 0, own: bool = False) -> None:
        """Take one layer's share of the gradient, whole. Where possible it is not even copied.

        It may be narrower than the maps: then it is for the channels from `first` on. With
        `own`, the sender gives dy up, and has given it to no other maps.
        """
        if not self.senders:
            return
        narrow = dy.shape != self.shape
        if (
            self.gradient is None
            and not narrow
            and (self.senders > 1 or self.activation == "linear")
        ):
            self._expect_one_less()
            self.gradient, self.owns_gradient = dy, own
            if self.sums is not None:
                for part in parallel_strips(self.shape):
                    self._activate_backward(part, dy[part], None, None)
            return
        receive = self.receiver()
        for part in parallel_strips(self.shape, whole_pixels=narrow):
            values = dy[part]
            if narrow:
                clear(values := scratch("wide", *self.size_of(part)))
                copy(dy[part], values[..., first : first + dy.shape[3]])
            receive(part, values)

    def _expect_one_less(self) -> Floats | None:
        self.senders -= 1
        if not self.senders and self.affine is not None:
            self.sums = make_sums(self.shape[3])
        return self.gradient

    def _activate_backward(
        self, part: Part, dy: Floats, other: Floats | None, g: Floats | None
    ) -> None:
        sums = None if self.sums is None else self.sums[tape.lane(), :, part[3]]
        activate_backward(
            dy, other, self.z[part], _channels(self.affine, part), self.activation, g, sums
        )

    def to_nchw(self) -> Floats:
        """A copy of the values, now, for a person or a program to look at."""
        with tape.run_now():
            values = self.values()
        return values[..., : self.channels].transpose(0, 3, 1, 2).copy()


def make_sums(channels: int) -> np.ndarray:
    """Two float64 sums per channel for each thread, with no cache line shared between threads."""
    return zeros(tape.current().threads, 2, channels, dtype=np.float64)


class ZGradient(Source):
    """The gradient of z, computed strip by strip as the layer's backward products read it.

    It goes back from y.gradient through fused max pooling, if any, and through batchnorm, if
    there are `factors`.
    """

    def __init__(self, y: Maps, factors: Floats | None, pool: Window | None) -> None:
        assert y.gradient is not None
        self.y, self.g, self.factors, self.pool = y, y.gradient, factors, pool
        self.z = y.z if y.unpooled is None else y.unpooled
        self.shape, self.row_step = self.z.shape, pool.size if pool else 1

    def stored(self) -> Floats | None:
        return self.g if self.factors is None and self.pool is None else None

    def arrays(self) -> list[Floats]:
        needs_z = self.pool or self.factors is not None
        return [self.g, *[self.z] * bool(needs_z), *[self.y.z] * bool(self.pool)]

    def write(self, part: Part, out: Floats) -> None:
        if self.pool:
            small = pooled_part(part, self.pool)
            factors = _channels(self.factors, part)
            max_unpool(
                self.z[part],
                self.y.z[small],
                self.g[small],
                factors,
                out,
                window=self.pool,
                add=False,
            )
        elif self.factors is not None:
            mix(self.g[part], self.z[part], self.factors[:, part[3]], out)
        else:
            activate(self.g[part], None, "linear", out)
