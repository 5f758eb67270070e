"""A detector's head: decoding its scores, and darkpy's loss. darknet_loss.py has Darknet's.

Scores x and decoded outputs y are both (images, rows, columns, anchors * (5 + classes)). A slot of
y is `x, y, w, h, objectness, classes...`, and a truth is `class, x, y, w, h`. Boxes are centres and
sizes, as fractions of the net's input.

Each truth is assigned to a few slots, the positives. The loss is then the sum of three terms:

    box          1 - GIoU with the truth, or one of its kin      over the positives
    class        binary cross-entropy                            over the positives
    objectness   binary cross-entropy; the target is the IoU     over all slots; elsewhere it is 0
"""

import math
from typing import NamedTuple

import numpy as np

from darkpy.engine.runtime.jit import inline
from darkpy.ops.activations import logistic
from darkpy.ops.operation import Tensor, filling_by_image, operation
from darkpy.ops.overlap import Box, fit, iou, sides

OBJECTNESS, CLASSES = 4, 5  # where they start in a slot
ANCHOR_RATIO = 4  # no box can outgrow its anchor by more than this factor
NEAREST_CELLS = 3
IOU_STEP = 0.05  # a target that moves in steps has no slope, so the loss's gradient stays exact


class Slots(NamedTuple):
    anchors: Tensor  # (anchors, 2): the size that each slot of a cell starts from
    other_anchors: Tensor  # those of the other heads
    scale_x_y: float  # above 1, a centre can reach the edges of its cell, and go beyond
    is_squared: bool  # a size is (2p)^2 times its anchor, and not e^x times
    is_activated: bool  # x has been through the logistic function already


class Terms(NamedTuple):
    """The keys of the same names. A normalizer is the weight of a term."""

    iou_loss: int
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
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


def _shapes(x: Tensor, y: Tensor, truths: Tensor, slots: Slots, _: Terms) -> list[tuple[int, ...]]:
    (images, rows, columns, channels), anchors = x.shape, len(slots.anchors)
    most = truths.shape[3] // 5 * anchors * NEAREST_CELLS  # positives in one image
    targets = images, 1, 1 + min(most, rows * columns * anchors), channels // anchors
    return [(images,), x.shape, (images, 1, most, 4), targets, (images, rows, columns, anchors)]


@filling_by_image(_shapes, results=2)
def detection_loss(
    x: Tensor, y: Tensor, truths: Tensor, slots: Slots, terms: Terms,
    losses: Tensor, dx: Tensor, positives: Tensor, target_rows: Tensor, row_of: Tensor,
) -> None:  # fmt: skip
    """Each image's loss, and its gradient by x. `truths` is (images, 1, 1, 5 * most), then 0s.

    The loss is a sum over slots, so every truth counts the same, whatever else its image shows.
    """
    for n in range(len(x)):
        maps, mine = Maps(x[n], y[n], dx[n]), truths[n, 0, 0]
        count = assign(maps, mine, slots, positives[n, 0])
        assigned, targets = positives[n, 0, :count], Targets(target_rows[n, 0], row_of[n])
        make_targets(maps, assigned, mine, slots, terms, targets)
        loss = box_term(maps, assigned, mine, slots, terms)
        loss += class_term(maps, targets, terms)
        losses[n] = loss + objectness_term(maps, targets, terms)


class Maps(NamedTuple):
    """One image's arrays, each (rows, columns, anchors * (5 + classes)); or one slot of each."""

    x: Tensor
    y: Tensor
    dx: Tensor


class Targets(NamedTuple):
    """What one image's slots should give. Nearly all share row 0, which is all zeros."""

    rows: Tensor  # each is laid out as a slot, with objectness and classes but no box
    row_of: Tensor  # (rows, columns, anchors)


# Assignment


