"""Columns of labels, and the targets that they give: a class, several labels, or numbers."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from darkpy.data.listing import class_targets
from darkpy.data.names import check_class_names, sorted_classes, spelt_alike
from darkpy.data.words import words_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Classes, NoTargets, Numbers, Tags, Targets

GAP = re.compile(r"|NaN|nan|inf|n/a|N/A|NULL|<NA>|#[A-Z/0]+[!?]|#N/A")  # as programs write one
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
TRUTHS = (  # the ways to say yes or no, of which a column keeps to one
    {"1": True, "true": True, "yes": True, "0": False, "-1": False, "false": False, "no": False},
    {"y": True, "n": False},
    {"x": True},
)
LIST_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""")
MAX_FLAGS = 2 << 30  # images times classes, where an image may have several labels

PlaceOfRow = Callable[[int], str]  # from a row to where it is written, such as labels.csv:12


@dataclass(frozen=True, eq=False)
class Column:
    heading: str  # `column 3` where the table has none
    cells: list[str]
    classes: list[str] | None = None  # where the data lists them, in its own order
    number: int = 0  # its place in the table, counted from 1

    @cached_property
    def words(self) -> set[str]:
        return set(words_of(self.heading))

    @cached_property
    def values(self) -> list[str]:
        """The distinct cells, without gaps."""
        return [cell for cell in dict.fromkeys(self.cells) if not GAP.fullmatch(cell)]

    @cached_property
    def numbers(self) -> dict[str, float]:
        """The values that are numbers, with a decimal point or a decimal comma."""
        found = {v: float(v.replace(",", ".")) for v in self.values if NUMBER.fullmatch(v)}
        return {value: number for value, number in found.items() if math.isfinite(number)}

    @property
    def is_numeric(self) -> bool:
        return not self.classes and len(self.numbers) == len(self.values) > 0

    @property
    def has_fractions(self) -> bool:
        return not all(number.is_integer() for number in self.numbers.values())

    @cached_property
    def truth(self) -> dict[str, bool]:
        """What each value means, if all say yes or no. Otherwise it is empty."""
        plain = {v: f"{self.numbers[v]:g}" if v in self.numbers else v.lower() for v in self.values}
        meanings = next((one for one in TRUTHS if set(plain.values()) <= set(one)), None)
        return {value: meanings[plain[value]] for value in plain} if meanings else {}

    @cached_property
    def lists(self) -> dict[str, list[str]]:
        """The items of each value, if all values are lists in brackets. Otherwise it is empty."""
        if not all(value[0] + value[-1] in ("[]", "{}") for value in self.values):
            return {}
        return {v: ["".join(x).strip() for x in LIST_ITEM.findall(v[1:-1])] for v in self.values}

    @cached_property
    def separator(self) -> str:
        """The mark that would divide a cell into tags, or "" if no cell has one."""
        text = "" if self.classes else "".join(self.values).replace("\xa0", " ")
        return next((mark for mark in "|;, " if mark in text), "")

    @cached_property
    def tags(self) -> dict[str, list[str]]:
        """The items of each value, were it a list."""
        if self.lists or not self.separator:
            return self.lists or {value: [value] for value in self.values}
        parts = {value: value.split(self.separator.strip() or None) for value in self.values}
        return {value: list(filter(None, map(str.strip, cut))) for value, cut in parts.items()}

    @cached_property
    def tag_counts(self) -> Counter[str]:
        """In how many of the values each tag occurs."""
        return Counter(tag for tags in self.tags.values() for tag in set(tags))

    def select(self, rows: Iterable[int]) -> "Column":
        return replace(self, cells=[self.cells[row] for row in rows])


def cells_of(values: Iterable[object]) -> list[str]:
    """Python's values as a table would spell them."""

    def spell(value: object) -> str:
        if isinstance(value, list | tuple | set | np.ndarray):
            return "[" + ",".join(f'"{spell(item)}"' for item in value) + "]"
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return "" if value is None else str(value)

    return list(map(spell, values))


def read_targets(columns: list[Column], kind: type[Targets], place: PlaceOfRow) -> Targets:
    if kind is NoTargets:
        return NoTargets.for_images(len(columns[0].cells))
    columns = spread(columns, kind, place)
    if kind is Numbers:
        return _from_numbers(columns, place)
    if len(columns) > 1 and all(column.truth for column in columns):
        return from_flags(flags_of(columns), [c.heading for c in columns], kind, place)
    if len(columns) > 1 and kind is Tags:  # Each cell is one of its row's tags.
        rows = zip(*(column.cells for column in columns))
        columns = [Column("", ["".join(f"{x}|" for x in r if not GAP.fullmatch(x)) for r in rows])]
    if len(columns) > 1:
        raise DarkpyError(
            f"{place(0)}: several columns of names are no class\nhelp: name one, as with "
            f"--set label={columns[0].heading}; or take them as tags with --set task={Tags.task}"
        )
    (column,) = columns
    if kind is Tags:
        return _from_tags(column, place)
    _refuse_gaps(column, place)
    origin = place(0).rpartition(":")[0]
    names = _plain_numbers(column) if column.is_numeric else spelt_alike(column.values, origin)
    return class_targets([names[cell] for cell in column.cells], column.classes, place(0))


