"""CSV files: of paths and labels, or of labels and pixels."""

import csv
import io
import math
import operator
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from darkpy.data.sources.arrays import read_array_splits
from darkpy.data.sources.folders import IMAGE_SUFFIXES
from darkpy.data.sources.listing import Listing, Listings, make_listing, resolve
from darkpy.data.sources.words import PLAIN_SPLIT_NAMES as SPLIT_NAMES
from darkpy.errors import DarkpyError
from darkpy.files import read_text

LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target", "y")
SPLIT_HEADINGS = ("split", "set", "subset")
INDEX_HEADINGS = ("", "id", "index", "unnamed:_0")
LEAST_PIXELS = 16  # a table with this many columns and no paths holds pixels
NO_LABEL = re.compile(r"|NaN|nan|inf|n/a|N/A|NULL|#[A-Z/0]+[!?]|#N/A")  # as programs write a gap

T = TypeVar("T")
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
            return _read_pixels(path, cells, chain(top[start:], rows))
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
    label_column = _column(headings, LABEL_HEADINGS)
    if label_column is None:
        used = {i for _, cells in rows for i, cell in enumerate(cells) if cell}
        indices = {i for i, heading in enumerate(headings) if heading in INDEX_HEADINGS}
        others = used - {path_column, _column(headings, SPLIT_HEADINGS)}
        others = others - indices or others
        if len(others) != 1:
            raise DarkpyError(
                f"{path}: cannot tell which column holds the labels\n"
                "help: add a first row of headings, and call that column `label`"
            )
        label_column = others.pop()

    def read_image(cells: list[str]) -> str:
        if len(headings) > 1 and any(cells[len(headings) :]):
            raise ValueError("the row has more cells than there are headings")
        if not any(cells[path_column : path_column + 1]):
            raise ValueError("the row has no path")
        return cells[path_column]

    splits = _collect(path, rows, headings, label_column, read_image)
    return {name: partial(_list_paths, path, name, *split) for name, split in splits.items()}


def _list_paths(path: Path, split: str, written: list[str], labels: list[str]) -> Listing:
    folders = [path.parent, path.with_suffix(""), path.with_name("images"), Path.cwd()]
    images = [resolve(text, folders) for text in written]
    names = [text.replace("\\", "/") for text in written]
    return make_listing(f"{path} ({split})", images, labels, names)


def _read_pixels(path: Path, first: list[str], rows: Iterator[Row]) -> Listings:
    """The label is in the column headed `label`, or else in the first."""
    width = max(i for i, cell in enumerate(first) if cell) + 1
    headings = _headings(first)
    label_column = _column(headings, LABEL_HEADINGS)
    if label_column is None and not math.isnan(_number(first[width - 1])):
        headings = []  # the first row is an image already
    elif label_column is None and any(map(str.isdigit, headings[0])):
        raise DarkpyError(f"{path} has no labels\nhelp: it needs a column headed `label`")
    columns = _pixel_columns(headings, [i for i in range(width) if i != (label_column or 0)])
    pick = operator.itemgetter(*columns)

    def read_image(cells: list[str]) -> np.ndarray:
        if len(cells) <= max(columns) or any(cells[width:]):
            raise ValueError(f"{len(cells)} cells, and the first row has {width}")
        try:
            return np.array(pick(cells), np.float32)
        except ValueError as error:
            raise ValueError(f"a pixel is not a number ({error})") from None

    splits = _collect(path, rows, headings, label_column or 0, read_image)
    arrays = {}
    for name, (images, labels) in splits.items():
        numbers = np.array(list(map(_number, labels)))  # numpy.savetxt writes 7 as 7.000e+00
        arrays[name] = np.array(images), labels if np.isnan(numbers).any() else numbers
    return read_array_splits(arrays, str(path))


def _pixel_columns(headings: list[str], columns: list[int]) -> list[int]:
    """Where headings are numbered (pixel0, 1x1), the numbered columns in that order."""
    numbers = {i: tuple(map(int, re.findall(r"\d{1,9}", h))) for i, h in enumerate(headings)}
    numbered = [i for i in columns if numbers.get(i)]
    return sorted(numbered, key=numbers.__getitem__) if len(numbered) >= LEAST_PIXELS else columns


def _collect(
    path: Path,
    rows: Iterable[Row],
    headings: list[str],
    label_column: int,
    read_image: Callable[[list[str]], T],
) -> dict[str, tuple[list[T], list[str]]]:
    """Each split's images and labels."""
    split_column = _column(headings, SPLIT_HEADINGS)
    splits: dict[str, tuple[list[T], list[str]]] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        if headings and _headings(cells[:3]) == headings[:3]:  # also where tables were joined
            continue
        try:
            image = read_image(cells)
            label = _checked_label("".join(cells[label_column : label_column + 1]), spellings)
            split = "train" if split_column is None else "".join(cells[split_column:][:1])
            if split.lower() not in SPLIT_NAMES:
                raise ValueError(f"the split `{split}` is not train, val or test")
        except ValueError as error:
            raise DarkpyError(f"{path}:{line}: {error}") from None
        images, labels = splits.setdefault(SPLIT_NAMES[split.lower()], ([], []))
        images.append(image)
        labels.append(label)
    if not splits:
        raise DarkpyError(f"{path} has headings, but no images")
    return splits


def _checked_label(label: str, spellings: dict[str, str]) -> str:
    """Refuse a missing label, and `Cat` beside `cat` as a typing error. `A` beside `a` is fine."""
    if NO_LABEL.fullmatch(label):
        raise ValueError(f"the row has no label{label and ', only ' + label}")
    plain = unicodedata.normalize("NFKC", label).rstrip(".\0")
    other = spellings.setdefault(plain.casefold() if len(plain) > 2 else plain, label)
    if unicodedata.normalize("NFC", other) != unicodedata.normalize("NFC", label):
        raise ValueError(
            f"there are both `{other}` and `{label}` as labels\n"
            "help: spell them alike if they are one class, or less alike if they are two"
        )
    return other


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return float("nan")
