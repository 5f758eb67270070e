"""What every way of correlating offers: a window of weights slid over a padded strip of input."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.tile import Offsets, as_panels, multiply, panel_runs
from darkpy.engine.runtime.memory import Floats

PIXEL_BLOCK = 128  # pixels summed at a time for a gradient: each takes a first-level cache line


class PackedBlock(NamedTuple):
    """The weights from some inputs to some outputs, or their gradient, as the loops read them."""

    inputs: slice
    outputs: slice
    panels: Floats  # (matrices, panels, taps, inputs, panel width)


@dataclass(frozen=True)
class Method:
    """out[n, y, x, f] = sum over ky, kx, c of strip[n, y*sy + ky, x*sx + kx, c] * w[ky, kx, c, f]

    Everything here works on one thread. Weights come and go as (rows, columns, inputs, outputs).
    """

    rows: int  # of the window
    columns: int
    stride_y: int = 1
    stride_x: int = 1
    tile: int = 1  # outputs come in squares of this side

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def layout(self) -> tuple[int, int]:
        """A PackedBlock's matrices and taps."""
        return 1, self.rows * self.columns

    @property
    def packed_size(self) -> int:
        """The floats of packed weights for each pair of an input and an output."""
        return math.prod(self.layout)

    def reach(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns of the strip under that many outputs."""
        return (height - 1) * self.stride_y + self.rows, (width - 1) * self.stride_x + self.columns

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        """The estimated cost of one output pixel. `weights` is inputs * outputs, but for groups."""
        raise NotImplementedError

    def workspace(self, inputs: int, outputs: int) -> float:
        """The floats of scratch that one output pixel needs, beside its input and output."""
        return 0

    def panel_runs(self, outputs: int) -> list[tuple[slice, int]]:
        return panel_runs(outputs)

    def pack(self, weights: Floats, panels: Floats) -> None:
        copy(_taps_as_panels(weights, panels), panels[0])

    def unpack(self, panels: Floats, gradient: Floats) -> None:
        """The reverse of `pack`, for panels that `accumulate` has filled."""
        copy(panels[0], _taps_as_panels(gradient, panels))

    def load(self, strip: Floats) -> Floats:
        """What `multiply` and `accumulate` need of a strip."""
        return strip

    def multiply(self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats) -> None:
        raise NotImplementedError

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        """Store, or add, the gradient of the weights, given that of `out`."""
        raise NotImplementedError


# A column matrix, for each matrix of a PackedBlock, is a view in which the same input may appear
# many times over: (matrices, 3 axes of pixels, 2 of taps, inputs).


def multiply_columns(columns: Floats, weights: Iterable[PackedBlock], out: Floats) -> None:
    """(pixels, outputs) = (pixels, taps * inputs) @ (taps * inputs, outputs), for each matrix."""
    for inputs, outputs, panels in weights:
        a, pixels, taps = _tables(columns[..., inputs])
        multiply(
            a, pixels, taps, _as_matrices(panels), as_panels(out[..., outputs], panels.shape[4])
        )


def accumulate_columns(
    columns: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
) -> None:
    """(taps * inputs, outputs) += (pixels, taps * inputs).T @ (pixels, outputs), per matrix."""
    for inputs, outputs, panels in gradient:
        a, pixels, taps = _tables(columns[..., inputs])
        b = as_panels(d_out[..., outputs], panels.shape[4])
        multiply(a, taps, pixels, b, _as_matrices(panels), add, PIXEL_BLOCK)


def _tables(columns: Floats) -> tuple[Floats, Offsets, Offsets]:
    """Each matrix's first element, and from there the offsets of pixels and of taps' inputs."""
    return columns[:, 0, 0, 0, 0, 0, :1], *_offsets(columns.shape[1:], columns.strides[1:])


@lru_cache(maxsize=256)
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Offsets, Offsets]:
    pixels, taps = (
        (np.indices(shape[axes]).reshape(3, -1).T * strides[axes]).sum(axis=1) // 4
        for axes in (slice(0, 3), slice(3, 6))
    )
    if np.diff(pixels, 2).any() or np.diff(taps, 2).any():
        return pixels, taps
    return int(pixels[:2][-1]), int(taps[:2][-1])  # an ordinary matrix, which is quicker to walk


def _as_matrices(panels: Floats) -> Floats:
    return panels.reshape((*panels.shape[:2], -1, panels.shape[4]), copy=False)


def _taps_as_panels(weights: Floats, panels: Floats) -> Floats:
    taps = weights.reshape((-1, *weights.shape[2:]), copy=False)
    return as_panels(taps, panels.shape[4]).swapaxes(0, 1)
