"""Tables with a row for each picture, read by the layout and the columns that a plan has."""

import csv
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from darkpy.data.files import IMAGE_SUFFIXES, File, open_file, read_text, without_suffix
from darkpy.data.formats.arrays import to_integers, white_of
from darkpy.data.formats.columns import NUMBER, Column, cells_of, read_targets
from darkpy.data.formats.parquet import open_shards
from darkpy.data.listing import Listing, Numbered
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, name_of, once
from darkpy.data.words import SPLITS, UNLABELLED, split_named
from darkpy.errors import DarkpyError
from darkpy.tasks import targets_of
from darkpy.tasks.targets import Numbers, Tags

Row = tuple[int, list[str]]  # a line number and the cells

FOLDER = "the pictures' folders"  # stands for a column, where those give the split
NOTE = "note"  # stands for the split of a row that names no picture, such as a total
LEAST_PIXELS = 16
AFTER_A_PATH = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) +(?=[^,;\t ])", re.I)


class Layout(NamedTuple):
    """Where things are in a table of text. Parquet files say that themselves."""

    delimiter: str = ""  # " " for any white space, and "" for JSON Lines
    first_row: int = 0  # of the data, counted from 0 without blank rows
    has_headings: bool = False  # whether they are in the row above the data
    picture: int | None = None  # the column of the pictures, or None if each pixel has its own
    has_pixels: bool = False  # whether the table has the pictures' pixels, and not their names
    checksum: int = 0  # of the file's start. If that changes, the layout may have changed too.


@dataclass(frozen=True, eq=False)
class Table:
    files: tuple[str, ...]  # from the source's folder; several if they are parquet's shards
    origin: str  # the first one, for messages
    layout: Layout
    lines: Sequence[int]  # the line number of each row
    picture: Column  # the pictures' names; without cells if the table has their pixels
    columns: list[Column]  # the others
    held: list[File] | np.ndarray | None = None  # the pictures, if they are in the table itself

    @property
    def path(self) -> str:
        return self.files[0]

    @property
    def has_open_ends(self) -> bool:
        """Without headings, a row of pixels has its label first or last.

        Then those two are `columns`, and `held` has what lies between them.
        """
        return (
            self.layout.has_pixels and self.layout.picture is None and not self.layout.has_headings
        )

    @property
    def folders(self) -> Column:
        """It stands in for the targets where the plan names no column."""
        names = [name_of(folder_of(cell.replace("\\", "/"))) for cell in self.picture.cells]
        return Column(FOLDER, names or [""] * len(self.lines))

    def place(self, row: int) -> str:
        return f"{self.origin}:{self.lines[row]}"

    def column(self, heading: str) -> Column:
        if not (found := [column for column in self.columns if column.heading == heading]):
            raise DarkpyError(f"{self.origin} has no column `{heading}`")
        return found[0]


def read_table(source: Source, plan: Plan, split: str) -> Listing:
    table = table_of(source, plan, *plan.splits[split])
    paths, splits = locate(source, table, tuple(plan.columns.get("split", ())), plan.images)
    origin, headings = f"{table.origin} ({split})", plan.columns.get("target", [])
    if not (rows := [row for row, own in enumerate(splits) if own in (split, "")]):
        raise DarkpyError(f"{table.origin} has no rows for the {split} split")
    columns = list(map(table.column, headings)) or [table.folders]
    chosen = [column.select(rows) for column in columns]
    targets = read_targets(chosen, targets_of(plan.task), lambda index: table.place(rows[index]))
    if not isinstance(targets, Numbers):
        targets = targets.renumbered(targets.used_classes(), table.origin, "")
    how = f"{name_of(table.path)}: targets from {', '.join(f'`{h}`' for h in headings[:8])}"
    how += ", ..." * (len(headings) > 8)
    if isinstance(table.held, np.ndarray):
        return Listing(origin, _pixels_of(table, headings)[rows], Numbered(len(rows)), targets, how)
    names = [table.picture.cells[row].replace("\\", "/") for row in rows]
    images = [
        table.held[row] if table.held else source.file(paths[row] or name)
        for row, name in zip(rows, names)
    ]
    listing = Listing(origin, images, names, targets, how)
    if not isinstance(targets, Tags):
        return listing
    first: dict[File, int] = {}  # A picture has the tags of all the rows that name it.
    owners = [first.setdefault(image, row) for row, image in enumerate(images)]
    np.logical_or.at(targets.labels, owners, targets.labels)
    return listing.select(np.unique(owners), origin)


