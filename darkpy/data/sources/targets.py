"""What columns of labels say about each image: its class, its several labels, or numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from darkpy.data.sources.listing import check_class_names, sorted_classes
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.words import words_of
from darkpy.errors import DarkpyError

GAP = re.compile(r"|NaN|nan|inf|n/a|N/A|NULL|<NA>|#[A-Z/0]+[!?]|#N/A")  # as programs write one
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# A number with a currency, a unit, or marks between its thousands.
DRESSED_NUMBER = re.compile(r"[$€£]?-?\d+([,.\s']\d{3})*([.,]\d+)?\s?[^\d\s]{0,4}")
TRUTHS = (  # the ways to say yes or no, of which a column keeps to one
    {"1": True, "true": True, "yes": True, "0": False, "-1": False, "false": False, "no": False},
    {"y": True, "n": False},
    {"x": True},
)
LIST_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""")
CLASS_WORDS = {"label", "labels", "class", "classes", "classid", "category", "breed", "species"}
TAG_WORDS = {"tags", "genres", "attributes"}
FEW_VALUES = 20  # whole numbers with no more values than this are classes
MAX_FLAGS = 2 << 30  # images times classes, where an image may have several labels

Place = Callable[[int], str]  # from a row to where it is written, such as labels.csv:12


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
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

    @property
    def has_fractions(self) -> bool:
        return not all(number.is_integer() for number in self.numbers.values())

    @property
    def has_many_values(self) -> bool:
        count = len(set(self.numbers.values())) if self.is_numeric else len(self.values)
        return count > FEW_VALUES or count > max(8, len(self.cells) / 2)

    def select(self, rows: list[int]) -> "Column":
        return replace(self, cells=[self.cells[row] for row in rows])


@dataclass(frozen=True)
class Targets:
    """As the fields of these names in a Listing."""

    task: str
    classes: list[str]
    labels: np.ndarray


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


def read_targets(columns: list[Column], options: ReadOptions, place: Place) -> Targets:
    if len(columns) == 1 and columns[0].lists:
        columns = _spread(columns[0], options, place)
    if options.task != "regress" and len(columns) > 1 and all(c.truth for c in columns):
        flags = [[c.truth.get(cell, False) for cell in c.cells] for c in columns]
        return from_flags(np.array(flags).T, [c.heading for c in columns], options, place)
    if options.task == "multilabel" and len(columns) == 1:
        separators = "" if columns[0].classes else " ,;|"
        return _from_tags(columns, [_tags(columns[0]) or _parts(columns[0], separators)], place)
    task = options.task or _task_of(columns, options, place)
    if task == "regress":
        return _from_numbers(columns, place)
    if task == "multilabel":
        return _from_tags(columns, [_tags(c) or _parts(c, "") for c in columns], place)
    if len(columns) > 1:
        headings = ", ".join(column.heading for column in columns)
        raise DarkpyError(f"{place(0)}: a class needs one column, not {headings}")
    return _from_classes(columns[0], place)


def _spread(column: Column, options: ReadOptions, place: Place) -> list[Column]:
    """Lists of one length, such as [0, 1, 0] or [0.2, 0.7], are as many columns, and not tags."""
    if any(re.search(r"""[\[{]|^['"].*['"]:""", value[1:]) for value in column.values):
        options.refuse_doubt(
            f"{place(0)}: `{column.heading}` holds boxes or other nested values",
            {"--set label=COLUMN": "another column has the labels"},
        )
    items = Column("", [item for some in column.lists.values() for item in some])
    lengths = set(map(len, column.lists.values()))
    are_tags = not (options.task == "regress" or items.truth or items.has_fractions)
    if are_tags or column.classes or not items.is_numeric or len(lengths) > 1 or max(lengths) < 2:
        return [column]
    _refuse_gaps(column, place)
    rows = (column.lists[cell] for cell in column.cells)
    return [Column(str(number), list(cells)) for number, cells in enumerate(zip(*rows))]


