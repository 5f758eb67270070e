"""Enlarging and average pooling. Each new pixel is a weighted sum of a few old ones, taken first
across and then down. The operations differ only in those taps, and backward transposes them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from darkpy.engine.kernels.maps import ALL, STRIP_FLOATS, Computed, Part, Source
from darkpy.engine.kernels.moves import blend
from darkpy.engine.kernels.window import Window
from darkpy.engine.lowering.context import Lowering, in_memory, lowers
from darkpy.engine.runtime.memory import Floats, scratch_maps
from darkpy.engine.trace import Node, Shape

Taps = tuple[np.ndarray, np.ndarray]  # along one side, (new pixels, taps): old pixels, and weights
SHRUNK_ROWS = 4  # at least so many at a time, since neighbouring strips both read their border


def _nearest(side: int, stride: int) -> Taps:
    return np.arange(side * stride)[:, None] // stride, np.ones((side * stride, 1))


def _bilinear(side: int, stride: int) -> Taps:
    """A weight falls from 1 to 0 with the distance between the pixels' centres."""
    centres = np.clip((np.arange(side * stride)[:, None] + 0.5) / stride - 0.5, 0, side - 1)
    taken = centres.astype(np.int64) + np.arange(2)
    return taken.clip(0, side - 1), 1 - abs(centres - taken)


def _means(shape: Shape, window: Window) -> Iterable[Taps]:
    """Down and across. Cells beyond the border do not count."""
    sides, strides = shape[1:3], (window.stride_y, window.stride_x)
    for side, count, stride in zip(sides, window.output(*sides), strides):
        cells = np.arange(count)[:, None] * stride - window.before + np.arange(window.size)
        is_inside = (cells >= 0) & (cells < side)
        yield cells.clip(0, side - 1), is_inside / is_inside.sum(axis=1, keepdims=True)


def _transposed(taps: Taps, side: int) -> Taps:
    """Each of `side` old pixels gets back from the new ones the shares that it gave."""
    new, tap = np.nonzero(taps[1])
    order = np.argsort(taps[0][new, tap], kind="stable")
    new, tap = new[order], tap[order]
    bounds = np.searchsorted(taps[0][new, tap], np.arange(side + 1))[:, None]
    places = bounds[:-1] + np.arange(np.diff(bounds, axis=0).max())
    used = np.minimum(places, bounds[1:] - 1).clip(0)  # a short row repeats its last, at weight 0
    return new[used], taps[1][new, tap][used] * (places < bounds[1:])


def _blended(node: Node, x: Source, taps: Iterable[Taps], row_step: int = 1) -> Computed:
    down, across = ((taken.astype(np.int64), weights.astype(np.float32)) for taken, weights in taps)

    def fill(part: Part, out: Floats) -> None:
        (images, _, width, channels), (taken, weights) = out.shape, (t[part[1]] for t in down)
        first, stop = int(taken.min()), int(taken.max()) + 1
        rows = scratch_maps(f"{node.op} across", images, stop - first, width, channels)
        step = max(STRIP_FLOATS // (images * x.shape[2] * channels), 1)
        for top in range(first, stop, step):
            strip = x.read((part[0], slice(top, min(top + step, stop)), ALL, part[3]), node.op)
            target = rows[:, top - first : top - first + step]
            blend(strip.swapaxes(1, 2), *across, target.swapaxes(1, 2), taps=across[0].shape[1])
        blend(rows, taken - first, weights, out, taps=taken.shape[1])

    return Computed(in_memory(node.shape), fill, row_step=row_step)


def _enlarge(lowering: Lowering, node: Node, x: Source, stride: int) -> Computed:
    taps = _nearest if node.op == "upsample" else _bilinear
    return _blended(node, x, [taps(side, stride) for side in x.shape[1:3]])


def _shrink(lowering: Lowering, node: Node, dy: Source, stride: int) -> Any:
    if dy.shape[1] % stride or dy.shape[2] % stride:
        return NotImplemented
    taps = _nearest if node.op == "upsample_gradient" else _bilinear
    back = [_transposed(taps(side, stride), side) for side in node.shape[1:3]]
    return _blended(node, dy, back, SHRUNK_ROWS)


lowers(_enlarge, "upsample", "interpolate")
lowers(_shrink, "upsample_gradient", "interpolate_gradient")


@lowers
def average_pool(lowering: Lowering, node: Node, x: Source, window: Window) -> Computed:
    return _blended(node, x, _means(x.shape, window))


@lowers
def average_pool_gradient(
    lowering: Lowering, node: Node, shape: Shape, window: Window, dy: Source
) -> Computed:
    return _blended(node, dy, map(_transposed, _means(shape, window), shape[1:3]))
