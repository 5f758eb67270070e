"""Depthwise convolution, where each channel has its own window and meets no other channel.

There is no matrix product to be had, so a vector simply holds neighbouring channels. A few
neighbouring pixels are done together, because their windows overlap and share their loads.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from darkpy.engine.kernels.convolution.method import Direct, PackedBlock
from darkpy.engine.kernels.maps import BENDS, Epilogue, write_epilogue
from darkpy.engine.kernels.tile import Prefetcher, prefetch_queue
from darkpy.engine.runtime import simd, tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import LINE, Floats
from darkpy.engine.runtime.simd import ZERO, Int, Variable, Vec, View, fma, loop, where
from darkpy.engine.runtime.target import LANES, REGISTERS

Geometry = tuple[int, int, int, int]  # a window's height and width, and its strides down and across
SMALL_SIDE = 3  # of a window that reads each input so few times that memory is the limit


def _taps(corner: View, count: int, geometry: Geometry) -> Iterator[tuple[int, int, int, Vec]]:
    """Load each input under `count` windows once, and give it to all as (pixel, ky, kx, value)."""
    height, width, _, across = geometry
    for ky in range(height):
        for column in range((count - 1) * across + width):
            users = [i for i in range(count) if 0 <= column - i * across < width]
            value = corner[ky, column, 0]
            yield from ((i, ky, column - i * across, value) for i in users)


def _corner(strip: View, n: Int, y: Int, x: Int, c: Int) -> View:
    return strip.at(n).skip(y * strip.strides[1] + x * strip.strides[2] + c)


def _prefetcher(queue: View, count: int, rows: int, geometry: Geometry) -> Prefetcher:
    """For steps of so many pixels and rows of the window. It may have to fetch two maps."""
    lines = -(-2 * count * LANES * rows // (LINE * geometry[0]))
    return Prefetcher(queue, count * rows * geometry[1], lines)


@vector_kernel
def _multiply(
    strip: View, weights: View, out: View, queue: View, affine: View | None, slope: Vec, top: Vec,
    *, geometry: Geometry, together: int,
) -> None:  # fmt: skip
    """out[n, y, x, c] = sum of strip[n, y*down + ky, x*across + kx, c] * weights[ky, kx, c]"""
    (height, _, down, across), prefetcher = geometry, _prefetcher(queue, together, 1, geometry)

    def rows_and_channels() -> Iterator[tuple[Int, Int]]:
        """A large window goes down the strip, so that its inputs stay in the first-level cache."""
        if height > SMALL_SIDE:
            return ((y, c) for c in loop(out.shape[3], step=LANES) for y in loop(out.shape[1]))
        return ((y, c) for y in loop(out.shape[1]) for c in loop(out.shape[3], step=LANES))

    for n in loop(out.shape[0]):
        for x, count in simd.loop_in_groups(out.shape[2], (together, together // 2, 2, 1)):
            for y, c in rows_and_channels():
                prefetcher.refill()
                sums = [Variable(ZERO) for _ in range(count)]
                for i in range(count):
                    out.at(n, y, x + i + count).skip(c).prefetch_to_write()
                for ky in loop(height):
                    prefetcher.step()
                    corner = _corner(strip, n, y * down + ky, x * across, c)
                    for i, _, kx, value in _taps(corner, count, (1, *geometry[1:])):
                        sums[i].value = fma(value, weights[ky, kx, c], sums[i].value)
                for i, z in enumerate(total.value for total in sums):
                    out[n, y, x + i, c] = write_epilogue(z, affine, c, slope, top) if affine else z
    prefetcher.save()


@vector_kernel
def _accumulate(
    strip: View, d_out: View, gradient: View, add: Int, queue: View, *, geometry: Geometry
) -> None:
    """gradient[ky, kx, c] (+)= sum of strip[n, y*down + ky, x*across + kx, c] * d_out[n, y, x, c]

    The sums of one vector of channels stay in registers for the whole strip.
    """
    height, width, down, across = geometry
    rows = height if height * width + 6 <= REGISTERS else 1  # of the window, at a time
    some, prefetcher = (rows, width, down, across), _prefetcher(queue, 4, rows, geometry)
    for c in loop(d_out.shape[3], step=LANES):
        for row in loop(height, step=rows):
            sums = {
                (ky, kx): Variable(where(add > 0, gradient[row + ky, kx, c], ZERO))
                for ky, kx in np.ndindex(rows, width)
            }
            for n in loop(d_out.shape[0]):
                for y in loop(d_out.shape[1]):
                    prefetcher.refill()
                    for x, count in simd.loop_in_groups(d_out.shape[2], (4, 1)):
                        prefetcher.step()
                        corner = _corner(strip, n, y * down + row, x * across, c)
                        d = [_corner(d_out, n, y, x, c)[0, i, 0] for i in range(count)]
                        for i, ky, kx, value in _taps(corner, count, some):
                            sums[ky, kx].value = fma(value, d[i], sums[ky, kx].value)
            for (ky, kx), total in sums.items():
                gradient[row + ky, kx, c] = total.value
    prefetcher.save()


class Depthwise(Direct):
    """Its epilogue adds no other maps."""

    def load(self, strip: Floats) -> Floats:
        return strip

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        return (self.rows * self.columns + 2) * outputs / LANES

    def panel_runs(self, outputs: int) -> list[tuple[slice, int]]:
        return [(slice(0, outputs), outputs)]

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        tape.current().multiply_adds += out.size * self.rows * self.columns // LANES
        # Eight sums keep the multipliers busy. Seven nearly do, and may leave no ragged end.
        together = min(8, 7, key=lambda count: out.shape[2] % count) * REGISTERS // 16
        for _, c, panels, *_ in weights:
            name = epilogue.activation if epilogue else "linear"
            finish = epilogue and epilogue.affine[:, c], *BENDS[name]
            arrays = loaded[..., c], self._taps(panels), out[..., c], prefetch_queue()
            _multiply(*arrays, *finish, geometry=self._geometry, together=together)

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        tape.current().multiply_adds += d_out.size * self.rows * self.columns // LANES
        for _, c, panels, *_ in gradient:
            arrays = loaded[..., c], d_out[..., c], self._taps(panels)
            _accumulate(*arrays, int(add), prefetch_queue(), geometry=self._geometry)

    @property
    def _geometry(self) -> Geometry:
        return self.rows, self.columns, self.stride_y, self.stride_x

    def _taps(self, panels: Floats) -> Floats:
        return panels.reshape(self.rows, self.columns, -1)
