"""A Task says what a net's numbers mean: it turns labels into targets, and outputs into answers.

The answer for a new picture is a Prediction, and that for labelled pictures an Evaluation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from PIL import Image

from darkpy.config import Config, Section
from darkpy.config.parser import override
from darkpy.errors import DarkpyError
from darkpy.tasks.drawing import data_address, draw_marks, encoded
from darkpy.tasks.evaluation import Evaluation, Mark, Score, as_html
from darkpy.tasks.sizing import Budget
from darkpy.tasks.targets import Targets
from darkpy.tasks.thresholds import Threshold, pairs_of

if TYPE_CHECKING:  # Reading data needs this package, but no layers.
    from darkpy.layers import Layer

LOSSES = ("softmax", "logistic", "cost")


class Guess(NamedTuple):
    label: str
    probability: float

    def __str__(self) -> str:
        return f"{self.label} {self.probability:.1%}"


@dataclass(frozen=True)
class Prediction(ABC):
    """A model's answer for one picture. Each task's has the fields of `predict --json`."""

    output: int = field(default=0, repr=False, kw_only=True)  # the one that `--explain` explains
    remark: str | None = field(default=None, kw_only=True)  # if it is unlike the training data
    path: str | None = field(default=None, kw_only=True, compare=False)  # if it is a file
    # For a frame of a video: its number, from 0, and its time.
    frame: int | None = field(default=None, kw_only=True, compare=False, repr=False)
    seconds: float | None = field(default=None, kw_only=True, compare=False, repr=False)

    if TYPE_CHECKING:  # A user's program knows which task it has.

        def __getattr__(self, name: str) -> Any: ...

    def original(self) -> Image.Image:
        """A new RGB image of the picture. A model sets this for each of its answers."""
        raise DarkpyError("this answer has no picture")

    def draw(self) -> Image.Image:
        """The picture with the answer on it, as `predict --draw` writes it."""
        return draw_marks(self.original(), self.marks())

    def to_dict(self) -> dict[str, Any]:
        """The entry of `predict --json`."""
        when = {"frame": self.frame, "seconds": self.seconds, "remark": self.remark}
        where = {} if self.path is None else {"path": self.path}
        return where | self.fields() | {key: x for key, x in when.items() if x is not None}

    def _repr_html_(self) -> str:
        pictures = {}
        with suppress(DarkpyError):  # The picture is gone, but the words remain.
            (image := self.draw()).thumbnail((960, 960))
            pictures["drawing"] = data_address(encoded(image), "jpeg")
        return as_html(self.lines(self.path or "the picture"), pictures)

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """The task's own part of `to_dict`."""

    @abstractmethod
    def lines(self, name: str, width: int = 0) -> list[str]:
        """What `darkpy predict` prints for this picture, with so much room for a class's name."""

    def rows(self) -> list[list[str]]:
        """What `predict --csv` prints, under the task's `csv_columns`."""
        return []

    def marks(self) -> Iterable[Mark]:
        """What `predict --draw` draws on the original picture."""
        return [Mark(" ".join(self.lines("")))]

    def as_label(self) -> Any:
        """The answer as one of the `labels` of its task's Targets, if those have a `format`."""
        raise NotImplementedError

    def found(self) -> list[str] | None:
        """The classes that the picture shows, for a video's summary. None if the task has none."""
        return None


# From the net's (images, outputs), and the upright originals' width and height as (images, 2).
Decoder = Callable[[np.ndarray, np.ndarray], list[Prediction]]
Outputs = Iterable[tuple[np.ndarray, np.ndarray]]  # each window, with the net's output for it


class Tracker(Protocol):
    """Follows objects through the frames of one video."""

    threshold: Threshold  # to decode with, since it also looks at what is too faint to answer
    seen: dict[str, int]  # how many objects of each class there have been so far

    def follow(self, found: Any, seconds: float) -> Prediction:
        """The next frame's answer, with a lasting number for each object."""