def from_flags(
    flags: np.ndarray, classes: list[str], options: ReadOptions, place: Place
) -> Targets:
    """From (n, classes) booleans. With one true in every row, they are one-hot classes."""
    check_class_names(classes, place(0))
    others = np.flatnonzero(flags.sum(axis=1) != 1)
    if options.task == "multilabel" or (len(others) and not options.task):
        return Targets("multilabel", classes, flags)
    if len(others):
        raise DarkpyError(
            f"{place(others[0])}: a one-hot row needs one 1, and 0 elsewhere\n"
            "help: for several labels an image, train with task=multilabel"
        )
    return Targets("classify", classes, flags.argmax(axis=1))


def no_flags(images: int, classes: int) -> np.ndarray:
    if images * classes > MAX_FLAGS:
        raise DarkpyError(f"{images:,} images times {classes:,} labels is over {MAX_FLAGS:,}")
    return np.zeros((images, classes), bool)


def _task_of(columns: list[Column], options: ReadOptions, place: Place) -> str:
    if len(columns) > 1:
        return "regress" if all(column.is_numeric for column in columns) else "multilabel"
    (column,) = columns
    as_classes = f"{len(column.values):,} classes, such as `{''.join(column.values[:1])}`"
    question = f"{place(0)}: cannot tell what the column `{column.heading}` holds"

    def refuse(task: str, meaning: str) -> None:
        readings = {"--set task=classify": as_classes, f"--set task={task}": meaning}
        options.refuse_doubt(question, readings)

    if column.is_numeric and not column.words & TAG_WORDS:
        task = _task_of_numbers(column)
        if not task:
            refuse("regress", "a number to predict")
        return task or "classify"
    like_numbers = sum(bool(DRESSED_NUMBER.fullmatch(value)) for value in column.values)
    is_named = column.classes or column.words & {*CLASS_WORDS, *TAG_WORDS}
    are_dressed = like_numbers > 0.9 * len(column.values) and column.has_many_values
    has_a_note = column.has_fractions and len(column.numbers) == len(column.values) - 1 > 2
    if (are_dressed or has_a_note) and not is_named:
        return "regress"  # which names the first cell that is no plain number
    if _tags(column):
        return "multilabel"
    if column.classes:
        return "classify"
    words = {frozenset(parts) for parts in _parts(column, " ").values()}
    if 2 * sum(whole - {word} in words for whole in words for word in whole) >= len(words) / 2 > 0:
        refuse("multilabel", "several labels, with spaces between them")
    if len(column.values) > max(FEW_VALUES, 0.9 * len(column.cells)):
        refuse("regress", "numbers, once they are written without units")
    return "classify"


def _task_of_numbers(column: Column) -> str | None:
    """Many whole numbers are classes if both their heading and their run from 0 or 1 allow it."""
    numbers = set(column.numbers.values())
    if column.has_fractions:
        # Under a heading such as `labels`, 3,7 may be two tags.
        if "labels" in column.words and _tags(column):
            return "multilabel"
        recur = not column.has_many_values and len(numbers) <= len(column.cells) / 4
        return None if recur and column.words & CLASS_WORDS else "regress"  # as 1.1, 1.2, 2.1
    if not column.has_many_values or column.words & {"id", "classid"}:
        return "classify"
    counts_up = min(numbers) in (0, 1) and max(numbers) < 1.25 * len(numbers)
    if column.words & CLASS_WORDS:
        return "classify" if counts_up else None
    says_nothing = all(
        word in ("target", "y", "column") or word.isdecimal() for word in column.words
    )
    if not counts_up:
        return "regress"
    return "classify" if says_nothing and len(numbers) <= len(column.cells) / 2 else None


def _parts(column: Column, separators: str) -> dict[str, list[str]]:
    """Each value, cut at the last of `separators` that the column has."""
    used = [mark for mark in separators if any(mark in value for value in column.values)]
    if not used:
        return {value: [value] for value in column.values}
    mark = None if used[-1] == " " else used[-1]  # None cuts at any kind of space
    parts = {value: value.split(mark) for value in column.values}
    return {value: list(filter(None, map(str.strip, cut))) for value, cut in parts.items()}


