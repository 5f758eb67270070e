"""A detector's head: decoding its scores, giving each truth its slots, and the loss.

Scores x and decoded outputs y are both (images, rows, columns, anchors * (5 + classes)). A slot of
y is `x, y, w, h, objectness, classes...`, and a truth is `class, x, y, w, h`. Boxes are centres and
sizes, as fractions of the net's input.
"""

import math
from typing import NamedTuple

import numpy as np

from darkpy.engine.runtime.jit import inline
from darkpy.ops.activations import logistic
from darkpy.ops.operation import Tensor, filling_by_image, operation
from darkpy.ops.overlap import MSE, Box, fit, iou, sides

OBJECTNESS, CLASSES = 4, 5  # where they start in a slot
SURE_OF_A_CLASS = 0.25  # only such a slot is spared by `ignore_thresh`
ANCHOR_RATIO = 4  # with loss=darkpy, no box can outgrow its anchor by more than this factor
IOU_STEP = 0.05  # a target that moves in steps has no slope, so the loss's gradient stays exact


class Slots(NamedTuple):
    anchors: Tensor  # (anchors, 2): the size that each slot of a cell starts from
    other_anchors: Tensor  # those of the other heads
    scale_x_y: float  # above 1, a centre can reach the edges of its cell, and go beyond
    is_squared: bool  # a size is (2p)^2 times its anchor, and not e^x times
    is_activated: bool  # x has been through the logistic function already


class Rules(NamedTuple):
    """But for the first, these are the keys of the same names."""

    is_darknets: bool
    iou_loss: int
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    max_delta: float
    iou_thresh: float
    ignore_thresh: float
    truth_thresh: float
    objectness_smooth: bool
    label_smooth_eps: float


@operation()
def decode_boxes(x: Tensor, slots: Slots) -> Tensor:
    """A box's centre is an offset from its cell, and its size a multiple of its anchor."""
    images, rows, columns, _ = x.shape
    scores = x.reshape(images, rows, columns, len(slots.anchors), -1)
    y = scores.copy() if slots.is_activated else logistic(scores)
    cells = np.dstack(np.meshgrid(range(columns), range(rows)))[:, :, None]
    y[..., :2] = (cells + 0.5 + slots.scale_x_y * (y[..., :2] - 0.5)) / (columns, rows)
    growth = (2 * y[..., 2:4]) ** 2 if slots.is_squared else np.exp(scores[..., 2:4])
    y[..., 2:4] = growth * slots.anchors
    return y.reshape(x.shape)


class Grid(NamedTuple):
    """One image's slots. Each array is (rows, columns, numbers of all the slots in a cell)."""

    x: Tensor
    y: Tensor
    dx: Tensor  # for objectness and classes it holds the targets, until all truths have been seen
    lessons: Tensor  # one number a slot: how many classes it is to learn


class Slot(NamedTuple):
    """One slot's part of a Grid."""

    x: Tensor
    y: Tensor
    dx: Tensor
    lessons: Tensor
    anchor: Tensor
    rows: int
    columns: int


@inline
def slot_at(grid: Grid, slots: Slots, row: int, column: int, anchor: int) -> Slot:
    rows, columns, channels = grid.x.shape
    size = channels // len(slots.anchors)
    at = row, column, slice(anchor * size, (anchor + 1) * size)
    lessons = grid.lessons[row, column, anchor : anchor + 1]
    return Slot(grid.x[at], grid.y[at], grid.dx[at], lessons, slots.anchors[anchor], rows, columns)


@inline
def box_in(row: Tensor) -> Box:
    return Box(np.float64(row[0]), np.float64(row[1]), np.float64(row[2]), np.float64(row[3]))


def _shapes(x: Tensor, y: Tensor, truths: Tensor, slots: Slots, _: Rules) -> list[tuple[int, ...]]:
    return [(len(x),), x.shape, (*x.shape[:3], len(slots.anchors))]


@filling_by_image(_shapes, results=2)
def detection_loss(
    x: Tensor, y: Tensor, truths: Tensor, slots: Slots, rules: Rules,
    losses: Tensor, dx: Tensor, lessons: Tensor,
) -> None:  # fmt: skip
    """Each image's loss, and its gradient by x. `truths` is (images, 1, 1, 5 * most), then 0s.

    The loss is a sum over slots, so every truth counts the same, whatever else its image shows.
    """
    _, rows, columns, _ = x.shape
    for n in range(len(x)):
        grid, loss, mine = Grid(x[n], y[n], dx[n], lessons[n]), 0.0, truths[n, 0, 0]
        while len(mine) and not mine[-2] > 0:  # rows without a width only fill the array
            mine = mine[:-5]
        for first in range(0, len(mine), 5):
            loss += assign(grid, mine[first : first + 5], slots, rules)
        for row, column, anchor in np.ndindex((rows, columns, len(slots.anchors))):
            loss += judge(slot_at(grid, slots, row, column, anchor), mine, slots, rules)
        losses[n] = loss


# Assignment: which slots learn a truth


