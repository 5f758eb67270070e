"""Numbers for each image. The net learns (number - mean) / std, so that any units suit its rate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from darkpy.config import Config, NetOptions
from darkpy.config.options import AugmentationOptions
from darkpy.errors import DarkpyError
from darkpy.tasks.evaluation import Chart, Evaluation, Row, Score, Table, highest
from darkpy.tasks.targets import Numbers
from darkpy.tasks.task import LOSSES, Prediction, Task, check_rows, with_loss

if TYPE_CHECKING:  # `darkpy runs` needs the scores, and should not wait for numba.
    from darkpy.layers import Layer

# Any of these may change the right answer: a mirrored angle, a shifted position, a cropped count.
VARYING_KEYS = (
    *(x.name for x in fields(AugmentationOptions)),
    "min_ratio",
    "max_ratio",
    "test_flip",
)
PLOTTED_COLUMNS, PLOTTED_IMAGES = 8, 500
OUTLIER = 3  # A miss of so many times its column's RMSE makes a suspect.


def format_number(number: float, std: float | None = None, digits: int = 4) -> str:
    """With the decimals that give the column's `std`, or else the number, so many digits."""
    size = std or abs(number) or 1
    if not 1e-9 < size < 1e15:
        return f"{number:.{digits + 2}g}"
    return f"{number:.{max(digits - 1 - math.floor(math.log10(size)), 0)}f}"


MAE, RMSE = Score("mae", "MAE", format_number), Score("rmse", "RMSE", format_number)
R2 = Score("r2", "R²", "{:.4f}".format)


class Regress(Task):
    name, meaning, targets = "regress", "numbers to predict", Numbers
    scores, merit, has_folds = (MAE, RMSE, R2), R2, True
    noun, output_name = "column", "values"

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
        mean, std = labels.mean(axis=0), labels.std(axis=0)
        self.calibration = {"mean": mean.tolist(), "std": std.tolist()}

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        if not calibration:
            raise DarkpyError(
                f"nothing tells the units of the numbers that {weights} gives\n"
                f"help: put {weights}.json back beside it, or name its run as the model"
            )
        self.calibration = calibration

    def _scaled(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers - self.calibration["mean"]) / self.calibration["std"]

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * np.array(self.calibration["std"]) + self.calibration["mean"]

    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        rows = labels[:, None] if labels.ndim == 1 else labels
        targets[:] = self._scaled(check_rows(rows, targets.shape))

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> NumberEvaluation:
        from darkpy.ops import distance

        kind, scale = _loss_keys(self.config)
        costs = scale * distance(outputs[:, None, None], self._scaled(labels)[:, None, None], kind)
        predicted, scaling = self._in_units(outputs), self.calibration
        return NumberEvaluation(split, self.names, labels, predicted, costs, **scaling)

    def answers(
        self, outputs: np.ndarray, sizes: np.ndarray, top: int, thresholds: np.ndarray
    ) -> Iterator[Prediction]:
        for row in self._in_units(outputs).tolist():
            yield NumberPrediction(dict(zip(self.names, row)), self.calibration["std"])

    def csv_columns(self, top: int) -> list[str]:
        return self.names

    @property
    def output_scale(self) -> tuple[np.ndarray, np.ndarray]:
        std, mean = np.array(self.calibration["std"]), np.array(self.calibration["mean"])
        if np.max(abs(mean) + std) > 1e30 or std.min() < 1e-30:
            raise DarkpyError(
                "an export computes in float32, which cannot hold numbers of this model's size\n"
                "help: train on the numbers in another unit, or on their logarithms"
            )
        return std, mean


def _loss_keys(config: Config) -> tuple[str, float]:
    """The `type` and `scale` of the last [cost], or of the one whose output that passes on."""
    last, *earlier = reversed(config.layers)
    cost = earlier[0] if earlier and earlier[0].kind in LOSSES else last
    return cost.text("type", "sse"), cost.number("scale", 1)


@dataclass(frozen=True)
class NumberPrediction(Prediction):
    values: dict[str, float]  # by column, in the user's units
    std: list[float] = field(repr=False, compare=False)  # of each column in training

    def fields(self) -> dict[str, Any]:
        return {"values": self.values}

    def lines(self, name: str, width: int = 0) -> list[str]:
        numbers = map(format_number, self.values.values(), self.std)
        return ["  ".join([name, *(f"{column} {x}" for column, x in zip(self.values, numbers))])]

    def rows(self) -> list[list[str]]:
        return [[format_number(x, std, 7) for x, std in zip(self.values.values(), self.std)]]