def spread(columns: list[Column], kind: type[Targets] | None, place: PlaceOfRow) -> list[Column]:
    """Lists of one length, such as [0, 1, 0] or [0.2, 0.7], are as many columns, and not tags."""
    if len(columns) > 1 or not (column := columns[0]).lists:
        return columns
    if any(re.search(r"""[\[{]|^['"].*['"]:""", value[1:]) for value in column.values):
        raise DarkpyError(
            f"{place(0)}: `{column.heading}` holds boxes or other nested values\n"
            "help: give each box a row of its own, or name another column with --set label=COLUMN"
        )
    items = Column("", [item for some in column.lists.values() for item in some])
    lengths = set(map(len, column.lists.values()))
    are_tags = not (kind is Numbers or items.truth or items.has_fractions)
    if are_tags or column.classes or not items.is_numeric or len(lengths) > 1 or max(lengths) < 2:
        return columns
    _refuse_gaps(column, place)
    rows = (column.lists[cell] for cell in column.cells)
    return [Column(str(number), list(cells)) for number, cells in enumerate(zip(*rows))]


def flags_of(columns: list[Column]) -> np.ndarray:
    """(rows, columns) booleans, from columns of yes or no. An empty cell is no."""
    return np.array([[c.truth.get(cell, False) for cell in c.cells] for c in columns]).T


def from_flags(
    flags: np.ndarray, classes: list[str], kind: type[Targets], place: PlaceOfRow
) -> Targets:
    check_class_names(classes, place(0))
    if kind is Tags:
        return Tags(classes, flags)
    if len(others := np.flatnonzero(flags.sum(axis=1) != 1)):
        raise DarkpyError(
            f"{place(others[0])}: a one-hot row needs one 1, and 0 elsewhere\n"
            "help: for several labels an image, train with task=multilabel"
        )
    return Classes(classes, flags.argmax(axis=1))


def _from_tags(column: Column, place: PlaceOfRow) -> Targets:
    """An empty cell has no tags."""
    names = spelt_alike(sorted(column.tag_counts), place(0).rpartition(":")[0])
    classes = column.classes or sorted_classes(names.values())
    check_class_names(classes, place(0))
    if (count := len(column.cells)) * len(classes) > MAX_FLAGS:
        raise DarkpyError(f"{count:,} images times {len(classes):,} labels is over {MAX_FLAGS:,}")
    numbers = {name: number for number, name in enumerate(classes)}
    flags = np.zeros((count, len(classes)), bool)
    for row, cell in enumerate(column.cells):
        flags[row, [numbers[names[tag]] for tag in column.tags.get(cell, ())]] = True
    return Tags(classes, flags)


def _from_numbers(columns: list[Column], place: PlaceOfRow) -> Targets:
    check_class_names([column.heading for column in columns], place(0))
    for column in columns:
        _refuse_gaps(column, place)
        if bad := next((v for v in column.values if v not in column.numbers), None):
            raise DarkpyError(
                f"{place(column.cells.index(bad))}: `{bad}` in `{column.heading}` is not a number\n"
                "help: write it as in 1234.5, or for classes add --set task=classify"
            )
        commas = [value for value in column.values if "," in value]
        if commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", value) for value in commas):
            raise DarkpyError(
                f"{place(column.cells.index(commas[0]))}: the comma in {commas[0]} could mark "
                "thousands or decimals\nhelp: write numbers as in 1234.5"
            )
    values = np.array([[column.numbers[cell] for cell in column.cells] for column in columns])
    return Numbers([column.heading for column in columns], values.T)


def _refuse_gaps(column: Column, place: PlaceOfRow) -> None:
    if gaps := set(column.cells).difference(column.values):
        row, cell = next((row, cell) for row, cell in enumerate(column.cells) if cell in gaps)
        raise DarkpyError(
            f"{place(row)}: the row has no label{cell and ', only ' + cell}\n"
            "help: label it, or remove it"
        )


def _plain_numbers(column: Column) -> dict[str, str]:
    """The one spelling of each value. `1.0` is `1`, unless all are written that way."""
    values = column.values
    plain = {x: x if x.isdecimal() else f"{column.numbers[x]:.15g}" for x in values}
    is_mixed = len(set(plain.values())) < len(values) or any(map(str.isdecimal, values))
    is_scientific = any("e" in value.lower() for value in values)  # as numpy.savetxt writes
    return plain if is_mixed or is_scientific else dict(zip(values, values))
