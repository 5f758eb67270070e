"""A network that knows its classes' names, and so can classify pictures."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np
from PIL import Image

from darkpy.config import Config
from darkpy.config.section import suggest
from darkpy.data.pictures import images as pictures
from darkpy.data.pictures.appearance import unlike_training
from darkpy.data.pictures.decoding import preprocess_all
from darkpy.data.pictures.images import Picture, UnreadableImage, View
from darkpy.errors import DarkpyError, check_type
from darkpy.network import Diverged, Network
from darkpy.network.weights import save_weights
from darkpy.runs.description import Description, check_room_beside
from darkpy.runs.folder import Run

P = TypeVar("P", bound=Picture)
SOFT_ZERO = 1e-4  # the width of the rounded corner at 0 in `scores_to_probabilities`


class Guess(NamedTuple):
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float
    top: list[Guess]  # the likeliest classes, best first
    output: int = field(repr=False)  # the number of `label` among the network's outputs
    remark: str | None = None  # why this picture is unlike the training data, if it is


class Model(Network):
    """What darkpy.load returns: a Network with `labels`, `predict` and `save_weights`."""

    def __init__(
        self,
        config: Config,
        classes: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        plain: bool = False,
    ) -> None:
        super().__init__(config, classes, seed, threads, plain)
        self.labels = [str(number) for number in range(self.outputs)]
        self.description: Description | None = None  # of the weights that were loaded
        self.run: Run | None = None  # where the weights come from

    def __repr__(self) -> str:
        return f"<Model {self.config.path}: {len(self.layers)} layers, {self.outputs} outputs>"

    def __reduce__(self) -> NoReturn:
        raise DarkpyError(
            "a model holds machine code, so it cannot be pickled or sent to another process\n"
            "help: call darkpy.load in each process, or before forking"
        )

    @property
    def chunk(self) -> int:
        """How many images to read before running the network on them."""
        net = self.config.net
        return int(
            np.clip(2**22 // (net.input.width * net.input.height * net.input.channels), 1, 512)
        )

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write Darknet's format, and beside it the description of this model."""
        check_type("path", path, str | os.PathLike, "a path")
        file, labels = Path(path).expanduser(), list(map(str, self.labels))
        description = Description.of(self.config, self.outputs, self.description)
        if labels != [str(number) for number in range(self.outputs)]:  # which are no names
            description = replace(description, classes=labels)
        check_room_beside(file)
        save_weights(self, file)
        description.save_beside(file, file.read_bytes())

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """(n, H, W, C) preprocessed images -> (n, classes)"""
        check_classifier(self.config)
        outputs = self.forward_images(np.ascontiguousarray(images)).reshape(len(images), -1)
        if not np.isfinite(outputs).all():
            raise Diverged(
                "the network's outputs are not finite: its weights have grown too large\n"
                "help: train with a lower `learning_rate`"
            )
        has_softmax = any(layer.kind == "softmax" for layer in self.layers)
        return outputs if has_softmax else scores_to_probabilities(outputs)

    def predict(
        self,
        images: Picture | Iterable[Picture],
        top: int = 5,
        *,
        threshold: float | tuple[str, float] | None = None,
        invert: bool = False,
    ) -> list[Prediction]:
        """Classify paths, PIL images or uint8 arrays of (H, W) or (H, W, C); a result for each.

        threshold  (class, p): answer that class exactly when its probability is at least p.
                   With two classes, p alone is for the second.
        invert     swap dark and light first
        """
        predictions = []
        with self.latest.joined():  # so that layer.output is for all of the pictures
            for _, _, result in self.stream(as_many(images), top, threshold, invert):
                if isinstance(result, UnreadableImage):
                    raise result
                predictions.append(result)
        return predictions

    def stream(
        self,
        images: Iterable[P],
        top: int = 5,
        threshold: float | tuple[str, float] | None = None,
        invert: bool = False,
    ) -> Iterator[tuple[P, np.ndarray | None, Prediction | UnreadableImage]]:
        """As `predict`, in bounded memory. Yields each picture, its pixels, and the answer."""
        if not self.has_weights:
            raise DarkpyError(
                f"{self.config.path.name} is untrained, so its answers would be random\n"
                "help: train it, or load a run folder, or give darkpy.load the weights too"
            )
        check_type("top", top, Integral, "an integer")
        if top < 1:
            raise DarkpyError(f"top must be at least 1, not {top}")
        rule = self._read_threshold(threshold)
        decoded = preprocess_all(images, View.of(self.config.net), self.threads)
        while chunk := list(itertools.islice(decoded, self.chunk)):
            readable = [pixels for _, pixels in chunk if isinstance(pixels, np.ndarray)]
            answers = self._classify(readable, top, rule, invert)
            for picture, pixels in chunk:
                if isinstance(pixels, UnreadableImage):
                    yield picture, None, pixels
                else:
                    yield picture, *next(answers)

    def _classify(
        self, readable: list[np.ndarray], top: int, rule: tuple[int, float] | None, invert: bool
    ) -> Iterator[tuple[np.ndarray, Prediction]]:
        images = pictures.stack(readable)
        images = pictures.invert(images) if invert else images
        remarks: Iterable[str | None] = itertools.repeat(None)
        if self.description and self.description.trained_on:
            remarks = unlike_training(images, self.description.trained_on.appearance)
        outputs = self.probabilities(images)
        orders = np.argsort(-outputs, axis=1, kind="stable")[:, : max(top, 2)]
        for pixels, row, order, remark in zip(images, outputs, orders.tolist(), remarks):
            chosen = order[0]
            if rule:
                wanted, least = rule
                others = (k for k in order if k != wanted)
                chosen = wanted if row[wanted] >= least else next(others, wanted)
            guesses = [Guess(self.labels[k], float(row[k])) for k in order[:top]]
            label, probability = self.labels[chosen], float(row[chosen])
            yield pixels, Prediction(label, probability, guesses, chosen, remark)

    def _read_threshold(self, given: float | tuple[str, float] | None) -> tuple[int, float] | None:
        """The number of the class, and the least probability at which it is the answer."""
        if given is None:
            return None
        number = given[1] if isinstance(given, tuple) and len(given) == 2 else given
        check_type("threshold", number, Real, "a number or (class, number)")
        if not isinstance(given, tuple) and self.outputs != 2:
            raise DarkpyError(
                f"with {self.outputs} classes, a threshold must name one\n"
                f"help: for example --threshold {self.labels[0]}={given}"
            )
        label, least = given if isinstance(given, tuple) else (self.labels[1], given)
        label = str(label)  # a class that is a number may be given as one
        if label not in self.labels:
            raise DarkpyError(f"there is no class `{label}`\nhelp: {suggest(label, self.labels)}")
        if not 0 <= least <= 1:
            raise DarkpyError(f"a threshold is a probability from 0 to 1, not {least}")
        return self.labels.index(label), least


def scores_to_probabilities(scores: np.ndarray) -> np.ndarray:
    """(n, classes) outputs of a net that ends in [cost] -> probabilities in the same order.

    Such a net learns to output 1 for the right class and 0 for the others, but nothing keeps it
    within those. So each class gets its share of the positive outputs. The weight below is nearly
    max(score, 0), up to a factor, but never quite 0, so that negative scores keep their order.
    """
    weights = np.exp(np.arcsinh(scores.astype(np.float64) / SOFT_ZERO))
    return weights / weights.sum(axis=1, keepdims=True)


def as_many(images: Picture | Iterable[Picture]) -> Iterable[Picture]:
    """A lone picture becomes a list of one, so that a path is not read letter by letter."""
    if isinstance(images, np.ndarray):
        lone = images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
        return [images] if lone else images
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    check_type("images", images, Iterable, "a picture or several")
    return images


def check_classifier(config: Config) -> None:
    last = config.layers[-1]
    if last.kind not in ("softmax", "cost"):
        message = f"this network ends in [{last.kind}], so it gives no class probabilities"
        raise last.error(message, help="add a [softmax] section at the end")
