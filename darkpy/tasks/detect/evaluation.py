"""How well objects are found: average precision, and the hits and errors at a threshold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darkpy import boxes
from darkpy.config import NetOptions
from darkpy.config.options import InputOptions
from darkpy.tasks.detect.detections import (
    FALSE,
    Rule,
    average_precision,
    precision_at_hits,
    precision_by_recall,
)
from darkpy.tasks.detect.sizing import on_small_boxes
from darkpy.tasks.evaluation import (
    Chart,
    Confusions,
    Dispute,
    Evaluation,
    Mark,
    Score,
    Table,
    against_the_usual,
    where_known,
)
from darkpy.tasks.thresholds import (
    NOT_FLATTERED,
    THRESHOLDS,
    Counts,
    best_threshold,
    by_other_fifths,
)

MAP50, MAP = Score("map50", "mAP50"), Score("map", "mAP50-95")
BOXES = Score("boxes", "boxes", "{:,}".format)  # true ones, without the flagged
AP50, AP = Score("ap50", "AP50"), Score("ap", "AP50-95")
USUAL_THRESHOLD = 0.25  # Darknet's, for a model that has none of its own
FEW_BOXES = 10  # A threshold chosen on fewer would be an accident.
FAINTEST, NEAR = 0.03, 0.1  # the least score that disputes a label, and the least IoU with it
NO_BOX = -1  # in the place of a class, in a confusion
CHARTED_CLASSES, CHART_POINTS = 7, 101
HIT_COLOUR, MISS_COLOUR, FALSE_COLOUR = "#ffffff", "#ffd500", "#ff4d6d"


@dataclass(frozen=True, repr=False)
class BoxEvaluation(Evaluation):
    """Boxes are in fractions of the original picture, here as in `labels`."""

    reported = "map50", "map", "threshold", "precision", "recall", "classes"
    usual_gap, has_loss = 0.2, False
    on_mistakes = (
        "Misses are yellow, false boxes red, and right ones white. "
        "A confident false box is often an object that nobody labelled."
    )

    detections: np.ndarray  # of arrays (k, 6): `class, x, y, w, h, score`, the likeliest first
    picks: np.ndarray  # of arrays (k, ious), from `match`
    sizes: np.ndarray  # (images, 2): the originals' width and height
    rule: Rule
    threshold: float
    input: InputOptions
    nms_kind: str

    # All images' detections in one list, the likeliest first

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The detections, their picks, and the number of each one's image."""
        found, picks = np.concatenate(self.detections), np.concatenate(self.picks)
        images = np.repeat(np.arange(self.images), list(map(len, self.detections)))
        order = np.argsort(-found[:, 5], kind="stable")
        return found[order], picks[order], images[order]

    def _truths_of(self, images: Any) -> np.ndarray:
        """How many ordinary boxes each class has in these images."""
        truths = np.concatenate([np.empty((0, 6)), *self.labels[images]])
        return self._count(truths[truths[:, 5] == boxes.ORDINARY])

    @cached_property
    def _truths(self) -> np.ndarray:
        return self._truths_of(slice(None))

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows[:, 0].astype(int), minlength=len(self.names))

    @cached_property
    def _curves(self) -> dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]:
        """For each class that occurs, and each IoU's number: each hit's precision and image."""
        (found, picks, images), curves = self._ranked, {}
        for label in np.flatnonzero(self._truths).tolist():
            rows = np.flatnonzero(found[:, 0] == label)
            rows = rows[earlier_equals(images[rows]) < self.rule.most]
            for level, own in enumerate(picks[rows].T):
                curves[label, level] = precision_at_hits(own), images[rows[own >= 0]]
        return curves

    # Average precision

    @cached_property
    def _aps(self) -> np.ndarray:
        """(classes, ious). It is 0 for a class that does not occur."""
        aps = np.zeros((len(self.names), len(self.rule.ious)))
        for (label, level), (precision, _) in self._curves.items():
            truths = self._truths[label]
            aps[label, level] = average_precision(precision, truths, self.rule.points)
        return aps

    @property
    def _present(self) -> int:
        return max(int(np.count_nonzero(self._truths)), 1)

    @property
    def map50(self) -> float:
        """The mean AP of the classes that occur, at the rule's first IoU."""
        return float(self._aps[:, 0].sum() / self._present)

    @property
    def map(self) -> float:
        """The mean of that over all the rule's IoUs."""
        return float(self._aps.mean(axis=1).sum() / self._present)

    def image_scores(self) -> np.ndarray:
        """Each image's part in mAP50, and in how far mAP50-95 falls short of 1."""
        parts = np.zeros((len(self.rule.ious), self.images))
        for (label, level), (precision, images) in self._curves.items():
            np.add.at(parts[level], images, precision / self._truths[label] / self._present)
        return np.stack([parts[0], parts.mean(axis=0) - 1 / self.images])

    # At a threshold, where the boxes are those that `predict` gives

    def counts(self, threshold: float | np.ndarray, among: np.ndarray | None = None) -> Counts:
        """At the rule's first IoU. Each image may have its own threshold, and `among` is a mask."""
        found, picks, images = self._ranked
        thresholds = np.where(True if among is None else among, threshold, np.full(self.images, 2))
        passes = found[:, 5] >= thresholds[images]
        hits = self._count(found[passes & (picks[:, 0] >= 0)])
        false = self._count(found[passes & (picks[:, 0] == FALSE)])
        truths = self._truths if among is None else self._truths_of(among)
        return Counts(hits, false, truths - hits)

    def iou_of_hits(self, threshold: float) -> np.ndarray:
        found, picks, images = self._ranked
        is_hit = (picks[:, 0] >= 0) & (found[:, 5] >= threshold)
        starts = np.cumsum([0, *map(len, self.labels)])
        truths = np.concatenate(self.labels)[starts[images[is_hit]] + picks[is_hit, 0]]
        return boxes.iou(found[is_hit, 1:5], truths[:, 1:5])

    def _choose(self, among: np.ndarray | None = None) -> float | None:
        """Each class's F1 has the same weight, or the commonest would hide the rest."""
        counts = [self.counts(threshold, among) for threshold in THRESHOLDS]
        is_sound = counts[0].truths.sum() >= FEW_BOXES
        return best_threshold([each.f1.sum() for each in counts]) if is_sound else None

    def calibration(self) -> dict[str, Any]:
        return {"threshold": self._choose()}

    @cached_property
    def _thresholds(self) -> np.ndarray:
        """(images,): the one by which each is judged."""
        if self.chose_thresholds:
            return by_other_fifths(lambda x: self._choose(x) or USUAL_THRESHOLD, self.images)
        return np.full(self.images, self.threshold)

    @property
    def precision(self) -> float:
        return float(self.counts(self._thresholds).total().precision)

    @property
    def recall(self) -> float:
        return float(self.counts(self._thresholds).total().recall)

    def by_class(self) -> dict[Score, Any]:
        aps = {AP50: self._aps[:, 0], AP: self._aps.mean(axis=1)}
        known = {score: where_known(self._truths, values) for score, values in aps.items()}
        return {BOXES: self._truths.tolist()} | known | self.counts(self._thresholds).columns()

    # In words

    def figures(self) -> tuple[str, str]:
        return f"{self.map50:.2%} mAP at IoU 0.5", f"{self.map:.2%} at 0.5 to 0.95"

    def to_dict(self) -> dict[str, Any]:
        rule = {
            "resize": self.input.resize,
            "antialias": self.input.antialias,
            "least_score": self.rule.least,
            "nms_kind": self.nms_kind,
            "nms_overlap": self.rule.overlap,
            "most_boxes": self.rule.most,
            "recall_points": self.rule.points,
        }
        return super().to_dict() | {"rule": rule}

    def tables(self) -> list[Table]:
        rule, net = self.rule, self.input
        size = f"{net.width}x{net.height}" + f", tile={net.tile}" * bool(net.tile)
        title = (
            f"Input: {size}, resize={net.resize}, antialias={net.antialias:d}. "
            f"Scores from {rule.least:g}; NMS ({self.nms_kind}) at {rule.overlap:g}.\n"
            f"AP is COCO's: {rule.points} recall points, {rule.most} boxes of a class in an image."
            f"\nThe threshold for precision, recall and F1 is {self.threshold:g}."
        )
        return [self.class_table(title=title + f"\n{NOT_FLATTERED}" * self.chose_thresholds)]

    def for_report(self) -> tuple[list[Table], list[Chart]]:
        curves = {
            label: precision_by_recall(precision, self._truths[label], CHART_POINTS)
            for (label, level), (precision, _) in self._curves.items()
            if level == 0
        }
        commonest = sorted(curves, key=lambda label: -self._truths[label])[:CHARTED_CLASSES]
        named = {self.names[label]: curves[label] for label in commonest}
        if len(curves) > 1:
            named = {"mean of all classes": np.mean([*curves.values()], axis=0)} | named
        recalls = np.linspace(0, 1, CHART_POINTS)
        lines = {name: np.c_[recalls, curve].round(3).tolist() for name, curve in named.items()}
        _, false, missed = np.array([self.counts(x).total() for x in THRESHOLDS]).T
        errors = {"misses": missed, "false boxes": false}
        trade_off = {name: np.c_[THRESHOLDS, x].tolist() for name, x in errors.items()}
        return self.tables(), [
            Chart("Precision against recall", "recall", "precision", lines),
            Chart(f"The threshold to use: {self.threshold:g}", "threshold", "boxes", trade_off),
        ]

    def failure(self) -> str | None:
        return "It finds next to nothing." if self.map50 < 0.05 else None

    def remarks(self, net: NetOptions) -> Iterator[str]:
        if (best := self._ranked[0][:1, 5].sum()) < self.threshold:
            yield (
                f"No score passes the threshold of {self.threshold:g}, so `predict` finds nothing: "
                f"the highest is {best:.2g}. Scores rise with training, so try more `epochs`. "
                "Until then, give `predict` a lower --threshold."
            )
        yield from on_small_boxes(self.labels, self.sizes, net.input)
        if (most := max(self._count(rows).max() for rows in self.labels)) > self.rule.most:
            yield (
                f"An image has {most:,} boxes of one class, but AP counts only the likeliest "
                f"{self.rule.most}, so it is too low there. Go by precision and recall."
            )

    def augmentation_to_try(self, net: NetOptions) -> str:
        return "or more augmentation" if net.augmentation.mosaic else "or mosaic=1"

    # Image by image

    def _outcomes(self, image: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An image's hits, false boxes and missed truths, at the threshold."""
        found, truths = self.detections[image], self.labels[image]
        passes = found[:, 5] >= self._thresholds[image]
        found, picks = found[passes], self.picks[image][passes, 0]
        is_missed = truths[:, 5] == boxes.ORDINARY
        is_missed[picks[picks >= 0]] = False
        return found[picks >= 0], found[picks == FALSE], truths[is_missed]

    def losses(self) -> np.ndarray:
        """The number of each image's false boxes and misses."""
        return np.array([sum(map(len, self._outcomes(i)[1:])) for i in range(self.images)])

    def facts(self, image: int) -> dict[str, Any]:
        return dict(zip(("hits", "false", "missed"), map(len, self._outcomes(image))))

    def disputes(self, image: int) -> list[Dispute]:
        return self._disputes[image]

    @cached_property
    def _disputes(self) -> list[list[Dispute]]:
        having = np.append(sum(np.sign(self._count(rows)) for rows in self.labels), self.images)
        chances = np.broadcast_to(having[:, None], 2 * having.shape)
        confusions = list(map(self._confusions_in, range(self.images)))
        return against_the_usual(confusions, chances, least=0.5, unusual=3)

    def _confusions_in(self, image: int) -> Confusions:
        """Each false box, against the net's score for the true box that is nearest."""
        found, truths, confusions = self.detections[image], self.labels[image], Confusions()
        overlaps = boxes.iou(found[:, None, 1:5], truths[:, 1:5])
        scores = found[:, 5:] * (overlaps >= 0.5)
        for_place = scores.max(axis=0, initial=0)
        for_name = (scores * (found[:, :1] == truths[:, 0])).max(axis=0, initial=0)
        for row in np.flatnonzero((self.picks[image][:, 0] == FALSE) & (found[:, 5] >= FAINTEST)):
            answer, (x, y) = int(found[row, 0]), found[row, 1:3] * self.sizes[image]
            what = f"the {self.names[answer]} at ({x:.0f}, {y:.0f})"
            score, overlap = found[row, 5], overlaps[row].max(initial=0)
            pair, dispute = (NO_BOX, answer), Dispute(score, f"missing: {what} has no box")
            if overlap >= NEAR:
                label = int(truths[near := overlaps[row].argmax(), 0])
                if overlap < 0.5:
                    pair = label, NO_BOX
                    dispute = Dispute(score - for_place[near], f"misplaced: {what} is off its box")
                elif label != answer:  # A learnt name leaves only a faint rival, hence the root.
                    pair, strength = (label, answer), score / math.sqrt(score + for_name[near])
                    dispute = Dispute(strength, f"misnamed: {what} is labelled {self.names[label]}")
                else:
                    continue
            if dispute.strength > 0:
                confusions[pair] = max(dispute, confusions.get(pair, dispute))
        return confusions

    def marks(self, image: int) -> Iterator[Mark]:
        hits, false, missed = self._outcomes(image)
        place = boxes.place_in_input(self.sizes[image].tolist(), self.input)
        for rows, colour, text in (
            (hits, HIT_COLOUR, ""),
            (missed, MISS_COLOUR, "{name}"),
            (false, FALSE_COLOUR, "{name} {score:.0%}"),
        ):
            corners = boxes.to_corners(boxes.to_input(rows[:, 1:5], place))
            for row, box in zip(rows.tolist(), corners.tolist()):
                yield Mark(text.format(name=self.names[int(row[0])], score=row[5]), box, colour)


def earlier_equals(values: np.ndarray) -> np.ndarray:
    """For each value, how often it has occurred before."""
    order, counts = np.argsort(values, kind="stable"), np.empty(len(values), int)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
