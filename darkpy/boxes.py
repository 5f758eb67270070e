"""The arithmetic of boxes, for the layers, the data and the task alike.

A box is the last axis of an array: `x, y, w, h`, its centre and size, unless it is called corners,
which are `left, top, right, bottom`. A size or a frame is `width, height`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

# A picture's labels are rows of `class, x, y, w, h, flag`.
ORDINARY, DIFFICULT, CROWD = 0, 1, 2  # the flags
TINY = 1e-30  # keeps 0 / 0 at 0
K_MEANS_ROUNDS, K_MEANS_STARTS, K_MEANS_SAMPLE = 100, 5, 10_000


def to_corners(boxes: np.ndarray) -> np.ndarray:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def from_corners(corners: np.ndarray) -> np.ndarray:
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def area(boxes: np.ndarray) -> np.ndarray:
    """Of boxes, or of bare sizes."""
    return boxes[..., -2] * boxes[..., -1]


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, from 0 to 1. Boxes broadcast: a[:, None] and b give every pair."""
    own, other = to_corners(a), to_corners(b)
    sides = np.minimum(own[..., 2:], other[..., 2:]) - np.maximum(own[..., :2], other[..., :2])
    return _over_union(area(np.maximum(sides, 0)), a, b)


def shape_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of (..., 2) sizes, as if they had one centre."""
    return _over_union(area(np.minimum(a, b)), a, b)


def _over_union(shared: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return shared / np.maximum(area(a) + area(b) - shared, TINY)


def letterbox_place(
    size: Sequence[int], frame: Sequence[int], rounds_down: bool = False
) -> tuple[int, int, int, int]:
    """The left, top, width and height that a picture of `size` takes when fitted into `frame`."""
    scale = min(frame[0] / size[0], frame[1] / size[1])
    sides = [round(side * scale) for side in size]
    if rounds_down:
        sides = [min(side * new // old for new, old in zip(frame, size)) for side in size]
    width, height = (max(1, side) for side in sides)
    return (frame[0] - width) // 2, (frame[1] - height) // 2, width, height


def place_in_input(size: Sequence[int], input: Any) -> np.ndarray:
    """The left, top, width and height of a resized picture, as fractions of the net's input.

    `input` is the net's InputOptions, or a View.
    """
    if input.resize == "letterbox":
        frame = input.width, input.height
        return np.divide(letterbox_place(size, frame, input.rounds_down), frame + frame)
    return np.array([0.0, 0.0, 1.0, 1.0])


def to_input(boxes: np.ndarray, place: np.ndarray) -> np.ndarray:
    """From fractions of the original picture to fractions of the input in which it has `place`."""
    start, extent = place[..., :2], place[..., 2:]
    return np.concatenate([start + boxes[..., :2] * extent, boxes[..., 2:] * extent], axis=-1)


def to_original(boxes: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The inverse of `to_input`."""
    start, extent = place[..., :2], place[..., 2:]
    return np.concatenate([(boxes[..., :2] - start) / extent, boxes[..., 2:] / extent], axis=-1)


def k_means_anchors(sizes: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """(count, 2) typical sizes among (n, 2), the smallest area first. n is at least 1.

    Each size joins the anchor with which it has the highest shape IoU, and each anchor moves to the
    mean of its sizes. Of a few random starts, the one whose anchors fit best is kept.
    """
    random = np.random.default_rng(seed)
    sizes = random.permutation(np.asarray(sizes, np.float64))[:K_MEANS_SAMPLE]
    distinct, results = np.unique(sizes, axis=0), []
    for _ in range(K_MEANS_STARTS):
        anchors = np.resize(random.permutation(distinct)[:count], (count, 2))
        nearest = np.full(len(sizes), -1)
        for _ in range(K_MEANS_ROUNDS):
            before, nearest = nearest, shape_iou(sizes[:, None], anchors).argmax(axis=1)
            if (nearest == before).all():
                break
            for number in np.unique(nearest):
                anchors[number] = sizes[nearest == number].mean(axis=0)
        results.append(anchors)
    best = max(results, key=lambda anchors: anchor_fit(sizes, anchors))
    return best[np.argsort(area(best), kind="stable")]


def anchor_fit(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The mean shape IoU of each size with its best anchor."""
    return float(shape_iou(sizes[:, None], anchors).max(axis=1).mean())
