"""What `darkpy predict` puts out for each answer as it comes: files, and lines, CSV or JSON."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from darkpy.data.label_files import LabelFiles
from darkpy.data.pictures.decoding import in_order
from darkpy.data.pictures.images import UnreadableImage
from darkpy.data.pictures.video import Frame, VideoWriter, is_stream
from darkpy.errors import counted, log
from darkpy.files import free_paths, make_folder, write_atomically
from darkpy.ledger import Ledger
from darkpy.model.answers import Answer
from darkpy.model.inspection import draw_explanation
from darkpy.model.model import Model
from darkpy.report.summary import format_seconds
from darkpy.tasks.drawing import draw_marks, encoded
from darkpy.tasks.task import Prediction
from darkpy.terminal.messages import printable, say

REMARKS_SHOWN = 5
WIDEST_NAME = 24  # A longer name of a class pushes the rest of its line aside.
FORMULA = re.compile(r"[\t\r\n]|\s*[=@]|\s*[+-](?![\d.]*(e[+-]\d+)?$)")  # but -1 is only a number


def put_out(
    answers: Iterable[Answer], net: Model, printer: Printer, summary: VideoSummary | None,
    labels: LabelFiles | None, explanations: PictureFolder | None, drawings: PictureFolder | None,
) -> int:  # fmt: skip
    """Returns how many were unreadable. After a fault or Ctrl-C, what is done stays whole."""
    unreadable = unlike = 0

    def start_drawing(result: Any) -> Any:
        is_picture = isinstance(result, Prediction) and result.frame is None
        return pool.submit(drawing_of, result) if drawings and is_picture else None

    with ThreadPoolExecutor(net.threads) as pool, ExitStack() as stack:
        outputs: list[Any] = [summary, printer, drawings, explanations, labels]
        for output in filter(None, outputs):
            stack.callback(output.close)
        started = ((answer, start_drawing(answer.result)) for answer in answers)
        for answer, jpeg in in_order(started, 4 * net.threads):
            picture, pixels, result, _, is_first = answer
            made: dict[str, Path | None] = {}  # the files that are written, by their JSON keys
            if isinstance(result, UnreadableImage):
                unreadable += 1
                say(f"error: {result}")
            else:
                if result.remark and (unlike := unlike + 1) <= REMARKS_SHOWN:
                    log.warning("%s is %s", name_of(result), result.remark)
                if labels:
                    made["label_file"] = labels.write(picture, result.as_label())
                if explanations and pixels is not None:
                    png = encoded(draw_explanation(net, picture, pixels, result.output), "png")
                    made["explanation"] = explanations.save(png, stem_of(result), ".png")
                if drawings and jpeg:
                    made["drawing"] = drawings.save(jpeg, stem_of(result), ".jpg")
                elif drawings and isinstance(picture, Frame):
                    made["drawing"] = drawings.add_frame(picture, result, is_first)
            if text := printer.text(result, {key: str(x) for key, x in made.items() if x}):
                if summary:
                    summary.make_room()
                print(text, end="", flush=bool(summary))  # A reader may act on each frame.
            if summary:
                summary.add(answer)
    if unlike > REMARKS_SHOWN:
        log.warning("in all, %d images are unlike the training data", unlike)
    return unreadable


def name_of(result: Prediction) -> str:
    if result.frame is None:
        return str(result.path)
    return f"{result.path}, frame {result.frame} at {result.seconds:.2f} s"


def stem_of(result: Prediction) -> str:
    return "stream" if is_stream(result.path) else Path(str(result.path)).stem


def drawing_of(result: Prediction) -> bytes | None:
    try:
        return encoded(result.draw())
    except UnreadableImage as error:  # a huge JPEG can be read only at a reduced size
        log.warning("%s is not drawn: %s", result.path, error.reason)
        return None


class PictureFolder:
    """Saves files as NAME.png, NAME-2.png and so on, and never replaces one."""

    def __init__(self, folder: Path, contents: str = "drawings") -> None:
        self.folder, self.contents, self.ledger = folder, contents, Ledger(folder, "predict")
        self.free: dict[str, Iterator[Path]] = {}  # by name, so that no path is tried twice
        self.latest: Path | None = None
        self.video = ExitStack()  # closes the one being written

    def save(self, content: bytes, name: str, suffix: str) -> Path:
        (self.latest,) = self.ledger.write({self._free_path(name, suffix).name: content})
        return self.latest

    def add_frame(self, frame: Frame, result: Prediction, is_first: bool) -> Path | None:
        drawn = draw_marks(Image.fromarray(frame.pixels), result.marks())
        if is_first:
            self.video.close()
            make_folder(self.folder)
            path = self._free_path(stem_of(result), ".mp4")
            file = self.video.enter_context(write_atomically(path))
            self.latest, self.writer = path, self.video.enter_context(closing(VideoWriter(file)))
        self.writer.write(frame._replace(pixels=np.asarray(drawn)))
        return self.latest

    def holds(self, path: str) -> bool:
        """Whether `path` is a picture that darkpy saved in this folder."""
        is_here = Path(path).parent.resolve() == self.folder.resolve()
        return is_here and self.ledger.wrote(Path(path).name)

    def close(self) -> None:
        self.video.close()
        if self.latest:
            log.info("the %s are in %s", self.contents, self.folder)

    def _free_path(self, name: str, suffix: str) -> Path:
        return next(self.free.setdefault(name + suffix, free_paths(self.folder, name, suffix)))


class VideoSummary:
    """Shows how far a video is, and at its end what was in it."""

    def __init__(self, every: int) -> None:
        from darkpy.terminal.progress import Meter

        self.every, self.meter, self.frames = every, Meter(), 0
        self.shares_terminal = self.meter.live and sys.stdout.isatty()

    def add(self, answer: Answer) -> None:
        frame, result = answer.picture, answer.result
        if answer.is_first:
            self.close()
            self.tracker, self.began, self.skipped = answer.tracker, perf_counter(), 0
            self.name, self.found = "", Counter[str]()
            self.meter.due = self.began + self.meter.interval
        if isinstance(result, UnreadableImage) or not (isinstance(frame, Frame) or self.tracker):
            return
        self.frames += 1
        self.found.update(set(result.found() or ()))
        if isinstance(frame, Frame):
            self.name = f"{result.path}: "
            self.skipped = frame.number // self.every + 1 - self.frames
            if perf_counter() >= self.meter.due:
                self.meter.show(name_of(result), min(frame.number, frame.total), frame.total)

    def make_room(self) -> None:
        """Take the bar away, before a line is printed where it is."""
        if self.shares_terminal:
            self.meter.clear()

    def close(self) -> None:
        if not self.frames:
            return
        self.meter.clear()
        work = f"{counted(self.frames, 'frame')} in {format_seconds(perf_counter() - self.began)}"
        skipped = f", and {self.skipped:,} skipped to keep up" if self.skipped else ""
        say(f"{self.name}{work}{skipped}")
        width = max(map(len, self.found), default=0)
        for label, frames in self.found.most_common():
            seen = f"{self.tracker.seen.get(label, 0):,} seen, " if self.tracker else ""
            say(f"  {printable(label):{width}}  {seen}in {counted(frames, 'frame')}")
        self.frames = 0


class Printer:
    """A line for each thing found. A video's empty frames have none."""

    def __init__(self, names: list[str]) -> None:
        self.width = min(max(map(len, names), default=0), WIDEST_NAME)

    def text(self, result: Prediction | UnreadableImage, made: dict[str, str]) -> str:
        if isinstance(result, Exception) or (result.frame is not None and result.found() == []):
            return ""
        return "".join(f"{printable(x)}\n" for x in result.lines(name_of(result), self.width))

    def close(self) -> None:
        pass