@dataclass(frozen=True)
class Errors:
    mae: float  # the mean absolute error
    rmse: float  # the root of the mean squared error
    r2: float | None  # the share of the variance that is explained; None if there is no variance

    @classmethod
    def between(cls, predicted: np.ndarray, true: np.ndarray) -> Errors:
        """Both are (images, columns). Each figure is the mean of the columns' own."""
        errors, varies = predicted - true, np.ptp(true, axis=0) > 0
        squares = np.mean(errors**2, axis=0)
        unexplained = squares[varies] / true.var(axis=0)[varies]
        r2 = 1 - float(unexplained.mean()) if varies.any() else None
        return cls(float(np.abs(errors).mean()), float(np.sqrt(squares).mean()), r2)


@dataclass(frozen=True, repr=False)
class NumberEvaluation(Evaluation):
    reported = "mae", "rmse", "r2", "baseline", "columns"
    usual_gap, on_mistakes = 0.1, "Wrong numbers in the data show up here first."

    predicted: np.ndarray  # (images, columns) in the user's units, as `labels` is
    costs: np.ndarray  # each image's loss
    mean: list[float]  # of each column in training, and likewise std
    std: list[float]

    @cached_property
    def _errors(self) -> Errors:
        return Errors.between(self.predicted, self.labels)

    @property
    def mae(self) -> float:
        return self._errors.mae

    @property
    def rmse(self) -> float:
        return self._errors.rmse

    @property
    def r2(self) -> float | None:
        return self._errors.r2

    @property
    def baseline(self) -> Errors:
        """The errors of always guessing the training images' mean."""
        return Errors.between(np.array(self.mean), self.labels)

    @property
    def columns(self) -> list[Row]:
        rows = []
        for k, name in enumerate(self.names):
            own = Errors.between(self.predicted[:, [k]], self.labels[:, [k]])
            baseline = Errors.between(np.array(self.mean[k]), self.labels[:, [k]])
            rows.append(Row.of(asdict(own) | {"name": name, "baseline": baseline}))
        return rows

    def losses(self) -> np.ndarray:
        return self.costs

    def _misses(self) -> np.ndarray:
        """(images, columns), in standard deviations, so that the columns' units do not count."""
        return np.abs(self.predicted - self.labels) / self.std

    def image_scores(self) -> np.ndarray:
        return -np.stack([(self._misses() ** 2).sum(axis=1), self._misses().sum(axis=1)])

    def figures(self) -> tuple[str, str]:
        baseline = f"always guessing the mean: MAE {MAE.format(self.baseline.mae)}"
        return f"MAE {MAE.format(self.mae)} and R² {R2.format(self.r2)}", baseline

    def tables(self) -> list[Table]:
        rows = [
            (*whose, *(score.format(getattr(errors, score.key)) for score in Regress.scores))
            for x in self.columns
            for *whose, errors in ((x.name, "the model", x), ("", "always the mean", x.baseline))
        ]
        return [Table(("column", "answers", "MAE", "RMSE", "R²"), rows, left=(0, 1))]

    def for_report(self) -> tuple[list[Table], list[Chart]]:
        charts, shown = [], slice(None, None, math.ceil(self.images / PLOTTED_IMAGES))
        for k, name in enumerate(self.names[:PLOTTED_COLUMNS]):
            dots = np.c_[self.labels[shown, k], self.predicted[shown, k]].tolist()
            exact = {"exact": [(end, end) for end, _ in (min(dots), max(dots))]}
            charts.append(Chart(f"predicted against true {name}", "true", "predicted", exact, dots))
        return self.tables(), charts

    def facts(self, image: int) -> dict[str, Any]:
        numbers = {"label": self.labels[image], "predicted": self.predicted[image]}
        return {key: ", ".join(map(format_number, row, self.std)) for key, row in numbers.items()}

    def suspects(self, count: int) -> dict[int, dict[str, Any]]:
        squares = self._misses() ** 2
        is_outlier = (squares > OUTLIER**2 * squares.mean(axis=0)).any(axis=1)
        return {i: self.facts(i) for i in highest(squares.max(axis=1) * is_outlier, count)}

    def failure(self) -> str | None:
        return "It is no better than always guessing the mean." if (self.r2 or 0) < 0.05 else None

    def augmentation_to_try(self, net: NetOptions) -> str:
        return "or augmentation that cannot change the numbers"
