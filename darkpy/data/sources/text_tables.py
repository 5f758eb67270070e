"""Tables in text files: finding their headings, and the column of paths, ids or pixels."""

import operator
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from darkpy.data.sources.arrays import to_integers, white_of
from darkpy.data.sources.columns import LABEL_HEADINGS, plain
from darkpy.data.sources.image_files import IMAGE_SUFFIXES, File
from darkpy.data.sources.listing import Numbered
from darkpy.data.sources.locating import Locator, id_of
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.rows import Row, read_rows
from darkpy.data.sources.table import Table
from darkpy.data.sources.targets import NUMBER, Column
from darkpy.data.sources.words import is_for_masks
from darkpy.errors import DarkpyError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
LEAST_PIXELS = 16
TOP_ROWS = 40  # which are searched for the first picture; above it are a title and headings
PIXEL_STRING = re.compile(rf"\[?\s*([\d.]+[\s,]+){{{LEAST_PIXELS - 1},}}[\d.]+\s*\]?")


def open_text_table(file: File, locator: Locator) -> Table | None:
    """None if the file has neither pixels nor the names of pictures beside another column."""
    path, rest = str(file), read_rows(file)
    top = list(islice(rest, TOP_ROWS))
    for start, (_, cells) in enumerate(top):
        paths = [c for c in cells if c.lower().endswith(IMAGE_SUFFIXES) and c[:4] != "http"]
        if paths and len(cells) > 1:
            column = cells.index(min(paths, key=is_for_masks))
            return _with_names(path, *_divide(top, start, rest), column)
    for start, (_, cells) in enumerate(top):
        for column, cell in enumerate(cells):
            if PIXEL_STRING.fullmatch(cell) and len(cells) <= LEAST_PIXELS:
                return _with_pixel_strings(path, *_divide(top, start, rest), column)
    wide = next(
        (i for i, (_, cells) in enumerate(top) if _count_numbers(cells) > LEAST_PIXELS), None
    )
    has_pixels = wide is not None and _is_numbered(top[max(0, wide - 1)][1])
    if not has_pixels and (found := _find_ids(top, locator)):
        return _with_names(path, *_divide(top, found[0], rest), found[1])
    if wide is not None:
        return _with_pixel_columns(path, *_divide(top, wide, rest), locator.options)
    return None


def _count_numbers(cells: list[str]) -> int:
    """How many cells are numbers, and one more for a label that may be a word."""
    return min(sum(map(bool, cells)), sum(bool(NUMBER.fullmatch(cell)) for cell in cells) + 1)


def _is_numbered(cells: list[str]) -> bool:
    """Whether a row has the headings of pixels, such as pixel0 or 1x1, or pixels themselves."""
    return sum(any(map(str.isdigit, cell)) for cell in cells) >= LEAST_PIXELS


