"""Winograd convolution: transform tiles of input and the weights, multiply, and transform back.

For 4 x 4 outputs of a 3 x 3 window it takes 36 multiplications, not 144. Summed over channels,
each of the 36 is a matrix product, so the register tile does them. The transforms cost the same
however many channels there are on the other side, so the method pays when there are enough.

The method itself knows only small square windows at stride 1. Any other window is cut into such
pieces, whose results add up as if they were further channels: 7 x 7 into four corners of 4 x 4,
and a window at stride 2 into its even and odd rows and columns. Missing taps are zeros.

The three matrices are derived for any size.
Sliding k weights along n inputs, for m = n - k + 1 outputs, is the transpose of multiplying two
polynomials. That can be done by evaluating both at n points, multiplying the values, and
interpolating: n multiplications in place of m * k. In two dimensions,

    out = A.T @ ((G @ w @ G.T) * (B.T @ x @ B)) @ A
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyvander

from darkpy.engine.kernels.convolution.method import (
    Direct,
    PackedBlock,
    accumulate_columns,
    multiply_columns,
)
from darkpy.engine.kernels.maps import Epilogue
from darkpy.engine.kernels.moves import clear, copy, windows
from darkpy.engine.kernels.tile import as_panels
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import Floats, scratch, staggered
from darkpy.engine.runtime.simd import Vec, View, fma, loop
from darkpy.engine.runtime.target import LANES, whole_vectors

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity. With more, float32 loses too many digits
MAX_SIDE = len(POINTS) + 1

Matrix = tuple[tuple[float, ...], ...]
Term = tuple[float, Vec]  # a weight that is yet to be multiplied in, and a value


@cache
def matrix(name: str, outputs: int, size: int) -> Matrix:
    """A, G or B, or with a "T" their transposes, for that many outputs from a window of `size`."""
    side = outputs + size - 1
    points = np.array(POINTS[: side - 1])

    def powers(count: int) -> np.ndarray:  # evaluates a polynomial; at infinity, its top term
        return np.vstack([polyvander(points, count - 1), np.eye(count)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    if name[0] == "A":
        result = powers(outputs)
    elif name[0] == "G":
        divisors = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
        result = powers(size) / np.array([*divisors, 1])[:, None]
    else:
        result = np.vstack(
            [*([*polyfromroots(rest), 0] for rest in others), polyfromroots(points)]
        ).T
    return tuple(map(tuple, (result.T if name.endswith("T") else result).tolist()))


def apply(weights: Matrix, values: Sequence[Vec]) -> Iterator[Vec]:
    """Emit weights @ values. The points p and -p share half of their work. So each row is added up
    in groups that recur in other rows, and the compiler computes those once."""
    points_are_columns = len(weights) < len(values)
    for row in weights:
        groups = defaultdict(list)  # a pair of points; or else the even powers, and the odd
        for i in np.flatnonzero(row).tolist():
            groups[(i + 1) // 2 if points_are_columns else i % 2].append((row[i], values[i]))
        weight, total = _add([_add(terms) for terms in groups.values()])
        yield total if weight == 1 else total * weight


def _add(terms: list[Term]) -> Term:
    """A weighted sum at one instruction per further term: the first weight is left outside."""
    (outside, total), *rest = sorted(terms, key=lambda term: abs(term[0]) != 1)
    for weight, value in rest:
        ratio = weight / outside
        total = total + value * ratio if abs(ratio) == 1 else fma(value, ratio, total)
    return outside, total


@vector_kernel
def _transform(source: View, target: View, *, weights: Matrix, to_maps: bool) -> None:
    """target[a, b, c] = weights @ source[a, b, c] @ weights.T, for every channel at once.

    source is (a, b, c, size, size, channels), and target the same with len(weights) for size. The
    matrix is a constant and is unrolled, so its zeros cost nothing and its ones no multiplication.
    """
    size = len(weights[0])
    for a in loop(target.shape[0]):
        for b in loop(target.shape[1]):
            for c in loop(target.shape[2]):
                for channel in loop(target.shape[5], step=LANES):
                    tile, out = source.at(a, b, c).skip(channel), target.at(a, b, c).skip(channel)
                    columns = ([tile[i, j, 0] for i in range(size)] for j in range(size))
                    halfway = [list(apply(weights, column)) for column in columns]
                    for i, row in enumerate(zip(*halfway, strict=True)):
                        for j, value in enumerate(apply(weights, row)):
                            out[i, j, 0] = value
                            if to_maps:  # no CPU foresees these scattered stores
                                out.skip(2 * target.strides[2]).at(i, j).prefetch_to_write()


@dataclass(frozen=True)
class Winograd(Direct):
    piece: int = 3  # the side of a piece of the window
    has_epilogue = False

    @property
    def name(self) -> str:
        return f"winograd F({self.tile}, {self.piece})" + " int16" * self.is_quantised

    @property
    def side(self) -> int:
        """Of a tile of input, and of every transformed tile."""
        return self.tile + self.piece - 1

    @cached_property
    def corners(self) -> list[tuple[int, int]]:
        """Each piece's first tap. From there it takes every stride-th."""

        def starts(taps: int, stride: int) -> list[int]:
            return [tap for tap in range(taps) if tap % (stride * self.piece) < stride]

        return list(product(starts(self.rows, self.stride_y), starts(self.columns, self.stride_x)))

    @property
    def layout(self) -> tuple[int, int]:
        return self.side**2, len(self.corners)

    def reach(self, height: int, width: int) -> tuple[int, int]:
        (y, x), more = self.corners[-1], self.piece - 2
        return y + (height + more) * self.stride_y + 1, x + (width + more) * self.stride_x + 1

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        pieces, transform = len(self.corners), 0.75 * self.side
        transforms = transform * (pieces * whole_vectors(inputs) + outputs) / LANES
        product = self.product_cycles(pieces * inputs, outputs, pieces * weights)
        return (transforms + product) * (self.side / self.tile) ** 2

    def workspace(self, inputs: int, outputs: int) -> float:
        return (len(self.corners) * whole_vectors(inputs) + outputs) * (self.side / self.tile) ** 2

    def pack(self, weights: Floats, panels: Floats) -> None:
        for taps, whole, squares in self._pieces(weights, panels):
            if whole is not taps:
                clear(whole)
                copy(taps, whole[: len(taps), : taps.shape[1]])
            self._transform("G", _by_panel(whole, panels), squares)

    def unpack(self, panels: Floats, gradient: Floats) -> None:
        for taps, whole, squares in self._pieces(gradient, panels):
            self._transform("GT", squares, _by_panel(whole, panels))
            if whole is not taps:
                copy(whole[: len(taps), : taps.shape[1]], taps)

    def load(self, strip: Floats) -> Floats:
        last_y, last_x = self.corners[-1]
        rows, columns = strip.shape[1] - last_y, strip.shape[2] - last_x
        pieces = [
            self._tiles(
                strip[:, y : y + rows : self.stride_y, x : x + columns : self.stride_x], self.side
            )
            for y, x in self.corners
        ]
        points = self._points("inputs", pieces[0], len(pieces))
        for number, tiles in enumerate(pieces):
            self._transform("BT", tiles, self._as_squares(points[..., number, :]))
        return points[..., None, :]

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        tiles = self._tiles(out, self.tile)
        points = self._points("outputs", tiles)[..., 0, :]
        multiply_columns(loaded, weights, points.reshape(len(points), -1, out.shape[3]))
        self._transform("AT", self._as_squares(points), tiles)

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        tiles = self._tiles(d_out, self.tile)
        points = self._points("outputs", tiles)[..., 0, :]
        self._transform("A", tiles, self._as_squares(points))
        matrices = points.reshape(len(points), -1, d_out.shape[3])
        accumulate_columns(loaded, matrices, gradient, add, self.is_quantised)

    def _transform(self, name: str, source: Floats, target: Floats) -> None:
        _transform(
            source, target, weights=matrix(name, self.tile, self.piece), to_maps=name == "AT"
        )

    def _tiles(self, maps: Floats, side: int) -> Floats:
        """(images, tiles down, tiles across, side, side, channels)."""
        return windows(maps, (side, side), (self.tile, self.tile))

    def _points(self, name: str, tiles: Floats, pieces: int = 1) -> Floats:
        """Scratch for transformed tiles: (side * side, images, down, across, pieces, channels)."""
        images, down, across, _, _, channels = tiles.shape
        pitch = staggered(width := pieces * whole_vectors(channels))
        size = images * down * across * pitch
        rows = scratch(name, self.side**2, staggered(size))[:, :size]
        points = rows.reshape(-1, images, down, across, pitch)[..., :width]
        return points.reshape(*points.shape[:4], pieces, -1)

    def _as_squares(self, points: Floats) -> Floats:
        """(side * side, a, b, c, channels) seen as (a, b, c, side, side, channels)."""
        return points.reshape(self.side, self.side, *points.shape[1:]).transpose(2, 3, 4, 0, 1, 5)

    def _pieces(self, weights: Floats, panels: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each piece: its taps, a whole square to hold them, and its place in `panels`."""
        for number, (y, x) in enumerate(self.corners):
            taps = weights[y :: self.stride_y, x :: self.stride_x][: self.piece, : self.piece]
            shape = (self.piece, self.piece, *weights.shape[2:])
            whole = taps if taps.shape == shape else scratch("piece", *shape)
            yield taps, whole, self._as_squares(panels[:, None, :, number])


def _by_panel(taps: Floats, panels: Floats) -> Floats:
    """(rows, columns, inputs, outputs) seen as (1, panels, inputs, rows, columns, width)."""
    return as_panels(taps, panels.shape[4]).transpose(2, 3, 0, 1, 4)[None]
