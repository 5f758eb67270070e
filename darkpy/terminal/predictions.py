"""What `darkpy predict` puts out: an entry for each picture or frame, printed as it comes."""

import csv
import io
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from darkpy.data.pictures.images import UnreadableImage
from darkpy.data.pictures.video import VideoWriter, is_video, read_frames
from darkpy.errors import log
from darkpy.files import free_paths, make_folder, write_atomically
from darkpy.ledger import Ledger
from darkpy.model.inspection import draw_explanation
from darkpy.model.model import Model
from darkpy.report.drawing import drawn, with_marks
from darkpy.tasks.task import Prediction, Task, Threshold
from darkpy.terminal.messages import printable, say

REMARKS_SHOWN = 5
FORMULA = re.compile(r"[\t\r\n]|\s*[=@]|\s*[+-](?![\d.]*(e[+-]\d+)?$)")  # but -1 is only a number
FRAME_KEYS = ("frame", "seconds")  # where in a video an entry is


class Entry(NamedTuple):
    path: str
    prediction: Prediction | None
    # `error` without a prediction; or else any of FRAME_KEYS, `remark`, `explanation`, `drawing`
    more: dict[str, Any]

    @property
    def name(self) -> str:
        if "frame" not in self.more:
            return self.path
        return f"{self.path}, frame {self.more['frame']} at {self.more['seconds']:.2f} s"


class PictureFolder:
    """Saves files as NAME.png, NAME-2.png and so on, and never replaces one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, Ledger(folder, "predict")
        self.free: dict[str, Iterator[Path]] = {}  # by name, so that no path is tried twice

    @contextmanager
    def new_file(self, name: str, suffix: str) -> Iterator[tuple[Path, BinaryIO]]:
        target = self._free_path(name, suffix)
        make_folder(self.folder)
        with write_atomically(target) as file:
            yield target, file

    def save(self, picture: Image.Image, name: str, suffix: str = ".png") -> Path:
        if suffix == ".jpg":
            picture.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        else:
            picture.save(file := io.BytesIO(), "PNG", compress_level=3)
        return self.ledger.write({self._free_path(name, suffix).name: file.getvalue()})[0]

    def holds(self, path: str) -> bool:
        """Whether `path` is a picture that darkpy saved in this folder."""
        is_here = Path(path).parent.resolve() == self.folder.resolve()
        return is_here and self.ledger.wrote(Path(path).name)

    def _free_path(self, name: str, suffix: str) -> Path:
        return next(self.free.setdefault(name + suffix, free_paths(self.folder, name, suffix)))


@dataclass
class Predictor:
    """Answers for pictures and videos, and writes the drawings that go with the answers."""

    net: Model
    options: tuple[int, Threshold, bool]  # `top`, `threshold` and `invert`
    explanations: PictureFolder | None
    drawings: PictureFolder | None
    counts: Counter[str] = field(default_factory=Counter)

    def entries(self, paths: Iterable[str]) -> Iterator[Entry]:
        for are_videos, group in itertools.groupby(paths, is_video):
            for entry in (self._of_videos if are_videos else self._of_pictures)(group):
                self.counts["images"] += 1
                yield entry
        if self.counts["unlike"] > REMARKS_SHOWN:
            log.warning("in all, %d images are unlike the training data", self.counts["unlike"])

    def _of_pictures(self, paths: Iterable[str]) -> Iterator[Entry]:
        for path, pixels, result in self.net.stream(paths, *self.options):
            if isinstance(result, UnreadableImage):
                yield self._failure(path, result)
                continue
            entry, name = self._entry(path, result, {}), Path(path).stem
            if self.explanations and pixels is not None:
                picture = draw_explanation(self.net, path, pixels, result.output)
                entry.more["explanation"] = str(self.explanations.save(picture, name))
            if self.drawings:
                try:
                    picture = drawn(path, result.marks())
                    entry.more["drawing"] = str(self.drawings.save(picture, name, ".jpg"))
                except UnreadableImage as error:  # a huge JPEG can be read only at a reduced size
                    log.warning("%s is not drawn: %s", path, error.reason)
            yield entry

    def _of_videos(self, paths: Iterable[str]) -> Iterator[Entry]:
        for path in paths:
            yield from self._of_video(path)

    def _of_video(self, path: str) -> Iterator[Entry]:
        """One frame is in memory at a time."""
        writer, more = None, {}
        with ExitStack() as stack:
            for frame in read_frames(path):
                if isinstance(frame, UnreadableImage):
                    yield self._failure(path, frame)
                    continue
                ((_, _, result),) = self.net.stream([frame.pixels], *self.options)
                if isinstance(result, UnreadableImage):
                    yield self._failure(path, UnreadableImage(path, result.reason))
                    break
                if self.drawings and not writer:
                    new_file = self.drawings.new_file(Path(path).stem, ".mp4")
                    target, file = stack.enter_context(new_file)
                    writer = stack.enter_context(closing(VideoWriter(file)))
                    more["drawing"] = str(target)
                if writer:
                    picture = Image.fromarray(frame.pixels)
                    picture = with_marks(picture, result.marks())
                    writer.write(frame._replace(pixels=np.asarray(picture)))
                when = {"frame": frame.number, "seconds": frame.seconds}
                yield self._entry(path, result, when | more)

    def _entry(self, path: str, result: Prediction, more: dict[str, Any]) -> Entry:
        entry = Entry(path, result, more)
        if result.remark:
            self.counts["unlike"] += 1
            more["remark"] = result.remark
            if self.counts["unlike"] <= REMARKS_SHOWN:
                log.warning("%s is %s", entry.name, result.remark)
        return entry

    def _failure(self, path: str, error: UnreadableImage) -> Entry:
        self.counts["unreadable"] += 1
        say(f"error: {error}")
        return Entry(path, None, {"error": error.reason})


def print_table(entries: Iterable[Entry]) -> None:
    for entry in entries:
        for line in entry.prediction.lines(entry.name) if entry.prediction else ():
            print(printable(line))


def print_csv(entries: Iterable[Entry], task: Task, top: int, has_videos: bool) -> None:
    table, columns = csv.writer(sys.stdout, lineterminator="\n"), task.csv_columns(top)
    keys = FRAME_KEYS if has_videos else ()
    table.writerow(map(as_text, ["path", *keys, *columns, "error"]))
    for path, prediction, more in entries:
        when = [str(more.get(key, "")) for key in keys]
        for cells in (prediction and prediction.rows()) or [[""] * len(columns)]:
            table.writerow(map(as_text, [path, *when, *cells, more.get("error", "")]))


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; a leading ' keeps it text."""
    cell = f"'{cell}" if FORMULA.match(cell) else cell
    return printable(cell) if sys.stdout.isatty() else cell


def print_json(entries: Iterable[Entry]) -> None:
    opening = "["
    for path, prediction, more in entries:
        entry = {"path": path, **(prediction.to_dict() if prediction else {}), **more}
        print(opening, json.dumps(entry), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")
