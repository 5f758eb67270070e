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
    Slots,
    binary_cross_entropy,
    box_in,
    cell_of,
    is_a_truth,
    is_best_anchor,
    shape_iou,
)
from darkpy.ops.operation import Tensor, filling_by_image
from darkpy.ops.overlap import MSE, Box, fit, iou, sides

SURE_OF_A_CLASS = 0.25  # only such a slot is spared by `ignore_thresh`


class Rules(NamedTuple):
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


class Grid(NamedTuple):
    """One image's slots. Each array is (rows, columns, numbers of all the slots in a cell)."""

    x: Tensor
    y: Tensor
    dx: Tensor  # for objectness and classes it holds the targets, until all truths have been seen
    class_counts: Tensor  # one number a slot: how many classes it is to learn


class Slot(NamedTuple):
    """One slot's part of a Grid."""

    x: Tensor
    y: Tensor
    dx: Tensor
    class_counts: Tensor
    anchor: Tensor
    rows: int
    columns: int


@inline
def slot_at(grid: Grid, slots: Slots, row: int, column: int, anchor: int) -> Slot:
    rows, columns, channels = grid.x.shape
    size = channels // len(slots.anchors)
    at = row, column, slice(anchor * size, (anchor + 1) * size)
    class_counts = grid.class_counts[row, column, anchor : anchor + 1]
    return Slot(
        grid.x[at], grid.y[at], grid.dx[at], class_counts, slots.anchors[anchor], rows, columns
    )


def _shapes(x: Tensor, y: Tensor, truths: Tensor, slots: Slots, _: Rules) -> list[tuple[int, ...]]:
    return [(len(x),), x.shape, (*x.shape[:3], len(slots.anchors))]


@filling_by_image(_shapes, results=2)
def darknet_loss(
    x: Tensor, y: Tensor, truths: Tensor, slots: Slots, rules: Rules,
    losses: Tensor, dx: Tensor, class_counts: Tensor,
) -> None:  # fmt: skip
    """Each image's loss, and Darknet's step for x with the sign of a gradient."""
    _, rows, columns, _ = x.shape
    for n in range(len(x)):
        grid, loss, mine = Grid(x[n], y[n], dx[n], class_counts[n]), 0.0, truths[n, 0, 0]
        while len(mine) and not mine[-2] > 0:  # rows without a width only fill the array
            mine = mine[:-5]
        for first in range(0, len(mine), 5):
            loss += assign(grid, mine[first : first + 5], slots, rules)
        for row, column, anchor in np.ndindex((rows, columns, len(slots.anchors))):
            loss += slot_loss(slot_at(grid, slots, row, column, anchor), mine, slots, rules)
        losses[n] = loss


# Assignment


@inline
def assign(grid: Grid, truth: Tensor, slots: Slots, rules: Rules) -> float:
    """Give a truth to its best anchor, and to those above `iou_thresh`, in the cell of its centre.
    Returns the loss of their boxes."""
    (rows, columns, _), box, loss = grid.x.shape, box_in(truth[1:]), 0.0
    row, column = cell_of(box, rows, columns)
    for anchor in range(len(slots.anchors)):
        is_alike = shape_iou(slots.anchors[anchor], box) > rules.iou_thresh
        if is_alike or is_best_anchor(anchor, box, slots):
            loss += make_positive(slot_at(grid, slots, row, column, anchor), truth, slots, rules)
    return loss


@inline
def make_positive(slot: Slot, truth: Tensor, slots: Slots, rules: Rules) -> float:
    """Note a slot's targets, and add its box's step. Truths may share a slot."""
    if not is_a_truth(truth, len(slot.x)):
        return 0.0
    box, label = box_in(truth[1:]), CLASSES + int(truth[0])
    slot.class_counts[0] += 1 - slot.dx[label]
    slot.dx[label] = 1
    target = iou(box_in(slot.y), box) if rules.objectness_smooth else 1.0
    slot.dx[OBJECTNESS] = max(slot.dx[OBJECTNESS], target)
    if rules.iou_loss == MSE:
        return squared_box_loss(slot, box, slots, rules)
    return overlap_loss(slot, box, slots, rules)


# The loss of a box


@inline
def overlap_loss(slot: Slot, truth: Box, slots: Slots, rules: Rules) -> float:
    """1 - IoU, or one of its kin in overlap.py."""
    across, down = sides(box_in(slot.y), truth)
    for i in range(4):  # x, y, w, h
        a, b = (down, across) if i % 2 else (across, down)
        value, slope = fit(rules.iou_loss, a, b, int(i < 2), True)
        if i >= 2 and not slots.is_squared:  # all that Darknet keeps of the chain rule
            slope *= math.exp(slot.x[i])
        if math.isfinite(slope):
            slot.dx[i] -= min(max(rules.iou_normalizer * slope, -rules.max_delta), rules.max_delta)
    return rules.iou_normalizer * (1 - value)


@inline
def squared_box_loss(slot: Slot, truth: Box, slots: Slots, rules: Rules) -> float:
    """YOLOv3's: the errors of the centre, in cells, and of the size's score."""
    weight = rules.iou_normalizer * (2 - min(truth.w * truth.h, 1))  # small boxes weigh more
    loss = 0.0
    for i in range(4):
        if i < 2:
            error = (slot.y[i] - truth[i]) * (slot.rows if i else slot.columns)
        else:
            growth = truth[i] / slot.anchor[i - 2]
            error = slot.x[i] - (math.sqrt(growth) / 2 if slots.is_squared else math.log(growth))
        slot.dx[i] += weight * error
        loss += weight * error**2 / 2
    return loss


# The loss of objectness and classes


@inline
def slot_loss(slot: Slot, truths: Tensor, slots: Slots, rules: Rules) -> float:
    """Every slot learns its objectness, and a positive its classes too."""
    loss, overlap = 0.0, 0.0
    if min(rules.ignore_thresh, rules.truth_thresh) < 1:
        overlap, first = nearest_truth(box_in(slot.y), truths)
        if overlap > rules.truth_thresh:
            loss += make_positive(slot, truths[first : first + 5], slots, rules)

    if slot.class_counts[0]:
        for i in range(CLASSES, len(slot.x)):
            slot.dx[i] += rules.label_smooth_eps * (0.5 - slot.dx[i])
            loss += score_loss(slot, i, 1.0, slots)  # Darknet ignores `cls_normalizer`
        if rules.iou_thresh < 1:
            for i in range(OBJECTNESS):
                slot.dx[i] /= slot.class_counts[0]
    elif overlap > rules.ignore_thresh and is_sure_of_a_class(slot):
        # It has found an object that is another slot's job, which is no reason to punish it.
        if not rules.objectness_smooth:
            return loss
        slot.dx[OBJECTNESS] = overlap
    return loss + score_loss(slot, OBJECTNESS, rules.obj_normalizer, slots)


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


@inline
def score_loss(slot: Slot, i: int, weight: float, slots: Slots) -> float:
    """Binary cross-entropy. Its gradient, p - t, takes the place of the target t in dx."""
    score, p, t = slot.x[i], slot.y[i], slot.dx[i]
    slot.dx[i] = weight * (p - t)
    if slots.is_activated:  # then p - t is a gradient by p, and so that of a squared error
        return weight * (p - t) ** 2 / 2
    return weight * binary_cross_entropy(score, t)
