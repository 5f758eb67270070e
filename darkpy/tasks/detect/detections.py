"""Detections: how they come from a net's slots, which are right, and the average precision (AP).

A slot is `x, y, w, h, objectness, class probabilities...`. A class's score there is the objectness
times its probability. A detection is `class, x, y, w, h, score`, so one slot may give several.
Non-maximum suppression (NMS) then keeps one for each object.
"""

from dataclasses import dataclass

import numpy as np

from darkpy.boxes import CROWD, ORDINARY, TINY
from darkpy.engine.runtime.jit import inline, kernel
from darkpy.ops.overlap import Box, areas, iou, sides

CANDIDATES = 30_000  # Of one image's boxes, only the likeliest so many are looked at.
MOST_ANSWERS = 1000  # boxes of one class that `predict` gives for one picture
FALSE, IGNORED = -1, -2  # what a detection has in the place of the number of its truth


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
    return candidates(slots, surest[4] * surest[5:].max())[:1]  # Only its rivals are ranked.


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


@inline
def box_in(rows: np.ndarray, row: int) -> Box:
    return Box(rows[row, 1], rows[row, 2], rows[row, 3], rows[row, 4])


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
        label, box, score = found[row, 0], box_in(found, row), found[row, 5]
        if end > first and found[order[first], 0] != label:
            first = end
        is_kept = end - first < most or (score >= threshold and end - first < MOST_ANSWERS)
        rival = first
        while is_kept and rival < end:
            kept = box_in(found, order[rival])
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


@dataclass(frozen=True)
class Rule:
    """The choices in which programs' figures differ. The defaults are those of pycocotools."""

    least: float = 0.001  # the lowest score that counts in AP
    overlap: float = 0.45  # with more, the likelier of two boxes of a class suppresses the other
    most: int = 100  # boxes of one class in one image that count in AP
    clips: bool = True  # boxes end at the picture's edges
    ious: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())  # that a hit needs
    points: int = 101  # the recalls at which AP takes the precision; 0 takes the whole area
    falls_back: bool = True  # a box whose nearest truth is taken may match another
    centres: bool = False  # letterbox bars count as equal, though one may be a pixel wider


DARKNET = Rule(
    least=0.005, most=CANDIDATES, clips=False, ious=(0.5,), points=0, falls_back=False, centres=True
)


def match(found: np.ndarray, truths: np.ndarray, rule: Rule) -> np.ndarray:
    """(detections, ious): the truth that each of an image's detections hits, at each IoU.

    A likelier detection has the first pick. One that hits no ordinary truth is IGNORED if it lies
    on a flagged one, and otherwise FALSE.
    """
    ious, overlaps = np.array(rule.ious, np.float64), np.empty(len(truths))
    picks = np.full((len(found), len(ious)), FALSE, np.int32)
    is_taken, truths = np.zeros((len(ious), len(truths)), bool), truths.astype(np.float64)
    pick_truths.run_now(found, truths, ious, int(rule.falls_back), overlaps, is_taken, picks)
    return picks


@kernel
def pick_truths(
    found: np.ndarray, truths: np.ndarray, ious: np.ndarray, falls_back: int,
    overlaps: np.ndarray, is_taken: np.ndarray, picks: np.ndarray,
) -> None:  # fmt: skip
    """Fill `picks`, which starts as FALSE. `ious` rise, and is_taken (ious, truths) starts clear.

    `overlaps` is room for one detection's. With a crowd, it is the share of the box that is inside.
    """
    for row in range(len(found)):
        box, nearest = box_in(found, row), -1.0
        for truth in range(len(truths)):
            overlaps[truth] = -1
            if truths[truth, 0] == found[row, 0]:
                shared, union = areas(*sides(box, box_in(truths, truth)))
                whole = box.w * box.h if truths[truth, 5] == CROWD else union
                overlaps[truth] = shared / max(whole, TINY)
                nearest = max(nearest, overlaps[truth])
        for level in range(len(ious)):
            pick, highest = FALSE, ious[level]
            if nearest < highest:
                break
            for truth in range(len(truths)):
                if overlaps[truth] < highest or (falls_back and is_taken[level, truth]):
                    continue
                if truths[truth, 5] == ORDINARY:
                    pick, highest = truth, overlaps[truth]
                elif pick == FALSE:
                    pick = IGNORED
            if pick >= 0 and is_taken[level, pick]:
                pick = FALSE
            elif pick >= 0:
                is_taken[level, pick] = True
            picks[row, level] = pick


def precision_at_hits(picks: np.ndarray) -> np.ndarray:
    """For one class's detections in all images, likeliest first: the precision at each hit.

    It is interpolated: the highest that this recall or any higher one has.
    """
    ranks = 1 + np.flatnonzero(picks[picks != IGNORED] >= 0)
    precision = np.arange(1, len(ranks) + 1) / ranks
    return np.maximum.accumulate(precision[::-1])[::-1]


def precision_by_recall(precision: np.ndarray, truths: int, points: int) -> np.ndarray:
    """`precision_at_hits` at evenly spread recalls from 0 to 1. It is 0 at those never reached."""
    recall = np.arange(1, len(precision) + 1) / truths
    return np.append(precision, 0)[np.searchsorted(recall, np.linspace(0, 1, points))]


def average_precision(precision: np.ndarray, truths: int, points: int) -> float:
    if points:
        return float(precision_by_recall(precision, truths, points).mean())
    return float(precision.sum() / truths)
