"""How good a classifier is: accuracy, each class's figures, and what is mistaken for what."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.tasks.guesses import TINY
from darkpy.tasks.task import Evaluation, Score, Table

ACCURACY = Score("accuracy", "accuracy", "{:.2%}".format)
RECALL = Score("recall", "recall", "{:.2%}".format)  # the mean over the classes
THRESHOLDS = [k / 100 for k in range(1, 100)]
# Beyond so many classes, confusions are listed and there is no matrix.
TERMINAL_CLASSES, REPORT_CLASSES, JSON_CLASSES = 20, 120, 1000


@dataclass(frozen=True)
class ClassResult:
    name: str
    images: int
    precision: float  # of the images called this class, the share that are
    recall: float  # of the images of this class, the share that are called so
    f1: float


@dataclass(frozen=True, repr=False)
class ClassEvaluation(Evaluation):
    predicted: np.ndarray
    confidence: np.ndarray  # the probability given to `predicted`
    likelihood: np.ndarray  # the probability given to the true label
    rank: np.ndarray  # how many classes came before the true one

    @property
    def accuracy(self) -> float:
        return self.top_accuracy(1)

    def top_accuracy(self, k: int) -> float:
        return float(np.mean(self.rank < k))

    @property
    def loss(self) -> float:
        return float(np.mean(-np.log(np.maximum(self.likelihood, TINY), dtype=np.float64)))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy, which stays honest near 100% and for small n."""
        z, n, p = 1.959964, self.images, self.accuracy
        centre, scale = p + z * z / (2 * n), 1 + z * z / n
        spread = z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
        return max((centre - spread) / scale, 0.0), min((centre + spread) / scale, 1.0)

    @property
    def headline(self) -> str:
        low, high = self.interval
        return (
            f"{self.accuracy:.2%} accuracy on the {self.split} split of {self.images:,} images "
            f"(95% interval {low:.2%} to {high:.2%})"
        )

    @cached_property
    def classes(self) -> list[ClassResult]:
        right = self.labels[self.labels == self.predicted]
        counts = (
            np.bincount(x, minlength=len(self.names)).tolist()
            for x in (self.labels, self.predicted, right)
        )
        return [
            ClassResult(
                name,
                images,
                precision=hits / max(called, 1),
                recall=hits / max(images, 1),
                f1=2 * hits / max(images + called, 1),
            )
            for name, images, called, hits in zip(self.names, *counts)
        ]

    @property
    def mean_recall(self) -> float:
        """Accuracy as if all classes were equally common, so that a rare one counts."""
        mean = np.mean([result.recall for result in self.classes if result.images])
        return round(float(mean), 12)  # or rounding error would decide between equal epochs

    @property
    def confusion(self) -> np.ndarray:
        """(classes, classes) counts: rows are true classes, and columns predicted ones."""
        n = len(self.names)
        return np.bincount(self.labels * n + self.predicted, minlength=n * n).reshape(n, n)

    def commonest_confusions(self, count: int | None = None) -> list[tuple[str, str, int]]:
        """(true class, predicted class, images) for the `count` commonest mistakes, or for all."""
        wrong = self.labels != self.predicted
        pairs = Counter(zip(self.labels[wrong].tolist(), self.predicted[wrong].tolist()))
        return [(self.names[a], self.names[b], n) for (a, b), n in pairs.most_common(count)]

    def score(self, score: Score) -> float:
        return self.mean_recall if score is RECALL else self.accuracy

    def merits(self) -> np.ndarray:
        """Whether each answer is right, and minus its loss. Every class counts equally."""
        minus_loss = np.log(np.maximum(self.likelihood, TINY), dtype=np.float64)
        class_sizes = np.bincount(self.labels)[self.labels]
        return np.stack([self.predicted == self.labels, minus_loss]) / class_sizes

    def _figures(self, matrix_classes: int) -> dict[str, Any]:
        return super().to_dict() | {
            "accuracy": self.accuracy,
            "interval": self.interval,
            "classes": [asdict(result) for result in self.classes],
            "confusion": self.confusion.tolist() if len(self.names) <= matrix_classes else None,
        }

    def to_dict(self) -> dict[str, Any]:
        figures, keys = self._figures(JSON_CLASSES), ("label", "predicted", "images")
        if figures["confusion"] is None:
            figures["confusions"] = [dict(zip(keys, row)) for row in self.commonest_confusions()]
        return figures

    def tables(self) -> list[Table]:
        rows = [
            (c.name, f"{c.images:,}")
            + tuple(f"{x:.2%}" if c.images else "-" for x in (c.precision, c.recall, c.f1))
            for c in self.classes
        ]
        return [Table(("class", "images", "precision", "recall", "F1"), rows), self._confusions()]

    def _confusions(self) -> Table:
        names = self.names
        if len(names) > TERMINAL_CLASSES:
            columns, rows = ("true class", "called", "images"), self.commonest_confusions(15)
            return Table(columns, rows, (0, 1), "The commonest confusions:")
        short = all(len(name) <= 60 // len(names) - 1 for name in names)
        heads = names if short else [str(number) for number in range(len(names))]
        sides = names if short else [f"{number} {name}" for number, name in enumerate(names)]
        cells = [
            (side, *(n or "." for n in row)) for side, row in zip(sides, self.confusion.tolist())
        ]
        title = "Confusion matrix: rows are true classes, and columns what the model said"
        return Table(("", *heads), cells, title=title)

    def for_report(self) -> dict[str, Any]:
        return self._figures(REPORT_CLASSES) | {
            "confusions": self.commonest_confusions(15),
            "thresholds": [self.trade_off(0), self.trade_off(1)] if len(self.names) == 2 else [],
        }

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The most confident ones."""
        wrong = np.flatnonzero(self.labels != self.predicted)
        return {
            i: {
                "label": self.names[self.labels[i]],
                "predicted": self.names[self.predicted[i]],
                "probability": float(self.confidence[i]),
            }
            for i in wrong[np.argsort(-self.confidence[wrong], kind="stable")[:count]].tolist()
        }

    def trade_off(self, wanted: int) -> dict[str, Any]:
        """The misses and false alarms at each threshold for `wanted`, one of two classes."""
        is_wanted = self.labels == wanted
        probability = np.where(is_wanted, self.likelihood, 1 - self.likelihood)
        hits, others = probability[is_wanted], probability[~is_wanted]
        return {
            "label": self.names[wanted],
            "positives": len(hits),
            "negatives": len(others),
            "rows": [(t, int((hits < t).sum()), int((others >= t).sum())) for t in THRESHOLDS],
        }
