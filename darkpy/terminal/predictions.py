"""The three forms of `darkpy predict`'s output. Each prints an entry as soon as it has it."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from darkpy.terminal.messages import printable

if TYPE_CHECKING:
    from darkpy.tasks.task import Prediction, Task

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


def print_table(entries: Iterable[Entry], task: Task) -> None:
    for entry in entries:
        for line in task.lines(entry.prediction, entry.name) if entry.prediction else ():
            print(printable(line))


def print_csv(entries: Iterable[Entry], task: Task, top: int, has_videos: bool) -> None:
    table, columns = csv.writer(sys.stdout, lineterminator="\n"), task.csv_columns(top)
    keys = FRAME_KEYS if has_videos else ()
    table.writerow(map(as_text, ["path", *keys, *columns, "error"]))
    for path, prediction, more in entries:
        when = [str(more.get(key, "")) for key in keys]
        for cells in (prediction and task.csv_rows(prediction)) or [[""] * len(columns)]:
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
