"""The one way from pictures and videos to their answers, for `predict` in Python and as a command.

While the net works on a few pictures, other threads decode and resize the next.
"""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from darkpy.config.section import suggest
from darkpy.data.pictures import images, video
from darkpy.data.pictures.decoding import Decoded, decode, decode_all, read_ahead
from darkpy.data.pictures.images import FileContent, Picture, UnreadableImage, View
from darkpy.data.pictures.pixels import unlike_training
from darkpy.data.pictures.video import Frame
from darkpy.errors import DarkpyError, check_type
from darkpy.model.novelty import REMARK
from darkpy.tasks.task import Prediction, Threshold, Tracker

if TYPE_CHECKING:
    from darkpy.model.model import Model

Pictures = Picture | bytes | Iterable[Picture | bytes]

MOST_FRAMES = 8  # that the net takes at once, since they are held at their full size
KEPT_BYTES = 1 << 26  # of a model's latest pictures that are not files, for `draw`


class Answer(NamedTuple):
    picture: Any  # as it was given; or a video's Frame, or the video's name if that failed
    pixels: np.ndarray | None  # what the net saw
    result: Prediction | UnreadableImage
    tracker: Tracker | None  # which has seen this picture, and perhaps some after it
    is_first: bool  # of a video, or of a run of pictures


class Answers:
    """A model's answers under the options of Model.predict, which are checked at once."""

    def __init__(
        self, model: Model, top: int, threshold: Threshold, invert: bool,
        classes: Iterable[str] | None, every: int, track: bool,
    ) -> None:  # fmt: skip
        if not model.has_weights:
            raise DarkpyError(
                f"{model.config.path.name} is untrained, so its answers would be random\n"
                "help: train it, or load a run folder, or give darkpy.load the weights too"
            )
        for name, count in (("top", top), ("every", every)):
            check_type(name, count, Integral, "an integer")
            if count < 1:
                raise DarkpyError(f"{name} must be at least 1, not {count}")
        view, self.tile = View.for_answers(model.config.net), model.config.net.input.tile
        self.model, self.every, self.view = model, every, view.unresized if self.tile else view
        self.invert = invert and not self.view.prepare  # which finds the ground by itself
        self.new_tracker = lambda: model.task.tracker(threshold) if track else None
        tracker = self.new_tracker()
        is_kept = None if classes is None else _chosen(classes, model.labels)
        self.decode = model.task.decoder(top, tracker.threshold if tracker else threshold, is_kept)

    def of(self, given: Pictures, at_once: bool = False) -> Iterator[Answer]:
        """With `at_once`, a picture from an iterator is answered before the next is asked for."""
        several = _several(given)
        is_at_hand = isinstance(several, list | tuple | np.ndarray) and len(several) > 1
        self.model.originals.trim()
        for are_videos, group in itertools.groupby(each_picture(several), video.is_video):
            if are_videos:
                for source in group:
                    yield from self._of_video(os.fspath(source))
            else:
                pictures = itertools.islice(group, 0, None, self.every)
                yield from self._of_pictures(pictures, is_at_hand, at_once and not is_at_hand)

    def _of_pictures(
        self, pictures: Iterator[Any], is_at_hand: bool, one_by_one: bool
    ) -> Iterator[Answer]:
        """Pictures that are not all at hand may be one array, which is refilled for each."""
        model, originals, tracker = self.model, deque[Original](), self.new_tracker()

        def noted(picture: Any) -> Any:
            originals.append(model.originals.add(picture, copies=not is_at_hand))
            return picture

        threads, chunk = (1, 1) if one_by_one else (model.threads, model.chunk)
        prepared = decode_all(map(noted, pictures), self.view, threads, snapshots=not is_at_hand)
        for number, (picture, pixels, result) in enumerate(self._run(prepared, chunk)):
            original = originals.popleft()
            if not isinstance(result, UnreadableImage):
                if tracker:  # The pictures are taken for a video's frames.
                    result = tracker.follow(result, float(number * self.every / video.USUAL_RATE))
                path = os.fspath(picture) if isinstance(picture, str | os.PathLike) else None
                vars(result).update(path=path, original=original)
            yield Answer(picture, pixels, result, tracker, number == 0)

    def _of_video(self, source: str) -> Iterator[Answer]:
        video.check_video_support(source)
        name, threads, tracker = video.name_of(source), self.model.threads, self.new_tracker()
        frames, replay = video.read_frames(source, self.every, threads), None

        def prepare(frame: Frame | UnreadableImage) -> tuple[Any, Decoded]:
            return frame, decode(frame.pixels, self.view) if isinstance(frame, Frame) else frame

        if video.is_stream(source):  # No frame waits for another, and a stale one is not resized.
            ahead: Any = read_ahead(frames, 1, lambda x: isinstance(x, Frame) and x.is_live)
            answers = self._run(map(prepare, ahead), 1)
        else:
            ahead, length = (prepare(frame) for frame in frames), min(2 * threads, MOST_FRAMES)
            ahead = read_ahead(ahead, length) if threads > 1 else ahead
            answers, replay = self._run(ahead, length), Replay(os.path.abspath(source))
        with closing(ahead):
            for number, (frame, pixels, result) in enumerate(answers):
                if isinstance(result, UnreadableImage):
                    result = UnreadableImage(name, result.reason)
                    yield Answer(name, None, result, tracker, number == 0)
                    break
                if tracker:
                    result = tracker.follow(result, frame.seconds)
                again = partial(replay, frame.number) if replay else None
                original = Original(frame.pixels, read_again=again)
                when = {"frame": frame.number, "seconds": frame.seconds}
                vars(result).update(when, path=name, original=original)
                yield Answer(frame, pixels, result, tracker, number == 0)
                original.picture = None  # It was only lent, until the next frame.

    def _run(self, prepared: Iterator[tuple[Any, Decoded]], length: int) -> Iterator[Any]:
        """Each picture with its pixels and result. The net takes `length` at a time."""
        while chunk := list(itertools.islice(prepared, 1 if self.tile else length)):
            results = self._results([x for _, x in chunk if not isinstance(x, UnreadableImage)])
            for picture, decoded in chunk:
                if isinstance(decoded, UnreadableImage):
                    yield picture, None, decoded
                else:
                    yield picture, *next(results)

    def _results(self, decoded: list[tuple[np.ndarray, Any]]) -> Iterator[tuple[Any, Prediction]]:
        """From prepared pictures and their original sizes, to what the net saw and its answers."""
        model, (prepared, sizes) = self.model, zip(*decoded)
        batch = prepared[0][None] if self.tile else images.stack(prepared)
        batch = images.invert(batch) if self.invert else batch
        is_strange = np.zeros(len(batch), bool)
        if self.tile:  # The one picture is at its own size.
            outputs = model.output_in_windows(batch[0])
            batch = images.preprocess(batch[0], View.of(model.config.net))[None]
        elif model.novelty:
            features = model.features_of(batch)
            outputs = model.checked(model.forward_features(features))
            is_strange = model.novelty.is_strange(features)
        else:
            outputs = model.checked_outputs(batch)
        trained = model.description and model.description.trained_on
        remarks = unlike_training(batch, trained.appearance) if trained else [None] * len(batch)
        for pixels, result, remark, strange in zip(
            batch, self.decode(outputs, np.array(sizes)), remarks, is_strange
        ):
            yield pixels, replace(result, remark=remark or REMARK) if remark or strange else result


