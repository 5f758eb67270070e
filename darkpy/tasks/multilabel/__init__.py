"""Any number of labels for each image. Each has a probability of its own, and a threshold."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darkpy.config import Config
from darkpy.errors import log
from darkpy.layers import Layer
from darkpy.tasks import findings
from darkpy.tasks.guesses import Guess, read_threshold, spell_guesses
from darkpy.tasks.heads import with_loss
from darkpy.tasks.multilabel.evaluation import EVEN, FEW_POSITIVES, MAP, LabelEvaluation
from darkpy.tasks.task import Decoder, Evidence, Prediction, Task, Threshold, check_rows


@dataclass(frozen=True)
class LabelPrediction(Prediction):
    labels: list[Guess]  # those that reach their thresholds, the likeliest first
    top: list[Guess]  # the likeliest, whether they do or not
    probabilities: list[float] = field(repr=False)  # of all labels, in the order of the outputs

    def to_dict(self) -> dict[str, Any]:
        return {key: [guess._asdict() for guess in vars(self)[key]] for key in ("labels", "top")}


class Multilabel(Task):
    name, noun, output_name = "multilabel", "labels", "probabilities"
    scores, merit = (MAP,), MAP

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        config, words = with_loss(config, "logistic")
        return config, [f"for several labels, {words}: binary cross-entropy"]

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        if not calibration:
            log.info("no thresholds come with %s, so every label's is %g", weights, EVEN)
        self.calibration = calibration

    @property
    def thresholds(self) -> list[float]:
        return self.calibration.get("thresholds", [EVEN] * self.outputs)

    def metadata(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds}

    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        targets[:] = check_rows(labels, targets.shape)

    def caption(self, label: np.ndarray) -> str:
        return ", ".join(self.names[k] for k in np.flatnonzero(label)) or "no label"

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> LabelEvaluation:
        chosen_on = self.calibration.get("chosen_on")
        return LabelEvaluation(split, self.names, labels, outputs, self.thresholds, chosen_on)

    @staticmethod
    def diagnose(evidence: Evidence) -> Iterator[str]:
        train, validation = evidence.train, evidence.validation
        if train.is_guessing and (validation or train).is_guessing:
            yield findings.no_better_than("guessing", evidence)
        elif validation and train.map > validation.map + max(0.05, validation.images**-0.5):
            yield (
                f"It is overfitting: the mAP is {train.map:.0%} on training images, but "
                f"{validation.map:.0%} on new ones. More images help most. Or try "
                f"{findings.more_shift(evidence)} or {findings.more_decay(evidence)}."
            )
        else:
            yield from findings.if_improving(evidence, MAP.column)
        if validation and (rare := [c for c in validation.classes if c.images < FEW_POSITIVES]):
            yield (
                f"Labels that fewer than {FEW_POSITIVES} validation images have keep the threshold "
                f"{EVEN}, and their figures are rough: {len(rare):,} of them, such as "
                f"`{rare[0].name}`. More images with those labels help most."
            )
        yield from findings.on_splits(evidence, "mAP")

    def decoder(self, top: int, threshold: Threshold) -> Decoder:
        """A threshold replaces that of the label that it names, or else those of all."""
        thresholds = np.array(self.thresholds)
        if threshold is not None:
            named, least = read_threshold(threshold, self.names)
            thresholds[slice(None) if named is None else named] = least

        def answer(p: np.ndarray) -> Prediction:
            order = np.argsort(-p, kind="stable")
            present, likeliest = (
                [Guess(self.names[k], float(p[k])) for k in chosen]
                for chosen in (order[(p >= thresholds)[order]], order[:top])
            )
            return LabelPrediction(present, likeliest, p.tolist(), output=int(order[0]))

        return lambda outputs, sizes: list(map(answer, outputs))

    def lines(self, prediction: Prediction, path: str) -> list[str]:
        line = f"{path}  {spell_guesses(prediction.labels) or 'no label'}"
        rest = spell_guesses(guess for guess in prediction.top if guess not in prediction.labels)
        return [f"{line}  (then {rest})" if rest else line]

    def csv_columns(self, top: int) -> list[str]:
        return ["labels", *self.names]

    def csv_rows(self, prediction: Prediction) -> list[list[str]]:
        present = ";".join(guess.label for guess in prediction.labels)
        return [[present, *(f"{p:.6f}" for p in prediction.probabilities)]]
