"""From a net's slots to detections: scores, a threshold, and non-maximum suppression (NMS).

A slot is `x, y, w, h, objectness, class probabilities...`. A class's score there is the objectness
times its probability. A detection is `class, x, y, w, h, score`, so one slot may give several.
"""

import numpy as np

from darkpy.engine.runtime.jit import kernel
from darkpy.ops.overlap import Box, iou, sides

CANDIDATES = 30_000  # Of one image's boxes, only the likeliest so many are looked at.
MOST_ANSWERS = 1000  # boxes of one class that `predict` gives for one picture


def candidates(slots: np.ndarray, least: float) -> np.ndarray:
    """The detections (k, 6) whose score reaches `least`, the likeliest first."""
    slots = slots[slots[:, 4] >= least]  # no score is above its objectness
    scores = (slots[:, 4:5] * slots[:, 5:]).ravel()
    chosen = np.flatnonzero(scores >= least)
    if len(chosen) > CANDIDATES:
        chosen = np.sort(chosen[np.argpartition(-scores[chosen], CANDIDATES)[:CANDIDATES]])
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
    found = np.empty((len(chosen), 6))
    rows, found[:, 0] = np.divmod(chosen, slots.shape[1] - 5)
    found[:, 1:5], found[:, 5] = slots[rows, :4], scores[chosen]
    return found


def likeliest(slots: np.ndarray) -> np.ndarray:
    """The one detection (1, 6) with the highest score, however low that is."""
    surest = slots[slots[:, 4].argmax()]
    slots = slots[slots[:, 4] >= surest[4] * surest[5:].max()]  # the others cannot beat it
    scores = slots[:, 4:5] * slots[:, 5:]
    row, label = np.unravel_index(scores.argmax(), scores.shape)
    return np.array([[label, *slots[row, :4], scores[row, label]]], np.float64)


def suppress(
    found: np.ndarray, overlap: float, beta: float, most: int, threshold: float = np.inf
) -> np.ndarray:
    """The detections that no likelier one of their class suppresses, at most `most` of a class.

    Beyond `most`, those that reach the `threshold` are kept too, up to MOST_ANSWERS of a class.
    Two boxes overlap by their IoU. With a `beta` above 0 it is IoU - (d² / c²)^beta, where d is the
    distance of their centres and c the diagonal of the box around both, so that neighbours survive.
    """
    if len(found) < 2:
        return found
    order = np.argsort(found[:, 0], kind="stable")
    keep_greedily.run_now(found, order, float(overlap), float(beta), int(most), float(threshold))
    return found[np.sort(order[order >= 0])]


@kernel
def keep_greedily(
    found: np.ndarray, order: np.ndarray, overlap: float, beta: float, most: int, threshold: float
) -> None:
    """`order` has the rows of `found` by class, and within a class the likeliest first.

    Those that are kept move to its front, and the rest of it becomes -1. A box is compared only
    with the kept ones of its class, so those limits bound the work.
    """
    first = end = 0  # order[first:end] are the kept boxes of the class at hand
    for place in range(len(order)):
        row = order[place]
        label, score = found[row, 0], found[row, 5]
        box = Box(found[row, 1], found[row, 2], found[row, 3], found[row, 4])
        if end > first and found[order[first], 0] != label:
            first = end
        is_kept = end - first < most or (score >= threshold and end - first < MOST_ANSWERS)
        rival = first
        while is_kept and rival < end:
            k = order[rival]
            kept = Box(found[k, 1], found[k, 2], found[k, 3], found[k, 4])
            x, y = sides(box, kept)
            if x.shared > 0 and y.shared > 0:
                measure = iou(box, kept)
                if beta > 0 and measure > overlap:
                    measure -= ((x.offset**2 + y.offset**2) / (x.hull**2 + y.hull**2)) ** beta
                is_kept = not measure > overlap
            rival += 1
        order[place] = -1
        if is_kept:
            order[end] = row
            end += 1
