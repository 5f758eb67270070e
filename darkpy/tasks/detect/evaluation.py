"""How well objects are found: average precision, and the hits and errors at a threshold."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from darkpy import boxes
from darkpy.config.options import InputOptions
from darkpy.tasks.detect import matching
from darkpy.tasks.detect.matching import FALSE
from darkpy.tasks.detect.rule import Rule
from darkpy.tasks.task import Evaluation, Mark, Score, Table

MAP50 = Score("map50", "mAP50", "{:.2%}".format)
MAP = Score("map", "mAP50-95", "{:.2%}".format)
THRESHOLDS = np.arange(5, 100, 5) / 100  # among which one is chosen
FEW_BOXES = 10  # a threshold chosen on fewer would be an accident
CHARTED_CLASSES, CHART_POINTS = 7, 101
HIT_COLOUR, MISS_COLOUR, FALSE_COLOUR = "#ffffff", "#ffd500", "#ff4d6d"


class Counts(NamedTuple):
    """At one threshold and the rule's first IoU. Each field has an entry for each class."""

    hits: np.ndarray
    false: np.ndarray
    missed: np.ndarray
    iou: np.ndarray  # summed over the hits

    @property
    def precision(self) -> float:
        return float(self.hits.sum() / max((self.hits + self.false).sum(), 1))

    @property
    def recall(self) -> float:
        return float(self.hits.sum() / max((self.hits + self.missed).sum(), 1))

    @property
    def f1(self) -> float:
        return float(2 * self.hits.sum() / max((2 * self.hits + self.false + self.missed).sum(), 1))

    @property
    def f1_by_class(self) -> np.ndarray:
        return 2 * self.hits / np.maximum(2 * self.hits + self.false + self.missed, 1)


@dataclass(frozen=True)
class ClassResult:
    name: str
    boxes: int  # true ones, without the flagged
    ap50: float | None  # None if there are none
    ap: float | None  # the mean over the rule's IoUs
    precision: float  # of the boxes found at the threshold, the share that are right
    recall: float  # of the true boxes, the share that are found at the threshold


