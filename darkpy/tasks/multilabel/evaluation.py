"""How well labels are found: average precision, and precision and recall at the thresholds."""

import zlib
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.tasks.task import Evaluation, Score, Table

MAP = Score("map", "mAP", "{:.2%}".format)
EVEN = 0.5  # the threshold of a label for which none has been chosen
CANDIDATES = np.array(sorted(range(5, 100, 5), key=lambda percent: abs(percent - 50))) / 100
FEW_POSITIVES = 5  # a threshold chosen on fewer images with the label would be an accident
FOLDS = 5
NEAREST = float(np.finfo(np.float32).epsneg)  # float32 cannot tell a probability from 1 within this


def precision_at_positives(p: np.ndarray, has_label: np.ndarray) -> np.ndarray:
    """For each image with the label: of the images that are at least as likely, the share with it.

    The mean of these is the label's average precision (AP), without interpolation.
    """
    positives = p[has_label]
    found = len(positives) - np.searchsorted(np.sort(positives), positives)
    return found / (len(p) - np.searchsorted(np.sort(p), positives))


def choose_thresholds(p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's threshold with the highest F1, and of equals the nearest to 0.5."""
    positives = labels.sum(axis=0)
    f1 = [
        2 * (called & labels).sum(axis=0) / np.maximum(called.sum(axis=0) + positives, 1)
        for called in (p >= threshold for threshold in CANDIDATES)
    ]
    return np.where(positives >= FEW_POSITIVES, CANDIDATES[np.argmax(f1, axis=0)], EVEN)


@dataclass(frozen=True)
class LabelResult:
    name: str
    images: int  # that have the label
    ap: float | None  # None if there are none
    threshold: float
    precision: float  # of the images that are given this label, the share that have it
    recall: float  # of the images that have it, the share that are given it
    f1: float


@dataclass(frozen=True, repr=False)
class LabelEvaluation(Evaluation):
    probabilities: np.ndarray  # (images, labels), as `labels` is
    thresholds: list[float]
    chosen_on: int | None = None  # the checksum of the labels on which the thresholds were chosen

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.labels.tobytes())

    def calibration(self) -> dict[str, Any]:
        thresholds = choose_thresholds(self.probabilities, self.labels)
        return {"thresholds": thresholds.tolist(), "chosen_on": self.checksum}

    @cached_property
    def predicted(self) -> np.ndarray:
        """Whether each image is given each label.

        Thresholds flatter the images that they were chosen on. So there, each fifth of the images
        is judged by thresholds that are chosen on the other four.
        """
        p = self.probabilities
        called = p >= np.array(self.thresholds)
        for fold in range(FOLDS if self.checksum == self.chosen_on else 0):
            mine = np.arange(self.images) % FOLDS == fold
            called[mine] = p[mine] >= choose_thresholds(p[~mine], self.labels[~mine])
        return called

    @cached_property
    def _parts_of_ap(self) -> np.ndarray:
        """(images, labels), where each column adds up to that label's AP."""
        parts = np.zeros(self.labels.shape)
        for part, p, has_label in zip(parts.T, self.probabilities.T, self.labels.T):
            part[has_label] = precision_at_positives(p, has_label) / has_label.sum()
        return parts

    @cached_property
    def classes(self) -> list[LabelResult]:
        right = self.predicted & self.labels
        columns = self._parts_of_ap, self.labels, self.predicted, right
        return [
            LabelResult(
                name,
                images,
                round(ap, 12) if images else None,  # or rounding error could take it over 1
                threshold,
                precision=hits / max(called, 1),
                recall=hits / max(images, 1),
                f1=2 * hits / max(images + called, 1),
            )
            for name, threshold, ap, images, called, hits in zip(
                self.names, self.thresholds, *(x.sum(axis=0).tolist() for x in columns)
            )
        ]

    @property
    def map(self) -> float:
        """The mean AP of the labels that occur."""
        return round(float(self._parts_of_ap.sum() / max(self.labels.any(axis=0).sum(), 1)), 12)

    @property
    def is_guessing(self) -> bool:
        """Blind guesses get an AP a little over the share of the images that have the label."""
        chance = np.mean([c.images / self.images for c in self.classes if c.images] or 0)
        return bool(self.map <= chance + (1 - chance) * max(0.05, self.images**-0.5))

    def _losses(self) -> np.ndarray:
        p = self.probabilities.astype(np.float64)
        return -np.log(np.maximum(np.where(self.labels, p, 1 - p), NEAREST)).sum(axis=1)

    @property
    def loss(self) -> float:
        return float(self._losses().mean())

    @property
    def headline(self) -> str:
        return f"{self.map:.2%} mAP on the {self.split} split of {self.images:,} images"

    def merits(self) -> np.ndarray:
        return np.stack([self._parts_of_ap.sum(axis=1), -self._losses()])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"map": self.map, "classes": list(map(asdict, self.classes))}

    def tables(self) -> list[Table]:
        rows = [
            (c.name, f"{c.images:,}", MAP.spell(c.ap), f"{c.threshold:g}")
            + tuple(f"{x:.2%}" if c.images else "-" for x in (c.precision, c.recall, c.f1))
            for c in self.classes
        ]
        title = "No image is judged by a threshold that it helped to choose."
        columns = ("label", "images", "AP", "threshold", "precision", "recall", "F1")
        return [Table(columns, rows, title=title * (self.checksum == self.chosen_on))]

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The images with a wrong or a missed label, by their loss."""
        wrong = np.flatnonzero((self.predicted != self.labels).any(axis=1))

        def names(chosen: np.ndarray) -> list[str]:
            return [self.names[k] for k in np.flatnonzero(chosen)]

        return {
            i: {
                "missed": names(self.labels[i] & ~self.predicted[i]),
                "added": names(~self.labels[i] & self.predicted[i]),
            }
            for i in wrong[np.argsort(-self._losses()[wrong], kind="stable")[:count]].tolist()
        }
