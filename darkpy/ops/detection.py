"""A detector's head: decoding its scores, and darkpy's loss. darknet_loss.py has Darknet's.

Scores x, decoded outputs y and targets t are all (images, rows, columns, anchors * (5 + classes)).
A slot of y is `x, y, w, h, objectness, classes...`, and a truth is `class, x, y, w, h`. Boxes are
centres and sizes, as fractions of the net's input.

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
TRUE_CLASSES = 0  # In the place of a box, a slot of t counts its classes. Only positives have any.
ANCHOR_RATIO = 4  # no box can outgrow its anchor by more than this factor
NEAREST_CELLS = 3
IOU_STEP = 0.05  # a target that moves in steps has no slope, so the loss's gradient stays exact


class Decoding(NamedTuple):
    """How a head's scores become boxes."""

    anchors: Tensor  # (anchors, 2): the size that each slot of a cell starts from
    other_anchors: Tensor  # those of the other heads
    scale_x_y: float  # above 1, a centre can reach the edges of its cell, and go beyond
    is_squared: bool  # a size is (2p)^2 times its anchor, and not e^x times
    is_activated: bool  # x has been through the logistic function already


class LossOptions(NamedTuple):
    """The keys of the same names. A normalizer is the weight of a term."""

    iou_loss: int
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    objectness_smooth: bool
    label_smooth_eps: float


class Grid(NamedTuple):
    """One image's part of each array."""

    x: Tensor
    y: Tensor
    t: Tensor
    dx: Tensor
    decoding: Decoding


class Slot(NamedTuple):
    """One slot's part of each."""

    x: Tensor
    y: Tensor
    t: Tensor
    dx: Tensor


@operation()
def decode_boxes(x: Tensor, decoding: Decoding) -> Tensor:
    """A box's centre is an offset from its cell, and its size a multiple of its anchor."""
    images, rows, columns, _ = x.shape
    scores = x.reshape(images, rows, columns, len(decoding.anchors), -1)
    y = scores.copy() if decoding.is_activated else logistic(scores)
    cells = np.dstack(np.meshgrid(range(columns), range(rows)))[:, :, None]
    y[..., :2] = (cells + 0.5 + decoding.scale_x_y * (y[..., :2] - 0.5)) / (columns, rows)
    growth = (2 * y[..., 2:4]) ** 2 if decoding.is_squared else np.exp(scores[..., 2:4])
    y[..., 2:4] = growth * decoding.anchors
    return y.reshape(x.shape)


def _shapes(x: Tensor, y: Tensor, truths: Tensor, decoding: Decoding, _: LossOptions) -> list:
    most_positives = truths.shape[3] // 5 * len(decoding.anchors) * NEAREST_CELLS
    return [(len(x),), x.shape, x.shape, (len(x), 1, most_positives, 4)]


@filling_by_image(_shapes, results=2)
def detection_loss(
    x: Tensor, y: Tensor, truths: Tensor, decoding: Decoding, options: LossOptions,
    losses: Tensor, dx: Tensor, t: Tensor, positives: Tensor,
) -> None:  # fmt: skip
    """Each image's loss, and its gradient by x. `truths` is (images, 1, 1, 5 * most), then 0s.

    The loss is a sum over slots, so every truth counts the same, whatever else its image shows.
    """
    _, rows, columns, _ = x.shape
    for n in range(len(x)):
        grid, mine, loss = Grid(x[n], y[n], t[n], dx[n], decoding), truths[n, 0, 0], 0.0
        count = assign(grid, mine, positives[n, 0])
        for positive in positives[n, 0, :count]:
            slot = slot_at(grid, int(positive[0]), int(positive[1]), int(positive[2]))
            truth = mine[int(positive[3]) :]
            overlap = np.rint(iou(box_in(slot.y), box_in(truth[1:])) / IOU_STEP) * IOU_STEP
            set_targets(slot, truth, overlap if options.objectness_smooth else 1.0)
            loss += box_term(grid, slot, box_in(truth[1:]), options)
        for row, column, anchor in np.ndindex((rows, columns, len(decoding.anchors))):
            slot = slot_at(grid, row, column, anchor)
            if slot.t[TRUE_CLASSES]:
                loss += class_term(slot, options.cls_normalizer, options.label_smooth_eps, decoding)
            loss += objectness_term(slot, options.obj_normalizer, decoding)
        losses[n] = loss


@inline
def slot_at(grid: Grid, row: int, column: int, anchor: int) -> Slot:
    size = grid.x.shape[2] // len(grid.decoding.anchors)
    at = row, column, slice(anchor * size, (anchor + 1) * size)
    return Slot(grid.x[at], grid.y[at], grid.t[at], grid.dx[at])


