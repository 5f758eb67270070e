"""Telling copies from other shots of one scene, by their boxes.

To a thumbnail, the pictures of a fixed camera are all alike: only small objects have moved.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from darkpy.data.splits.copies import orientations, standardise

BOX_SHIFT = 0.02  # of a picture's side: how far trimming may move the box of a near-copy
RECENT = 16  # how many earlier look-alikes with its classes an image is compared with
FIXED_CAMERA = 0.1  # look-alikes that are more than this share of the images show its background


def with_the_same_boxes(
    groups: np.ndarray, labels: np.ndarray, thumbnails_of: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`groups`, divided so that the images of one also have boxes in about the same places."""
    result, rows = np.arange(len(groups)), np.flatnonzero(np.bincount(groups)[groups] > 1)
    originals: dict[tuple[int, bytes], list] = defaultdict(list)
    for row, thumbnail in zip(rows.tolist(), thumbnails_of(rows)):
        turned, boxes = standardise(thumbnail[orientations()]), _in_each_orientation(labels[row])
        earlier = originals[groups[row], np.sort(labels[row][:, 0]).tobytes()]
        for original, its_thumbnail, its_boxes in earlier[-RECENT:]:
            way = (turned @ its_thumbnail).argmax()
            if (abs(boxes[way] - its_boxes) <= BOX_SHIFT).all():
                result[row] = original
                break
        else:
            earlier.append((row, thumbnail.astype(np.float32), boxes[0].copy()))
    return result


def short_scenes(groups: np.ndarray) -> np.ndarray:
    """`groups` of look-alikes, without those that are too large to keep on one side of a split."""
    is_large = np.bincount(groups)[groups] > FIXED_CAMERA * len(groups)
    return np.where(is_large, groups.max() + 1 + np.arange(len(groups)), groups)


def box_checksums(labels: np.ndarray) -> np.ndarray:
    """(n,) integers that outlast renumbered classes, mirroring and quarter turns."""
    shapes = (
        [np.sqrt(w * h), np.hypot(x - 0.5, y - 0.5)] for _, x, y, w, h, _ in (b.T for b in labels)
    )
    return np.array(
        [zlib.crc32(np.sort(s).round(2).astype("<f4").tobytes()) for s in shapes], np.int64
    )


def _in_each_orientation(labels: np.ndarray) -> np.ndarray:
    """(8, 4, boxes): x, y, w and h, each sorted, for each of the thumbnails' orientations."""
    ways = []
    for is_mirrored in (False, True):
        _, x, y, w, h, _ = labels.T
        x = 1 - x if is_mirrored else x
        for _ in range(4):
            ways.append((x, y, w, h))
            x, y, w, h = y, 1 - x, h, w  # a quarter turn to the left
    return np.sort(ways)
