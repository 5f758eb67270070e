"""Depthwise convolution, where each channel has its own window and meets no other channel.

There is no matrix product to be had, so a vector simply holds neighbouring channels. A few
neighbouring pixels are done together, because their windows overlap and share their loads.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from darkpy.engine.kernels.convolution.method import Method, PackedBlock
from darkpy.engine.kernels.epilogue import Epilogue, bend_of, curve_of, write_epilogue
from darkpy.engine.kernels.tile import prefetch_queue, write_reservation
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.simd import (
    ZERO,
    Int,
    Variable,
    Vec,
    View,
    fma,
    loop,
    loop_in_groups,
    prefetch,
    where,
)
from darkpy.engine.runtime.target import LANES

Geometry = tuple[int, int, int, int]  # a window's height and width, and its strides down and across
SMALL_TAPS = 25  # a larger window does not fit the registers, and is taken row by row


def _taps(
    strip: View, y: Int, x: Int, count: int, geometry: Geometry
) -> Iterator[tuple[int, int, int, Vec]]:
    """Load each input under `count` windows once, and give it to all as (pixel, ky, kx, value)."""
    height, width, down, across = geometry
    for ky in range(height):
        row = strip.at(y * down + ky)
        for column in range((count - 1) * across + width):
            users = [i for i in range(count) if 0 <= column - i * across < width]
            value = row[x * across + column, 0]
            yield from ((i, ky, column - i * across, value) for i in users)


def _write_prefetch(stream: tuple[Int, Int], step: Int, lines: int) -> None:
    address, pace = stream
    for line in range(lines):
        prefetch(address + step * pace + pace * line // lines, level=2)


@vector_kernel
def _multiply(
    strip: View, weights: View, out: View, queue: View, affine: View | None, slope: Vec, top: Vec,
    *, curve: str | None, geometry: Geometry,
) -> None:  # fmt: skip
    """out[n, y, x, c] = sum of strip[n, y*down + ky, x*across + kx, c] * weights[ky, kx, c]"""
    taps, vectors = geometry[0] * geometry[1], out.shape[3] // LANES
    for n in loop(out.shape[0]):
        for y in loop(out.shape[1]):
            for x, count in loop_in_groups(out.shape[2], (7, 2, 1)):
                stream = write_reservation(queue, vectors, count * taps, count, weights.address())
                for c in loop(out.shape[3], step=LANES):
                    _write_prefetch(stream, c // LANES, count)
                    sums = [ZERO] * count
                    for i, ky, kx, value in _taps(strip.at(n).skip(c), y, x, count, geometry):
                        sums[i] = fma(value, weights[ky, kx, c], sums[i])
                    if affine:
                        sums = [write_epilogue(z, affine, c, slope, top, curve) for z in sums]
                    for i in range(count):
                        out[n, y, x + i, c] = sums[i]
                        out.at(n, y, x + i + count).skip(c).prefetch_to_write()


@vector_kernel
def _multiply_large(
    strip: View, weights: View, out: View, queue: View, affine: View | None, slope: Vec, top: Vec,
    *, curve: str | None, geometry: Geometry,
) -> None:  # fmt: skip
    """As `_multiply`. A large window reads each input many times, so the channels are the outer
    loop: one vector of them, over the whole strip, stays in the first-level cache."""
    height, width, down, across = geometry
    for n in loop(out.shape[0]):
        for c in loop(out.shape[3], step=LANES):
            for y in loop(out.shape[1]):
                for x, count in loop_in_groups(out.shape[2], (14, 7, 4, 1)):
                    stream = write_reservation(
                        queue, weights.shape[0], count * width, 4, weights.address()
                    )
                    sums = [Variable(ZERO) for _ in range(count)]
                    for ky in loop(height):
                        _write_prefetch(stream, ky, 4)
                        rows = strip.at(n).skip(c + ky * strip.strides[1])
                        for i, _, kx, value in _taps(rows, y, x, count, (1, width, down, across)):
                            sums[i].value = fma(value, weights[ky, kx, c], sums[i].value)
                    for i, z in enumerate(total.value for total in sums):
                        z = write_epilogue(z, affine, c, slope, top, curve) if affine else z
                        out[n, y, x + i, c] = z


@vector_kernel
def _accumulate(
    strip: View, d_out: View, gradient: View, add: Int, queue: View, *, geometry: Geometry
) -> None:
    """gradient[ky, kx, c] (+)= sum of strip[n, y*down + ky, x*across + kx, c] * d_out[n, y, x, c]

    The sums of one vector of channels stay in registers for the whole strip.
    """
    height, width, down, across = geometry
    for c in loop(d_out.shape[3], step=LANES):
        if height * width <= SMALL_TAPS:
            _write_sums(strip.skip(c), d_out.skip(c), gradient.skip(c), add, queue, geometry, 3)
            continue
        for ky in loop(height):
            rows, taps = (
                strip.skip(c + ky * strip.strides[1]),
                gradient.skip(c + ky * gradient.strides[0]),
            )
            _write_sums(rows, d_out.skip(c), taps, add, queue, (1, width, down, across), 7)


def _write_sums(
    strip: View, d_out: View, gradient: View, add: Int, queue: View, geometry: Geometry,
    together: int,
) -> None:  # fmt: skip
    """Emit `_accumulate` for the first vector of channels, so many pixels at a time."""
    sums = {
        tap: Variable(where(add > 0, gradient[(*tap, 0)], ZERO)) for tap in np.ndindex(geometry[:2])
    }
    for n in loop(d_out.shape[0]):
        for y in loop(d_out.shape[1]):
            stream = write_reservation(queue, d_out.shape[2], len(sums), 1, gradient.address())
            for x, count in loop_in_groups(d_out.shape[2], (together, 1)):
                for i in range(count):
                    _write_prefetch(stream, x + i, 1)
                d = [d_out[n, y, x + i, 0] for i in range(count)]
                for i, ky, kx, value in _taps(strip.at(n), y, x, count, geometry):
                    sums[ky, kx].value = fma(value, d[i], sums[ky, kx].value)
    for tap, total in sums.items():
        gradient[(*tap, 0)] = total.value


class Depthwise(Method):
    has_epilogue = True  # but it adds no other maps

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        return (self.rows * self.columns + 2) * outputs / LANES

    def panel_runs(self, outputs: int) -> list[tuple[slice, int]]:
        return [(slice(0, outputs), outputs)]

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        tape.current().multiply_adds += out.size * self.rows * self.columns // LANES
        for _, c, panels, _ in weights:
            name = epilogue.activation if epilogue else "linear"
            finish = epilogue and epilogue.affine[:, c], *bend_of(name)
            arrays = loaded[..., c], self._taps(panels), out[..., c], prefetch_queue()
            kernel = _multiply if self.rows * self.columns <= SMALL_TAPS else _multiply_large
            kernel(*arrays, *finish, curve=curve_of(name), geometry=self._geometry)

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        tape.current().multiply_adds += d_out.size * self.rows * self.columns // LANES
        for _, c, panels, _ in gradient:
            taps = self._taps(panels)
            _accumulate(
                loaded[..., c],
                d_out[..., c],
                taps,
                int(add),
                prefetch_queue(),
                geometry=self._geometry,
            )

    @property
    def _geometry(self) -> Geometry:
        return self.rows, self.columns, self.stride_y, self.stride_x

    def _taps(self, panels: Floats) -> Floats:
        return panels.reshape(self.rows, self.columns, -1)
