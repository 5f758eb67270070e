"""How well a box fits a truth, and how that changes as the box moves or grows.

    IoU  = intersection / union
    GIoU = IoU - (the share of the hull that neither box covers)
    DIoU = IoU - (distance of the centres / diagonal of the hull)^2
    CIoU = DIoU - v^2 / (1 - IoU + v)       v grows as the boxes' aspects differ

The hull is the smallest box round both. IoU is flat for boxes that do not meet; the others still
say which way to go. These are for compiled loops, and take one pair; darkpy/boxes.py has arrays.
"""

import math
from typing import NamedTuple

from darkpy.engine.runtime.jit import inline

BOX_LOSSES = ("mse", "iou", "giou", "diou", "ciou")
MSE, IOU, GIOU, DIOU, CIOU = range(5)


class Box(NamedTuple):
    x: float  # the centre
    y: float
    w: float
    h: float


class Side(NamedTuple):
    """A box and a truth along one axis."""

    offset: float  # of the box's centre from the truth's
    size: float
    true_size: float
    shared: float  # the length that both cover; below 0, the gap between them
    hull: float


@inline
def side(centre: float, size: float, true_centre: float, true_size: float) -> Side:
    offset = centre - true_centre
    shared = min(size, true_size, (size + true_size) / 2 - abs(offset))
    return Side(offset, size, true_size, shared, size + true_size - shared)


@inline
def sides(box: Box, truth: Box) -> tuple[Side, Side]:
    return side(box.x, box.w, truth.x, truth.w), side(box.y, box.h, truth.y, truth.h)


@inline
def areas(a: Side, b: Side) -> tuple[float, float]:
    """The intersection and the union."""
    intersection = max(a.shared, 0) * max(b.shared, 0)
    return intersection, a.size * b.size + a.true_size * b.true_size - intersection


@inline
def iou(box: Box, truth: Box) -> float:
    intersection, union = areas(*sides(box, truth))
    return intersection / union


@inline
def fit(kind: int, a: Side, b: Side, d_centre: int, as_darknet: bool) -> tuple[float, float]:
    """The IoU of this kind, and its derivative by the box's centre along a, or else by its size.

    Darknet departs from the derivative in three places. Its stock cfgs are tuned to that.
    """
    d_size = 1 - d_centre
    if a.shared < min(a.size, a.true_size):  # one edge of the box lies beyond the truth's
        d_shared = d_size / 2 - d_centre * math.copysign(1, a.offset)
    else:  # one lies within the other
        d_shared = d_size * (a.size < a.true_size)
    d_hull = d_size - d_shared

    intersection, union = areas(a, b)
    d_intersection = d_shared * b.shared if intersection > 0 else 0.0
    d_union = d_size * b.size - d_intersection
    value = plain = intersection / union
    slope = d_plain = (d_intersection - plain * d_union) / union
    if kind == GIOU:
        value -= 1 - union / (a.hull * b.hull)
        slope += (d_union - union * d_hull / a.hull) / (a.hull * b.hull)
    if as_darknet and d_size:
        slope *= 2

    if kind in (DIOU, CIOU):
        squared_diagonal = a.hull**2 + b.hull**2
        distance = (a.offset**2 + b.offset**2) / squared_diagonal
        if as_darknet and d_centre:
            d_hull = -d_hull
        value -= distance
        slope -= 2 * (a.offset * d_centre - distance * a.hull * d_hull) / squared_diagonal

    if kind == CIOU:
        angle = math.atan2(a.true_size, b.true_size) - math.atan2(a.size, b.size)
        v, pull = 4 * (angle / math.pi) ** 2, 8 * angle / math.pi**2 * b.size * d_size
        alpha, d_v = v / (1 - plain + v + 1e-12), -pull / (a.size**2 + b.size**2)
        value -= alpha * v
        slope += alpha * pull if as_darknet else alpha**2 * (d_v - d_plain) - 2 * alpha * d_v
    return value, slope
