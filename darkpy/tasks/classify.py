"""One class for each image. The loss is [softmax]'s cross-entropy, or a [cost] on its own."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from darkpy.config import Config, NetOptions
from darkpy.errors import DarkpyError, counted
from darkpy.tasks.evaluation import IMAGES, Chart, Evaluation, Score, Table, highest
from darkpy.tasks.targets import Classes
from darkpy.tasks.task import Guess, Prediction, Task, check_indices
from darkpy.tasks.thresholds import THRESHOLDS, Counts, Threshold, pairs_of, read_thresholds

if TYPE_CHECKING:  # `darkpy runs` needs the scores, and should not wait for numba.
    from darkpy.layers import Layer

ACCURACY, RECALL = Score("accuracy", "accuracy"), Score("recall", "mean recall")
IMBALANCE = 3  # A class is rare if another is so many times as large.
SOFT_ZERO = 1e-4  # the width of the rounded corner at 0 in `Classify.probabilities`
TINY = np.finfo(np.float32).tiny  # A probability that has underflowed to 0 still has a loss.
# Beyond so many classes, confusions are listed and there is no matrix.
TERMINAL_CLASSES, REPORT_CLASSES, JSON_CLASSES = 20, 120, 1000


class Classify(Task):
    name, meaning, targets = "classify", "one class an image", Classes
    scores, merit, has_folds = (ACCURACY, RECALL), RECALL, True

    @classmethod
    def fit(
        cls, config: Config, classes: int, labels: np.ndarray, sizes: np.ndarray
    ) -> tuple[Config, list[str]]:
        """A net learns to overlook a rare class, which is often the one that it is wanted for."""
        if "balance" in config.net_section or (ratio := imbalance(labels)) < IMBALANCE:
            return config, []
        return config.with_net(balance=1), [
            f"the classes are imbalanced, {ratio:.0f} to 1, so each is given the same weight; "
            "--set balance=0 weighs each image the same"
        ]

    def check_layers(self) -> None:
        from darkpy.layers.table import KINDS

        last = self.config.layers[-1]
        if last.kind in KINDS and last.kind not in ("softmax", "cost"):  # Users may write a loss.
            message = f"this network ends in [{last.kind}], so it gives no class probabilities"
            raise last.error(message, help="end it with a [softmax] section")

    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        """From class numbers, or rows of probabilities. Smoothing gives the others a little."""
        (count, classes), smoothing = targets.shape, self.config.net.optimiser.label_smooth_eps
        low, high = smoothing / max(classes - 1, 1), 1 - smoothing
        if labels.shape == targets.shape and labels.dtype.kind in "fiu":
            targets[:] = low + (high - low) * labels if smoothing else labels
        else:
            targets.fill(low)
            targets[np.arange(count), check_indices("labels", labels, count, classes)] = high

    @cached_property
    def output_name(self) -> str:
        has_softmax = any(layer.kind == "softmax" for layer in self.config.layers)
        return "probabilities" if has_softmax else "output"

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """A net that ends in [cost] alone gives scores. They become probabilities, in their order.

        Such a net learns to output 1 for the right class and 0 for the others, but nothing keeps it
        within those. So each class gets its share of the positive outputs. The weight below is
        nearly max(score, 0), up to a factor, but never 0, so that negative scores keep their order.
        """
        if self.output_name == "probabilities":
            return outputs
        weights = np.exp(np.arcsinh(outputs.astype(np.float64) / SOFT_ZERO))
        return weights / weights.sum(axis=1, keepdims=True)

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> ClassEvaluation:
        p = self.probabilities(outputs)
        likelihood = p[np.arange(len(p)), labels]
        earlier = np.arange(self.outputs) < labels[:, None]  # Ties go to the lower class.
        ahead = np.where(earlier, p >= likelihood[:, None], p > likelihood[:, None])
        answers = p.argmax(axis=1), p.max(axis=1), likelihood, ahead.sum(axis=1)
        return ClassEvaluation(split, self.names, labels, *answers)

    def thresholds(self, given: Threshold) -> np.ndarray:
        """A class without one has NaN. A bare threshold is for the second of two classes."""
        thresholds = read_thresholds(given, self.names, np.nan, bare=-1)
        if self.outputs != 2 and (bare := dict(pairs_of(given)).get(None)) is not None:
            raise DarkpyError(
                f"with {counted(self.outputs, 'class')}, a threshold must name one\n"
                f"help: for example --threshold {self.names[0]}={bare}"
            )
        return thresholds

    def answers(
        self, outputs: np.ndarray, sizes: np.ndarray, top: int, thresholds: np.ndarray
    ) -> Iterator[Prediction]:
        """A class that reaches its threshold beats those without one, which beat those that fail.

        Among equals the likeliest wins.
        """
        p = self.probabilities(outputs)
        orders = np.argsort(-p, axis=1, kind="stable")[:, :top]
        winners = orders[:, 0]
        if not all(map(math.isnan, thresholds.tolist())):
            winners = (p + 2.0 * (p >= thresholds) - 2.0 * (p < thresholds)).argmax(axis=1)
        for own, winner, order in zip(p, winners.tolist(), orders.tolist()):
            likeliest = [Guess(self.names[k], float(own[k])) for k in order]
            yield ClassPrediction(self.names[winner], float(own[winner]), likeliest, output=winner)

    def csv_columns(self, top: int) -> list[str]:
        more = [f"{name}_{k}" for k in range(2, top + 1) for name in Guess._fields]
        return [*Guess._fields, *more]


def imbalance(labels: np.ndarray) -> float:
    """The size of the largest class over that of the smallest."""
    sizes = np.unique(labels, return_counts=True)[1]
    return float(sizes.max() / sizes.min())


@dataclass(frozen=True)
class ClassPrediction(Prediction):
    label: str
    probability: float
    top: list[Guess]  # the likeliest classes, best first

    @property
    def runners_up(self) -> list[Guess]:
        """The guesses other than the answer, which under a threshold need not be the first."""
        others = [guess for guess in self.top if guess != (self.label, self.probability)]
        return others[: len(self.top) - 1]

    def fields(self) -> dict[str, Any]:
        top = [guess._asdict() for guess in self.top]
        return {"label": self.label, "probability": self.probability, "top": top}

    def lines(self, name: str, width: int = 0) -> list[str]:
        line = f"{self.label:{width}}  {self.probability:6.1%}  {name}"
        rest = ", ".join(map(str, self.runners_up))
        return [f"{line}  (then {rest})" if rest else line]

    def rows(self) -> list[list[str]]:
        guesses = [(self.label, self.probability), *self.runners_up]
        return [[cell for label, probability in guesses for cell in (label, f"{probability:.6f}")]]

    def found(self) -> list[str]:
        return [self.label]


@dataclass(frozen=True, repr=False)
class ClassEvaluation(Evaluation):
    reported = "accuracy", "interval", "classes"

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
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy, which stays honest near 100% and for small n."""
        z, n, p = 1.959964, self.images, self.accuracy
        centre, scale = p + z * z / (2 * n), 1 + z * z / n
        spread = z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
        return max((centre - spread) / scale, 0.0), min((centre + spread) / scale, 1.0)

    @cached_property
    def counts(self) -> Counts:
        right = self.labels == self.predicted
        classes = self.labels[right], self.predicted[~right], self.labels[~right]
        return Counts(*(np.bincount(x, minlength=len(self.names)) for x in classes))

    def by_class(self) -> dict[Score, Any]:
        return {IMAGES: self.counts.truths.tolist()} | self.counts.columns()

    @property
    def mean_recall(self) -> float:
        """Accuracy as if all classes were equally common, so that a rare one counts."""
        mean = self.counts.recall[self.counts.truths > 0].mean()
        return round(float(mean), 12)  # Rounding error must not decide between equal epochs.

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

    def losses(self) -> np.ndarray:
        return -np.log(np.maximum(self.likelihood, TINY), dtype=np.float64)

    def score(self, score: Score) -> float:
        return self.mean_recall if score is RECALL else self.accuracy

    def image_scores(self) -> np.ndarray:
        """Whether each answer is right, and minus its loss. Every class counts equally."""
        class_sizes = self.counts.truths[self.labels]
        return np.stack([self.predicted == self.labels, -self.losses()]) / class_sizes

    def to_dict(self) -> dict[str, Any]:
        if len(self.names) <= JSON_CLASSES:
            return super().to_dict() | {"confusion": self.confusion.tolist()}
        keys = "label", "predicted", "images"
        confusions = [dict(zip(keys, row)) for row in self.commonest_confusions()]
        return super().to_dict() | {"confusion": None, "confusions": confusions}

    def figures(self) -> tuple[str, str]:
        low, high = self.interval
        return f"{self.accuracy:.2%} accuracy", f"95% interval {low:.2%} to {high:.2%}"

    def tables(self) -> list[Table]:
        by_class, names = self.class_table(), self.names
        if len(names) > TERMINAL_CLASSES:
            columns, pairs = ("true class", "called", "images"), self.commonest_confusions(15)
            return [by_class, Table(columns, pairs, (0, 1), "The commonest confusions:")]
        if all(len(name) <= 60 // len(names) - 1 for name in names):
            return [by_class, self._matrix(names, names)]
        numbers = [str(number) for number in range(len(names))]
        return [by_class, self._matrix(numbers, [f"{k} {name}" for k, name in enumerate(names)])]

    def _matrix(self, heads: list[str], sides: list[str]) -> Table:
        rows = [(x, *(n or "." for n in row)) for x, row in zip(sides, self.confusion.tolist())]
        title = "Confusion matrix: rows are true classes, and columns what the model said"
        return Table(("", *heads), rows, title=title)

    def for_report(self) -> tuple[list[Table], list[Chart]]:
        tables = [table for table in self.tables() if table.columns[0]]
        if len(self.names) <= REPORT_CLASSES:
            tables.append(self._matrix(self.names, self.names))
        return tables, [self.trade_off(0), self.trade_off(1)] if len(self.names) == 2 else []

    def trade_off(self, wanted: int) -> Chart:
        """The misses and false alarms at each threshold for `wanted`, one of two classes."""
        is_wanted = (self.labels == wanted)[:, None]
        p = np.where(is_wanted, self.likelihood[:, None], 1 - self.likelihood[:, None])
        _, false, missed = Counts.of(p >= THRESHOLDS, is_wanted)
        lines = {
            f"misses, of {is_wanted.sum():,}": np.c_[THRESHOLDS, missed].tolist(),
            f"false alarms, of {(~is_wanted).sum():,}": np.c_[THRESHOLDS, false].tolist(),
        }
        title = f"Looking for {self.names[wanted]}, with predict --threshold CLASS=P"
        return Chart(title, "threshold", "images", lines)

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The most confident ones."""
        worst = highest(self.confidence * (self.labels != self.predicted), count)
        return {i: self.facts(i) | {"probability": f"{self.confidence[i]:.0%}"} for i in worst}

    def suspects(self, count: int) -> dict[int, dict[str, Any]]:
        """Balanced training favours a rare class, so the odds for one are discounted."""
        sizes = self.counts.truths
        rarity = np.minimum(sizes[self.predicted] / sizes[self.labels], 1)
        odds = self.confidence * np.exp(self.losses()) * rarity
        disputed = highest(odds * self.counts.disputes(odds, self.labels), count)
        return {image: self.facts(image) for image in disputed}

    def facts(self, image: int) -> dict[str, Any]:
        label, predicted = self.labels[image], self.predicted[image]
        return {"label": self.names[label], "predicted": self.names[predicted]}

    def failure(self) -> str | None:
        """Guessing is a mean recall within two standard errors, or a tenth, of chance."""
        favourite = int(np.bincount(self.predicted).argmax())
        is_called, is_other = self.predicted == favourite, self.labels != favourite
        if is_other.any() and min(is_called.mean(), is_called[is_other].mean()) >= 0.9:
            return f"It gives one class: nearly every image is called `{self.names[favourite]}`."
        sizes, chance = self.counts.truths[self.counts.truths > 0], 1 / len(self.names)
        error = math.sqrt(np.sum(chance * (1 - chance) / sizes)) / len(sizes)
        is_guessing = self.mean_recall <= chance + max(2 * error, 0.1 * chance)
        return "It is no better than guessing." if is_guessing else None

    def remarks(self, net: NetOptions) -> Iterator[str]:
        worst = min((c for c in self.classes if c.images), key=lambda c: c.recall)
        if (ratio := imbalance(self.labels)) >= IMBALANCE and worst.recall < self.accuracy - 0.05:
            remedy = "more images of it" if net.dataset.balance else "balance=1"
            yield (
                f"The classes are imbalanced, {ratio:.0f} to 1, so accuracy flatters: it finds "
                f"{worst.recall:.0%} of `{worst.name}`. Try {remedy}, or give it a low threshold "
                "with `predict --threshold CLASS=P`."
            )

    def augmentation_to_try(self, net: NetOptions) -> str:
        cutout = max(2 * net.augmentation.cutout, net.input.width // 4)
        return f"{super().augmentation_to_try(net)} or cutout={cutout}"