class CsvPrinter(Printer):
    def __init__(self, columns: list[str], has_videos: bool) -> None:
        self.blank, self.keys = [""] * len(columns), ("frame", "seconds") if has_videos else ()
        print(as_csv([["path", *self.keys, *columns, "error"]]), end="")

    def text(self, result: Prediction | UnreadableImage, made: dict[str, str]) -> str:
        rows, error = ([], result.reason) if isinstance(result, Exception) else (result.rows(), "")
        when = (getattr(result, key, None) for key in self.keys)
        where = [str(result.path), *("" if x is None else str(x) for x in when)]
        return as_csv([*where, *cells, error] for cells in rows or [self.blank])


def as_csv(rows: Iterable[list[str]]) -> str:
    """A spreadsheet would run a cell that starts like a formula; a leading ' keeps it text."""
    text, shown = io.StringIO(), printable if sys.stdout.isatty() else str
    safe = ([shown(f"'{cell}" if FORMULA.match(cell) else cell) for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()


class JsonPrinter(Printer):
    def __init__(self) -> None:
        self.opening = "["

    def text(self, result: Prediction | UnreadableImage, made: dict[str, str]) -> str:
        if isinstance(result, UnreadableImage):
            entry = {"path": result.path, "error": result.reason}
        else:
            entry = result.to_dict() | made
        opening, self.opening = self.opening, ","
        return f"{opening}\n{json.dumps(entry)}"

    def close(self) -> None:
        print("[]" if self.opening == "[" else "\n]")