def _find_ids(top: list[Row], locator: Locator) -> tuple[int, int] | None:
    """The first row of data, and the column that names the most pictures without a suffix."""
    start = next((i for i, (_, cells) in enumerate(top) if sum(map(bool, cells)) > 1), None)
    if start is None:
        return None
    width = max(len(cells) for _, cells in top)
    columns = [["".join(cells[i : i + 1]) for _, cells in top] for i in range(width)]
    hits = [len(set(map(id_of, cells)) & locator.ids) for cells in columns]
    best = max(range(width), key=lambda i: (hits[i], bool(columns[i][start])))
    if hits[best] < max(1, (len(top) - 1) // 2):
        return None
    return next(i for i, cell in enumerate(columns[best]) if id_of(cell) in locator.ids), best


def _divide(top: list[Row], start: int, rest: Iterator[Row]) -> tuple[list[str], Iterator[Row]]:
    """The headings, if there are any, and the rows of data from `start` on."""
    width = len(top[start][1])

    def is_data(row: int) -> bool:  # one whose picture is missing: its label recurs below
        below = [cells for _, cells in top[row + 1 :]]
        return any(
            cell and cell in c[i : i + 1] for i, cell in enumerate(top[row][1]) for c in below
        )

    while start > 1 and len(top[start - 2][1]) == width and is_data(start - 1):
        start -= 1
    headings = top[start - 1][1] if start else []
    is_units = all(not cell[:1].isalnum() for cell in headings)
    if start > 1 and len(top[start - 2][1]) == width and is_units:  # as `-` and `(kg)` are
        headings = top[start - 2][1]
    if sum(map(bool, headings)) < min(2, width - 1):  # a title
        headings = []
    rows = chain(top[start:], rest)
    return headings, (row for row in rows if row[1] != headings)  # joined tables repeat them


def _columns(path: str, headings: list[str], rows: list[Row]) -> list[Column]:
    if not rows:
        raise DarkpyError(f"{path} has headings, but no images")
    width = max(len(cells) for _, cells in rows)
    if path.lower().endswith(".txt") and len(headings) == width - 1:
        headings = ["", *headings]  # the column of paths has none
    for line, cells in rows:
        if len(headings) > 1 and any(cells[len(headings) :]):
            raise DarkpyError(f"{path}:{line}: the row has more cells than there are headings")
    return [
        _column(headings, i, [cells[i] if i < len(cells) else "" for _, cells in rows])
        for i in range(width)
    ]


def _column(headings: list[str], index: int, cells: list[str]) -> Column:
    heading = "".join(headings[index : index + 1]) or f"column {index + 1}"
    return Column(heading, cells, number=index + 1)


def _with_names(path: str, headings: list[str], data: Iterable[Row], index: int) -> Table:
    rows = list(data)
    columns, lines = _columns(path, headings, rows), [line for line, _ in rows]
    names = columns.pop(index)
    if "" in names.cells:
        raise DarkpyError(f"{path}:{lines[names.cells.index('')]}: the row has no path")
    return Table(path, lines, columns, names.cells, [], f"pictures named by `{names.heading}`")


def _with_pixel_strings(path: str, headings: list[str], data: Iterable[Row], index: int) -> Table:
    rows = list(data)
    columns, lines = _columns(path, headings, rows), [line for line, _ in rows]
    strings = columns.pop(index)
    images = [
        _pixels(cell.strip("[]").replace(",", " ").split(), f"{path}:{line}")
        for line, cell in zip(lines, strings.cells)
    ]
    return _of_pixels(path, lines, columns, images, f"pixels from `{strings.heading}`")


def _with_pixel_columns(
    path: str, headings: list[str], data: Iterator[Row], options: ReadOptions
) -> Table:
    top = list(islice(data, 1000))
    if top and not headings and _are_headings(top[0][1]):
        headings = top.pop(0)[1]
    if not top:
        raise DarkpyError(f"{path} has headings, but no images")
    width = max(i for i, cell in enumerate(headings or top[0][1]) if cell) + 1
    pixels = _pixel_columns(headings[:width]) if headings else []
    if not pixels:
        label = _label_among_pixels(path, top, width, options)
        pixels = [i for i in range(width) if i != label]
    others: dict[int, list[str]] = {i: [] for i in sorted(set(range(width)) - set(pixels))}
    pick, least, lines, images = operator.itemgetter(*pixels), max(pixels) + 1, [], []
    for line, cells in chain(top, data):
        if cells == headings:
            continue
        if len(cells) < least or any(cells[width:]):
            raise DarkpyError(f"{path}:{line}: {len(cells)} cells, and the first row has {width}")
        lines.append(line)
        images.append(_pixels(pick(cells), f"{path}:{line}"))
        for i, column in others.items():
            column.append("".join(cells[i : i + 1]))
    columns = [_column(headings, i, cells) for i, cells in others.items()]
    return _of_pixels(path, lines, columns, images, f"pixels from {len(pixels):,} columns")


def _are_headings(cells: list[str]) -> bool:
    """Pixels may be headed by bare numbers, as pandas writes them."""
    return any(plain(cell) in LABEL_HEADINGS for cell in cells)


def _pixel_columns(headings: list[str]) -> list[int]:
    """The columns with numbered headings (pixel0, 1x1), in that order, if there are enough."""
    numbers = {i: tuple(map(int, re.findall(r"\d{1,9}", h))) for i, h in enumerate(headings)}
    numbered = [i for i in numbers if numbers[i] and not headings[i].startswith("Unnamed")]
    if len(numbered) >= LEAST_PIXELS:
        return sorted(numbered, key=numbers.__getitem__)
    others = [i for i, heading in enumerate(headings) if plain(heading) not in LABEL_HEADINGS]
    return others if len(others) < len(headings) else []


def _label_among_pixels(path: str, top: list[Row], width: int, options: ReadOptions) -> int:
    """Without headings, the label comes first, unless the last column looks more like one."""
    if options.label.isdecimal():
        return int(options.label) - 1
    first, last = (Column("", ["".join(c[i : i + 1]) for _, c in top]) for i in (0, width - 1))
    if first.is_numeric and not last.numbers:
        return width - 1
    counts_up = last.is_numeric and max(last.numbers.values()) <= len(last.values) > 1
    if counts_up and first.is_numeric and not 1 < len(first.values) <= len(last.values):
        options.refuse_doubt(
            f"{path}: cannot tell whether the label is the first column or the last",
            {
                "--set label=1": f"the first, with {', '.join(first.values[:5])}",
                f"--set label={width}": f"the last, with {', '.join(last.values[:5])}",
            },
        )
    return 0


def _pixels(cells: Iterable[str], place: str) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError as error:
        raise DarkpyError(f"{place}: a pixel is not a number ({error})") from None


def _of_pixels(
    path: str, lines: list[int], columns: list[Column], images: list[np.ndarray], how: str
) -> Table:
    for line, image in zip(lines, images):
        if len(image) != len(images[0]):
            raise DarkpyError(
                f"{path}:{line}: {len(image):,} pixels, and the first row has {len(images[0]):,}"
            )
    flat = np.array(images)
    pixels = to_integers(flat, white_of(flat, os.path.basename(path)))
    return Table(path, lines, columns, Numbered(len(lines)), pixels, how)
