"""The interface between a task and the rest of darkpy.

A Task turns labels into targets, and the net's outputs into a Prediction or an Evaluation. Its
folder also has a report.html, with the macros `summary`, `details` and `mistake` for the report.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from darkpy.config import Config, NetOptions
from darkpy.errors import DarkpyError
from darkpy.layers import Layer
from darkpy.runs.notebook import as_html
from darkpy.runs.record import Epoch

Threshold = float | tuple[str, float] | None
Curves = dict[str, dict[str, list[tuple[float, float]]]]  # chart: line: (epoch, value)


class Score(NamedTuple):
    """A figure of an Evaluation that the history keeps, in the column `validation_KEY`."""

    key: str
    title: str
    form: Callable[[float], str]

    @property
    def column(self) -> str:
        return f"validation_{self.key}"

    def of(self, epoch: Epoch | None) -> Any:
        return getattr(epoch, self.column, None)

    def spell(self, value: float | None) -> str:
        return "-" if value is None else self.form(value)

    def curve(self, history: list[Epoch], factor: float = 1) -> list[tuple[float, float]]:
        return [(x.epoch, factor * self.of(x)) for x in history if self.of(x) is not None]


LOSS = Score("loss", "loss", "{:.4f}".format)


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: tuple[int, ...] = (0,)  # the columns that are aligned to the left
    title: str = ""


class Mark(NamedTuple):
    """Something to draw on a picture."""

    text: str
    box: Sequence[float] | None = None  # left, top, right, bottom, as fractions of the picture
    colour: int | str = 0  # a class's number, or #rrggbb


@dataclass(frozen=True)
class Prediction(ABC):
    """A model's answer for one picture. Each task's has the fields of `predict --json`."""

    output: int = field(repr=False, kw_only=True)  # the one that `predict --explain` explains
    remark: str | None = field(default=None, kw_only=True)  # if it is unlike the training data
    path: str | None = field(default=None, kw_only=True, compare=False)  # if it is a file

    if TYPE_CHECKING:  # a user's program knows which task it has

        def __getattr__(self, name: str) -> Any: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...


# From the net's (images, outputs), and the upright originals' width and height as (images, 2).
Decoder = Callable[[np.ndarray, np.ndarray], list[Prediction]]


@dataclass(frozen=True, repr=False)
class Evaluation(ABC):
    """A model's answers on one split. Every field that is an array has one entry per image."""

    split: str
    names: list[str]  # of the net's outputs
    labels: np.ndarray  # the right answers
    unreadable: int = field(default=0, kw_only=True)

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

    @property
    def images(self) -> int:
        return len(self.labels)

    @property
    @abstractmethod
    def loss(self) -> float | None: ...

    @property
    @abstractmethod
    def headline(self) -> str: ...

    def score(self, score: Score) -> float | None:
        return getattr(self, score.key)

    def calibration(self) -> dict[str, Any]:
        """What the task chooses on the validation split, for its `calibration`."""
        return {}

    @abstractmethod
    def merits(self) -> np.ndarray:
        """(2, images): each image's part in the task's `merit`, and in a second measure.

        Higher is better in both. training/best_epoch.py compares epochs by them.
        """

    def to_dict(self) -> dict[str, Any]:
        """What `darkpy test --json` prints."""
        return {key: getattr(self, key) for key in ("split", "loss", "images", "unreadable")}

    @abstractmethod
    def tables(self) -> list[Table]:
        """What `darkpy test` prints above the headline."""

    def for_report(self) -> dict[str, Any]:
        """What the task's report.html needs, in the types of JSON."""
        return self.to_dict()

    @abstractmethod
    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        """The worst images by their number, each with what the `mistake` macro needs."""

    def marks(self, image: int) -> Iterable[Mark]:
        """What to draw on one of those images, as the net saw it."""
        return ()


@dataclass(frozen=True)
class Evidence:
    """What a finished run's findings rest on."""

    net: NetOptions
    history: list[Epoch]
    train: Evaluation  # of the best weights, on some training images without augmentation
    validation: Evaluation | None  # of the best weights, or else the cross-validation
    imbalance: float
    copies_across_splits: int
    lacks_pretraining: bool = False  # a few photos were learnt from random weights
    has_own_validation: bool = False  # the data brought that split, so no key can enlarge it


