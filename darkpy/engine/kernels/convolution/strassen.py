"""1 x 1 convolution with 26 multiplications in place of 32, after Strassen, Hopcroft and Kerr.

Winograd's method needs windows that overlap, and these do not. But a 1 x 1 convolution is a matrix
product, and a product of blocks can trade multiplications for additions. Pixels go in fours. The
channels are dealt, a vector at a time, into four piles on the side that has more, and two piles on
the other. That makes 4 x 4 x 2 products of blocks, and 26 products of sums of blocks can stand in.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

import numpy as np

from darkpy.engine.kernels.convolution.method import (
    Block,
    Method,
    accumulate_columns,
    multiply_columns,
)
from darkpy.engine.kernels.convolution.winograd_matrices import Matrix, apply
from darkpy.engine.kernels.moves import windows
from darkpy.engine.kernels.tile import as_panels
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import Floats, scratch_stack
from darkpy.engine.runtime.simd import View, loop
from darkpy.engine.runtime.target import LANES

POINTS = (-1.5, -0.375, 0.375, 1.5)  # any four different numbers; these keep rounding errors small
PRODUCTS = 26
SUM_CYCLES = 0.4  # per float of a sum of blocks. They wait for the cache, whatever the vector width


def _products() -> Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For c[i, j] = a[i, 0] b[j, 0] + a[i, 1] b[j, 1], each product as its sum of a's, its sum of
    b's, and what it adds to each c. c[i, i] takes two, and c[i, j] with c[j, i] three more."""
    a = b = np.eye(8).reshape(4, 2, 4, 2)  # a[i, h] is the sum that has only that block in it
    c = np.eye(16).reshape(4, 4, 4, 4)
    u = [a[i, 0] + point * a[i, 1] for i, point in enumerate(POINTS)]
    v = [b[i, 1] - point * b[i, 0] for i, point in enumerate(POINTS)]
    for i in range(4):
        yield u[i], b[i, 0], 2 * c[i, i] - c[:, i].sum(axis=0)
        yield a[i, 1], v[i], 2 * c[i, i] - c[i, :].sum(axis=0)
    for i, j in combinations(range(4), 2):
        gap = POINTS[j] - POINTS[i]
        left, right = u[i] + u[j], (v[i] + v[j]) / gap
        yield left, right, c[j, i] - c[i, j]
        yield left + gap * a[i, 1], b[j, 0] + right, c[i, j]
        yield left - gap * a[j, 1], b[i, 0] - right, c[j, i]


@cache
def _sums(name: str, splits: tuple[int, int], transposed: bool) -> Matrix:
    """(products, blocks) for the inputs, weights or outputs, with blocks in `_combine`'s order."""
    narrow, weights, wide = map(np.array, zip(*_products()))
    if splits == (2, 4):
        sums = {"inputs": narrow, "weights": weights.swapaxes(1, 2), "outputs": wide}[name]
    else:
        sums = {"inputs": wide, "weights": weights, "outputs": narrow}[name]
    rows = sums.reshape(PRODUCTS, -1)
    return tuple(map(tuple, (rows.T if transposed else rows).tolist()))


@vector_kernel
def _combine(
    source: View, target: View, *, weights: Matrix, shapes: tuple[tuple[int, ...], ...]
) -> None:
    """target[a, b, c, d] = weights @ source[a, b, c, d], where both are vectors in `shapes`."""
    for a in loop(target.shape[0]):
        for b in loop(target.shape[1]):
            for c in loop(target.shape[2]):
                for d in loop(target.shape[3]):
                    values = [source[(a, b, c, d, *at, 0)] for at in np.ndindex(shapes[0])]
                    for at, value in zip(np.ndindex(shapes[1]), apply(weights, values)):
                        target[(a, b, c, d, *at, 0)] = value


@dataclass(frozen=True)
class Strassen(Method):
    tile: int = 2
    splits: tuple[int, int] = field(default=(4, 2), kw_only=True)

    @property
    def layout(self) -> tuple[int, int]:
        return PRODUCTS, 1

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        return PRODUCTS / 32 * weights / 2 / LANES + SUM_CYCLES * self.workspace(inputs, outputs)

    def workspace(self, inputs: int, outputs: int) -> float:
        return PRODUCTS / 4 * (inputs / self.splits[0] + outputs / self.splits[1])

    def pack(self, weights: Floats, panels: Floats) -> None:
        self._combine("weights", *self._by_vector(weights, panels))

    def unpack(self, panels: Floats, gradient: Floats) -> None:
        self._combine("weights", *self._by_vector(gradient, panels), back=True)

    def load(self, strip: Floats) -> Floats:
        blocks, sums = self._blocks("inputs", strip)
        self._combine("inputs", blocks, sums)
        return _as_columns(sums)

    def multiply(self, loaded: Floats, weights: Iterable[Block], out: Floats) -> None:
        blocks, sums = self._blocks("outputs", out)
        multiply_columns(loaded, weights, _as_matrices(sums))
        self._combine("outputs", blocks, sums, back=True)

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[Block], add: bool
    ) -> None:
        blocks, sums = self._blocks("outputs", d_out)
        self._combine("outputs", blocks, sums)
        accumulate_columns(loaded, _as_matrices(sums), gradient, add)

    def _combine(self, name: str, blocks: Floats, sums: Floats, back: bool = False) -> None:
        source, target = (sums, blocks) if back else (blocks, sums)
        shapes = source.shape[4:-1], target.shape[4:-1]
        _combine(source, target, weights=_sums(name, self.splits, back), shapes=shapes)

    def _blocks(self, name: str, maps: Floats) -> tuple[Floats, Floats]:
        """Maps as (images, down, across, vectors in a pile, 2, 2, piles, lanes), and scratch for
        their sums, which has the products in place of (2, 2, piles)."""
        tiles, piles = windows(maps, (2, 2), (2, 2)), self.splits[name == "outputs"]
        blocks = tiles.reshape((*tiles.shape[:5], -1, piles, LANES), copy=False)
        images, down, across = tiles.shape[:3]
        sums = scratch_stack(name, PRODUCTS, images, down, across, maps.shape[3] // piles)
        sums = sums.reshape((*sums.shape[:4], -1, LANES), copy=False)
        return np.moveaxis(blocks, 5, 3), np.moveaxis(sums, 0, 4)

    def _by_vector(self, weights: Floats, panels: Floats) -> tuple[Floats, Floats]:
        """Both as (panels, vectors of inputs, lanes, vectors of outputs, blocks or sums, lanes)."""
        _, count, _, depth, width = panels.shape
        rows, vectors = (depth // LANES, LANES), width // LANES
        blocks = as_panels(weights[0, 0], width * self.splits[1]).reshape(
            (count, rows[0], self.splits[0], LANES, vectors, self.splits[1], LANES), copy=False
        )
        sums = panels.reshape((PRODUCTS, count, *rows, vectors, LANES), copy=False)
        return np.moveaxis(blocks, 2, 4), np.moveaxis(sums, 0, 4)


def _as_columns(sums: Floats) -> Floats:
    stack = np.moveaxis(sums, 4, 0)
    return stack.reshape((*stack.shape[:4], 1, 1, -1), copy=False)


def _as_matrices(sums: Floats) -> Floats:
    columns = _as_columns(sums)
    return columns.reshape((PRODUCTS, -1, columns.shape[6]), copy=False)
