"""Lowering of the softmax and loss of each pixel.

Scores at a picture's full size would be a net's largest maps. So they are enlarged strip by strip
as the loss reads them, and their gradient is shrunk strip by strip as it is worked out.
"""

import math
from typing import Any

import numpy as np

from darkpy.engine.kernels import masks as kernels
from darkpy.engine.kernels.maps import Computed, Maps, Part, Source, parallel_strips
from darkpy.engine.kernels.moves import transpose
from darkpy.engine.kernels.normalisation import add_up, make_sums
from darkpy.engine.lowering.context import Lowering, in_memory, lowers, rows_of, vector_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, scratch, staggered, zeros
from darkpy.engine.runtime.target import LANES, whole_vectors
from darkpy.engine.trace import Node

LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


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

    return Computed(scores.shape, fill, whole_pixels=True)


@lowers
def class_sums(lowering: Lowering, node: Node, scores: Source, masks: Maps) -> Any:
    if not _fit(*node.args):
        return NotImplemented
    sums = zeros(*in_memory(node.shape))
    parts = make_sums(sums.size // 2)
    for part in parallel_strips(scores.shape, whole_pixels=True):
        p, mine = _planes(scores, part)[:, : node.shape[1]], _masks_of(masks, part, scores.shape)
        losses = scratch("losses", len(p), whole_vectors(p.shape[2]))
        kernels.softmax(p, mine, LANE_NUMBERS, losses)
        kernels.add_sums(p, mine, LANE_NUMBERS, losses, parts[tape.worker()].reshape(4, -1))
    add_up(parts, sums.reshape(2, -1))
    return Maps(sums)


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

    return Computed(scores.shape, fill, whole_pixels=True)