@inline
def box_in(row: Tensor) -> Box:
    return Box(np.float64(row[0]), np.float64(row[1]), np.float64(row[2]), np.float64(row[3]))


# Assignment


@inline
def assign(grid: Grid, truths: Tensor, positives: Tensor) -> int:
    """Give each truth to the anchors that match it, in the cell of its centre and the two nearest.

    Returns how many rows of `positives` it has filled with `row, column, anchor, start of truth`.
    """
    (rows, columns, channels), anchors, count = grid.x.shape, grid.decoding.anchors, 0
    for first in range(0, len(truths), 5):
        if not is_a_truth(truths[first:], channels // len(anchors)):
            continue
        box = box_in(truths[first + 1 :])
        row, column = cell_of(box, rows, columns)
        beside = column + (1 if box.x * columns - column > 0.5 else -1)
        above_or_below = row + (1 if box.y * rows - row > 0.5 else -1)
        for anchor in range(len(anchors)):
            if is_within_ratio(anchors[anchor], box) or is_best_anchor(anchor, box, grid.decoding):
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
def cell_of(box: Box, rows: int, columns: int) -> tuple[int, int]:
    return min(max(int(box.y * rows), 0), rows - 1), min(max(int(box.x * columns), 0), columns - 1)


@inline
def is_within_ratio(size: Tensor, box: Box) -> bool:
    return max(size[0] / box.w, box.w / size[0], size[1] / box.h, box.h / size[1]) < ANCHOR_RATIO


@inline
def is_best_anchor(anchor: int, box: Box, decoding: Decoding) -> bool:
    """Whether no anchor of any head is more like the box."""
    own = shape_iou(decoding.anchors[anchor], box)
    for rivals in (decoding.anchors, decoding.other_anchors):
        for rival in range(len(rivals)):
            if shape_iou(rivals[rival], box) > own:
                return False
    return True


@inline
def shape_iou(size: Tensor, box: Box) -> float:
    return iou(Box(box.x, box.y, size[0], size[1]), box)


@inline
def set_targets(slot: Slot, truth: Tensor, objectness: float) -> None:
    """A slot that several truths share gets all their classes, and the highest objectness.

    As a rule that is its box's IoU, so that the best of several on one object scores the highest.
    """
    label = CLASSES + int(truth[0])
    slot.t[TRUE_CLASSES] += 1 - slot.t[label]
    slot.t[OBJECTNESS], slot.t[label] = max(slot.t[OBJECTNESS], objectness), 1


# The three terms. Each returns its loss for one slot, and puts its gradient into dx.


@inline
def box_term(grid: Grid, slot: Slot, truth: Box, options: LossOptions) -> float:
    (rows, columns, _), scale_x_y = grid.x.shape, grid.decoding.scale_x_y
    across, down = sides(box_in(slot.y), truth)
    for i in range(4):  # x, y, w, h
        along, other, cells = (down, across, rows) if i % 2 else (across, down, columns)
        overlap, slope = fit(options.iou_loss, along, other, int(i < 2), False)
        p = 1 / (1 + math.exp(-slot.x[i]))  # for the chain rule, back through decode_boxes
        slope *= scale_x_y * p * (1 - p) / cells if i < 2 else 2 * along.size * (1 - p)
        if math.isfinite(slope):
            slot.dx[i] -= options.iou_normalizer * slope
    return options.iou_normalizer * (1 - overlap)


@inline
def class_term(slot: Slot, weight: float, smoothing: float, decoding: Decoding) -> float:
    loss = 0.0
    for i in range(CLASSES, len(slot.x)):
        t = slot.t[i] + smoothing * (0.5 - slot.t[i])
        loss += binary_cross_entropy(slot, i, t, weight, decoding)
    return loss


@inline
def objectness_term(slot: Slot, weight: float, decoding: Decoding) -> float:
    return binary_cross_entropy(slot, OBJECTNESS, slot.t[OBJECTNESS], weight, decoding)


@inline
def binary_cross_entropy(slot: Slot, i: int, t: float, weight: float, decoding: Decoding) -> float:
    """-t ln p - (1 - t) ln(1 - p), where p = logistic(score). Its gradient is p - t."""
    score, p = slot.x[i], slot.y[i]
    slot.dx[i] = weight * (p - t)
    if decoding.is_activated:  # Then p - t is a gradient by p, and so that of a squared error.
        return weight * (p - t) ** 2 / 2
    return weight * (max(score, 0) + math.log1p(math.exp(-abs(score))) - t * score)