class Task(ABC):
    name: ClassVar[str]  # as in the `task` key, and of the task's folder
    noun: ClassVar[str]  # what the net's outputs stand for, in the plural
    scores: ClassVar[tuple[Score, ...]]  # the first is the one that is shown where there is one
    merit: ClassVar[Score]  # the higher, the better an epoch
    default_cfg: ClassVar[str] = "photos"  # the bundled one, for when none is named
    can_explain: ClassVar[bool] = True  # whether an answer has an `output` to explain
    picture_side: ClassVar[int] = 96  # of the pictures in the report

    def __init__(self, config: Config, outputs: int) -> None:
        self.config, self.outputs = config, outputs
        # What the task measures on the data and needs with the weights, such as thresholds.
        self.calibration: dict[str, Any] = {}

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        """The cfg with this task's head and loss, and notes that tell the user of them."""
        return config, []

    @classmethod
    def fit(
        cls, config: Config, classes: int, labels: np.ndarray, sizes: np.ndarray
    ) -> tuple[Config, list[str]]:
        """The cfg with what its layers take from a new run's training images, and notes on that."""
        return config, []

    @cached_property
    def names(self) -> list[str]:
        """A name for each output. Until others are assigned, they are numbers."""
        return [str(number) for number in range(self.outputs)]

    def names_near(self, *files: Path) -> list[str] | None:
        """Names for the outputs from beside the cfg or the weights, where those bring none."""
        return None

    @cached_property
    def name_width(self) -> int:
        return min(max(map(len, self.names)), 24)

    def check_layers(self) -> None:
        """Refuse a net whose outputs this task cannot read."""

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        """Take the one that was saved with these weights. It is empty if none was."""

    # Training

    def calibrate(self, labels: np.ndarray) -> None:
        """Before a new run's first step, look at the labels of all its training images."""

    def target_size(self, layer: Layer) -> int:
        """How many numbers a loss layer is given for each image."""
        if layer.shape.size != self.outputs:
            message = f"this loss has {layer.shape.size} outputs, but the last has {self.outputs}"
            raise layer.section.error(message, help="all losses learn from the same targets")
        return self.outputs

    @abstractmethod
    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        """Fill a loss layer's (images, target_size) from a batch's labels."""

    @abstractmethod
    def caption(self, label: np.ndarray) -> str:
        """One image's label in words."""

    def marks(self, label: np.ndarray) -> Iterable[Mark]:
        """What to draw on a batch's image that has this label."""
        return ()

    # Judging

    @abstractmethod
    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> Evaluation:
        """`outputs` and `sizes` are as for a Decoder."""

    @classmethod
    def curves(cls, history: list[Epoch]) -> Curves:
        score = cls.scores[0]
        return {f"validation {score.title}": {score.title: score.curve(history)}}

    @staticmethod
    @abstractmethod
    def diagnose(evidence: Evidence) -> Iterator[str]:
        """Plain words on what a run's numbers show, each with the cfg change to try."""

    # Predicting

    @abstractmethod
    def decoder(self, top: int, threshold: Threshold) -> Decoder:
        """Check `predict`'s options, and return the function from outputs to predictions."""

    @abstractmethod
    def lines(self, prediction: Prediction, path: str) -> list[str]:
        """What `darkpy predict` prints for one picture."""

    @abstractmethod
    def csv_columns(self, top: int) -> list[str]: ...

    @abstractmethod
    def csv_rows(self, prediction: Prediction) -> list[list[str]]: ...

    def marks_of(self, prediction: Prediction) -> Iterable[Mark]:
        """What `predict --draw` draws on the original picture."""
        return [Mark(" ".join(self.lines(prediction, "")))]

    # Exporting

    @property
    @abstractmethod
    def output_name(self) -> str: ...

    @property
    def output_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The factors and offsets by which an exported net's outputs become the answers."""
        return np.ones(self.outputs), np.zeros(self.outputs)

    def metadata(self) -> dict[str, Any]:
        """What else another program needs, to read those outputs."""
        return {}


def check_rows(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if labels.shape != shape or labels.dtype.kind not in "bfiu":
        given = f"{labels.dtype} of shape {labels.shape}"
        raise DarkpyError(f"expected labels of shape {shape}, not {given}")
    return labels