@inline
def assign(grid: Grid, truth: Tensor, slots: Slots, rules: Rules) -> float:
    """Teach a truth to the anchors that suit it, in the cell of its centre. darkpy's loss adds the
    two nearest cells, which triples the lessons. Returns the loss of their boxes."""
    (rows, columns, _), box, loss = grid.x.shape, box_in(truth[1:]), 0.0
    column = min(max(int(box.x * columns), 0), columns - 1)
    row = min(max(int(box.y * rows), 0), rows - 1)
    beside = column + (1 if box.x * columns - column > 0.5 else -1)
    above_or_below = row + (1 if box.y * rows - row > 0.5 else -1)
    cells = (row, column), (row, beside), (above_or_below, column)
    for anchor in range(len(slots.anchors)):
        if suits(anchor, box, slots, rules):
            for number in range(1 if rules.is_darknets else 3):
                i, j = cells[number]
                if 0 <= i < rows and 0 <= j < columns:
                    loss += teach(slot_at(grid, slots, i, j, anchor), truth, slots, rules)
    return loss


@inline
def suits(anchor: int, box: Box, slots: Slots, rules: Rules) -> bool:
    """Whether an anchor is much like the box, or at least the most like it of all."""
    size = slots.anchors[anchor]
    likeness = shape_iou(size, box)
    ratio = max(size[0] / box.w, box.w / size[0], size[1] / box.h, box.h / size[1])
    if likeness > rules.iou_thresh if rules.is_darknets else ratio < ANCHOR_RATIO:
        return True
    for rivals in (slots.anchors, slots.other_anchors):
        for rival in range(len(rivals)):
            if shape_iou(rivals[rival], box) > likeness:
                return False
    return True


@inline
def shape_iou(size: Tensor, box: Box) -> float:
    return iou(Box(box.x, box.y, size[0], size[1]), box)


@inline
def teach(slot: Slot, truth: Tensor, slots: Slots, rules: Rules) -> float:
    """Note a slot's targets, and add its box's gradient. Truths may share a slot."""
    box, label = box_in(truth[1:]), CLASSES + int(truth[0])
    if not (box.w > 0 and box.h > 0 and CLASSES <= label < len(slot.x)):
        return 0.0
    slot.lessons[0] += 1 - slot.dx[label]
    slot.dx[label] = 1
    # A smooth target tells how good the box is, so that the best of several scores the highest.
    target = smooth_target(iou(box_in(slot.y), box), rules) if rules.objectness_smooth else 1.0
    slot.dx[OBJECTNESS] = max(slot.dx[OBJECTNESS], target)
    if rules.iou_loss == MSE:
        return squared_box_loss(slot, box, slots, rules)
    return overlap_loss(slot, box, slots, rules)


@inline
def smooth_target(overlap: float, rules: Rules) -> float:
    return overlap if rules.is_darknets else np.rint(overlap / IOU_STEP) * IOU_STEP


# The loss of a box


@inline
def overlap_loss(slot: Slot, truth: Box, slots: Slots, rules: Rules) -> float:
    """1 - IoU, or one of its kin in overlap.py."""
    across, down = sides(box_in(slot.y), truth)
    for i in range(4):  # x, y, w, h
        a, b = (down, across) if i % 2 else (across, down)
        value, slope = fit(rules.iou_loss, a, b, int(i < 2), rules.is_darknets)
        if not rules.is_darknets:  # the chain rule, back through decode_boxes
            p, cells = 1 / (1 + math.exp(-slot.x[i])), slot.rows if i % 2 else slot.columns
            slope *= slots.scale_x_y * p * (1 - p) / cells if i < 2 else 2 * a.size * (1 - p)
        elif i >= 2 and not slots.is_squared:  # all that Darknet keeps of that rule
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
def judge(slot: Slot, truths: Tensor, slots: Slots, rules: Rules) -> float:
    """Every slot learns its objectness, and those that were given a truth their classes."""
    loss, overlap = 0.0, 0.0
    if min(rules.ignore_thresh, rules.truth_thresh) < 1:
        overlap, first = nearest_truth(box_in(slot.y), truths)
        if overlap > rules.truth_thresh:
            loss += teach(slot, truths[first : first + 5], slots, rules)

    if slot.lessons[0]:
        for i in range(CLASSES, len(slot.x)):
            slot.dx[i] += rules.label_smooth_eps * (0.5 - slot.dx[i])
            loss += yes_or_no_loss(slot, i, rules.cls_normalizer, slots)
        if rules.iou_thresh < 1:
            for i in range(OBJECTNESS):
                slot.dx[i] /= slot.lessons[0]
    elif overlap > rules.ignore_thresh and is_sure_of_a_class(slot):
        # It has found an object that is another slot's job, which is no reason to punish it.
        if not rules.objectness_smooth:
            return loss
        slot.dx[OBJECTNESS] = smooth_target(overlap, rules)
    return loss + yes_or_no_loss(slot, OBJECTNESS, rules.obj_normalizer, slots)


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
def yes_or_no_loss(slot: Slot, i: int, weight: float, slots: Slots) -> float:
    """Binary cross-entropy. Its gradient, p - t, takes the place of the target t in dx."""
    score, p, t = slot.x[i], slot.y[i], slot.dx[i]
    slot.dx[i] = weight * (p - t)
    if slots.is_activated:  # then p - t is a gradient by p, and so that of a squared error
        return weight * (p - t) ** 2 / 2
    return weight * (max(score, 0) + math.log1p(math.exp(-abs(score))) - t * score)