@once
def locate(
    source: Source, table: Table, dividing: tuple[str, ...], images: str
) -> tuple[list[str | None], list[str]]:
    """Each row's picture, if it is there; and its split by the `dividing` columns, or ""."""
    splits = [""] * len(table.lines)
    if columns := [column for column in table.columns if column.heading in dividing]:
        splits = _splits_in(columns, table)
    paths: list[str | None] = [None] * len(splits)
    if table.held is not None:
        return paths, splits
    for split, rows in grouped(range(len(splits)), splits.__getitem__).items():
        names = [table.picture.cells[row] for row in rows]
        found = source.find(names, table.path, split or source.split_of(table.path), images)
        has_any = any(found)
        for row, name, path in zip(rows, names, found):
            paths[row] = path
            if not path and name == without_suffix(name) and (has_any or not name):
                splits[row] = NOTE
            elif FOLDER in dividing and not split and not source.split_of(table.path):
                splits[row] = source.split_of(folder_of(path or name)) or "train"
    return paths, splits


def _splits_in(columns: list[Column], table: Table) -> list[str]:
    """From one column of names such as `train`, or from columns of yes or no such as `is_val`."""
    flags = {split_named(column.heading): column for column in columns}
    unmarked = next((split for split in SPLITS if split not in flags), UNLABELLED)
    splits = [unmarked] * len(table.lines)
    for split, column in flags.items():
        meanings: dict[str, str | None] = {value: split_named(value) for value in column.values}
        if {"PublicTest", "PrivateTest"} <= set(meanings):  # a contest's open and final scores
            meanings["PublicTest"] = "validation"
        for row, cell in enumerate(column.cells):
            if not (cell in ("", *column.truth) if split else meanings.get(cell)):
                wanted = "1 or 0" if split else "train, val or test"
                raise DarkpyError(
                    f"{table.place(row)}: the split `{cell}` is not {wanted}\n"
                    f"help: if `{column.heading}` does not divide the rows, give it another heading"
                )
            if not split or column.truth.get(cell):
                splits[row] = split or meanings[cell] or ""
    return splits


def _pixels_of(table: Table, targets: list[str]) -> np.ndarray:
    pixels = np.asarray(table.held)
    if table.has_open_ends:
        first, last = table.columns
        end = first if last.heading in targets else last
        cells = [_pixels([cell], table.place(row)) for row, cell in enumerate(end.cells)]
        pixels = np.hstack([cells, pixels] if end is first else [pixels, cells])
    return to_integers(pixels, white_of(pixels, name_of(table.path)))


def table_of(source: Source, plan: Plan, *files: str) -> Table:
    return open_table(source, files, Layout(**plan.tables[files[0]]))


@once
def open_table(source: Source, files: tuple[str, ...], layout: Layout) -> Table:
    origin = source.place(files[0])
    if origin.lower().endswith(".parquet"):
        picture, held, columns = open_shards(list(map(source.file, files)))
        return Table(files, origin, layout, range(1, len(held) + 1), picture, columns, held)
    rows = rows_of(read_text(source.file(files[0])), origin, layout.delimiter)
    above = list(islice(rows, layout.first_row))
    headings = above[-1][1] if layout.has_headings else []
    data = (row for row in rows if row[1] != headings)  # Joined tables repeat their headings.
    if not (first := next(data, None)):
        raise DarkpyError(f"{origin} has no rows of pictures")
    if layout.picture is None:
        lines, columns, images = _with_pixel_columns(origin, headings, first, data)
        picture = Column("pixels", [])
    else:
        lines, columns = _columns(origin, headings, [first, *data])
        picture = columns.pop(layout.picture)
        if not layout.has_pixels:
            return Table(files, origin, layout, lines, picture, columns)
        texts = (cell.strip("[]").replace(",", " ") for cell in picture.cells)
        images = [_pixels(text.split(), f"{origin}:{line}") for line, text in zip(lines, texts)]
    for line, image in zip(lines, images):
        if len(image) != len(images[0]):
            sizes = f"{len(image):,} pixels, and the first has {len(images[0]):,}"
            raise DarkpyError(f"{origin}:{line}: {sizes}")
    picture = Column(picture.heading, [])
    return Table(files, origin, layout, lines, picture, columns, np.array(images))


