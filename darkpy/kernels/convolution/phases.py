"""The geometry of a convolution, forward and backward, as correlations of one simple form.

Forward there is one. Backward, dx is the correlation of dz with the flipped weights. Under a
stride of s, only every s-th tap reaches a given row of dx, and which ones depends on the row's
remainder. So dx falls into s x s phases, each a correlation at stride 1 with a few of the taps.
"""

from typing import NamedTuple

from darkpy.kernels.window import Window


class Axis(NamedTuple):
    """Output number j, which is element first + j * every, sums the inputs from j * stride - pad on."""

    taps: range  # the positions in the layer's window that it uses, in the order of the inputs
    stride: int
    pad: int
    first: int = 0
    every: int = 1

    def count(self, length: int) -> int:
        return len(range(self.first, length, self.every))

    def outputs(self, start: int, stop: int) -> slice:
        return slice(
            self.first + start * self.every, self.first + (stop - 1) * self.every + 1, self.every
        )

    def inputs(self, start: int, stop: int) -> range:
        return range(
            start * self.stride - self.pad, (stop - 1) * self.stride - self.pad + len(self.taps)
        )

    @property
    def tap_slice(self) -> slice:
        return slice(
            self.taps.start, self.taps.stop if self.taps.stop >= 0 else None, self.taps.step
        )


Phase = tuple[Axis, Axis]  # down, across


def forward_phases(window: Window) -> list[Phase]:
    taps = range(window.size)
    return [
        (Axis(taps, window.stride_y, window.before), Axis(taps, window.stride_x, window.before))
    ]


def backward_phases(window: Window, height: int, width: int) -> list[Phase]:
    def axes(stride: int, length: int) -> list[Axis]:
        result = []
        for first in range(min(stride, length)):
            ahead, tap = divmod(first + window.before, stride)
            taps = range(tap, window.size, stride)[::-1]
            result.append(Axis(taps, 1, len(taps) - 1 - ahead, first, stride))
        return result

    return [(y, x) for y in axes(window.stride_y, height) for x in axes(window.stride_x, width)]
