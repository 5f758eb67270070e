"""A row of a run's history, whose columns depend on the task."""

from collections.abc import Iterable
from dataclasses import make_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any


class Epoch:
    """One row of history.csv: a dataclass with these fields, and with the task's scores.

    The validation figures are None without a validation split.
    """

    epoch: int
    iteration: int
    rate: float
    loss: float  # the mean over this epoch's training batches
    validation_loss: float | None
    seconds: float  # since the run began

    if TYPE_CHECKING:

        def __getattr__(self, score: str) -> Any: ...

    @staticmethod
    def of(row: dict[str, Any]) -> "Epoch":
        return _epoch_type(tuple(row))(**row)

    def __reduce__(self) -> tuple[Any, ...]:  # pickle cannot find a class that is made on demand
        return Epoch.of, (vars(self),)

    @staticmethod
    def columns(scores: Iterable[str]) -> list[str]:
        return ["epoch", "iteration", "rate", "loss", "validation_loss", *scores, "seconds"]


@cache
def _epoch_type(columns: tuple[str, ...]) -> Any:
    return make_dataclass("Epoch", columns, bases=(Epoch,), frozen=True)
