"""The three forms of `darkpy predict`'s output. Each prints an entry as soon as it has it."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from typing import Any

from darkpy.terminal.messages import printable

Entries = Iterable[dict[str, Any]]  # path, and either error or label, probability and top

FORMULA = re.compile(r"[\t\r\n]|\s*[=@]|\s*[+-](?![\d.]*$)")  # but -1 is only a number


def runners_up(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """The guesses other than the answer, which under a threshold need not be the first."""
    answer = {"label": entry["label"], "probability": entry["probability"]}
    return [guess for guess in entry["top"] if guess != answer][: len(entry["top"]) - 1]


def print_table(entries: Entries, labels: list[str]) -> None:
    width = min(max(map(len, labels)), 24)
    for entry in entries:
        if "error" not in entry:
            rest = ", ".join(f"{g['label']} {g['probability']:.1%}" for g in runners_up(entry))
            line = f"{entry['label']:{width}}  {entry['probability']:6.1%}  {entry['path']}"
            print(printable(f"{line}  (then {rest})" if rest else line))


def print_csv(entries: Entries, top: int) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    more = [f"{name}_{k}" for k in range(2, top + 1) for name in ("label", "probability")]
    table.writerow(["path", "label", "probability", *more, "error"])
    for entry in entries:
        if "error" in entry:
            cells = [*[""] * 2 * top, entry["error"]]
        else:
            guesses = [entry, *runners_up(entry)]
            cells = [x for g in guesses for x in (g["label"], f"{g['probability']:.6f}")] + [""]
        table.writerow(map(as_text, [entry["path"], *cells]))


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; a leading ' keeps it text."""
    cell = f"'{cell}" if FORMULA.match(cell) else cell
    return printable(cell) if sys.stdout.isatty() else cell


def print_json(entries: Entries) -> None:
    opening = "["
    for entry in entries:
        print(opening, json.dumps(entry), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")