@dataclass(frozen=True, repr=False)
class BoxEvaluation(Evaluation):
    """Boxes are in fractions of the original picture, here as in `labels`."""

    detections: np.ndarray  # of arrays (k, 6): `class, x, y, w, h, score`, the likeliest first
    picks: np.ndarray  # of arrays (k, ious), from `matching.match`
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

    @cached_property
    def _truths(self) -> np.ndarray:
        """How many ordinary boxes each class has."""
        truths = np.concatenate(self.labels)
        return self._by_class(truths[truths[:, 5] == boxes.ORDINARY])

    def _by_class(self, rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(rows[:, 0].astype(int), weights, len(self.names))

    @cached_property
    def _curves(self) -> dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]:
        """For each class that occurs, and each IoU's number: each hit's precision and image."""
        (found, picks, images), curves = self._ranked, {}
        for label in np.flatnonzero(self._truths).tolist():
            rows = np.flatnonzero(found[:, 0] == label)
            for level, own in enumerate(picks[rows].T):
                curves[label, level] = matching.precision_at_hits(own), images[rows[own >= 0]]
        return curves

    # Average precision

    @cached_property
    def _aps(self) -> np.ndarray:
        """(classes, ious). It is 0 for a class that does not occur."""
        aps = np.zeros((len(self.names), len(self.rule.ious)))
        for (label, level), (precision, _) in self._curves.items():
            truths = self._truths[label]
            aps[label, level] = matching.average_precision(precision, truths, self.rule.points)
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

    @property
    def loss(self) -> None:
        """The heads' loss cannot be told from decoded boxes."""

    def merits(self) -> np.ndarray:
        """Each image's part in mAP50, and in how far mAP50-95 falls short of 1."""
        parts = np.zeros((len(self.rule.ious), self.images))
        for (label, level), (precision, images) in self._curves.items():
            np.add.at(parts[level], images, precision / self._truths[label] / self._present)
        return np.stack([parts[0], parts.mean(axis=0) - 1 / self.images])

    # At a threshold

    @cached_property
    def _hits(self) -> tuple[np.ndarray, np.ndarray]:
        """The detections that hit, and the IoU of each with its truth."""
        found, picks, images = self._ranked
        is_hit = picks[:, 0] >= 0
        starts = np.cumsum([0, *map(len, self.labels)])
        truths = np.concatenate(self.labels)[starts[images[is_hit]] + picks[is_hit, 0]]
        return found[is_hit], boxes.iou(found[is_hit, 1:5], truths[:, 1:5])

    def counts(self, threshold: float) -> Counts:
        (found, picks, _), (right, ious) = self._ranked, self._hits
        passes = right[:, 5] >= threshold
        hits, iou = self._by_class(right[passes]), self._by_class(right[passes], ious[passes])
        false = self._by_class(found[(found[:, 5] >= threshold) & (picks[:, 0] == FALSE)])
        return Counts(hits, false, self._truths - hits, iou)

    @property
    def highest_score(self) -> float:
        return float(self._ranked[0][:1, 5].sum())

    def calibration(self) -> dict[str, Any]:
        """The threshold with the highest F1, and of equals the middle one.

        Each class has the same weight, or the commonest would set a threshold that hides the rest.
        """
        f1 = np.array([self.counts(threshold).f1_by_class.sum() for threshold in THRESHOLDS])
        best = THRESHOLDS[f1 == f1.max()]
        is_sound = self._truths.sum() >= FEW_BOXES and f1.max() > 0
        return {"threshold": float(best[len(best) // 2]) if is_sound else None}

    @cached_property
    def classes(self) -> list[ClassResult]:
        hits, false, *_ = (x.tolist() for x in self.counts(self.threshold))
        return [
            ClassResult(
                name,
                truths,
                float(self._aps[k, 0]) if truths else None,
                float(self._aps[k].mean()) if truths else None,
                precision=hits[k] / max(hits[k] + false[k], 1),
                recall=hits[k] / max(truths, 1),
            )
            for k, (name, truths) in enumerate(zip(self.names, self._truths.tolist()))
        ]

    # In words

    @property
    def headline(self) -> str:
        return (
            f"{self.map50:.2%} mAP at IoU 0.5, and {self.map:.2%} at 0.5 to 0.95, "
            f"on the {self.split} split of {self.images:,} images"
        )

    def to_dict(self) -> dict[str, Any]:
        counts, rule = self.counts(self.threshold), self.rule
        return super().to_dict() | {
            "map50": self.map50,
            "map": self.map,
            "threshold": self.threshold,
            "precision": counts.precision,
            "recall": counts.recall,
            "classes": list(map(asdict, self.classes)),
            "rule": {
                "resize": self.input.resize,
                "antialias": self.input.antialias,
                "least_score": rule.least,
                "nms_kind": self.nms_kind,
                "nms_overlap": rule.overlap,
                "most_boxes": rule.most,
                "recall_points": rule.points,
            },
        }

    def tables(self) -> list[Table]:
        rows = [
            (c.name, f"{c.boxes:,}", MAP50.spell(c.ap50), MAP.spell(c.ap))
            + tuple(f"{x:.2%}" if c.boxes else "-" for x in (c.precision, c.recall))
            for c in self.classes
        ]
        rule, net = self.rule, self.input
        title = (
            f"Input: {net.width}x{net.height}, resize={net.resize}, antialias={net.antialias:d}. "
            f"Scores from {rule.least:g}; NMS ({self.nms_kind}) at {rule.overlap:g}.\n"
            f"AP is COCO's: {rule.points} recall points, {rule.most} boxes of a class in an image. "
            "mAP leaves out\nclasses without boxes. "
            f"Precision and recall are at the threshold {self.threshold:g}."
        )
        columns = ("class", "boxes", "AP50", "AP50-95", "precision", "recall")
        return [Table(columns, rows, title=title)]

    def for_report(self) -> dict[str, Any]:
        recalls = np.linspace(0, 100, CHART_POINTS).tolist()
        curves = {
            label: 100 * matching.precision_by_recall(precision, self._truths[label], CHART_POINTS)
            for (label, level), (precision, _) in self._curves.items()
            if level == 0
        }
        commonest = sorted(curves, key=lambda label: -self._truths[label])[:CHARTED_CLASSES]
        lines = {self.names[label]: curves[label] for label in commonest}
        if len(curves) > 1:
            lines = {"mean of all classes": np.mean([*curves.values()], axis=0)} | lines
        counts = {threshold: self.counts(threshold) for threshold in THRESHOLDS.tolist()}
        return self.to_dict() | {
            "precision_by_recall": {
                k: [*zip(recalls, x.round(1).tolist())] for k, x in lines.items()
            },
            "thresholds": [
                (threshold, x.precision, x.recall, int(x.missed.sum()), int(x.false.sum()))
                for threshold, x in counts.items()
            ],
        }

    # Image by image

    def place(self, image: int) -> np.ndarray:
        return boxes.place_in_input(self.sizes[image].tolist(), self.input)

    def _outcomes(self, image: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An image's hits, false boxes and missed truths, at the threshold."""
        found, truths = self.detections[image], self.labels[image]
        passes = found[:, 5] >= self.threshold
        found, picks = found[passes], self.picks[image][passes, 0]
        is_missed = truths[:, 5] == boxes.ORDINARY
        is_missed[picks[picks >= 0]] = False
        return found[picks >= 0], found[picks == FALSE], truths[is_missed]

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The images with the most misses and false boxes."""
        counts = np.array([list(map(len, self._outcomes(i))) for i in range(self.images)])
        errors = counts[:, 1:].sum(axis=1)
        worst = np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))]
        return {
            i: dict(zip(("hits", "false", "missed"), counts[i].tolist())) for i in worst.tolist()
        }

    def marks(self, image: int) -> Iterator[Mark]:
        hits, false, missed = self._outcomes(image)
        for rows, colour, text in (
            (hits, HIT_COLOUR, ""),
            (missed, MISS_COLOUR, "{name}"),
            (false, FALSE_COLOUR, "{name} {score:.0%}"),
        ):
            corners = boxes.to_corners(boxes.to_input(rows[:, 1:5], self.place(image)))
            for row, box in zip(rows.tolist(), corners.tolist()):
                yield Mark(text.format(name=self.names[int(row[0])], score=row[5]), box, colour)
