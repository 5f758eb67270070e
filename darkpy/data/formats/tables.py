"""Tables with a row for each picture: their rows, headings and pictures."""

import csv
import io
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from darkpy.data.files import IMAGE_SUFFIXES, File, read_text, without_suffix
from darkpy.data.formats.arrays import to_integers, white_of
from darkpy.data.formats.columns import NUMBER, Column, cells_of, read_targets
from darkpy.data.formats.parquet import open_shards
from darkpy.data.listing import Listing, Numbered
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, id_of, name_of, once
from darkpy.data.words import SPLITS, UNLABELLED, is_for_labels, split_named
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Tags

Row = tuple[int, list[str]]  # a line number and the cells

FOLDER = "the pictures' folders"  # stands for a column, where those give the split or the class
LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target", "y")
LEAST_PIXELS = 16
TOP_ROWS = 40  # These are searched for the first picture. Above it are a title and the headings.
PIXEL_STRING = re.compile(rf"\[?\s*([\d.]+[\s,]+){{{LEAST_PIXELS - 1},}}[\d.]+\s*\]?")
AFTER_A_PATH = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) +(?=[^,;\t ])", re.I)


@dataclass(frozen=True, eq=False)
class Table:
    path: str  # from the source's folder
    origin: str  # the same, for messages
    lines: Sequence[int]  # the line number of each row
    picture: Column  # the pictures' names; without cells if the table has their pixels
    columns: list[Column]  # the others
    held: list[File] | np.ndarray | None = None  # the pictures, if they are in the table itself
    # Without headings, a row of pixels has its label first or last. Then those two are `columns`,
    # and `held` has what lies between them.
    has_open_ends: bool = False

    def place(self, row: int) -> str:
        return f"{self.origin}:{self.lines[row]}"

    def column(self, heading: str) -> Column:
        if not (found := [column for column in self.columns if column.heading == heading]):
            raise DarkpyError(f"{self.origin} has no column `{heading}`")
        return found[0]


def read_table(source: Source, plan: Plan, split: str) -> Listing:
    table = open_table(source, *plan.splits[split])
    assert table
    paths, splits = locate(source, table, tuple(plan.columns.get("split", ())), plan.images)
    rows = [row for row, own in enumerate(splits) if _is_in(own, split, table, plan)]
    if not rows:
        raise DarkpyError(f"{table.origin} has no rows for the {split} split")
    headings = plan.columns.get("target", [])
    if headings == [FOLDER]:
        columns = [Column(FOLDER, [name_of(folder_of(path or "")) for path in paths])]
    else:
        columns = list(map(table.column, headings)) or [Column("", splits)]
    chosen = [column.select(rows) for column in columns]
    targets = read_targets(chosen, plan.task, lambda index: table.place(rows[index]))
    if headings and targets.task != "regress":
        targets = targets.renumbered(targets.used_classes(), table.origin, "")
    origin = f"{table.origin} ({split})"
    how = f"{name_of(table.path)}: targets from {', '.join(f'`{h}`' for h in headings[:8])}"
    how += ", ..." * (len(headings) > 8)
    if isinstance(table.held, np.ndarray):
        return Listing(origin, _pixels_of(table, headings)[rows], Numbered(len(rows)), targets, how)
    names = [table.picture.cells[row].replace("\\", "/") for row in rows]
    images = [
        table.held[row] if table.held else source.file(paths[row] or name)
        for row, name in zip(rows, names)
    ]
    if isinstance(targets, Tags):  # A picture has the labels of all the rows that name it.
        first: dict[File, int] = {}
        np.logical_or.at(
            targets.labels, [first.setdefault(x, i) for i, x in enumerate(images)], targets.labels
        )
        return Listing(origin, images, names, targets, how).select(
            np.array([*first.values()]), origin
        )
    return Listing(origin, images, names, targets, how)


def _is_in(own: str, split: str, table: Table, plan: Plan) -> bool:
    """A row whose `own` split is "" belongs to the one that the plan gives its whole table."""
    return own == split or (not own and table.path in plan.splits[split])


