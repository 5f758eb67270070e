"""The one way from pictures and videos to their answers, for `predict` in Python and as a command.

While the net works on a few pictures, other threads decode and resize the next.
"""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from darkpy.config.section import suggest
from darkpy.data.pictures import video
from darkpy.data.pictures.decoding import Decoded, decode, decode_all, read_ahead
from darkpy.data.pictures.images import (
    FileContent,
    Picture,
    UnreadableImage,
    View,
    file_of,
    in_full,
)
from darkpy.data.pictures.video import Frame
from darkpy.errors import DarkpyError, check_type
from darkpy.tasks.task import Prediction, Threshold, Tracker

if TYPE_CHECKING:
    from darkpy.model.model import Model

Pictures = Picture | bytes | Iterable[Picture | bytes]

MOST_FRAMES = 8  # that the net takes at once, since they are held at their full size
KEPT_BYTES = 1 << 26  # of a model's latest pictures that are not files, for `draw`


@dataclass(frozen=True)
class Options:
    """As Model.predict describes them."""

    top: int = 5
    threshold: Threshold = None
    invert: bool = False
    classes: Iterable[str] | None = None
    every: int = 1
    track: bool = False


class Answer(NamedTuple):
    picture: Any  # as it was given; or a video's Frame, or the video's name if that failed
    pixels: np.ndarray | None  # what the net saw
    result: Prediction | UnreadableImage
    tracker: Tracker | None  # which has seen this picture, and perhaps some after it
    is_first: bool  # of a video, or of a run of pictures


class Answers:
    """A model's answers under one set of options, which are checked at once."""

    def __init__(self, model: Model, options: Options) -> None:
        if not model.has_weights:
            raise DarkpyError(
                f"{model.config.path.name} is untrained, so its answers would be random\n"
                "help: train it, or load a run folder, or give darkpy.load the weights too"
            )
        for name, count in (("top", options.top), ("every", options.every)):
            check_type(name, count, Integral, "an integer")
            if count < 1:
                raise DarkpyError(f"{name} must be at least 1, not {count}")
        self.model, self.options, self.view = model, options, View.for_answers(model.config.net)
        self.tile = model.config.net.input.tile
        self.view = self.view.unresized if self.tile else self.view
        self.invert = options.invert and not self.view.prepare  # which finds the ground by itself
        threshold = tracker.threshold if (tracker := self._new_tracker()) else options.threshold
        self.decode = model.task.decoder(options.top, threshold)
        if options.classes is not None:
            self.decode = model.task.only(self.decode, _chosen(options.classes, model.labels))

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
                pictures = itertools.islice(group, 0, None, self.options.every)
                yield from self._of_pictures(pictures, is_at_hand, at_once and not is_at_hand)

    def _of_pictures(
        self, pictures: Iterator[Any], is_at_hand: bool, one_by_one: bool
    ) -> Iterator[Answer]:
        """Pictures that are not all at hand may be one array, which is refilled for each."""
        model, originals = self.model, deque[Original]()

        def noted(picture: Any) -> Any:
            originals.append(model.originals.add(picture, copies=not is_at_hand))
            return picture

        threads, chunk = (1, 1) if one_by_one else (model.threads, model.chunk)
        prepared = decode_all(map(noted, pictures), self.view, threads, snapshots=not is_at_hand)
        tracker = self._new_tracker()
        for number, (picture, pixels, result) in enumerate(self._run(prepared, chunk)):
            original = originals.popleft()
            if not isinstance(result, UnreadableImage):
                if tracker:  # The pictures are taken for a video's frames.
                    seconds = number * self.options.every / video.USUAL_RATE
                    result = tracker.follow(result, float(seconds))
                vars(result).update(path=original.path, original=original)
            yield Answer(picture, pixels, result, tracker, number == 0)

    def _of_video(self, source: str) -> Iterator[Answer]:
        video.check_video_support(source)
        name, threads, replay = video.name_of(source), self.model.threads, Replay(source)
        frames = video.read_frames(source, self.options.every, threads)

        def prepare(frame: Frame | UnreadableImage) -> tuple[Any, Decoded]:
            return frame, decode(frame.pixels, self.view) if isinstance(frame, Frame) else frame

        if video.is_stream(source):  # No frame waits for another, and a stale one is not resized.
            ahead: Any = read_ahead(frames, 1, lambda x: isinstance(x, Frame) and x.is_live)
            answers = self._run(map(prepare, ahead), 1)
        else:
            ahead, length = (prepare(frame) for frame in frames), min(2 * threads, MOST_FRAMES)
            ahead = read_ahead(ahead, length) if threads > 1 else ahead
            answers = self._run(ahead, length)
        tracker = self._new_tracker()
        with closing(ahead):
            for number, (frame, pixels, result) in enumerate(answers):
                if isinstance(result, UnreadableImage):
                    result = UnreadableImage(name, result.reason)
                    yield Answer(name, None, result, tracker, number == 0)
                    break
                if tracker:
                    result = tracker.follow(result, frame.seconds)
                replay.latest, original = frame, FrameOf(replay, frame.number)
                when = {"frame": frame.number, "seconds": frame.seconds}
                vars(result).update(when, path=name, original=original)
                yield Answer(frame, pixels, result, tracker, number == 0)
        replay.latest = None  # or the results would keep a frame of every video

    def _run(self, prepared: Iterator[tuple[Any, Decoded]], length: int) -> Iterator[Any]:
        """Each picture with its pixels and result. The net takes `length` at a time."""
        while chunk := list(itertools.islice(prepared, 1 if self.tile else length)):
            readable = [decoded for _, decoded in chunk if isinstance(decoded, tuple)]
            answers = self.model.answer(readable, self.decode, self.invert)
            for picture, decoded in chunk:
                if isinstance(decoded, UnreadableImage):
                    yield picture, None, decoded
                else:
                    yield picture, *next(answers)

    def _new_tracker(self) -> Tracker | None:
        return self.model.task.tracker(self.options.threshold) if self.options.track else None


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
    picture: Any  # None once it has been let go
    path: str | None = None
    size: int = 0  # bytes

    def __call__(self) -> Image.Image:
        if self.picture is None:
            raise DarkpyError(
                f"the picture is gone, since a model keeps only its latest {KEPT_BYTES >> 20} MB"
                "\nhelp: draw each result as `stream` gives it"
            )
        return in_full(self.picture)


