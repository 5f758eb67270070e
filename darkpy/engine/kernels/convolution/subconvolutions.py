"""The geometry of a convolution, forward and backward, as correlations of one simple form.

Forward there is one. Backward, dx is the correlation of dz with the flipped weights. Under a
stride of s, only every s-th tap reaches a given row of dx, and which ones depends on the row's
remainder. So dx falls into s x s subconvolutions, each at stride 1 and with a few of the taps.
"""

from typing import NamedTuple

from darkpy.engine.kernels.window import Window


class Axis(NamedTuple):
    """Output j lies at first + j * every, and its window starts at input j * stride - pad."""

    taps: range  # the positions in the layer's window that it uses, in the order of the inputs
    stride: int
    pad: int
    first: int = 0
    every: int = 1

    def count(self, length: int) -> int:
        return len(range(self.first, length, self.every))

    def outputs(self, start: int, count: int) -> slice:
        first = self.first + start * self.every
        return slice(first, first + (count - 1) * self.every + 1, self.every)

    @property
    def tap_slice(self) -> slice:
        stop = self.taps.stop
        return slice(self.taps.start, stop if stop >= 0 else None, self.taps.step)


class Subconvolution(NamedTuple):
    down: Axis
    across: Axis

    @property
    def geometry(self) -> tuple[int, int, int, int]:
        return len(self.down.taps), len(self.across.taps), self.down.stride, self.across.stride

    @property
    def is_empty(self) -> bool:
        """No tap reaches these outputs, as when the stride is larger than the window."""
        return not (self.down.taps and self.across.taps)


def forward(window: Window) -> list[Subconvolution]:
    strides = window.stride_y, window.stride_x
    return [
        Subconvolution(*(Axis(range(window.size), stride, window.before) for stride in strides))
    ]


def backward(window: Window) -> list[Subconvolution]:
    def axes(stride: int) -> list[Axis]:
        result = []
        for first in range(stride):
            ahead, tap = divmod(first + window.before, stride)
            taps = range(tap, window.size, stride)[::-1]
            result.append(Axis(taps, 1, len(taps) - 1 - ahead, first, stride))
        return result

    return [Subconvolution(y, x) for y in axes(window.stride_y) for x in axes(window.stride_x)]