@once
def locate(
    source: Source, table: Table, dividing: tuple[str, ...], images: str
) -> tuple[list[str | None], list[str]]:
    """Each row's picture, if it is there; and the split that the `dividing` columns give the row.

    A row that is only a note, such as a total, has neither a picture nor a name like one.
    """
    splits = [""] * len(table.lines)
    if columns := [column for column in table.columns if column.heading in dividing]:
        splits = _splits_in(columns, table)
    paths: list[str | None] = [None] * len(splits)
    if table.held is not None:
        return paths, splits
    for split, rows in grouped(range(len(splits)), splits.__getitem__).items():
        names = [table.picture.cells[row] for row in rows]
        found = source.find(names, table.path, split or source.split_of(table.path), images)
        for row, name, path in zip(rows, names, found):
            paths[row] = path
            if not path and name == without_suffix(name) and any(found):
                splits[row] = "note"
            elif FOLDER in dividing and not split and not source.split_of(table.path):
                splits[row] = source.split_of(folder_of(path or name)) or "train"
    return paths, splits


def _splits_in(columns: list[Column], table: Table) -> list[str]:
    """From one column of names such as `train`, or from columns of yes or no such as `is_val`."""
    flags = {split_named(column.heading): column for column in columns}
    splits = [next((split for split in SPLITS if split not in flags), UNLABELLED)] * len(
        table.lines
    )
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


def plain(heading: str) -> str:
    return "_".join(heading.lower().split())


@once
def open_table(source: Source, path: str, *more_shards: str) -> Table | None:
    """None if the file has neither pixels nor the names of pictures."""
    origin = source.place(path)
    if path.lower().endswith(".parquet"):
        picture, held, columns = open_shards([*map(source.file, (path, *more_shards))])
        return Table(path, origin, range(1, len(held) + 1), picture, columns, held)
    read_rows = next(read for suffix, read in ROW_READERS.items() if path.lower().endswith(suffix))
    rest = (row for row in read_rows(read_text(source.file(path)), origin) if any(row[1]))
    top = list(islice(rest, TOP_ROWS))

    def from_row(start: int, index: int) -> Table:
        headings, data = _divide(top, start, rest)
        rows = list(data)
        columns = _columns(origin, headings, rows)
        table = Table(path, origin, [line for line, _ in rows], columns.pop(index), columns)
        if "" in table.picture.cells:
            raise DarkpyError(
                f"{table.place(table.picture.cells.index(''))}: the row has no picture"
            )
        return table

    for start, (_, cells) in enumerate(top):
        if paths := [c for c in cells if c.lower().endswith(IMAGE_SUFFIXES) and c[:4] != "http"]:
            return from_row(start, cells.index(min(paths, key=is_for_labels)))
        if len(cells) <= LEAST_PIXELS and (strings := list(filter(PIXEL_STRING.fullmatch, cells))):
            table = from_row(start, cells.index(strings[0]))
            texts = (cell.strip("[]").replace(",", " ") for cell in table.picture.cells)
            images = [_pixels(text.split(), table.place(row)) for row, text in enumerate(texts)]
            return _with_pixels(replace(table, picture=Column(table.picture.heading, [])), images)
    wide = next((i for i, (_, cells) in enumerate(top) if _is_a_row_of_pixels(cells)), None)
    # The row above them has headings such as pixel0 or 1x1, if they are pixels for sure.
    above = top[max(0, wide - 1)][1] if wide is not None else []
    has_pixels = sum(any(map(str.isdigit, cell)) for cell in above) >= LEAST_PIXELS
    if not has_pixels and (found := _find_ids(top, source)):
        return from_row(*found)
    return None if wide is None else _of_pixel_columns(path, origin, *_divide(top, wide, rest))


def _is_a_row_of_pixels(cells: list[str]) -> bool:
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    return min(sum(map(bool, cells)), numbers + 1) > LEAST_PIXELS  # The label may be a word.


