"""CSV files: of paths and labels, or of labels and pixels."""

import csv
import io
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from darkpy.data.arrays import read_arrays
from darkpy.data.folders import IMAGE_SUFFIXES
from darkpy.data.listing import SPLIT_NAMES, Listing, Listings, make_listing, resolve
from darkpy.errors import DarkpyError
from darkpy.files import read_text

LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target", "y")
SPLIT_HEADINGS = ("split", "set", "subset")
INDEX_HEADINGS = ("", "id", "index", "unnamed:_0")
LEAST_PIXELS = 16  # a table with this many columns and no paths holds pixels

Row = tuple[int, list[str]]  # a line number and the cells


def read_table(path: Path) -> Listings:
    rows = _rows(path)
    top = list(islice(rows, 20))
    for start, (_, cells) in enumerate(top):  # above the first image are a title and headings
        column = next((i for i, cell in enumerate(cells) if _is_path(cell, path)), None)
        if column is not None and len(cells) > 1:
            headings = _headings(top[start - 1][1]) if start else []
            return _read_paths(path, top[start:] + list(rows), headings, column)
    for start, (_, cells) in enumerate(top):
        if sum(map(bool, cells)) > LEAST_PIXELS:
            return {"train": partial(_read_pixels, path, cells, chain(top[start:], rows))}
    raise DarkpyError(
        f"{path} has neither image paths nor pixels\n"
        "help: each row needs a path and a label (cat/1.jpg,cat), or a label and pixels (7,0,0,...)"
    )


def _rows(path: Path) -> Iterator[Row]:
    """The rows that are not empty, cut at whichever delimiter gives the most cells."""
    text = read_text(path)

    def cut(text: str, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := list(map(str.strip, row))):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise DarkpyError(f"{path}:{reader.line_num}: {error}") from None

    def rows_divided(delimiter: str) -> int:
        return sum(len(cells) > 1 for _, cells in islice(cut(text[:100_000], delimiter), 50))

    # On a tie the comma loses, since names and decimals hold commas too.
    return cut(text, max("\t;,", key=rows_divided))


def _headings(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _column(headings: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((headings.index(name) for name in wanted if name in headings), None)


def _is_path(cell: str, table: Path) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or os.path.isfile(table.parent / cell)


def _read_paths(path: Path, rows: list[Row], headings: list[str], path_column: int) -> Listings:
    split_column = _column(headings, SPLIT_HEADINGS)
    label_column = _column(headings, LABEL_HEADINGS)
    if label_column is None:
        used = {i for _, cells in rows for i, cell in enumerate(cells) if cell}
        indices = {i for i, heading in enumerate(headings) if heading in INDEX_HEADINGS}
        others = used - {path_column, split_column}
        others = others - indices or others
        if len(others) != 1:
            raise DarkpyError(
                f"{path}: cannot tell which column holds the labels\n"
                "help: add a first row of headings, and call that column `label`"
            )
        label_column = others.pop()

    splits: dict[str, list[tuple[str, str]]] = {}
    for line, cells in rows:
        cell = dict(enumerate(cells))
        if _headings(cells) == headings:  # two tables were joined
            continue
        if len(headings) > 1 and any(cells[len(headings) :]):
            raise DarkpyError(
                f"{path}:{line}: the row has more cells than there are headings\n"
                'help: put "quotes" round a name that holds the delimiter'
            )
        if not cell.get(path_column) or not cell.get(label_column):
            raise DarkpyError(f"{path}:{line}: the row needs both a path and a label")
        split = "train" if split_column is None else cell.get(split_column, "").lower()
        if split not in SPLIT_NAMES:
            raise DarkpyError(f"{path}:{line}: the split `{split}` is not train, val or test")
        splits.setdefault(SPLIT_NAMES[split], []).append((cells[path_column], cells[label_column]))
    _check_spelling(path, {label for pairs in splits.values() for _, label in pairs})
    return {split: partial(_list_paths, path, split, pairs) for split, pairs in splits.items()}


def _check_spelling(path: Path, labels: set[str]) -> None:
    """`Cat` beside `cat` is a slip of the hand; `A` beside `a` is two letters."""
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if len(label) > 2 and (other := seen.setdefault(label.casefold(), label)) != label:
            raise DarkpyError(
                f"{path} has both `{other}` and `{label}` as labels\n"
                "help: spell them alike if they are one class, or less alike if they are two"
            )


def _list_paths(path: Path, split: str, pairs: list[tuple[str, str]]) -> Listing:
    folders = [path.parent, path.with_suffix(""), path.with_name("images"), Path.cwd()]
    images = [resolve(written, folders) for written, _ in pairs]
    names = [written.replace("\\", "/") for written, _ in pairs]
    return make_listing(f"{path} ({split})", images, [label for _, label in pairs], names)


def _read_pixels(path: Path, first: list[str], rows: Iterator[Row]) -> Listing:
    """The label is in the column headed `label`, or else in the first."""
    headings = _headings(first)
    label_column = _column(headings, LABEL_HEADINGS)
    width = max(i for i, cell in enumerate(first) if cell) + 1
    skipped = [label_column or 0]
    if label_column is not None or np.isnan(_number(first[width - 1])):
        next(rows)  # they are headings
        if label_column is None and headings[0].startswith("pixel"):
            raise DarkpyError(f"{path} has no labels\nhelp: it needs a column headed `label`")
        if label_column and headings[0] in INDEX_HEADINGS:
            skipped.append(0)
    labels, images = [], []
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise DarkpyError(f"{path}:{line}: {len(cells)} cells, and the first row has {width}")
        del cells[width:]
        if not (label := [cells.pop(column) for column in skipped][0]):
            raise DarkpyError(f"{path}:{line}: the row has no label")
        try:
            images.append(np.array(cells, np.float32))
        except ValueError as error:
            raise DarkpyError(f"{path}:{line}: a pixel is not a number ({error})") from None
        number = _number(label)  # numpy.savetxt writes 7 as 7.000e+00
        labels.append(str(int(number)) if number.is_integer() else label)
    if label_column is None and len(labels) > 1 and len(set(labels)) == 1 and labels[0] == "0":
        raise DarkpyError(f"{path}: the first column is all 0\nhelp: head the labels with `label`")
    return read_arrays(images, labels, str(path))


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return float("nan")
