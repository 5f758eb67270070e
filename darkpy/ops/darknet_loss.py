"""The loss of Darknet's [yolo], to which its stock cfgs are tuned. The arrays are detection.py's.

Darknet states steps and not a loss, and those for boxes are no true gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from darkpy.engine.runtime.jit import inline
from darkpy.ops.detection import (
    CLASSES,
    OBJECTNESS,
    TRUE_CLASSES,
    Decoding,
    Grid,
    Slot,
    box_in,
    cell_of,
    class_term,
    is_a_truth,
    is_best_anchor,
    objectness_term,
    set_targets,
    shape_iou,
    slot_at,
)
from darkpy.ops.operation import Tensor, filling_by_image
from darkpy.ops.overlap import MSE, Box, fit, iou, sides

SURE_OF_A_CLASS = 0.25  # only such a slot is spared by `ignore_thresh`


class DarknetOptions(NamedTuple):
    """The keys of the same names."""

    iou_loss: int
    iou_normalizer: float
    obj_normalizer: float
    max_delta: float
    iou_thresh: float
    ignore_thresh: float
    truth_thresh: float
    objectness_smooth: bool
    label_smooth_eps: float


@filling_by_image(lambda x, *_: [(len(x),), x.shape, x.shape], results=2)
def darknet_loss(
    x: Tensor, y: Tensor, truths: Tensor, decoding: Decoding, options: DarknetOptions,
    losses: Tensor, dx: Tensor, t: Tensor,
) -> None:  # fmt: skip
    """Each image's loss, and Darknet's step for x with the sign of a gradient."""
    _, rows, columns, _ = x.shape
    for n in range(len(x)):
        grid, mine, loss = Grid(x[n], y[n], t[n], dx[n], decoding), truths[n, 0, 0], 0.0
        while len(mine) and not mine[-2] > 0:  # rows without a width only fill the array
            mine = mine[:-5]
        for first in range(0, len(mine), 5):
            loss += assign(grid, mine[first:], options)
        for row, column, anchor in np.ndindex((rows, columns, len(decoding.anchors))):
            loss += slot_loss(grid, slot_at(grid, row, column, anchor), anchor, mine, options)
        losses[n] = loss


# Assignment


@inline
def assign(grid: Grid, truth: Tensor, options: DarknetOptions) -> float:
    """Give a truth to its best anchor, and to those above `iou_thresh`, in the cell of its centre.
    Returns the loss of their boxes."""
    (rows, columns, _), box, loss = grid.x.shape, box_in(truth[1:]), 0.0
    row, column = cell_of(box, rows, columns)
    for anchor in range(len(grid.decoding.anchors)):
        is_alike = shape_iou(grid.decoding.anchors[anchor], box) > options.iou_thresh
        if is_alike or is_best_anchor(anchor, box, grid.decoding):
            loss += make_positive(grid, slot_at(grid, row, column, anchor), anchor, truth, options)
    return loss


@inline
def make_positive(
    grid: Grid, slot: Slot, anchor: int, truth: Tensor, options: DarknetOptions
) -> float:
    """Set a slot's targets, and add its box's step."""
    if not is_a_truth(truth, len(slot.x)):
        return 0.0
    box = box_in(truth[1:])
    set_targets(slot, truth, iou(box_in(slot.y), box) if options.objectness_smooth else 1.0)
    if options.iou_loss == MSE:
        return squared_box_term(grid, slot, anchor, box, options)
    return overlap_term(grid, slot, box, options)


# The loss of a box


@inline
def overlap_term(grid: Grid, slot: Slot, truth: Box, options: DarknetOptions) -> float:
    """1 - IoU, or one of its kin in overlap.py."""
    across, down = sides(box_in(slot.y), truth)
    weight, limit = options.iou_normalizer, options.max_delta
    for i in range(4):  # x, y, w, h
        along, other = (down, across) if i % 2 else (across, down)
        overlap, slope = fit(options.iou_loss, along, other, int(i < 2), True)
        if i >= 2 and not grid.decoding.is_squared:  # all that Darknet keeps of the chain rule
            slope *= math.exp(slot.x[i])
        if math.isfinite(slope):
            slot.dx[i] -= min(max(weight * slope, -limit), limit)
    return weight * (1 - overlap)


@inline
def squared_box_term(
    grid: Grid, slot: Slot, anchor: int, truth: Box, options: DarknetOptions
) -> float:
    """YOLOv3's: the errors of the centre, in cells, and of the size's score."""
    weight = options.iou_normalizer * (2 - min(truth.w * truth.h, 1))  # small boxes weigh more
    (rows, columns, _), decoding, loss = grid.x.shape, grid.decoding, 0.0
    for i in range(4):
        if i < 2:
            error = (slot.y[i] - truth[i]) * (rows if i else columns)
        else:
            growth = truth[i] / decoding.anchors[anchor, i - 2]
            error = slot.x[i] - (math.sqrt(growth) / 2 if decoding.is_squared else math.log(growth))
        slot.dx[i] += weight * error
        loss += weight * error**2 / 2
    return loss


# The loss of objectness and classes


@inline
def slot_loss(
    grid: Grid, slot: Slot, anchor: int, truths: Tensor, options: DarknetOptions
) -> float:
    """Every slot learns its objectness, and a positive its classes too."""
    loss, overlap = 0.0, 0.0
    if min(options.ignore_thresh, options.truth_thresh) < 1:
        overlap, first = nearest_truth(box_in(slot.y), truths)
        if overlap > options.truth_thresh:
            loss += make_positive(grid, slot, anchor, truths[first:], options)

    if slot.t[TRUE_CLASSES]:  # Darknet ignores `cls_normalizer`.
        loss += class_term(slot, 1.0, options.label_smooth_eps, grid.decoding)
        if options.iou_thresh < 1:
            for i in range(OBJECTNESS):
                slot.dx[i] /= slot.t[TRUE_CLASSES]
    elif overlap > options.ignore_thresh and is_sure_of_a_class(slot):
        # It has found an object that is another slot's job, which is no reason to punish it.
        if not options.objectness_smooth:
            return loss
        slot.t[OBJECTNESS] = overlap
    return loss + objectness_term(slot, options.obj_normalizer, grid.decoding)


@inline
def nearest_truth(box: Box, truths: Tensor) -> tuple[float, int]:
    """The highest IoU with any truth, and where that truth starts."""
    highest, nearest = 0.0, 0
    for first in range(0, len(truths), 5):
        truth = box_in(truths[first + 1 :])
        overlap = iou(box, truth) if 2 * abs(box.x - truth.x) < box.w + truth.w else 0.0
        if overlap > highest:
            highest, nearest = overlap, first
    return highest, nearest


@inline
def is_sure_of_a_class(slot: Slot) -> bool:
    for probability in slot.y[CLASSES:]:  # noqa: SIM110
        if probability > SURE_OF_A_CLASS:
            return True
    return False
