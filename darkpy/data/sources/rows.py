"""From the text of a table to its rows of cells: CSV, JSON Lines, or `path label` lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice

from darkpy.data.sources.image_files import IMAGE_SUFFIXES, File
from darkpy.data.sources.targets import cells_of
from darkpy.data.sources.tree import read_text
from darkpy.errors import DarkpyError

Row = tuple[int, list[str]]  # a line number and the cells

AFTER_A_PATH = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) +(?=[^,;\t ])", re.I)


def read_rows(file: File) -> Iterator[Row]:
    """The rows that are not empty."""
    text = read_text(file)
    if str(file).lower().endswith(".jsonl"):
        return _json_rows(file, text)
    start = text[:100_000]

    def rows_divided(delimiter: str) -> int:
        return sum(len(cells) > 1 for _, cells in islice(_csv_rows(file, start, delimiter), 50))

    delimiter = max("\t;,|", key=rows_divided)  # on a tie, the later ones stand within cells
    spaced = sum(bool(AFTER_A_PATH.search(line)) for line in start.split("\n")[:50])
    if str(file).lower().endswith(".txt") and spaced >= rows_divided(delimiter):
        return _spaced_rows(text)
    return _csv_rows(file, text, delimiter)


def _csv_rows(file: File, text: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # a cell may hold a whole picture
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DarkpyError(f"{file}:{reader.line_num}: {error}") from None


def _spaced_rows(text: str) -> Iterator[Row]:
    """A path may hold spaces, and so may a label. Numbers are a cell each."""
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if gap := AFTER_A_PATH.search(line):
            path, rest = line[: gap.end(1)], line[gap.end() :]
            are_numbers = re.fullmatch(r"[-+.\de\s]+", rest)
            yield number, [path, *(rest.split() if are_numbers else [rest])]
        elif line:
            yield number, line.split()


def _json_rows(file: File, text: str) -> Iterator[Row]:
    """The objects' keys make a first row of headings."""
    objects = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                objects[number] = {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                raise DarkpyError(f"{file}:{number}: the line is not a JSON object") from None
    keys = list(dict.fromkeys(key for values in objects.values() for key in values))
    yield 0, keys
    for number, values in objects.items():
        yield number, [cell.strip() for cell in cells_of(map(values.get, keys))]