def _find_ids(top: list[Row], source: Source) -> tuple[int, int] | None:
    """The first row of data, and the column that names the most pictures without a suffix."""
    width, ids = max((len(cells) for _, cells in top), default=0), source.pictures_by_id
    columns = [[id_of("".join(cells[i : i + 1])) for _, cells in top] for i in range(width)]
    # Of two such columns, the one without a heading only counts the rows.
    scores = [(len(ids.keys() & set(cells)), bool(cells[0])) for cells in columns]
    if not scores or max(scores)[0] < max(1, len(set(columns[scores.index(max(scores))])) // 2):
        return None
    best = scores.index(max(scores))
    return next(row for row, cell in enumerate(columns[best]) if cell in ids), best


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
    if sum(map(bool, headings)) < min(2, width - 1):  # It is a title.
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


def _of_pixel_columns(path: str, origin: str, headings: list[str], data: Iterator[Row]) -> Table:
    top = list(islice(data, 2))
    if not headings and any(plain(cell) in LABEL_HEADINGS for cell in top[0][1]):
        headings = top.pop(0)[1]  # Pixels may be headed by bare numbers, as pandas writes them.
    if not top:
        raise DarkpyError(f"{origin} has headings, but no images")
    width = max(i for i, cell in enumerate(headings or top[0][1]) if cell) + 1
    headed = _pixel_columns(headings[:width])
    pixels = headed or list(range(1, width - 1))
    others: dict[int, list[str]] = {i: [] for i in sorted(set(range(width)) - set(pixels))}
    pick, least = operator.itemgetter(*pixels), max(pixels) + 1 if headed else width
    lines, images = [], []
    for line, cells in (row for row in chain(top, data) if row[1] != headings):
        if len(cells) < least or any(cells[width:]):
            raise DarkpyError(f"{origin}:{line}: {len(cells)} cells, and the first row has {width}")
        lines.append(line)
        images.append(_pixels(pick(cells), f"{origin}:{line}"))
        for i, column in others.items():
            column.append("".join(cells[i : i + 1]))
    columns = [_column(headings, i, cells) for i, cells in others.items()]
    table = Table(path, origin, lines, Column("pixels", []), columns, None, not headed)
    return _with_pixels(table, images)


def _pixel_columns(headings: list[str]) -> list[int]:
    """The columns with numbered headings (pixel0, 1x1), in that order, if there are enough."""
    numbers = {i: tuple(map(int, re.findall(r"\d{1,9}", h))) for i, h in enumerate(headings)}
    numbered = [i for i in numbers if numbers[i] and not headings[i].startswith("Unnamed")]
    if len(numbered) >= LEAST_PIXELS:
        return sorted(numbered, key=numbers.__getitem__)
    others = [i for i, heading in enumerate(headings) if plain(heading) not in LABEL_HEADINGS]
    return others if len(others) < len(headings) else []


def _pixels(cells: Iterable[str], place: str) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError as error:
        raise DarkpyError(f"{place}: a pixel is not a number ({error})") from None


def _with_pixels(table: Table, images: list[np.ndarray]) -> Table:
    for row, image in enumerate(images):
        if len(image) != len(images[0]):
            raise DarkpyError(
                f"{table.place(row)}: {len(image):,} pixels, and the first has {len(images[0]):,}"
            )
    return replace(table, held=np.array(images))


def _delimited_rows(text: str, origin: str) -> Iterator[Row]:
    """Cells are divided by whichever mark divides the most rows, or else by spaces."""
    start = text[:100_000]

    def rows_divided(delimiter: str) -> int:
        return sum(len(cells) > 1 for _, cells in islice(_csv_rows(start, origin, delimiter), 50))

    delimiter = max("\t;,|", key=rows_divided)  # On a tie, the later ones stand within cells.
    spaced = sum(bool(AFTER_A_PATH.search(line)) for line in start.split("\n")[:50])
    is_spaced = spaced >= rows_divided(delimiter) and (spaced or origin.lower().endswith(".txt"))
    return _spaced_rows(text) if is_spaced else _csv_rows(text, origin, delimiter)


def _csv_rows(text: str, origin: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # A cell may hold a whole picture.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield reader.line_num, cells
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


# By a file's suffix, the function from its text and its path to its rows.
ROW_READERS: dict[str, Callable[[str, str], Iterable[Row]]] = {
    ".jsonl": _json_rows,
    **dict.fromkeys((".csv", ".tsv", ".txt", ".list"), _delimited_rows),
}
