"""Detections: how they come from a net's slots, which are right, and the average precision (AP).

A slot is `x, y, w, h, objectness, class probabilities...`. A class's score there is the objectness
times its probability. A detection is `class, x, y, w, h, score`, so one slot may give several.
Non-maximum suppression (NMS) then keeps one for each object.
"""

from dataclasses import dataclass

import numpy as np

from darkpy import boxes
from darkpy.engine.runtime.jit import kernel
from darkpy.ops.overlap import Box, iou, sides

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
    picks = np.full((len(found), len(rule.ious)), FALSE, np.int32)
    truths = truths.astype(np.float64)
    for label in np.unique(truths[:, 0]):
        mine, theirs = np.flatnonzero(found[:, 0] == label), np.flatnonzero(truths[:, 0] == label)
        a, b, flags = found[mine, None, 1:5], truths[theirs, 1:5], truths[theirs, 5]
        overlaps = boxes.iou(a, b)  # (mine, theirs)
        if (is_crowd := flags == boxes.CROWD).any():  # there, the share of the box that is inside
            inside = boxes.intersection(a, b) / np.maximum(boxes.area(a), boxes.TINY)
            overlaps = np.where(is_crowd, inside, overlaps)
        is_ordinary, ious = flags == boxes.ORDINARY, np.array(rule.ious, np.float64)
        own = np.empty((len(mine), len(ious)), np.int64)
        is_taken = np.zeros((len(ious), len(theirs)), bool)
        pick_truths.run_now(overlaps, is_ordinary, ious, int(rule.falls_back), is_taken, own)
        picks[mine] = np.where(own >= 0, theirs[own.clip(0)], own)
    return picks


@kernel
def pick_truths(
    overlaps: np.ndarray, is_ordinary: np.ndarray, ious: np.ndarray, falls_back: int,
    is_taken: np.ndarray, picks: np.ndarray,
) -> None:  # fmt: skip
    """Fill picks (detections, ious) for one class. is_taken (ious, truths) starts as False."""
    for level in range(len(ious)):
        for row in range(len(overlaps)):
            pick, highest = FALSE, ious[level]
            for truth in range(len(is_ordinary)):
                if overlaps[row, truth] < highest or (falls_back and is_taken[level, truth]):
                    continue
                if is_ordinary[truth]:
                    pick, highest = truth, overlaps[row, truth]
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
