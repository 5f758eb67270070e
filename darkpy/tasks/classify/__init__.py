"""One class for each image. The loss is [softmax]'s cross-entropy, or a [cost] on its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.errors import DarkpyError
from darkpy.indices import check_indices
from darkpy.layers import Layer
from darkpy.layers.table import KINDS
from darkpy.runs.record import Epoch
from darkpy.tasks.classify.diagnosis import diagnose
from darkpy.tasks.classify.evaluation import ACCURACY, RECALL, ClassEvaluation
from darkpy.tasks.guesses import Guess, read_threshold, spell_guesses
from darkpy.tasks.task import Curves, Decoder, Prediction, Task, Threshold

SOFT_ZERO = 1e-4  # the width of the rounded corner at 0 in `Classify.probabilities`


@dataclass(frozen=True)
class ClassPrediction(Prediction):
    label: str
    probability: float
    top: list[Guess]  # the likeliest classes, best first

    def to_dict(self) -> dict[str, Any]:
        top = [guess._asdict() for guess in self.top]
        return {"label": self.label, "probability": self.probability, "top": top}

    @property
    def runners_up(self) -> list[Guess]:
        """The guesses other than the answer, which under a threshold need not be the first."""
        others = [guess for guess in self.top if guess != (self.label, self.probability)]
        return others[: len(self.top) - 1]


class Classify(Task):
    name, noun = "classify", "classes"
    scores, merit = (ACCURACY, RECALL), RECALL
    diagnose = staticmethod(diagnose)

    def check_layers(self) -> None:
        last = self.config.layers[-1]
        if last.kind in KINDS and last.kind not in ("softmax", "cost"):  # users may write a loss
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

    def caption(self, label: np.ndarray) -> str:
        """A mixed sample has a row of shares in the place of a class number."""
        return " + ".join(self.names[k] for k in (np.flatnonzero(label) if label.ndim else [label]))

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
        earlier = np.arange(self.outputs) < labels[:, None]  # ties go to the lower class
        ahead = np.where(earlier, p >= likelihood[:, None], p > likelihood[:, None])
        answers = p.argmax(axis=1), p.max(axis=1), likelihood, ahead.sum(axis=1)
        return ClassEvaluation(split, self.names, labels, *answers)

    @classmethod
    def curves(cls, history: list[Epoch]) -> Curves:
        accuracy, recall = ACCURACY.curve(history, 100), RECALL.curve(history, 100)
        uneven = any(abs(a - b) > 0.1 for (_, a), (_, b) in zip(accuracy, recall))
        lines = {"of all images": accuracy, "mean over classes": recall if uneven else []}
        return {"validation accuracy, %": lines}

    def decoder(self, top: int, threshold: Threshold) -> Decoder:
        """With a threshold, its class is the answer exactly when it has that probability."""
        named, least = (None, 0.0) if threshold is None else read_threshold(threshold, self.names)
        if threshold is not None and named is None and self.outputs != 2:
            raise DarkpyError(
                f"with {self.outputs} classes, a threshold must name one\n"
                f"help: for example --threshold {self.names[0]}={threshold}"
            )
        wanted = 1 if named is None else named

        def answer(p: np.ndarray, order: list[int]) -> Prediction:
            chosen = order[0]
            if threshold is not None:
                others = (k for k in order if k != wanted)
                chosen = wanted if p[wanted] >= least else next(others, wanted)
            guesses = [Guess(self.names[k], float(p[k])) for k in order[:top]]
            return ClassPrediction(self.names[chosen], float(p[chosen]), guesses, output=chosen)

        def decode(outputs: np.ndarray, sizes: np.ndarray) -> list[Prediction]:
            p = self.probabilities(outputs)
            orders = np.argsort(-p, axis=1, kind="stable")[:, : max(top, 2)]
            return list(map(answer, p, orders.tolist()))

        return decode

    def lines(self, prediction: Prediction, path: str) -> list[str]:
        line = f"{prediction.label:{self.name_width}}  {prediction.probability:6.1%}  {path}"
        rest = spell_guesses(prediction.runners_up)
        return [f"{line}  (then {rest})" if rest else line]

    def csv_columns(self, top: int) -> list[str]:
        more = [f"{name}_{k}" for k in range(2, top + 1) for name in Guess._fields]
        return [*Guess._fields, *more]

    def csv_rows(self, prediction: Prediction) -> list[list[str]]:
        guesses = [(prediction.label, prediction.probability), *prediction.runners_up]
        return [[cell for label, probability in guesses for cell in (label, f"{probability:.6f}")]]