class Task(ABC):
    name: ClassVar[str]  # as in the `task` key
    meaning: ClassVar[str]  # what it learns, in a few words
    targets: ClassVar[type[Targets]]  # the kind of label that it needs
    scores: ClassVar[tuple[Score, ...]]  # the first is shown where there is room for only one
    merit: ClassVar[Score]  # the higher, the better an epoch
    noun: ClassVar[str] = "class"  # what one of its `names` stands for
    default_cfg: ClassVar[str] = "photos"  # the bundled one, for when none is named
    scratch_cfg: ClassVar[str] = "small"  # a bundled one that needs no download, if there is one
    can_explain: ClassVar[bool] = True  # whether an answer has an `output` to explain
    finds_several: ClassVar[bool] = False  # classes in one picture, of which some may be left out
    has_folds: ClassVar[bool] = False  # whether outputs and stored labels suffice to score it
    budget: ClassVar[Budget] = Budget()  # for an `auto` size or length

    def __init__(self, config: Config, outputs: int) -> None:
        self.config, self.outputs = config, outputs
        # What the task measures on the data and needs with the weights, such as thresholds.
        self.calibration: dict[str, Any] = {}

    @cached_property
    def names(self) -> list[str]:
        """A name for each output. Until others are assigned, they are numbers."""
        return [str(number) for number in range(self.outputs)]

    def names_near(self, *files: Path) -> list[str] | None:
        """Names for the outputs from beside the cfg or the weights, where those bring none."""
        return None

    # The net that the task needs

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        """The cfg with this task's head and loss, and notes that tell the user of them."""
        return config, []

    @classmethod
    def fit(
        cls, config: Config, classes: int, labels: np.ndarray, sizes: np.ndarray
    ) -> tuple[Config, list[str]]:
        """The cfg with what it takes from a new run's training images, and notes on that."""
        return config, []

    def check_layers(self) -> None:
        """Refuse a net whose outputs this task cannot read."""

    def calibrate(self, labels: np.ndarray) -> None:
        """Before a new run's first step, look at the labels of all its training images."""

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        """Take the one that was saved with these weights. It is empty if none was."""
        self.calibration = calibration

    # From labels to targets

    def labels_of(self, images: np.ndarray, rows: Any, labels: np.ndarray) -> np.ndarray:
        """The right answers for images[rows], as the net is given those: (n, H, W, C)."""
        return labels

    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        """Fill a loss layer's (images, outputs) from a batch's labels."""
        targets[:] = check_rows(labels, targets.shape)

    # From outputs to answers

    def joined(self, windows: Outputs, size: tuple[int, int]) -> np.ndarray:
        """One output for a picture of this size, from those for its windows; see windows.py.

        Only a task whose targets have places needs it, and only that task need read the result.
        """
        raise NotImplementedError

    @abstractmethod
    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> Evaluation:
        """`outputs` and `sizes` are as for a Decoder."""

    @abstractmethod
    def answers(
        self, outputs: np.ndarray, sizes: np.ndarray, top: int, thresholds: np.ndarray
    ) -> Iterator[Prediction]:
        """One for each image. A class that is left out has an infinite threshold."""

    def thresholds(self, given: Threshold) -> np.ndarray:
        """(outputs,): the probability from which each class is an answer."""
        if pairs_of(given):
            raise DarkpyError(f"this model gives {self.meaning}, so it takes no threshold")
        return np.zeros(self.outputs)

    def decoder(self, top: int, threshold: Threshold, is_kept: np.ndarray | None = None) -> Decoder:
        """Check `predict`'s options, and return the function from outputs to predictions."""
        thresholds = self.thresholds(threshold)
        if is_kept is not None:
            if not self.finds_several:
                message = f"this model gives {self.meaning}, so there are no classes to leave out"
                raise DarkpyError(f"{message}\nhelp: leave out --classes")
            thresholds[~is_kept] = np.inf
        return lambda outputs, sizes: list(self.answers(outputs, sizes, top, thresholds))

    def tracker(self, threshold: Threshold) -> Tracker:
        raise DarkpyError(
            f"this model gives {self.meaning}, so there are no objects to track\n"
            "help: leave out --track, or use a detector"
        )

    def csv_columns(self, top: int) -> list[str]:
        return []

    @property
    def output_name(self) -> str:
        return "output"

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


def check_indices(what: str, indices: Any, count: int, limit: int) -> np.ndarray:
    """For whole numbers that a caller gives, since kernels use them unchecked."""
    indices = np.asarray(indices)
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        raise DarkpyError(
            f"expected {count} integer {what}, not {indices.dtype} of shape {indices.shape}"
        )
    indices = indices.astype(np.int64, copy=False)
    if np.maximum.reduce(indices.view(np.uint64)) >= limit:  # so seen, negative numbers are huge
        raise DarkpyError(
            f"{what} must lie in 0..{limit - 1}, but span {indices.min()}..{indices.max()}"
        )
    return indices


def with_loss(config: Config, kind: str, **keys: str) -> tuple[Config, str]:
    """The cfg with a linear head and this loss layer, and words that say what it has now.

    Layers keep their numbers. A loss layer of the right kind keeps its keys.
    """
    layers, replaced = list(config.layers), ""
    for number, section in enumerate(config.layers):
        follows_loss = number > 0 and config.layers[number - 1].kind in LOSSES
        if section.kind in LOSSES and section.kind != kind and not follows_loss:
            layers[number] = override(Section(kind, section.header), keys)
            replaced = f" in the place of [{section.kind}]"
    if layers[-1].kind not in LOSSES:
        layers.append(override(Section(kind, layers[-1].header), keys))
    weighted = [n for n, x in enumerate(layers) if x.kind in ("connected", "convolutional")]
    head = ""
    for number in weighted[-1:]:
        layers[number] = override(layers[number], {"activation": "linear"})
        head = f"the head is layer {number}, [{layers[number].kind}], with a linear activation; "
    words = f"{head}the loss layer is [{kind}]{replaced}"
    if config.net.optimiser.label_smooth_eps:
        config = config.with_net(label_smooth_eps=None)
        words += ", without label smoothing"
    return replace(config, layers=layers), words
