"""Tables with a row for each picture: opening one, and reading the columns that a plan names."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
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
from darkpy.tasks.targets import Numbers, Tags

Row = tuple[int, list[str]]  # a line number and the cells

FOLDER = "the pictures' folders"  # stands for a column, where those give the split
NOTE = "note"  # stands for the split of a row that names no picture, such as a total
SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".jsonl", ".parquet")
LEAST_PIXELS = 16
TOP_ROWS = 40  # These are searched for the first picture. Above it are a title and the headings.
PIXEL_STRING = re.compile(rf"\[?\s*([\d.]+[\s,]+){{{LEAST_PIXELS - 1},}}[\d.]+\s*\]?")
AFTER_A_PATH = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) +(?=[^,;\t ])", re.I)


@dataclass(frozen=True, eq=False)
class Table:
    files: tuple[str, ...]  # from the source's folder; several if they are parquet's shards
    origin: str  # the first one, for messages
    lines: Sequence[int]  # the line number of each row
    picture: Column  # the pictures' names; without cells if the table has their pixels
    columns: list[Column]  # the others
    held: list[File] | np.ndarray | None = None  # the pictures, if they are in the table itself
    # Without headings, a row of pixels has its label first or last. Then those two are `columns`,
    # and `held` has what lies between them.
    has_open_ends: bool = False

    @property
    def path(self) -> str:
        return self.files[0]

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
    if not (table := open_table(source, *plan.splits[split])):
        raise DarkpyError(f"{source.place(plan.splits[split][0])} names no pictures any more")
    if named := [c for c in table.columns if [c.heading] == plan.columns.get("picture")]:
        table = replace(table, picture=named[0])
    paths, splits = locate(source, table, tuple(plan.columns.get("split", ())), plan.images)
    origin, headings = f"{table.origin} ({split})", plan.columns.get("target", [])
    if not (rows := [row for row, own in enumerate(splits) if own in (split, "")]):
        raise DarkpyError(f"{table.origin} has no rows for the {split} split")
    columns = list(map(table.column, headings)) or [table.folders]
    chosen = [column.select(rows) for column in columns]
    targets = read_targets(chosen, plan.task, lambda index: table.place(rows[index]))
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


@once
def open_table(source: Source, *files: str) -> Table | None:
    """None if the file has neither pixels nor the names of pictures."""
    origin = source.place(files[0])
    if origin.lower().endswith(".parquet"):
        picture, held, columns = open_shards(list(map(source.file, files)))
        return Table(files, origin, range(1, len(held) + 1), picture, columns, held)
    read_rows = _json_rows if origin.lower().endswith(".jsonl") else _delimited_rows
    rest = (row for row in read_rows(read_text(source.file(files[0])), origin) if any(row[1]))
    top = list(islice(rest, TOP_ROWS))

    def from_row(start: int, index: int) -> Table:
        headings, data = _divide(top, start, rest)
        rows = list(data)
        columns = _columns(origin, headings, rows)
        return Table(files, origin, [line for line, _ in rows], columns.pop(index), columns)

    for start, (_, cells) in enumerate(top):
        if paths := [c for c in cells if c.lower().endswith(IMAGE_SUFFIXES) and c[:4] != "http"]:
            return from_row(start, cells.index(min(paths, key=is_for_labels)))
        if strings := list(filter(PIXEL_STRING.fullmatch, cells)):
            table = from_row(start, cells.index(strings[0]))
            texts = (cell.strip("[]").replace(",", " ") for cell in table.picture.cells)
            images = [_pixels(text.split(), table.place(row)) for row, text in enumerate(texts)]
            return _with_pixels(replace(table, picture=Column(table.picture.heading, [])), images)
    for start, (_, cells) in enumerate(top):
        if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= LEAST_PIXELS:
            # pandas heads columns with bare numbers, which count up as no picture's pixels do.
            has_numbers = ",".join(map(str, range(1, LEAST_PIXELS))) in ",".join(cells[:20])
            headings, data = _divide(top, start + (has_numbers and start + 1 < len(top)), rest)
            if _pixel_columns(headings) or not headings:
                return _of_pixel_columns(files, origin, headings, data)
            break
    found = _find_ids(top, source)
    return from_row(*found) if found else None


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
    """The headings, if there are any, and the rows of data. `start` is the first with a picture."""
    width = len(top[start][1])

    def is_data(cells: list[str]) -> bool:
        """A row whose picture is missing has a label that recurs, and one of units has no word."""
        recurs = any(x and x == y for _, below in top[start:] for x, y in zip(cells, below))
        return (recurs and cells not in (c for _, c in top[start:])) or not any(
            cell[:1].isalnum() for cell in cells
        )

    while start > 1 and len(top[start - 2][1]) == width and is_data(top[start - 1][1]):
        start -= 1
    headings = top[start - 1][1] if start else []
    if sum(map(bool, headings)) < min(max(2, width / 2), width - 1):  # It is a title.
        headings = []
    rows = chain(top[start:], rest)
    return headings, (row for row in rows if row[1] != headings)  # Joined tables repeat them.


def _columns(path: str, headings: list[str], rows: list[Row]) -> list[Column]:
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


def _of_pixel_columns(
    files: tuple[str, ...], origin: str, headings: list[str], data: Iterator[Row]
) -> Table:
    """Each row becomes numbers at once, since as text its pixels take far more memory."""
    first = next(data)
    width = max(i for i, cell in enumerate(headings or first[1]) if cell) + 1
    pixels = _pixel_columns(headings) or list(range(1, width - 1))
    others: dict[int, list[str]] = {i: [] for i in sorted(set(range(width)) - set(pixels))}
    lines, images, least = [], [], max(pixels) + 1 if headings else width
    for line, cells in chain([first], data):
        if len(cells) < least or any(cells[width:]):
            raise DarkpyError(f"{origin}:{line}: {len(cells)} cells, and the first row has {width}")
        lines.append(line)
        images.append(_pixels([cells[i] for i in pixels], f"{origin}:{line}"))
        for i, column in others.items():
            column.append("".join(cells[i : i + 1]))
    columns = [_column(headings, i, cells) for i, cells in others.items()]
    table = Table(files, origin, lines, Column("pixels", []), columns, None, not headings)
    return _with_pixels(table, images)


def _pixel_columns(headings: list[str]) -> list[int]:
    """The columns with numbered headings (pixel0, 1x1), in that order, if there are enough."""
    numbers = {i: tuple(map(int, re.findall(r"\d{1,9}", h))) for i, h in enumerate(headings)}
    numbered = [i for i in numbers if numbers[i] and not headings[i].startswith("Unnamed")]
    return sorted(numbered, key=numbers.__getitem__) if len(numbered) >= LEAST_PIXELS else []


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
