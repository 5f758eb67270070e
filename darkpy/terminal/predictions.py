"""What `darkpy predict` puts out. Each answer is handed to a list of outputs, as it comes."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, BinaryIO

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
from darkpy.tasks.drawing import draw_marks
from darkpy.tasks.task import Prediction
from darkpy.terminal.messages import printable, say

REMARKS_SHOWN = 5
FORMULA = re.compile(r"[\t\r\n]|\s*[=@]|\s*[+-](?![\d.]*(e[+-]\d+)?$)")  # but -1 is only a number


class Output:
    def render(self, result: Prediction) -> Any:
        """The slow part of `add` for a picture, such as drawing it. Any thread may do it early."""

    def add(self, answer: Answer, rendered: Any, made: dict[str, str]) -> None:
        """`made` names the files that outputs have written for this answer, by their JSON keys."""

    def close(self) -> None:
        """After the last answer; or after a fault or Ctrl-C, so that what is done stays whole."""


def put_out(answers: Iterable[Answer], outputs: list[Output], threads: int) -> None:
    nothing = [None] * len(outputs)
    renders = any(type(output).render is not Output.render for output in outputs)

    def start(result: Prediction | UnreadableImage) -> Any:
        if not renders or isinstance(result, UnreadableImage) or result.frame is not None:
            return nothing
        return pool.submit(lambda: [output.render(result) for output in outputs])

    with ThreadPoolExecutor(threads) as pool, ExitStack() as stack:
        for output in reversed(outputs):
            stack.callback(output.close)
        rendered: list[Any]
        for answer, rendered in in_order(((x, start(x.result)) for x in answers), 4 * threads):
            made: dict[str, str] = {}
            for output, own in zip(outputs, rendered):
                output.add(answer, own, made)


def name_of(result: Prediction) -> str:
    if result.frame is None:
        return str(result.path)
    return f"{result.path}, frame {result.frame} at {result.seconds:.2f} s"


# Files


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

    def save(self, content: bytes, name: str, suffix: str) -> Path:
        return self.ledger.write({self._free_path(name, suffix).name: content})[0]

    def holds(self, path: str) -> bool:
        """Whether `path` is a picture that darkpy saved in this folder."""
        is_here = Path(path).parent.resolve() == self.folder.resolve()
        return is_here and self.ledger.wrote(Path(path).name)

    def _free_path(self, name: str, suffix: str) -> Path:
        return next(self.free.setdefault(name + suffix, free_paths(self.folder, name, suffix)))


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return file.getvalue()


class Explanations(Output):
    def __init__(self, folder: PictureFolder, net: Model) -> None:
        self.folder, self.net, self.count = folder, net, 0

    def add(self, answer: Answer, rendered: Any, made: dict[str, str]) -> None:
        path, pixels, result, *_ = answer
        if isinstance(result, Prediction) and pixels is not None:
            picture = draw_explanation(self.net, path, pixels, result.output)
            picture.save(file := io.BytesIO(), "PNG", compress_level=3)
            made["explanation"] = str(self.folder.save(file.getvalue(), Path(path).stem, ".png"))
            self.count += 1

    def close(self) -> None:
        if self.count:
            log.info("the explanations are in %s", self.folder.folder)


class Drawings(Output):
    def __init__(self, folder: PictureFolder) -> None:
        self.folder, self.count = folder, 0
        self.video = ExitStack()  # closes the one being written

    def render(self, result: Prediction) -> bytes | None:
        try:
            return as_jpeg(result.draw())
        except UnreadableImage as error:  # a huge JPEG can be read only at a reduced size
            log.warning("%s is not drawn: %s", result.path, error.reason)
            return None

    def add(self, answer: Answer, rendered: bytes | None, made: dict[str, str]) -> None:
        frame, result = answer.picture, answer.result
        if rendered:
            made["drawing"] = str(self.folder.save(rendered, Path(str(result.path)).stem, ".jpg"))
        elif isinstance(frame, Frame) and isinstance(result, Prediction):
            drawn = np.asarray(draw_marks(Image.fromarray(frame.pixels), result.marks()))
            if answer.is_first:
                self.video.close()
                name = "stream" if is_stream(result.path) else Path(str(result.path)).stem
                self.target, file = self.video.enter_context(self.folder.new_file(name, ".mp4"))
                self.writer = self.video.enter_context(closing(VideoWriter(file)))
            self.writer.write(frame._replace(pixels=drawn))
            made["drawing"] = str(self.target)
        self.count += "drawing" in made

    def close(self) -> None:
        self.video.close()
        if self.count:
            log.info("the drawings are in %s", self.folder.folder)


class Labels(Output):
    def __init__(self, files: LabelFiles) -> None:
        self.files = files

    def add(self, answer: Answer, rendered: Any, made: dict[str, str]) -> None:
        if isinstance(answer.result, Prediction) and (
            path := self.files.write(answer.picture, answer.result.as_label())
        ):
            made["label_file"] = str(path)

    def close(self) -> None:
        self.files.close()


# Standard error


class Remarks(Output):
    """Names what is unreadable, and the first few pictures that are unlike the training data."""

    def __init__(self) -> None:
        self.unreadable = self.unlike = 0

    def add(self, answer: Answer, rendered: Any, made: dict[str, str]) -> None:
        result = answer.result
        if isinstance(result, UnreadableImage):
            self.unreadable += 1
            say(f"error: {result}")
        elif result.remark:
            self.unlike += 1
            if self.unlike <= REMARKS_SHOWN:
                log.warning("%s is %s", name_of(result), result.remark)

    def close(self) -> None:
        if self.unlike > REMARKS_SHOWN:
            log.warning("in all, %d images are unlike the training data", self.unlike)


class Summaries(Output):
    """Shows how far a video is, and at its end what was in it."""

    def __init__(self, every: int) -> None:
        from darkpy.terminal.progress import Meter

        self.every, self.meter, self.frames = every, Meter(), 0
        self.shares_terminal = self.meter.live and sys.stdout.isatty()

    def add(self, answer: Answer, rendered: Any, made: dict[str, str]) -> None:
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

    def hide(self) -> None:
        """Take the bar away, before a line is printed where it is."""
        if self.shares_terminal:
            self.meter.clear()

    def close(self) -> None:
        if not self.frames:
            return
        self.meter.clear()
        work = f"{counted(self.frames, 'frame')} in {format_seconds(perf_counter() - self.began)}"
        say(
            f"{self.name}{work}" + f", and {self.skipped:,} skipped to keep up" * bool(self.skipped)
        )
        width = max(map(len, self.found), default=0)
        for label, frames in self.found.most_common():
            seen = f"{self.tracker.seen.get(label, 0):,} seen, " if self.tracker else ""
            say(f"  {printable(label):{width}}  {seen}in {counted(frames, 'frame')}")
        self.frames = 0


# Standard output


class Printer(Output):
    def __init__(self, summaries: Summaries | None) -> None:
        self.summaries = summaries

    def add(self, answer: Answer, rendered: Any, made: dict[str, str]) -> None:
        if text := self.text(answer.result, made):
            if self.summaries:
                self.summaries.hide()
            print(text, end="", flush=bool(self.summaries))  # A reader may act on each frame.

    def text(self, result: Prediction | UnreadableImage, made: dict[str, str]) -> str:
        """A line for each thing found. A video's empty frames have none."""
        if isinstance(result, UnreadableImage) or (
            result.frame is not None and result.found() == []
        ):
            return ""
        return "".join(f"{printable(line)}\n" for line in result.lines(name_of(result)))


