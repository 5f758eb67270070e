"""A model's answers on labelled images, and the forms in which any task shows them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass, replace
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from darkpy.config import NetOptions
from darkpy.errors import counted

PERCENT = "{:.2%}".format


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


class Score(NamedTuple):
    """A figure of an Evaluation that the history keeps, in the column `validation_KEY`."""

    key: str
    title: str
    form: Callable[[float], str] = PERCENT

    @property
    def column(self) -> str:
        return f"validation_{self.key}"

    def of(self, epoch: Epoch | None) -> Any:
        return getattr(epoch, self.column, None)

    def format(self, value: float | None) -> str:
        return "-" if value is None else self.form(value)


class Table(NamedTuple):
    """One whose first column has no name is a matrix of counts, which the report colours."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: tuple[int, ...] = (0,)  # the columns that are aligned to the left
    title: str = ""


class Chart(NamedTuple):
    title: str
    x: str
    y: str
    lines: Mapping[str, Sequence[Sequence[float]]]  # the (x, y) points of each
    dots: Sequence[Sequence[float]] = ()  # points that no line joins


class Mark(NamedTuple):
    """Something to draw on a picture."""

    text: str
    box: Sequence[float] | None = None  # left, top, right, bottom, as fractions of the picture
    colour: int | str = 0  # a class's number, or #rrggbb
    mask: np.ndarray | None = None  # over all the picture: booleans to tint, or numbers to outline


class Dispute(NamedTuple):
    strength: float  # from 0 to 1
    reason: str  # It starts with missing, misplaced or misnamed.


@dataclass(frozen=True, repr=False)
class Evaluation(ABC):
    """A model's answers on one split. Every field that is an array has one entry per image."""

    usual_gap: ClassVar[float] = 0.05  # by which a healthy net does better on its training images
    on_mistakes: ClassVar[str] = "Wrong labels show up here first."

    split: str
    names: list[str]  # of the net's outputs
    labels: np.ndarray  # the right answers
    unreadable: int = field(default=0, kw_only=True)
    same_scene: bool = field(default=False, kw_only=True)  # as the training images show
    chose_thresholds: bool = field(default=False, kw_only=True)  # see by_other_fifths

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        return f"Evaluation({self.headline})"

    def _repr_html_(self) -> str:
        return as_html([self.headline], tables=self.tables())

    @staticmethod
    def joined(parts: Sequence["Evaluation"]) -> "Evaluation":
        arrays = [key for key, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        whole: Any = {key: np.concatenate([vars(part)[key] for part in parts]) for key in arrays}
        return replace(parts[0], **whole)

    # In numbers

    @property
    def images(self) -> int:
        return len(self.labels)

    @abstractmethod
    def losses(self) -> np.ndarray:
        """(images,): how bad each answer is."""

    @property
    def loss(self) -> float | None:
        return float(self.losses().mean())

    def score(self, score: Score) -> float | None:
        return getattr(self, score.key)

    def image_scores(self) -> np.ndarray:
        """(2, images): each image's part in the task's `merit`, and in a second measure.

        Higher is better in both. Training compares epochs by them.
        """
        return -np.stack([self.losses()] * 2)

    def calibration(self) -> dict[str, Any]:
        """What the task chooses on the validation split, for its `calibration`."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """What `darkpy test --json` prints."""
        keys = "split", "loss", "images", "unreadable", "same_scene"
        return {key: getattr(self, key) for key in keys}

    # In words and pictures

    @abstractmethod
    def figures(self) -> tuple[str, str]:
        """The headline's main figure, and what to know beside it, if anything."""

    @property
    def headline(self) -> str:
        figure, aside = self.figures()
        line = f"{figure} on the {self.split} split of {counted(self.images, 'image')}"
        line += f" ({aside})" if aside else ""
        return f"{line}, on the same scene as the training images" if self.same_scene else line

    def tables(self) -> list[Table]:
        """What `darkpy test` prints above the headline."""
        return []

    def for_report(self) -> tuple[list[Table], list[Chart]]:
        return self.tables(), []

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The worst images by their number, each with the facts for its caption."""
        return {i: {"loss": f"{loss:.3g}"} for i, loss in highest(self.losses(), count).items()}

    def suspects(self, count: int) -> dict[int, dict[str, Any]]:
        """The mistakes in which the label, and not the net, is likely to be wrong."""
        return {}

    def disputes(self, image: int) -> Iterator[Dispute]:
        """Where labels have places: those in this image at which the net finds something else."""
        yield from ()

    def marks(self, image: int) -> Iterable[Mark]:
        """What to draw on one of the mistakes, as the net saw it."""
        return ()

    # For findings.py

    def failure(self) -> str | None:
        """If the net has learnt nothing, the sentence that says so."""
        return None

    def remarks(self, net: NetOptions) -> Iterator[str]:
        """The findings that only this task has."""
        yield from ()

    def augmentation_to_try(self, net: NetOptions) -> str:
        return f"shift={max(2 * net.augmentation.shift, net.input.width // 16, 1)}"


def highest(values: np.ndarray, count: int, among: Any = True) -> dict[int, float]:
    """The `count` highest values by their index, the highest first. `among` is a mask."""
    rows = np.flatnonzero(np.broadcast_to(among, values.shape))
    rows = rows[np.argsort(-values[rows], kind="stable")[:count]]
    return dict(zip(rows.tolist(), values[rows].tolist()))


def as_html(
    paragraphs: Iterable[str], charts: Mapping[str, str] = {}, tables: Iterable[Sequence[Any]] = ()
) -> str:
    """For a notebook. `charts` has an address for each title, and `tables` are Tables."""
    parts = [f"<p>{escape(text)}</p>" for text in paragraphs]
    parts += [f'<img src="{escape(x)}" alt="{escape(k)}" width="480">' for k, x in charts.items()]
    for columns, rows, _, title in tables:
        lines = "".join([_row("th", columns), *(_row("td", row) for row in rows)])
        parts.append(f"<table><caption>{escape(title)}</caption>{lines}</table>")
    return "\n".join(parts)


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
