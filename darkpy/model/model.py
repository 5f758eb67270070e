"""A network that takes pictures, and has its task turn the outputs into answers."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from darkpy.config import Config
from darkpy.data.pictures import images as pictures
from darkpy.data.pictures.decoding import decode_all
from darkpy.data.pictures.images import UnreadableImage, View
from darkpy.data.pictures.video import Frame
from darkpy.errors import DarkpyError, check_type
from darkpy.layers.layer import head_of
from darkpy.ledger import Ledger
from darkpy.model.answers import Answers, Originals, Pictures, each_picture
from darkpy.model.description import Description
from darkpy.model.novelty import NoveltyCheck
from darkpy.model.run import Run, refuse_to_lose_weights
from darkpy.network import Diverged, Network
from darkpy.network.weights import weights_bytes
from darkpy.tasks import for_task
from darkpy.tasks.task import Prediction, Task, Threshold
from darkpy.tasks.windows import windows_of


class Model(Network):
    """What darkpy.load returns: a Network with `labels`, `predict`, `embed` and `save_weights`."""

    def __init__(
        self,
        config: Config,
        classes: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        plain: bool = False,
    ) -> None:
        super().__init__(for_task(config)[0], classes, seed, threads, plain)
        self.task: Task = self.trainer.task
        self.description: Description | None = None  # of the weights that were loaded
        self.novelty: NoveltyCheck | None = None  # from a run with a solved head
        self.originals = Originals()
        self.weights_path: Path | None = None
        self.run: Run | None = None  # the folder that the weights lie in
        self.is_best_of_run = False  # with the cfg in its state.zip, as its report describes it

    def __repr__(self) -> str:
        return f"<Model {self.config.path}: {len(self.layers)} layers, {self.outputs} outputs>"

    def __reduce__(self) -> NoReturn:
        raise DarkpyError(
            "a model holds machine code, so it cannot be pickled or sent to another process\n"
            "help: call darkpy.load in each process, or before forking"
        )

    @property
    def labels(self) -> list[str]:
        """A name for each output."""
        return self.task.names

    @labels.setter
    def labels(self, names: list[str]) -> None:
        self.task.names = names

    @property
    def has_names(self) -> bool:
        """Whether the labels are more than the outputs' numbers."""
        return list(map(str, self.labels)) != [str(number) for number in range(self.outputs)]

    @property
    def chunk(self) -> int:
        """How many images to read before running the network on them.

        They make whole passes, since a pass of any other size would need a program of its own.
        """
        passes = min(2**22 // self.layers[0].input_shape.size, 512) // self.at_once
        return max(passes, 1) * self.at_once

    def save_weights(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write Darknet's format, and beside it the description of this model.

        force  replace files other than those that an earlier call wrote, too
        """
        check_type("path", path, str | os.PathLike, "a path")
        file, labels = Path(path).expanduser(), list(map(str, self.labels))
        description = Description.of(self.config, self.outputs, self.description)
        description = replace(description, calibration=self.task.calibration)
        if self.has_names:
            description = replace(description, classes=labels)
        refuse_to_lose_weights(file, None)
        files = description.files(file.name, weights_bytes(self))
        Ledger(file.parent, "save_weights").write(files, force)

    def checked_outputs(self, images: np.ndarray) -> np.ndarray:
        """(n, H, W, C) preprocessed images -> (n, outputs), for the task to read."""
        self.task.check_layers()
        return self.checked(self.forward_images(np.ascontiguousarray(images)))

    def output_in_windows(self, picture: np.ndarray) -> np.ndarray:
        """The same for one (H, W, C) picture at its own size, which is seen window by window."""
        size, view = (picture.shape[1], picture.shape[0]), View.of(self.config.net)
        windows = windows_of(size, self.config.net.input.tile, self.task.targets.need_whole_objects)
        parts = (picture[top:bottom, left:right] for left, top, right, bottom in windows)

        def outputs() -> Iterator[np.ndarray]:
            while chunk := list(itertools.islice(parts, self.at_once)):
                images = pictures.stack([pictures.preprocess(part, view) for part in chunk])
                yield from self.checked_outputs(images)

        return self.task.joined(zip(windows, outputs()), size)[None]

    def checked(self, outputs: np.ndarray) -> np.ndarray:
        if not np.isfinite(outputs).all():
            raise Diverged(
                "the network's outputs are not finite: its weights have grown too large\n"
                "help: train with a lower `learning_rate`"
            )
        return outputs.reshape(len(outputs), -1)

    def predict(
        self,
        images: Pictures,
        top: int = 5,
        *,
        threshold: Threshold = None,
        invert: bool = False,
        classes: Iterable[str] | None = None,
        every: int = 1,
        track: bool = False,
    ) -> list[Prediction]:
        """An answer for each picture: a path, a file's bytes, a PIL image, or a uint8 array of
        (H, W) or (H, W, C). A folder stands for the pictures in and below it, and a video for its
        frames.

        threshold  p for all classes, or a dict such as {"cat": 0.3}, in which None stands for all
        invert     swap dark and light first
        classes    find only these
        every      take only every so many frames, or pictures
        track      give each object a number that lasts from frame to frame, in `result.tracks`
        """
        answers = Answers(self, top, threshold, invert, classes, every, track)
        predictions = []
        with self.latest.joined():  # so that layer.output is for all of the pictures
            for _, _, result, *_ in answers.of(images):
                if isinstance(result, UnreadableImage):
                    raise result
                predictions.append(result)
        return predictions

    def embed(self, images: Pictures) -> np.ndarray:
        """What the head sees of each picture, as float32 (n, features).

        A convolutional head looks at one place at a time, so there it is the mean over the places.
        """
        head = head_of(self.layers)
        is_flat, parts = head.kind == "connected", []
        view = View.for_answers(self.config.net)
        prepared: Any = decode_all(each_picture(images), view, self.threads, snapshots=True)
        while chunk := [decoded for _, decoded in itertools.islice(prepared, self.chunk)]:
            for decoded in chunk:
                if isinstance(decoded, UnreadableImage):
                    raise decoded
            maps = self.features_of(pictures.stack([pixels for pixels, _ in chunk]))
            parts.append(maps.reshape(len(maps), -1) if is_flat else maps.mean(axis=(2, 3)))
        width = head.input_shape.size if is_flat else head.input_shape.channels
        return np.concatenate([np.empty((0, width), np.float32), *parts])

    def stream(
        self,
        images: Pictures,
        top: int = 5,
        threshold: Threshold = None,
        invert: bool = False,
        *,
        classes: Iterable[str] | None = None,
        every: int = 1,
        track: bool = False,
    ) -> Iterator[tuple[Any, np.ndarray | None, Prediction | UnreadableImage]]:
        """As `predict`, in bounded memory. Yields each picture or frame, its pixels and answer.

        A picture from an iterator is answered before the next one is asked for.
        """
        answers = Answers(self, top, threshold, invert, classes, every, track)
        for picture, pixels, result, *_ in answers.of(images, at_once=True):
            yield picture.pixels if isinstance(picture, Frame) else picture, pixels, result
