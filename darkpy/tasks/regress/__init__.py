"""Numbers for each image. The net learns (number - mean) / std, so that any units suit its rate."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from darkpy.config import Config
from darkpy.config.options import AugmentationOptions
from darkpy.errors import DarkpyError
from darkpy.layers import Layer
from darkpy.ops import distance
from darkpy.tasks import findings
from darkpy.tasks.heads import LOSSES, with_loss
from darkpy.tasks.regress.evaluation import MAE, R2, RMSE, NumberEvaluation, spell_number
from darkpy.tasks.task import Decoder, Evidence, Prediction, Task, Threshold, check_rows

# Any of these may change the right answer: a mirrored angle, a shifted position, a cropped count.
VARYING_KEYS = (
    *(x.name for x in fields(AugmentationOptions)),
    "min_ratio",
    "max_ratio",
    "test_flip",
)


@dataclass(frozen=True)
class NumberPrediction(Prediction):
    values: dict[str, float]  # by column, in the user's units

    def to_dict(self) -> dict[str, Any]:
        return {"values": self.values}


class Regress(Task):
    name, noun, output_name = "regress", "numbers", "values"
    scores, merit = (MAE, RMSE, R2), R2

    def __init__(self, config: Config, outputs: int) -> None:
        super().__init__(config, outputs)
        self.calibration = {"mean": [0.0] * outputs, "std": [1.0] * outputs}

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        """The augmentation of a cfg for classes was not chosen with these numbers in mind."""
        section, notes = config.net_section, []
        given = {k: v for k, v in section.values().items() if k in VARYING_KEYS and v != "0"}
        is_for_classes = any(layer.kind in ("softmax", "logistic") for layer in config.layers)
        off = [key for key in given if is_for_classes and not section.is_overridden(key)]
        if off:
            config = config.with_net(**dict.fromkeys(off))
            settings = " ".join(f"--set {key}={given[key]}" for key in off)
            notes.append(
                f"the cfg's augmentation is off, as it could change a number such as an angle or "
                f"a position. Where it cannot, add {settings}"
            )
        kept = [key for key in given if key not in off]
        if kept := kept + ["[crop]" for layer in config.layers if layer.kind == "crop"]:
            notes.append(f"the pictures are varied by {', '.join(kept)}, but their numbers are not")
        config, words = with_loss(config, "cost", type="smooth")
        kind = _loss_keys(config)[0]
        return config, [f"for numbers, {words}: type={kind}, on scaled targets", *notes]

    def calibrate(self, labels: np.ndarray) -> None:
        self.calibration = {
            "mean": labels.mean(axis=0).tolist(),
            "std": labels.std(axis=0).tolist(),
        }

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        if not calibration:
            raise DarkpyError(
                f"nothing tells the units of the numbers that {weights} gives\n"
                f"help: put {weights}.json back beside it, or name its run as the model"
            )
        self.calibration = calibration

    @property
    def output_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.calibration["std"]), np.array(self.calibration["mean"])

    def _scaled(self, numbers: np.ndarray) -> np.ndarray:
        std, mean = self.output_scale
        return (numbers - mean) / std

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        std, mean = self.output_scale
        return outputs * std + mean

    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        rows = labels[:, None] if labels.ndim == 1 else labels
        targets[:] = self._scaled(check_rows(rows, targets.shape))

    def caption(self, label: np.ndarray) -> str:
        return ", ".join(map(spell_number, label, self.output_scale[0]))

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> NumberEvaluation:
        (kind, scale), (std, mean) = _loss_keys(self.config), self.output_scale
        losses = scale * distance(outputs[:, None, None], self._scaled(labels)[:, None, None], kind)
        answers = self._in_units(outputs), losses, mean.tolist(), std.tolist()
        return NumberEvaluation(split, self.names, labels, *answers)

    @staticmethod
    def diagnose(evidence: Evidence) -> Iterator[str]:
        train, validation = evidence.train, evidence.validation
        learnt, kept = train.r2 or 0, (validation or train).r2 or 0
        if max(learnt, kept) < 0.05:
            yield findings.no_better_than("always guessing the mean", evidence)
        elif validation and learnt > kept + max(0.1, (1 - kept) * 2 * validation.images**-0.5):
            yield (
                f"It is overfitting: R² is {learnt:.2f} on training images, but {kept:.2f} on new "
                f"ones. More images help most. Or try {findings.more_decay(evidence)}, or "
                "augmentation that cannot change the numbers."
            )
        else:
            yield from findings.if_improving(evidence, R2.column)
        yield from findings.on_splits(evidence, "error")

    def decoder(self, top: int, threshold: Threshold) -> Decoder:
        if threshold is not None:
            raise DarkpyError("this model gives numbers, so it takes no threshold")
        return lambda outputs, sizes: [
            NumberPrediction(dict(zip(self.names, row)), output=0)
            for row in self._in_units(outputs).tolist()
        ]

    def lines(self, prediction: Prediction, path: str) -> list[str]:
        numbers = map(spell_number, prediction.values.values(), self.output_scale[0])
        return ["  ".join([path, *(f"{name} {x}" for name, x in zip(self.names, numbers))])]

    def csv_columns(self, top: int) -> list[str]:
        return self.names

    def csv_rows(self, prediction: Prediction) -> list[list[str]]:
        pairs = zip(prediction.values.values(), self.output_scale[0])
        return [[spell_number(x, std, 7) for x, std in pairs]]


def _loss_keys(config: Config) -> tuple[str, float]:
    """The `type` and `scale` of the last [cost], or of the one whose output that passes on."""
    last, *earlier = reversed(config.layers)
    cost = earlier[0] if earlier and earlier[0].kind in LOSSES else last
    return cost.text("type", "sse"), cost.number("scale", 1)
