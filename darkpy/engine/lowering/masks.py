"""Lowering of bilinear enlargement, and of the softmax and loss of each pixel.

Scores at a picture's full size would be a net's largest maps. So they are enlarged strip by strip
as the loss reads them, and their gradient is shrunk strip by strip as it is worked out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from darkpy.engine.kernels import masks as kernels
from darkpy.engine.kernels.maps import ALL, STRIP_FLOATS, Maps, Part, Source, parallel_strips
from darkpy.engine.kernels.moves import transpose
from darkpy.engine.lowering.context import Lowering, in_memory, lowers, rows_of, vector_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, borrow, scratch, scratch_maps, staggered, zeros
from darkpy.engine.runtime.target import LANES, whole_vectors
from darkpy.engine.trace import Node

LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
SHRUNK_ROWS = 4  # at least so many at a time, since neighbouring strips both read their border


class Deferred(Source):
    """Maps that are worked out, in whole pixels, whenever a strip of them is read."""

    def __init__(self, node: Node, fill: Callable[[Part, Floats], None], row_step: int = 1) -> None:
        self.shape, self.fill, self.row_step = in_memory(node.shape), fill, row_step

    def write(self, part: Part, out: Floats) -> None:
        self.fill(part, out)

    def values(self) -> Floats:
        values = borrow(*self.shape)
        for part in parallel_strips(self.shape, self.row_step, whole_pixels=True):
            self.write(part, values[part])
        return values


def _for(lowering: Lowering, node: Node, maps: Deferred, *takers: str) -> Source:
    """The maps are stored, unless all their readers are among those that take them in strips."""
    readers = lowering.graph.readers[node]
    is_taken = all(x.op in takers and node not in x.args[1:] for x in readers)
    return maps if is_taken else Maps(maps.values())


def _blended(node: Node, x: Source, stride: int, backward: bool) -> Deferred:
    """First across, a few rows at a time, and then down."""
    small = node.shape if backward else x.shape
    down, across = (kernels.bilinear_taps(side, stride, backward) for side in small[1:3])

    def fill(part: Part, out: Floats) -> None:
        (images, _, width, channels), taps = out.shape, across[0].shape[1]
        taken, weights = (table[part[1]] for table in down)
        first, stop = int(taken.min()), int(taken.max()) + 1
        rows = scratch_maps(f"{node.op} across", images, stop - first, width, channels)
        step = max(STRIP_FLOATS // (images * x.shape[2] * channels), 1)
        for top in range(first, stop, step):
            strip = x.read((part[0], slice(top, min(top + step, stop)), ALL, ALL), node.op)
            target = rows[:, top - first : top - first + step]
            kernels.blend(strip.swapaxes(1, 2), *across, target.swapaxes(1, 2), taps=taps)
        kernels.blend(rows, taken - first, weights, out, taps=taps)

    return Deferred(node, fill, SHRUNK_ROWS if backward else 1)


@lowers
def interpolate(lowering: Lowering, node: Node, x: Maps, stride: int) -> Source:
    large = _blended(node, x, stride, backward=False)
    return _for(lowering, node, large, "pixel_softmax", "class_sums", "mask_loss_gradient")


@lowers
def interpolate_gradient(lowering: Lowering, node: Node, dy: Source, stride: int) -> Any:
    if dy.shape[1] % stride or dy.shape[2] % stride:
        return NotImplemented
    return Maps(_blended(node, dy, stride, backward=True).values())


def _in_one_row(strip: Floats) -> Floats:
    return strip.reshape(len(strip), 1, -1, strip.shape[3], copy=False)


def _planes(scores: Source, part: Part) -> Floats:
    """A strip as (images, channels, pixels), with room for whole vectors."""
    strip = _in_one_row(scores.read(part, "scores"))
    images, _, pixels, channels = strip.shape
    planes = scratch("planes", images, channels, staggered(whole_vectors(pixels)))[..., :pixels]
    transpose(strip, planes[:, None])
    return planes


def _masks_of(masks: Maps, part: Part, shape: tuple[int, ...]) -> Floats:
    first, stop, _ = part[1].indices(shape[1])
    return masks.z[part[0], 0, 0, first * shape[2] : stop * shape[2]]


def _fit(scores: Node, masks: Node, sums: Node | None = None) -> bool:
    """Kernels check no bounds, so the eager form is left to refuse arguments that do not fit."""
    images, *sides, classes = scores.shape
    is_mask = masks.op == "array" and masks.shape == (images, 1, 1, math.prod(sides))
    return len(sides) == 2 and is_mask and (sums is None or sums.shape == (4, classes))


@lowers
def pixel_softmax(lowering: Lowering, node: Node, scores: Source) -> Source:
    def fill(part: Part, out: Floats) -> None:
        planes = _planes(scores, part)
        kernels.softmax(planes[:, : node.shape[-1]], None, LANE_NUMBERS, None)
        transpose(planes[:, None], _in_one_row(out))

    return _for(lowering, node, Deferred(node, fill))


@lowers
def class_sums(lowering: Lowering, node: Node, scores: Source, masks: Maps) -> Any:
    if not _fit(*node.args):
        return NotImplemented
    parts = zeros(tape.current().workers, *node.shape, LANES, dtype=np.float64)
    for part in parallel_strips(scores.shape, whole_pixels=True):
        p, mine = _planes(scores, part)[:, : node.shape[1]], _masks_of(masks, part, scores.shape)
        losses = scratch("losses", len(p), whole_vectors(p.shape[2]))
        kernels.softmax(p, mine, LANE_NUMBERS, losses)
        kernels.add_sums(p, mine, LANE_NUMBERS, losses, parts[tape.worker()])
    kernels.collect_sums(parts, rows_of(sums := Maps(zeros(*in_memory(node.shape)))))
    return sums


@lowers
def mask_loss(lowering: Lowering, node: Node, sums: Maps, images: int, dice: float) -> Any:
    (*rows, classes), losses = node.args[0].shape, Maps(zeros(*in_memory(node.shape)))
    if rows != [4]:
        return NotImplemented
    mine, unused = vector_of(losses)[:images], zeros(3, classes)
    kernels.loss_and_slopes(rows_of(sums)[:, :classes], float(dice), 1.0, mine, unused)
    return losses


@lowers
def mask_loss_gradient(
    lowering: Lowering, node: Node, scores: Source, masks: Maps, sums: Maps, dice: float,
    weight: float,
) -> Any:  # fmt: skip
    if not _fit(*node.args[:3]):
        return NotImplemented
    slopes = zeros(3, classes := node.shape[3])
    kernels.loss_and_slopes(
        rows_of(sums)[:, :classes], float(dice), float(weight), zeros(1), slopes
    )

    def fill(part: Part, out: Floats) -> None:
        planes, mine = _planes(scores, part), _masks_of(masks, part, scores.shape)
        kernels.softmax(planes[:, :classes], mine, LANE_NUMBERS, None)
        kernels.gradient(planes, mine, slopes)
        transpose(planes[:, None], _in_one_row(out))

    return _for(lowering, node, Deferred(node, fill), "interpolate_gradient")