@inline
def assign(maps: Maps, truths: Tensor, slots: Slots, positives: Tensor) -> int:
    """Give each truth to the anchors that match it, in the cell of its centre and the two nearest.

    Returns how many rows of `positives` it has filled with `row, column, anchor, start of truth`.
    """
    (rows, columns, channels), count = maps.x.shape, 0
    for first in range(0, len(truths), 5):
        if not is_a_truth(truths[first:], channels // len(slots.anchors)):
            continue
        box = box_in(truths[first + 1 :])
        row, column = cell_of(box, rows, columns)
        beside = column + (1 if box.x * columns - column > 0.5 else -1)
        above_or_below = row + (1 if box.y * rows - row > 0.5 else -1)
        for anchor in range(len(slots.anchors)):
            if is_within_ratio(slots.anchors[anchor], box) or is_best_anchor(anchor, box, slots):
                for i, j in ((row, column), (row, beside), (above_or_below, column)):
                    if 0 <= i < rows and 0 <= j < columns:
                        new, count = positives[count], count + 1
                        new[0], new[1], new[2], new[3] = i, j, anchor, first
    return count


@inline
def is_a_truth(truth: Tensor, slot_size: int) -> bool:
    """Rows without a size only fill the array."""
    return truth[3] > 0 and truth[4] > 0 and 0 <= int(truth[0]) < slot_size - CLASSES


@inline
def box_in(row: Tensor) -> Box:
    return Box(np.float64(row[0]), np.float64(row[1]), np.float64(row[2]), np.float64(row[3]))


@inline
def cell_of(box: Box, rows: int, columns: int) -> tuple[int, int]:
    return min(max(int(box.y * rows), 0), rows - 1), min(max(int(box.x * columns), 0), columns - 1)


@inline
def is_within_ratio(size: Tensor, box: Box) -> bool:
    return max(size[0] / box.w, box.w / size[0], size[1] / box.h, box.h / size[1]) < ANCHOR_RATIO


@inline
def is_best_anchor(anchor: int, box: Box, slots: Slots) -> bool:
    """Whether no anchor of any head is more like the box."""
    own = shape_iou(slots.anchors[anchor], box)
    for rivals in (slots.anchors, slots.other_anchors):
        for rival in range(len(rivals)):
            if shape_iou(rivals[rival], box) > own:
                return False
    return True


@inline
def shape_iou(size: Tensor, box: Box) -> float:
    return iou(Box(box.x, box.y, size[0], size[1]), box)


@inline
def slot_and_box(maps: Maps, positive: Tensor, truths: Tensor, slots: Slots) -> tuple[Maps, Box]:
    size = maps.x.shape[2] // len(slots.anchors)
    start = int(positive[2]) * size
    at = int(positive[0]), int(positive[1]), slice(start, start + size)
    slot = Maps(maps.x[at], maps.y[at], maps.dx[at])
    return slot, box_in(truths[int(positive[3]) + 1 :])


@inline
def make_targets(
    maps: Maps, positives: Tensor, truths: Tensor, slots: Slots, terms: Terms, targets: Targets
) -> None:
    """A slot that several truths share gets all their classes, and the highest IoU.

    The IoU tells how good the box is, so that the best of several on one object scores the highest.
    """
    used = 0
    for number in range(len(positives)):
        positive = positives[number]
        at = int(positive[0]), int(positive[1]), int(positive[2])
        if not targets.row_of[at]:
            used += 1
            targets.row_of[at] = used
        slot, truth = slot_and_box(maps, positive, truths, slots)
        target, label = targets.rows[int(targets.row_of[at])], int(truths[int(positive[3])])
        stepped_iou = np.rint(iou(box_in(slot.y), truth) / IOU_STEP) * IOU_STEP
        target[OBJECTNESS] = max(target[OBJECTNESS], stepped_iou if terms.objectness_smooth else 1)
        target[CLASSES + label] = 1


# The three terms. Each returns its loss, and puts its gradient into dx.


@inline
def box_term(maps: Maps, positives: Tensor, truths: Tensor, slots: Slots, terms: Terms) -> float:
    (rows, columns, _), loss = maps.x.shape, 0.0
    for number in range(len(positives)):
        slot, truth = slot_and_box(maps, positives[number], truths, slots)
        across, down = sides(box_in(slot.y), truth)
        for i in range(4):  # x, y, w, h
            along, other, cells = (down, across, rows) if i % 2 else (across, down, columns)
            overlap, slope = fit(terms.iou_loss, along, other, int(i < 2), False)
            p = 1 / (1 + math.exp(-slot.x[i]))  # for the chain rule, back through decode_boxes
            slope *= slots.scale_x_y * p * (1 - p) / cells if i < 2 else 2 * along.size * (1 - p)
            if math.isfinite(slope):
                slot.dx[i] -= terms.iou_normalizer * slope
        loss += 1 - overlap
    return terms.iou_normalizer * loss


@inline
def class_term(maps: Maps, targets: Targets, terms: Terms) -> float:
    size, loss = targets.rows.shape[1], 0.0
    for row, column, anchor in np.ndindex(targets.row_of.shape):
        number = int(targets.row_of[row, column, anchor])
        if number > 0:
            for i in range(CLASSES, size):
                at, hard = (row, column, anchor * size + i), targets.rows[number, i]
                t = hard + terms.label_smooth_eps * (0.5 - hard)
                maps.dx[at] = terms.cls_normalizer * (maps.y[at] - t)
                loss += binary_cross_entropy(maps.x[at], t)
    return terms.cls_normalizer * loss


@inline
def objectness_term(maps: Maps, targets: Targets, terms: Terms) -> float:
    size, loss = targets.rows.shape[1], 0.0
    for row, column, anchor in np.ndindex(targets.row_of.shape):
        at = row, column, anchor * size + OBJECTNESS
        t = targets.rows[int(targets.row_of[row, column, anchor]), OBJECTNESS]
        maps.dx[at] = terms.obj_normalizer * (maps.y[at] - t)
        loss += binary_cross_entropy(maps.x[at], t)
    return terms.obj_normalizer * loss


@inline
def binary_cross_entropy(score: float, t: float) -> float:
    """-t ln p - (1 - t) ln(1 - p), where p = logistic(score). Its gradient is p - t."""
    return max(score, 0) + math.log1p(math.exp(-abs(score))) - t * score