def checksum_of_start(source: Source, path: str) -> int:
    with open_file(source.file(path)) as file:
        return zlib.crc32(file.read(4096))


def _columns(path: str, headings: list[str], rows: list[Row]) -> tuple[list[int], list[Column]]:
    """With the line of each row."""
    width = max(len(cells) for _, cells in rows)
    if path.lower().endswith(".txt") and len(headings) == width - 1:
        headings = ["", *headings]  # the column of paths has none
    for line, cells in rows:
        if len(headings) > 1 and any(cells[len(headings) :]):
            raise DarkpyError(f"{path}:{line}: the row has more cells than there are headings")
    columns = ([cells[i] if i < len(cells) else "" for _, cells in rows] for i in range(width))
    return [line for line, _ in rows], [_column(headings, *each) for each in enumerate(columns)]


def _column(headings: list[str], index: int, cells: list[str]) -> Column:
    heading = "".join(headings[index : index + 1]) or f"column {index + 1}"
    return Column(heading, cells, number=index + 1)


def _with_pixel_columns(
    origin: str, headings: list[str], first: Row, data: Iterator[Row]
) -> tuple[list[int], list[Column], list[np.ndarray]]:
    """Each row becomes numbers at once, since as text its pixels take far more memory."""
    width = max(i for i, cell in enumerate(headings or first[1]) if cell) + 1
    pixels = pixel_columns(headings) or list(range(1, width - 1))
    others: dict[int, list[str]] = {i: [] for i in sorted(set(range(width)) - set(pixels))}
    lines, images, least = [], [], max(pixels) + 1 if headings else width
    for line, cells in chain([first], data):
        if len(cells) < least or any(cells[width:]):
            raise DarkpyError(f"{origin}:{line}: {len(cells)} cells, and the first row has {width}")
        lines.append(line)
        images.append(_pixels([cells[i] for i in pixels], f"{origin}:{line}"))
        for i, column in others.items():
            column.append("".join(cells[i : i + 1]))
    return lines, [_column(headings, i, cells) for i, cells in others.items()], images


def pixel_columns(headings: list[str]) -> list[int]:
    """The columns with numbered headings (pixel0, 1x1), in that order, if there are enough."""
    numbers = {i: tuple(map(int, re.findall(r"\d{1,9}", h))) for i, h in enumerate(headings)}
    numbered = [i for i in numbers if numbers[i] and not headings[i].startswith("Unnamed")]
    return sorted(numbered, key=numbers.__getitem__) if len(numbered) >= LEAST_PIXELS else []


def _pixels(cells: Iterable[str], place: str) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError as error:
        raise DarkpyError(f"{place}: a pixel is not a number ({error})") from None


def rows_of(text: str, origin: str, delimiter: str) -> Iterator[Row]:
    """Those that are not blank."""
    if delimiter == " ":
        rows = _spaced_rows(text)
    else:
        rows = _csv_rows(text, origin, delimiter) if delimiter else _json_rows(text, origin)
    return (row for row in rows if any(row[1]))


def _csv_rows(text: str, origin: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # A cell may hold a whole picture.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, list(map(str.strip, row))
    except csv.Error as error:
        raise DarkpyError(f"{origin}:{reader.line_num}: {error}") from None


def _spaced_rows(text: str) -> Iterator[Row]:
    """A path may hold spaces, and so may a label. From a number on, each word is a cell."""
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if gap := AFTER_A_PATH.search(line):
            path, rest = line[: gap.end(1)], line[gap.end() :]
            yield number, [path, *(rest.split() if NUMBER.fullmatch(rest.split()[0]) else [rest])]
        else:
            yield number, [line] if line.lower().endswith(IMAGE_SUFFIXES) else line.split()


def _json_rows(text: str, origin: str) -> Iterator[Row]:
    """The objects' keys make a first row of headings."""
    objects = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                objects[number] = {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                raise DarkpyError(f"{origin}:{number}: the line is not a JSON object") from None
    keys = list(dict.fromkeys(key for values in objects.values() for key in values))
    yield 0, keys
    for number, values in objects.items():
        yield number, [cell.strip() for cell in cells_of(map(values.get, keys))]