class Originals:
    """A model's latest pictures. Files need no keeping, since they can be read again."""

    def __init__(self) -> None:
        self.kept, self.size = deque[Original](), 0

    def add(self, picture: Any, copies: bool) -> Original:
        """Without `copies`, the caller holds all of its pictures, and they stay until `trim`."""
        if isinstance(picture, np.ndarray):
            picture, size = picture.copy() if copies else picture, picture.nbytes
        elif isinstance(picture, str | os.PathLike):
            return Original(os.path.abspath(picture), os.fspath(picture))
        elif isinstance(picture, Image.Image):
            size = 4 * picture.width * picture.height
            with suppress(Exception):  # decoding will report it
                if copies:  # An image's file may soon be closed.
                    picture = FileContent("", x) if (x := file_of(picture)) else picture.copy()
        else:
            size = len(getattr(picture, "content", b""))
        if copies:
            self.trim()
        self.kept.append(original := Original(picture, None, size + 256))
        self.size += original.size
        return original

    def trim(self) -> None:
        with suppress(IndexError):  # Another thread has taken the last.
            while self.size > KEPT_BYTES:
                oldest = self.kept.popleft()
                oldest.picture, self.size = None, self.size - oldest.size


class Replay:
    """A video's latest frame. A file is read again for any other, onward from the one before."""

    def __init__(self, source: str) -> None:
        self.path = None if video.is_stream(source) else os.path.abspath(source)
        self.latest: Frame | None = None
        self.frames: Iterator[Any] = iter(())
        self.next_number = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.path or video.STDIN,)

    def pixels(self, number: int) -> np.ndarray:
        if self.latest and self.latest.number == number:
            return self.latest.pixels
        if self.path:
            if not 0 < self.next_number <= number:
                self.frames = video.read_frames(self.path)
            self.next_number = number + 1
            for frame in self.frames:
                if isinstance(frame, Frame) and frame.number == number:
                    return frame.pixels
        raise DarkpyError(
            f"frame {number} cannot be read again\nhelp: draw each result as `stream` gives it"
        )


class FrameOf(NamedTuple):
    video: Replay
    number: int

    def __call__(self) -> Image.Image:
        return Image.fromarray(self.video.pixels(self.number))
