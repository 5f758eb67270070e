"""Measuring a model on images whose labels are known."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.data.progress import Progress, silent
from darkpy.data.splits.split import Split
from darkpy.inference.model import Model

TINY = np.finfo(np.float32).tiny  # a probability that has underflowed to 0 still has a loss
MATRIX_CLASSES = 1000  # beyond this, JSON lists the confusions that occur, in place of a matrix


@dataclass(frozen=True)
class ClassResult:
    name: str
    images: int
    precision: float  # of the images called this class, the share that are
    recall: float  # of the images of this class, the share that are called so
    f1: float


@dataclass(frozen=True)
class Evaluation:
    """A model's answers on one split. Each array has one entry per image."""

    split: str
    names: list[str] = field(repr=False)  # of the classes
    labels: np.ndarray = field(repr=False)
    predicted: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)  # the probability given to `predicted`
    likelihood: np.ndarray = field(repr=False)  # the probability given to the true label
    rank: np.ndarray = field(repr=False)  # how many classes came before the true one
    unreadable: int = 0

    def __repr__(self) -> str:
        return f"Evaluation({self.headline})"

    @property
    def images(self) -> int:
        return len(self.labels)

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

    def to_dict(self) -> dict[str, Any]:
        """What `darkpy test --json` prints."""
        figures = {
            "split": self.split,
            "accuracy": self.accuracy,
            "interval": self.interval,
            "loss": self.loss,
            "images": self.images,
            "unreadable": self.unreadable,
            "classes": [asdict(result) for result in self.classes],
        }
        if len(self.names) <= MATRIX_CLASSES:
            return figures | {"confusion": self.confusion.tolist()}
        keys = ("label", "predicted", "images")
        confusions = [dict(zip(keys, row)) for row in self.commonest_confusions()]
        return figures | {"confusion": None, "confusions": confusions}


def evaluate(
    model: Model, split: Split, indices: np.ndarray | None = None, progress: Progress = silent
) -> Evaluation:
    """Run the model over a split, or over some of its images."""
    indices = np.arange(len(split)) if indices is None else indices
    columns = []
    for start in range(0, len(indices), model.chunk):
        progress("testing", start, len(indices))
        chunk = indices[start : start + model.chunk]
        labels, probabilities = split.labels[chunk], model.probabilities(split.images(chunk))
        likelihood = probabilities[np.arange(len(chunk)), labels]
        # Ties go to the lower class, as in argmax.
        earlier = np.arange(model.outputs) < labels[:, None]
        ahead = np.where(
            earlier, probabilities >= likelihood[:, None], probabilities > likelihood[:, None]
        )
        columns.append(
            (labels, probabilities.argmax(1), probabilities.max(1), likelihood, ahead.sum(1))
        )
    progress("testing", len(indices), len(indices))
    labels, predicted, confidence, likelihood, rank = map(np.concatenate, zip(*columns))
    return Evaluation(
        split.name,
        model.labels,
        labels,
        predicted,
        confidence,
        likelihood,
        rank,
        len(split.unreadable),
    )
