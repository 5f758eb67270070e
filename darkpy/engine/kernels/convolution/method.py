"""A correlation slides a window of weights over a padded strip of input.

The simplest method, `Direct`, is im2col and gemm, except that the column matrix is never written
out. Its entry for a pixel and a tap lies at (the pixel's offset + the tap's offset) in the strip,
so the register tile reads it from there. The other methods replace some of its steps.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from darkpy.engine.kernels.maps import Epilogue
from darkpy.engine.kernels.moves import copy, gather, windows
from darkpy.engine.kernels.quantise import quantise_columns, quantise_rows
from darkpy.engine.kernels.tile import Form, Offsets, as_panels, multiply, panel_runs
from darkpy.engine.runtime.memory import Floats, scratch, staggered
from darkpy.engine.runtime.target import LANES

PIXEL_BLOCK = 128  # pixels summed at a time for a gradient: each takes a first-level cache line


class PackedBlock(NamedTuple):
    """The weights from some inputs to some outputs, or their gradient, as the loops read them."""

    inputs: slice
    outputs: slice
    panels: Floats  # (matrices, panels, taps, inputs, panel width)
    is_streamed: bool = False  # the weights do not stay in cache from strip to strip
    balance: Floats | None = None  # (inputs,), if the weights are quantised


@dataclass(frozen=True)
class Direct:
    """out[n, y, x, f] = sum over ky, kx, c of strip[n, y*sy + ky, x*sx + kx, c] * w[ky, kx, c, f]

    Everything here works on one thread. Weights come and go as (rows, columns, inputs, outputs).
    """

    rows: int  # of the window
    columns: int
    stride_y: int = 1
    stride_x: int = 1
    tile: int = 1  # outputs come in squares of this side
    is_quantised: bool = field(default=False, kw_only=True)  # see quantise.py
    has_epilogue: ClassVar[bool] = True  # whether `multiply` can apply one

    @property
    def name(self) -> str:
        return type(self).__name__.lower() + " int16" * self.is_quantised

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
        taps = self.rows * self.columns
        return self.product_cycles(taps * inputs, outputs, taps * weights)

    def product_cycles(self, depth: int, outputs: int, weights: int) -> float:
        """The estimated cost of one row of a matrix product, at two multiply-adds a cycle."""
        if not self.is_quantised:
            return (weights / 2 + outputs) / LANES
        return (weights / 3.7 + 2.5 * depth + 2.5 * outputs) / LANES + 10

    def workspace(self, inputs: int, outputs: int) -> float:
        """The floats of scratch that one output pixel needs, beside its input and output."""
        return self.is_quantised / 2 * self.rows * self.columns * inputs

    def panel_runs(self, outputs: int) -> list[tuple[slice, int]]:
        return panel_runs(outputs)

    def pack(self, weights: Floats, panels: Floats) -> None:
        copy(_taps_as_panels(weights, panels), panels[0])

    def unpack(self, panels: Floats, gradient: Floats) -> None:
        """The reverse of `pack`, for panels that `accumulate` has filled."""
        copy(panels[0], _taps_as_panels(gradient, panels))

    def load(self, strip: Floats) -> Floats:
        """What `multiply` and `accumulate` need of a strip."""
        return windows(strip, (self.rows, self.columns), (self.stride_y, self.stride_x))[None]

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        multiply_columns(loaded, weights, _as_matrix(out), epilogue)

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        """Store, or add, the gradient of the weights, given that of `out`."""
        accumulate_columns(loaded, _as_matrix(d_out), gradient, add, self.is_quantised)


Method = Direct  # or any of its subclasses


def quantised_length(count: int) -> int:
    """The words of a row or a column of so many numbers: their pairs, and their factor."""
    return (count + 1) // 2 + 1


# A column matrix, for each matrix of a PackedBlock, is a view in which the same input may appear
# many times over: (matrices, 3 axes of pixels, 2 of taps, inputs). Quantised weights have one
# group, so all their blocks have the same inputs, which are rounded once for all.


def multiply_columns(
    columns: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None = None
) -> None:
    """(pixels, outputs) = (pixels, taps * inputs) @ (taps * inputs, outputs), for each matrix."""
    for number, block in enumerate(weights):
        if block.balance is None:
            a = _tables(columns[..., block.inputs])
        elif number == 0:
            taps = math.prod(columns.shape[4:6])
            words = quantised_length(taps * len(block.balance))
            pairs = scratch("pairs", *out.shape[:2], staggered(words + LANES // 2))[..., :words]
            quantise_rows(*_tables(columns[..., :1]), taps, block.balance, pairs)
            a = pairs[:, 0, :1], pairs.strides[1] // 4, 1
        b, form = _as_matrices(block.panels), Form(block.balance is not None)
        c, finish = _in_panels(block, out), _epilogue_in_panels(block, epilogue)
        multiply(*a, b, c, form=form, streams_b=block.is_streamed, epilogue=finish)


def accumulate_columns(
    columns: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool, is_quantised: bool
) -> None:
    """(taps * inputs, outputs) += (pixels, taps * inputs).T @ (pixels, outputs), per matrix."""
    (matrices, count, outputs), words = d_out.shape, quantised_length(d_out.shape[1])
    for number, block in enumerate(gradient):
        if not is_quantised:
            a, pixels, steps = _tables(columns[..., block.inputs])
        elif number == 0:
            depth, inputs = math.prod(block.panels.shape[2:4]), block.panels.shape[3]
            pairs = scratch("pairs", matrices, words, staggered(depth + LANES))[..., :depth]
            source, pixels, runs = _tables(columns[..., :1])
            quantise_columns(source, pixels, count, runs, None, as_panels(pairs, inputs))
            d_pairs = scratch("gradient pairs", matrices, words, staggered(outputs))[..., :outputs]
            step = d_out.strides[1] // 4
            quantise_columns(d_out[:, 0, :1], step, count, 0, None, d_pairs[:, None])
            d_out, a, pixels, steps = d_pairs, pairs[:, 0, :1], pairs.strides[1] // 4, 1
        b, c = _in_panels(block, d_out), _as_matrices(block.panels)
        multiply(a, steps, pixels, b, c, add, Form(is_quantised), PIXEL_BLOCK)


def _epilogue_in_panels(block: PackedBlock, epilogue: Epilogue | None) -> Epilogue | None:
    if epilogue and epilogue.plus is not None:
        epilogue = epilogue._replace(plus=_in_panels(block, _as_matrix(epilogue.plus)[0]))
    return epilogue and epilogue._replace(affine=_in_panels(block, epilogue.affine))


def _in_panels(block: PackedBlock, matrix: Floats) -> Floats:
    return as_panels(matrix[..., block.outputs], block.panels.shape[4])


def _tables(columns: Floats) -> tuple[Floats, Offsets, Offsets]:
    """Each matrix's first element, and from there the offsets of pixels and of taps' inputs."""
    return columns[:, 0, 0, 0, 0, 0, :1], *_offsets(columns.shape, columns.strides)


@lru_cache(maxsize=256)
def _offsets(
    shape: tuple[int, ...], strides: tuple[int, ...], as_steps: bool = True
) -> tuple[Any, Any]:
    pixels, taps = (
        (np.indices(shape[axes]).reshape(3, -1).T * strides[axes]).sum(axis=1) // 4
        for axes in (slice(1, 4), slice(4, 7))
    )
    if not as_steps or np.diff(pixels, 2).any() or np.diff(taps, 2).any():
        return pixels, taps
    return int(pixels[:2][-1]), int(taps[:2][-1])  # an ordinary matrix, which is quicker to walk


def _as_matrices(panels: Floats) -> Floats:
    return panels.reshape((*panels.shape[:2], -1, panels.shape[4]), copy=False)


def _taps_as_panels(weights: Floats, panels: Floats) -> Floats:
    taps = weights.reshape((-1, *weights.shape[2:]), copy=False)
    return as_panels(taps, panels.shape[4]).swapaxes(0, 1)


@dataclass(frozen=True)
class Narrow(Direct):
    """For so few outputs that they fill half a vector or less. Each then takes several lanes, which
    multiply neighbours in the strip: the pixels of a window's row, or the channels of a pixel.

    The weights are few, so they are laid out for those lanes anew for each strip.
    """

    packing: int = 2  # the lanes of each output

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        inputs = weights // outputs  # without their padding
        steps = self.rows * -(-self.columns * inputs // self.packing)
        return steps / 2 + 1 + self.packing.bit_length() / 2

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        for block in weights:
            a, pixels, steps, sources, _ = self._lanes(loaded[..., block.inputs])
            gather(block.panels.ravel(), sources, b := scratch("lanes", len(sources)))
            b, c = b.reshape(1, 1, -1, LANES), _as_matrix(out)[None]
            finish = _epilogue_in_panels(block, epilogue)
            multiply(a, pixels, steps, b, c, form=Form(packing=self.packing), epilogue=finish)

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        for block in gradient:
            a, pixels, steps, _, places = self._lanes(loaded[..., block.inputs])
            c, form = scratch("lanes", 1, 1, len(steps), LANES), Form(False, self.packing, True)
            multiply(a, steps, pixels, _as_matrix(d_out)[None], c, False, form, PIXEL_BLOCK)
            gather(c.ravel(), places, sums := scratch("sums", len(places)))
            copy(sums, block.panels.ravel(), add)

    def _lanes(self, columns: Floats) -> tuple[Any, ...]:
        a, (pixels, taps) = _tables(columns)[0], _offsets(columns.shape, columns.strides, False)
        return a, pixels, *_pack_lanes(tuple(taps.tolist()), self.packing)


@lru_cache(maxsize=256)
def _pack_lanes(taps: tuple[int, ...], packing: int) -> tuple[np.ndarray, ...]:
    """Cover the taps' offsets with runs of `packing` neighbours, and reach no further than they do.

    Returns where each run starts, each lane's weight, and each weight's lane; -1 stands for none.
    """
    starts: list[int] = []
    places, lanes = np.full((len(taps), LANES), -1, np.int32), np.arange(0, LANES, packing)
    for place, tap in zip(places, taps):
        if not starts or tap >= starts[-1] + packing:
            starts.append(min(tap, taps[-1] + 1 - packing))
        place[: len(lanes)] = (len(starts) - 1) * LANES + lanes + tap - starts[-1]
    sources = np.full(len(starts) * LANES, -1, np.int32)
    sources[places[places >= 0]] = np.flatnonzero(places >= 0)
    return np.array(starts), sources, places.ravel()


def _as_matrix(maps: Floats) -> Floats:
    return maps.reshape((1, -1, maps.shape[3]), copy=False)