def _chosen(classes: Iterable[str], labels: list[str]) -> np.ndarray:
    """Which outputs are named. A text may list several, with commas, unless it is itself a name."""
    check_type("classes", classes, Iterable, "a list of names")
    names = list(map(str, labels))
    texts = [classes] if isinstance(classes, str) else map(str, classes)
    wanted = [x for y in texts for x in ([y] if y in names else map(str.strip, y.split(",")))]
    for name in wanted or [""]:
        if name not in names:
            raise DarkpyError(f"there is no class `{name}`\nhelp: {suggest(name, names)}")
    return np.isin(names, wanted)


def _several(images: Pictures) -> Iterable[Any]:
    is_lone = isinstance(images, str | os.PathLike | bytes | bytearray | Image.Image)
    if isinstance(images, np.ndarray):
        is_lone = images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    several: Any = [images] if is_lone else images
    check_type("images", several, Iterable, "a picture or several")
    return several


def each_picture(images: Pictures) -> Iterator[Any]:
    """The pictures of a lone one, of several, or of folders, in the forms that can be decoded."""
    for picture in _several(images):
        if isinstance(picture, np.ndarray):
            yield picture
        elif isinstance(picture, bytes | bytearray):
            yield FileContent("the bytes", bytes(picture))
        elif isinstance(picture, str | os.PathLike) and os.path.isdir(picture):
            from darkpy.data.source import list_images

            if not (files := list(list_images([os.fspath(picture)]))):
                raise DarkpyError(f"there are no images in {picture}")
            yield from files
        else:
            yield picture


# How a result finds its picture again, to draw on it. A program may keep millions of results, so
# none holds on to its picture for good.


@dataclass(slots=True)
class Original:
    picture: Any  # a file's path, or the picture itself; None once it has been let go
    size: int = 0  # bytes
    read_again: Callable[[], Any] | None = None

    def __call__(self) -> Image.Image:
        picture = self.read_again() if self.picture is None and self.read_again else self.picture
        if picture is None:
            raise DarkpyError(
                f"the picture is gone, since a model keeps only its latest {KEPT_BYTES >> 20} MB, "
                "or a video's latest frame\nhelp: draw each result as `stream` gives it"
            )
        return images.in_full(picture)


class Originals:
    """A model's latest pictures. Files need no keeping, since they can be read again."""

    def __init__(self) -> None:
        self.kept, self.size = deque[Original](), 0

    def add(self, picture: Any, copies: bool) -> Original:
        """Without `copies`, the caller holds all of its pictures, and they stay until `trim`."""
        if isinstance(picture, str | os.PathLike):
            return Original(os.path.abspath(picture))
        if isinstance(picture, np.ndarray):
            picture, size = picture.copy() if copies else picture, picture.nbytes
        elif isinstance(picture, Image.Image):
            size = 4 * picture.width * picture.height
            with suppress(Exception):  # decoding will report it
                if copies:  # An image's file may soon be closed.
                    content = images.file_of(picture)
                    picture = FileContent("", content) if content else picture.copy()
        else:
            size = len(getattr(picture, "content", b""))
        if copies:
            self.trim()
        self.kept.append(original := Original(picture, size + 256))
        self.size += original.size
        return original

    def trim(self) -> None:
        with suppress(IndexError):  # Another thread has taken the last.
            while self.size > KEPT_BYTES:
                oldest = self.kept.popleft()
                oldest.picture, self.size = None, self.size - oldest.size


class Replay:
    """Reads a video file's frames again, each onward from the one before."""

    def __init__(self, path: str) -> None:
        self.path, self.next_number = path, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.path,)

    def __call__(self, number: int) -> np.ndarray | None:
        if not 0 < self.next_number <= number:
            self.frames = (x for x in video.read_frames(self.path) if isinstance(x, Frame))
        self.next_number = number + 1
        return next((frame.pixels for frame in self.frames if frame.number == number), None)
