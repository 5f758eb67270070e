"""Any number of labels for each image. Each has a probability of its own, and a threshold."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.config import Config, NetOptions
from darkpy.errors import counted, log
from darkpy.tasks.evaluation import IMAGES, Evaluation, Score, Table, highest, where_known
from darkpy.tasks.targets import Tags
from darkpy.tasks.task import Guess, Prediction, Task, with_loss
from darkpy.tasks.thresholds import (
    NOT_FLATTERED,
    THRESHOLDS,
    Counts,
    Threshold,
    best_threshold,
    by_other_fifths,
    read_thresholds,
)

MAP, AP = Score("map", "mAP"), Score("ap", "AP")
THRESHOLD = Score("threshold", "threshold", "{:g}".format)
EVEN = 0.5  # the threshold of a label for which none has been chosen
FEW_POSITIVES = 5  # A threshold chosen on fewer images with the label would be an accident.
NEAREST = float(np.finfo(np.float32).epsneg)  # float32 cannot tell a probability from 1 within this


class Multilabel(Task):
    name, meaning, targets = "multilabel", "several labels an image", Tags
    scores, merit, has_folds = (MAP,), MAP, True
    noun, output_name, finds_several = "label", "probabilities", True

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        config, words = with_loss(config, "logistic")
        return config, [f"for several labels, {words}: binary cross-entropy"]

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        if not calibration:
            log.info("no thresholds come with %s, so every label's is %g", weights, EVEN)
        self.calibration = calibration

    def thresholds(self, given: Threshold = None) -> np.ndarray:
        return read_thresholds(given, self.names, self.calibration.get("thresholds", EVEN))

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> "LabelEvaluation":
        return LabelEvaluation(split, self.names, labels, outputs, self.thresholds().tolist())

    def answers(
        self, outputs: np.ndarray, sizes: np.ndarray, top: int, thresholds: np.ndarray
    ) -> Iterator[Prediction]:
        for p in outputs:
            order = np.argsort(-p, kind="stable")
            order = order[np.isfinite(thresholds)[order]]
            present, likeliest = (
                [Guess(self.names[k], float(p[k])) for k in chosen]
                for chosen in (order[(p >= thresholds)[order]], order[:top])
            )
            yield LabelPrediction(present, likeliest, p.tolist(), output=int(order[0]))

    def csv_columns(self, top: int) -> list[str]:
        return ["labels", *self.names]

    def metadata(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds().tolist()}


@dataclass(frozen=True)
class LabelPrediction(Prediction):
    labels: list[Guess]  # those that reach their thresholds, the likeliest first
    top: list[Guess]  # the likeliest, whether they do or not
    probabilities: list[float] = field(repr=False)  # of all labels, in the order of the outputs

    def fields(self) -> dict[str, Any]:
        return {key: [guess._asdict() for guess in vars(self)[key]] for key in ("labels", "top")}

    def lines(self, name: str, width: int = 0) -> list[str]:
        line = f"{name}  {', '.join(map(str, self.labels)) or 'no label'}"
        rest = ", ".join(str(guess) for guess in self.top if guess not in self.labels)
        return [f"{line}  (then {rest})" if rest else line]

    def rows(self) -> list[list[str]]:
        present = ";".join(guess.label for guess in self.labels)
        return [[present, *(f"{p:.6f}" for p in self.probabilities)]]

    def found(self) -> list[str]:
        return [guess.label for guess in self.labels]


@dataclass(frozen=True, repr=False)
class LabelEvaluation(Evaluation):
    reported, on_mistakes = ("map", "classes"), "Wrong and forgotten labels show up here first."

    probabilities: np.ndarray  # (images, labels), as `labels` is
    thresholds: list[float]

    def _choose(self, among: Any) -> list[float]:
        p, labels = self.probabilities[among], self.labels[among]
        f1 = np.array([Counts.of(p >= threshold, labels).f1 for threshold in THRESHOLDS])
        f1[:, labels.sum(axis=0) < FEW_POSITIVES] = 0
        return [best_threshold(column) or EVEN for column in f1.T]

    def calibration(self) -> dict[str, Any]:
        return {"thresholds": self._choose(slice(None))}

    @cached_property
    def predicted(self) -> np.ndarray:
        """Whether each image is given each label."""
        if self.chose_thresholds:
            return self.probabilities >= by_other_fifths(self._choose, self.images)
        return self.probabilities >= np.array(self.thresholds)

    @cached_property
    def counts(self) -> Counts:
        return Counts.of(self.predicted, self.labels)

    @cached_property
    def _parts_of_ap(self) -> np.ndarray:
        """(images, labels), where each column adds up to that label's average precision (AP).

        AP is a mean over the images with the label: of the images that are at least as likely as
        this one, the share that have it too. It is not interpolated.
        """
        parts = np.zeros(self.labels.shape)
        for part, p, has_label in zip(parts.T, self.probabilities.T, self.labels.T):
            positives = p[has_label]
            found = len(positives) - np.searchsorted(np.sort(positives), positives)
            called = len(p) - np.searchsorted(np.sort(p), positives)
            part[has_label] = found / called / len(positives)
        return parts

    def by_class(self) -> dict[Score, Any]:
        truths = self.counts.truths
        aps = self._parts_of_ap.sum(axis=0).round(12)  # Rounding error could exceed 1.
        own = {IMAGES: truths.tolist(), AP: where_known(truths, aps), THRESHOLD: self.thresholds}
        return own | self.counts.columns()

    @property
    def map(self) -> float:
        """The mean AP of the labels that occur."""
        return round(float(self._parts_of_ap.sum() / max(self.labels.any(axis=0).sum(), 1)), 12)

    def _likelihoods(self) -> np.ndarray:
        """(images, labels): the probability that is given to the truth."""
        p = self.probabilities.astype(np.float64)
        return np.maximum(np.where(self.labels, p, 1 - p), NEAREST)

    def losses(self) -> np.ndarray:
        return -np.log(self._likelihoods()).sum(axis=1)

    def image_scores(self) -> np.ndarray:
        return np.stack([self._parts_of_ap.sum(axis=1), -self.losses()])

    def figures(self) -> tuple[str, str]:
        return f"{self.map:.2%} mAP", ""

    def tables(self) -> list[Table]:
        return [self.class_table("label", NOT_FLATTERED if self.chose_thresholds else "")]

    def _worst(self, count: int, is_wrong: np.ndarray) -> dict[int, dict[str, Any]]:
        words = Tags(self.names, self.labels).caption
        return {
            i: {"label": words(self.labels[i]), "predicted": words(self.labels[i] ^ is_wrong[i])}
            for i in highest(self.losses() * is_wrong.any(axis=1), count)
        }

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        return self._worst(count, self.predicted != self.labels)

    def suspects(self, count: int) -> dict[int, dict[str, Any]]:
        """The odds are against a rare label from the start, so that much is discounted."""
        share = (self.counts.truths + 1) / (self.images + 2)
        rarity = np.minimum(np.where(self.labels, share / (1 - share), (1 - share) / share), 1)
        disputed = self.counts.disputes((1 / self._likelihoods() - 1) * rarity, slice(None))
        return self._worst(count, disputed & (self.predicted != self.labels))

    def failure(self) -> str | None:
        """Blind guesses get an AP a little over the share of the images that have the label."""
        chance = np.mean([c.images / self.images for c in self.classes if c.images] or 0)
        is_guessing = self.map <= chance + (1 - chance) * max(0.05, self.images**-0.5)
        return "It is no better than guessing." if is_guessing else None

    def remarks(self, net: NetOptions) -> Iterator[str]:
        if rare := [c.name for c in self.classes if c.images < FEW_POSITIVES]:
            yield (
                f"There are too few images to choose a threshold for {counted(len(rare), 'label')}"
                f", such as `{rare[0]}`, so it is {EVEN}. More images with such labels help most."
            )