def _tags(column: Column) -> dict[str, list[str]] | None:
    """Each value's tags, if the cells clearly hold several: lists, or parts that recombine."""
    if column.lists:
        return column.lists
    parts = _parts(column, " ,;|")
    several = [tags for tags in parts.values() if len(tags) > 1]
    if not several or (column.classes and set(parts) <= set(column.classes)):
        return None
    uses = Counter(tag for tags in parts.values() for tag in set(tags))
    if column.words & TAG_WORDS or all(map(str.isdecimal, uses)):
        return parts
    places = {(place, tag, len(tags)) for tags in parts.values() for place, tag in enumerate(tags)}
    if len(places) == len(uses):  # each part keeps its place, as in `pear ripe` and `plum ripe`
        return None
    # Names share words by chance, but they seldom share what stands between other marks.
    shared = any if re.search("[;|]", "".join(parts)) else all
    recombined = sum(shared(uses[tag] > 1 for tag in tags) for tags in several)
    return parts if recombined > len(several) / 2 else None


def _from_classes(column: Column, place: Place) -> Targets:
    _refuse_gaps(column, place)
    names = spelt_alike(column.values, column.numbers if column.is_numeric else {}, place)
    classes = column.classes or sorted_classes(names.values())
    check_class_names(classes, place(0))
    numbers = {name: number for number, name in enumerate(classes)}
    return Targets("classify", classes, np.array([numbers[names[c]] for c in column.cells]))


def _from_tags(columns: list[Column], tags: list[dict[str, list[str]]], place: Place) -> Targets:
    """`tags` has, for each column, the tags of each value. An empty cell has none."""
    found = list(dict.fromkeys(tag for column in tags for some in column.values() for tag in some))
    names = spelt_alike(found, {}, place)
    classes = (len(columns) == 1 and columns[0].classes) or sorted_classes(names.values())
    check_class_names(classes, place(0))
    numbers = {name: number for number, name in enumerate(classes)}
    flags = no_flags(len(columns[0].cells), len(classes))
    for column, tags_of in zip(columns, tags):
        for row, cell in enumerate(column.cells):
            for tag in tags_of.get(cell, ()):
                flags[row, numbers[names[tag]]] = True
    return Targets("multilabel", classes, flags)


def _from_numbers(columns: list[Column], place: Place) -> Targets:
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
    return Targets("regress", [column.heading for column in columns], values.T)


def _refuse_gaps(column: Column, place: Place) -> None:
    if gaps := set(column.cells).difference(column.values):
        row, cell = next((row, cell) for row, cell in enumerate(column.cells) if cell in gaps)
        raise DarkpyError(
            f"{place(row)}: the row has no label{cell and ', only ' + cell}\n"
            "help: label it, or remove it"
        )


def spelt_alike(labels: list[str], numbers: dict[str, float], place: Place) -> dict[str, str]:
    """The one spelling of each label. `1.0` is `1`; `Cat` beside `cat` is a typing error."""
    if numbers:
        plain = {
            label: label if label.isdecimal() else f"{numbers[label]:.15g}" for label in labels
        }
        is_mixed = len(set(plain.values())) < len(labels) or any(map(str.isdecimal, labels))
        is_scientific = any("e" in label.lower() for label in labels)  # as numpy.savetxt writes
        return plain if is_mixed or is_scientific else dict(zip(labels, labels))
    first: dict[str, str] = {}
    names = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).rstrip(".\0")
        names[label] = first.setdefault(key.casefold() if len(key) > 2 else key, label)
        if unicodedata.normalize("NFC", names[label]) != unicodedata.normalize("NFC", label):
            raise DarkpyError(
                f"{place(0).rpartition(':')[0]} has both `{names[label]}` and `{label}` as labels\n"
                "help: spell them alike if they are one class, or less alike if they are two"
            )
    return names
