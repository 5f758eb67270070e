"""What every way of correlating offers: a window of weights slid over a padded strip of input.

The simplest, `Direct`, is im2col and gemm, except that the column matrix is never written out.
Its entry for a pixel and a tap lies at (the pixel's offset + the tap's offset) in the strip, so
the register tile reads it from there.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import numpy as np

from darkpy.engine.kernels import crossing
from darkpy.engine.kernels.epilogue import Epilogue
from darkpy.engine.kernels.moves import copy, windows
from darkpy.engine.kernels.quantise import quantise_columns, quantise_rows
from darkpy.engine.kernels.tile import Offsets, as_panels, multiply, panel_runs
from darkpy.engine.runtime.memory import Floats, scratch, staggered
from darkpy.engine.runtime.target import LANES

PIXEL_BLOCK = 128  # pixels summed at a time for a gradient: each takes a first-level cache line


class PackedBlock(NamedTuple):
    """The weights from some inputs to some outputs, or their gradient, as the loops read them."""

    inputs: slice
    outputs: slice
    panels: Floats  # (matrices, panels, taps, inputs, panel width)
    is_streamed: bool = False  # the weights do not stay in cache from strip to strip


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
    is_quantised: bool = field(default=False, kw_only=True)  # see quantise.py
    is_crossed: bool = field(default=False, kw_only=True)  # see crossing.py
    has_epilogue: ClassVar[bool] = False  # whether `multiply` can apply one

    @property
    def name(self) -> str:
        form = " int16" * self.is_quantised + " crossed" * self.is_crossed
        return type(self).__name__.lower() + form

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

    def product_cycles(self, depth: int, outputs: int, weights: int) -> float:
        """The estimated cost of one row of a matrix product, at two multiply-adds a cycle."""
        if not self.is_quantised:
            return (weights / 2 + outputs) / LANES
        return (weights / 3.7 + 2.5 * depth + 2.5 * outputs) / LANES + 10

    def workspace(self, inputs: int, outputs: int) -> float:
        """The floats of scratch that one output pixel needs, beside its input and output."""
        return 0

    def panel_runs(self, outputs: int) -> list[tuple[slice, int]]:
        return (
            panel_runs(outputs, crossing.PANEL_VECTORS) if self.is_crossed else panel_runs(outputs)
        )

    def pack(self, weights: Floats, panels: Floats) -> None:
        copy(_taps_as_panels(weights, panels), panels[0])

    def unpack(self, panels: Floats, gradient: Floats) -> None:
        """The reverse of `pack`, for panels that `accumulate` has filled."""
        copy(panels[0], _taps_as_panels(gradient, panels))

    def load(self, strip: Floats) -> Floats:
        """What `multiply` and `accumulate` need of a strip."""
        return strip

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        raise NotImplementedError

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        """Store, or add, the gradient of the weights, given that of `out`."""
        raise NotImplementedError


def scaled_length(depth: int, is_crossed: bool) -> int:
    """The words of a row or a column that has been made ready to be crossed, or else quantised."""
    return depth + crossing.EXTRA if is_crossed else depth // 2 + 1


# A column matrix, for each matrix of a PackedBlock, is a view in which the same input may appear
# many times over: (matrices, 3 axes of pixels, 2 of taps, inputs).


def multiply_columns(
    columns: Floats, weights: Iterable[PackedBlock], out: Floats, is_quantised: bool,
    epilogue: Epilogue | None = None, is_crossed: bool = False,
) -> None:  # fmt: skip
    """(pixels, outputs) = (pixels, taps * inputs) @ (taps * inputs, outputs), for each matrix."""
    is_scaled = is_quantised or is_crossed
    if is_scaled:  # then there is one group, so all blocks have the same inputs
        taps, inputs = math.prod(columns.shape[4:6]), columns.shape[6]
        words = scaled_length(taps * inputs, is_crossed)
        pairs = scratch("pairs", *out.shape[:2], staggered(words))[..., :words]
        scale_rows = crossing.prepare_rows if is_crossed else quantise_rows
        scale_rows(*_tables(columns[..., :1]), inputs, taps, pairs)
    for block in weights:
        a = (
            (pairs[:, 0, :1], pairs.strides[1] // 4, 1)
            if is_scaled
            else _tables(columns[..., block.inputs])
        )
        b, mine = _as_matrices(block.panels), partial(_in_panels, block)
        if epilogue:
            plus = (
                None
                if epilogue.plus is None
                else mine(epilogue.plus.reshape(out.shape[1:], copy=False))
            )
        finish = epilogue and epilogue._replace(affine=mine(epilogue.affine), plus=plus)
        multiply(*a, b, mine(out), False, 512, is_quantised, block.is_streamed, finish, is_crossed)


def accumulate_columns(
    columns: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool, is_quantised: bool
) -> None:
    """(taps * inputs, outputs) += (pixels, taps * inputs).T @ (pixels, outputs), per matrix."""
    if is_quantised:
        (matrices, count, outputs), taps = d_out.shape, math.prod(columns.shape[4:6])
        words, depth = (count + 1) // 2 + 1, taps * columns.shape[6]
        pairs = scratch("pairs", matrices, words, staggered(depth))[..., :depth]
        source, pixels, runs = _tables(columns[..., :1])
        quantise_columns(source, pixels, count, runs, as_panels(pairs, columns.shape[6]))
        d_pairs = scratch("gradient pairs", matrices, words, staggered(outputs))[..., :outputs]
        quantise_columns(d_out[:, 0, :1], d_out.strides[1] // 4, count, 0, d_pairs[:, None])
        d_out, a, pixels, steps = d_pairs, pairs[:, 0, :1], pairs.strides[1] // 4, 1
    for block in gradient:
        if not is_quantised:
            a, pixels, steps = _tables(columns[..., block.inputs])  # type: ignore[assignment]
        b, c = _in_panels(block, d_out), _as_matrices(block.panels)
        multiply(a, steps, pixels, b, c, add, PIXEL_BLOCK, is_quantised)


def _in_panels(block: PackedBlock, matrix: Floats) -> Floats:
    return as_panels(matrix[..., block.outputs], block.panels.shape[4])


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


class Direct(Method):
    has_epilogue = True

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        taps = self.rows * self.columns
        return self.product_cycles(taps * inputs, outputs, taps * weights)

    def workspace(self, inputs: int, outputs: int) -> float:
        return (self.is_quantised / 2 + self.is_crossed) * self.rows * self.columns * inputs

    def load(self, strip: Floats) -> Floats:
        return windows(strip, (self.rows, self.columns), (self.stride_y, self.stride_x))[None]

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        multiply_columns(
            loaded, weights, _as_matrix(out), self.is_quantised, epilogue, self.is_crossed
        )

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        accumulate_columns(loaded, _as_matrix(d_out), gradient, add, self.is_quantised)


def _as_matrix(maps: Floats) -> Floats:
    return maps.reshape((1, -1, maps.shape[3]), copy=False)
