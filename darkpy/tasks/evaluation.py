"""A model's answers on labelled images, and the forms in which any task shows them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, make_dataclass, replace
from functools import cache, cached_property
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from darkpy.config import NetOptions
from darkpy.errors import counted


class Row:
    """A frozen dataclass whose fields are named when it is made, since they depend on the task."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def of(cls, values: dict[str, Any]) -> Any:
        return _with_fields(cls, tuple(values))(**values)  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:  # pickle cannot find a class that is made on demand
        return type(self).mro()[1].of, (vars(self),)  # type: ignore[attr-defined]


@cache
def _with_fields(base: type, names: tuple[str, ...]) -> Any:
    return make_dataclass(base.__name__, names, bases=(base,), frozen=True)


class Epoch(Row):
    """One row of history.csv: these fields, and the task's scores.

    The validation figures are None without a validation split.
    """

    epoch: int
    iteration: int
    rate: float
    loss: float  # the mean over this epoch's training batches
    validation_loss: float | None
    seconds: float  # since the run began

    @staticmethod
    def columns(scores: Iterable[str]) -> list[str]:
        return ["epoch", "iteration", "rate", "loss", "validation_loss", *scores, "seconds"]


class Score(NamedTuple):
    """A figure of a split, or of one class. The history keeps the former as `validation_KEY`."""

    key: str
    title: str
    form: Callable[[float], str] = "{:.2%}".format

    @property
    def column(self) -> str:
        return f"validation_{self.key}"

    def of(self, epoch: Epoch | None) -> Any:
        return getattr(epoch, self.column, None)

    def format(self, value: float | None) -> str:
        return "-" if value is None else self.form(value)


IMAGES = Score("images", "images", "{:,}".format)
# Of the answers that give a class, the share that are right; of its truths, the share that are
# found; and the harmonic mean of the two.
AT_THRESHOLD = Score("precision", "precision"), Score("recall", "recall"), Score("f1", "F1")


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


Confusions = dict[tuple[int, int], Dispute]  # an image's, by the label and the net's answer there


def against_the_usual(
    images: list[Confusions], chances: np.ndarray, least: float, unusual: float
) -> list[list[Dispute]]:
    """A confusion that the net makes all the time says little against a label.

    `chances` (labels, answers) counts the images in which each could occur. A dispute comes out at
    a half if it has `least`, plus `unusual` times its confusion's mean in the other images.
    """
    totals = np.zeros(chances.shape)
    for own in images:
        for pair, (strength, _) in own.items():
            totals[pair] += strength

    def weighed(pair: tuple[int, int], strength: float) -> float:
        usual = (totals[pair] - strength) / max(chances[pair] - 1, 1)
        return strength / (strength + least + unusual * usual)

    return [[Dispute(weighed(k, x), reason) for k, (x, reason) in own.items()] for own in images]


@dataclass(frozen=True, repr=False)
class Evaluation(ABC):
    """A model's answers on one split. Every field that is an array has one entry per image."""

    reported: ClassVar[tuple[str, ...]] = ()  # the task's own attributes that `to_dict` gives
    usual_gap: ClassVar[float] = 0.05  # by which a healthy net does better on its training images
    has_loss: ClassVar[bool] = True  # Decoded boxes and masks no longer tell the net's own.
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
        return float(self.losses().mean()) if self.has_loss else None

    def score(self, score: Score) -> float | None:
        return getattr(self, score.key)

    def by_class(self) -> dict[Score, Sequence[float | None]]:
        """The columns of the table of classes. The first counts each class's truths."""
        return {}

    @cached_property
    def classes(self) -> list[Row]:
        columns = {"name": self.names} | {x.key: column for x, column in self.by_class().items()}
        return [Row.of(dict(zip(columns, values))) for values in zip(*columns.values())]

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
        keys = "split", "loss", "images", "unreadable", "same_scene", *self.reported
        return asdict(Row.of({key: getattr(self, key) for key in keys}))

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

    def class_table(self, noun: str = "class", title: str = "") -> Table:
        """A class without truths has no precision or recall to speak of."""
        columns, rows = self.by_class(), []
        for name, *values in zip(self.names, *columns.values()):
            unknown = () if values[0] else AT_THRESHOLD
            cells = ("-" if x in unknown else x.format(value) for x, value in zip(columns, values))
            rows.append((name, *cells))
        return Table((noun, *(x.title for x in columns)), rows, title=title)

    def for_report(self) -> tuple[list[Table], list[Chart]]:
        return self.tables(), []

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The worst images by their number, each with the facts for its caption."""
        return {image: self.facts(image) for image in highest(self.losses(), count)}

    def facts(self, image: int) -> dict[str, Any]:
        return {"loss": f"{self.losses()[image]:.3g}"}

    def suspects(self, count: int) -> dict[int, dict[str, Any]]:
        """The mistakes in which the label, and not the net, is likely to be wrong."""
        return {}

    def disputes(self, image: int) -> list[Dispute]:
        """Where labels have places: those in this image at which the net finds something else."""
        return []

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


def where_known(is_known: np.ndarray, values: np.ndarray) -> list[float | None]:
    return [value if known else None for known, value in zip(is_known, values.tolist())]


def highest(values: np.ndarray, count: int) -> list[int]:
    """The places of the `count` highest values above 0, the highest first."""
    return np.argsort(-values, kind="stable")[: min(count, np.count_nonzero(values > 0))].tolist()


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
