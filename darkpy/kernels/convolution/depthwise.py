"""Depthwise convolution, where each channel has its own window and meets no other channel.

There is no matrix product to be had, so a vector simply holds neighbouring channels. A few
neighbouring pixels are done together, because their windows overlap and share their loads.
"""

from collections.abc import Iterator
from typing import ClassVar

from darkpy.kernels.convolution.method import Allocate, Method, Store
from darkpy.kernels.jit import vector_kernel
from darkpy.kernels.memory import Floats
from darkpy.kernels.simd import ZERO, Int, Variable, Vec, View, fma, loop, when
from darkpy.kernels.target import LANES

Step = tuple[int, int, int]  # a window's width, and its strides down and across
GROUPS = (6, 2, 1)  # pixels done together: as many groups of each size as still fit in a row


def _groups(columns: Int) -> Iterator[tuple[Int, int]]:
    start = Int.like(0)
    for size in GROUPS:
        stop = start + (columns - start) // size * size
        for x in loop(stop, start, size):
            yield x, size
        start = stop


def _taps(row: View, x: Int, c: Int, size: int, step: Step) -> Iterator[tuple[int, int, Vec]]:
    """Load each input under `size` windows once, and give it as (pixel, kx, value) to all."""
    width, _, stride = step
    for column in range((size - 1) * stride + width):
        users = [(i, column - i * stride) for i in range(size) if 0 <= column - i * stride < width]
        if users:
            value = row[x * stride + column, c]
            yield from ((i, kx, value) for i, kx in users)


@vector_kernel
def _multiply(strip: View, weights: View, out: View, *, step: Step) -> None:
    for n in loop(out.shape[0]):
        for y in loop(out.shape[1]):
            for x, size in _groups(out.shape[2]):
                for c in loop(out.shape[3], step=LANES):
                    sums = [Variable(ZERO) for _ in range(size)]
                    for ky in loop(weights.shape[0]):
                        w = [weights[ky, kx, c] for kx in range(step[0])]
                        for i, kx, value in _taps(strip.at(n, y * step[1] + ky), x, c, size, step):
                            sums[i].value = fma(value, w[kx], sums[i].value)
                    for i in range(size):
                        out[n, y, x + i, c] = sums[i].value


@vector_kernel
def _accumulate(strip: View, d_out: View, gradient: View, add: Int, *, step: Step) -> None:
    for c in loop(d_out.shape[3], step=LANES):
        for ky in loop(gradient.shape[0]):
            # Two sums for each tap, so that one multiply-add need not wait for the last.
            sums = [[Variable(ZERO), Variable(ZERO)] for _ in range(step[0])]
            with when(add > 0):
                for kx, (even, _) in enumerate(sums):
                    even.value = gradient[ky, kx, c]
            for n in loop(d_out.shape[0]):
                for y in loop(d_out.shape[1]):
                    for x, size in _groups(d_out.shape[2]):
                        d = [d_out[n, y, x + i, c] for i in range(size)]
                        for i, kx, value in _taps(strip.at(n, y * step[1] + ky), x, c, size, step):
                            sums[kx][i % 2].value = fma(value, d[i], sums[kx][i % 2].value)
            for kx, (even, odd) in enumerate(sums):
                gradient[ky, kx, c] = even.value + odd.value


class Depthwise(Method):
    mixes_channels: ClassVar[bool] = False

    def cycles(self, inputs: int, outputs: int) -> tuple[float, float]:
        return 0, (self.matrices + 2) * outputs / LANES

    def make_store(self, inputs: int, outputs: int, allocate: Allocate) -> Store:
        return [(slice(0, outputs), allocate(self.matrices, 1, 1, outputs))]

    def multiply(self, loaded: Floats, store: Store, out: Floats) -> None:
        _multiply(loaded, self._window(store), out, step=self._step)

    def accumulate(self, loaded: Floats, d_out: Floats, store: Store, add: bool) -> None:
        _accumulate(loaded, d_out, self._window(store), int(add), step=self._step)

    @property
    def _step(self) -> Step:
        return self.columns, self.stride_y, self.stride_x

    def _window(self, store: Store) -> Floats:
        return store[0][1].reshape(self.rows, self.columns, -1)
