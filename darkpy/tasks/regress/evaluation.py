"""How far predicted numbers are off, beside how far always guessing the mean would be."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.tasks.task import Evaluation, Score, Table

PLOTTED_COLUMNS, PLOTTED_IMAGES = 8, 500


def spell_number(number: float, std: float | None = None, digits: int = 4) -> str:
    """With the decimals that give the column's `std`, or else the number, so many digits."""
    size = std or abs(number) or 1
    return f"{number:.{max(digits - 1 - math.floor(math.log10(size)), 0)}f}"


MAE, RMSE = Score("mae", "MAE", spell_number), Score("rmse", "RMSE", spell_number)
R2 = Score("r2", "R²", "{:.4f}".format)


@dataclass(frozen=True)
class Errors:
    mae: float  # the mean absolute error
    rmse: float  # the root of the mean squared error
    r2: float | None  # the share of the variance that is explained; None if there is no variance

    @classmethod
    def between(cls, predicted: np.ndarray, true: np.ndarray) -> "Errors":
        """Both are (images, columns). Each figure is the mean of the columns' own."""
        errors, varies = predicted - true, np.ptp(true, axis=0) > 0
        squares = np.mean(errors**2, axis=0)
        r2 = (
            1 - float(np.mean(squares[varies] / true.var(axis=0)[varies])) if varies.any() else None
        )
        return cls(float(np.abs(errors).mean()), float(np.sqrt(squares).mean()), r2)

    def cells(self) -> list[str]:
        return [MAE.spell(self.mae), RMSE.spell(self.rmse), R2.spell(self.r2)]


@dataclass(frozen=True)
class ColumnResult(Errors):
    name: str
    baseline: Errors


@dataclass(frozen=True, repr=False)
class NumberEvaluation(Evaluation):
    predicted: np.ndarray  # (images, columns) in the user's units, as `labels` is
    losses: np.ndarray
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
    def columns(self) -> list[ColumnResult]:
        results = []
        for k, name in enumerate(self.names):
            true = self.labels[:, [k]]
            own = Errors.between(self.predicted[:, [k]], true)
            baseline = Errors.between(np.array(self.mean[k]), true)
            results.append(ColumnResult(own.mae, own.rmse, own.r2, name, baseline))
        return results

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def headline(self) -> str:
        return (
            f"MAE {MAE.spell(self.mae)} and R² {R2.spell(self.r2)} on the {self.split} split of "
            f"{self.images:,} images (always guessing the mean: MAE {MAE.spell(self.baseline.mae)})"
        )

    def _misses(self) -> np.ndarray:
        """(images, columns), in standard deviations, so that the columns' units do not count."""
        return np.abs(self.predicted - self.labels) / self.std

    def merits(self) -> np.ndarray:
        return -np.stack([(self._misses() ** 2).sum(axis=1), self._misses().sum(axis=1)])

    def to_dict(self) -> dict[str, Any]:
        more = {"baseline": asdict(self.baseline), "columns": list(map(asdict, self.columns))}
        return super().to_dict() | asdict(self._errors) | more

    def tables(self) -> list[Table]:
        rows = []
        for column in self.columns:
            rows.append((column.name, "the model", *column.cells()))
            rows.append(("", "always the mean", *column.baseline.cells()))
        return [Table(("column", "answers", "MAE", "RMSE", "R²"), rows, left=(0, 1))]

    def for_report(self) -> dict[str, Any]:
        shown = slice(None, None, math.ceil(self.images / PLOTTED_IMAGES))
        pairs = np.stack([self.labels[shown].T, self.predicted[shown].T], axis=2)
        plots = dict(zip(self.names, pairs[:PLOTTED_COLUMNS].tolist()))
        return super().for_report() | {"plots": plots}

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The worst misses, each by its worst column."""
        misses = self._misses()
        worst = np.argsort(-misses.max(axis=1), kind="stable")[:count]
        return {
            i: {
                "column": self.names[k],
                "true": spell_number(self.labels[i, k], self.std[k]),
                "predicted": spell_number(self.predicted[i, k], self.std[k]),
            }
            for i, k in zip(worst.tolist(), misses[worst].argmax(axis=1).tolist())
        }