class CsvPrinter(Printer):
    def __init__(self, summaries: Summaries | None, columns: list[str], has_videos: bool) -> None:
        super().__init__(summaries)
        self.width, self.keys = len(columns), ("frame", "seconds") if has_videos else ()
        print(as_csv([["path", *self.keys, *columns, "error"]]), end="")

    def text(self, result: Prediction | UnreadableImage, made: dict[str, str]) -> str:
        rows, error = ([], result.reason) if isinstance(result, Exception) else (result.rows(), "")
        when = (getattr(result, key, None) for key in self.keys)
        where = [str(result.path), *("" if x is None else str(x) for x in when)]
        return as_csv([*where, *cells, error] for cells in rows or [[""] * self.width])


def as_csv(rows: Iterable[list[str]]) -> str:
    """A spreadsheet would run a cell that starts like a formula; a leading ' keeps it text."""
    text, shown = io.StringIO(), printable if sys.stdout.isatty() else str
    safe = ([shown(f"'{cell}" if FORMULA.match(cell) else cell) for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()


class JsonPrinter(Printer):
    opening = "["

    def text(self, result: Prediction | UnreadableImage, made: dict[str, str]) -> str:
        if isinstance(result, UnreadableImage):
            entry = {"path": result.path, "error": result.reason}
        else:
            entry = result.to_dict() | made
        opening, self.opening = self.opening, ","
        return f"{opening}\n{json.dumps(entry)}"

    def close(self) -> None:
        print("[]" if self.opening == "[" else "\n]")
