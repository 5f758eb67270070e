"""What a table's columns hold: the split, the targets, and the kind of those.

The rules are those of docs/data.md. Where they give no answer, or two, the user is asked.
"""

import re
from collections import Counter

import numpy as np

from darkpy.config.section import suggest
from darkpy.data.discover.proposal import Answers, format_names
from darkpy.data.files import IMAGE_SUFFIXES
from darkpy.data.formats.columns import NUMBER, Column, PlaceOfRow, flags_of, spread
from darkpy.data.formats.tables import Table
from darkpy.data.words import SPLITS, split_named
from darkpy.errors import DarkpyError, counted
from darkpy.tasks.targets import Classes, Numbers, Tags, Targets

CLASS_WORDS = {"class", "classid", "category", "breed", "species", "digit", "emotion"}
TAG_WORDS = {"tags", "genres", "attributes"}
TARGET_WORDS = {"label", "labels", "target", *CLASS_WORDS, *TAG_WORDS}
ID_WORDS = {"id", "index", "idx", "unnamed", "fold", "kfold"}
FLAG_FILLERS = {"is", "in", "for", "use", "set", "split", "data", "image", "img"}  # is_test_set
WITH_A_UNIT = re.compile(r"\W{0,2}\d[\d.,'\s]*\D{0,4}")  # $12, 1 200 kg
MAY_BE_GAPS = {"NA", "null"}  # as R and databases write one
FEW = 10  # values, which tell nothing by how often they occur


def say_the_same(one: Column, other: Column) -> bool:
    return len(one.values) == len(other.values) == len(set(zip(one.cells, other.cells)))


def dividing_columns(table: Table) -> tuple[str, ...]:
    """The headings of the columns that divide the rows: one of names, or some of yes and no."""
    flags = []
    for column in table.columns:
        splits = list(map(split_named, column.values)) if len(column.values) < FEW else []
        has_splits = len(set(splits) - {None}) > 1 and splits.count(None) < len(splits) / 2
        if column.words == {"split"} or (has_splits and not column.words & TARGET_WORDS):
            return (column.heading,)
        is_named = split_named(column.heading) in SPLITS and len(column.words - FLAG_FILLERS) == 1
        if is_named and (column.truth or "is" in column.words) and len(set(column.cells)) > 1:
            flags.append(column)
    has_label = any(not c.truth or c.words & TARGET_WORDS for c in table.columns)
    if [len(column.words) for column in flags] == [1] and not has_label:
        return ()  # `train` beside `car` is a class.
    for column in flags:
        if "valid" in column.words and flags_of([column]).mean() > 0.5:
            raise DarkpyError(
                f"{table.place(0)}: `{column.heading}` marks most rows, so it may mean `sound`\n"
                "help: head it `is_val` if they are for validation, or else `is_sound`"
            )
    return tuple(column.heading for column in flags)


def candidates(columns: list[Column]) -> list[Column]:
    """The columns that could be targets, and not an id, a path or the picture's size."""
    has_sizes = {"width", "height"} <= {word for column in columns for word in column.words}

    def is_bookkeeping(column: Column) -> bool:
        counting = (list(map(str, range(first, first + len(column.cells)))) for first in (0, 1))
        return (
            ("column" in column.words and column.cells in counting)
            or (bool(column.words & ID_WORDS) and not column.words & TARGET_WORDS)
            or (has_sizes and column.words - {"image", "img"} in ({"width"}, {"height"}))
            or column.values[0].lower().endswith(IMAGE_SUFFIXES)
        )

    return [column for column in columns if column.values and not is_bookkeeping(column)]


def column_named(name: str, table: Table) -> Column:
    for column in table.columns:
        if name.strip().lower() in (column.heading.lower(), str(column.number)):
            return column
    advice = suggest(name, [column.heading for column in table.columns])
    raise DarkpyError(f"label={name}: {table.origin} has no such column of labels\nhelp: {advice}")


def target_columns(table: Table, answers: Answers) -> list[Column]:
    """The columns that the key names, or else a trained model's plan, or else the table itself."""
    if answers.label:
        return [column_named(name, table) for name in answers.label.split(",")]
    if not (filled := [column for column in table.columns if column.values]):
        if set(table.folders.cells) <= set(answers.classes):
            return []  # The pictures lie in the folders of the model's classes.
        raise no_labels(table)
    for stored in (answers.like.columns.get("target"), answers.classes) if answers.like else ():
        if stored and len(found := [c for c in filled if c.heading in stored]) == len(stored):
            return found
    possible = filled if table.has_open_ends or len(filled) == 1 else candidates(filled)
    if not any(column.words & TARGET_WORDS for column in filled):  # Ids that recur may be classes.
        ids = [c for c in filled if "id" in c.words and 1 < len(c.values) <= len(c.cells) / 2]
        possible = [column for column in filled if column in possible or column in ids]
    fitting = _with_classes(filled, set(answers.classes))
    chosen = _evident(fitting or possible, table.has_open_ends, answers, bool(fitting))
    may_be_boxes = sum(c.is_numeric and c not in chosen for c in possible) >= 4  # even if all alike
    if chosen and (fitting or not may_be_boxes):
        return chosen
    names = {column: column.heading.removeprefix("column ") for column in possible or filled}
    choices = {f"--set label={name}": format_names(column.values) for column, name in names.items()}
    if len(numeric := [name for column, name in names.items() if column.is_numeric]) > 1:
        choices[f"--set label={','.join(numeric)}"] = "several columns together"
    choices |= {"head four of them xmin, ymin, xmax and ymax": "boxes"} if may_be_boxes else {}
    answers.ask(f"{table.origin}: cannot tell which column holds the labels", choices)


def _with_classes(columns: list[Column], classes: set[str]) -> list[Column]:
    """Those that hold a model's classes, unless a heading says that the labels are elsewhere."""
    fitting = [c for c in columns if classes >= {*c.values} or classes >= {*c.tag_counts}]
    headed = [column for column in columns if column.words & TARGET_WORDS]
    whole = [c for c in fitting if c in headed or classes in ({*c.values}, {*c.tag_counts})]
    return [] if headed and set(headed).isdisjoint(fitting) else whole or fitting


def _evident(
    columns: list[Column], has_open_ends: bool, answers: Answers, fit: bool
) -> list[Column]:
    """Those that evidently are the targets. With `fit`, all have a model's classes."""
    headed = [c for c in columns if c.words == {"label"}]
    headed = headed or [c for c in columns if c.words & TARGET_WORDS]
    if not (headed or has_open_ends or fit) and all(column.truth for column in columns):
        return columns
    columns = [c for c in columns if len(set(c.cells)) > 1 or c in headed] or columns
    names = [c for c in columns if not c.numbers and len(c.values) < len(c.cells)]
    columns = [c for c in columns if not (c.numbers and any(say_the_same(c, x) for x in names))]
    if len(columns) < 2:
        return columns
    if has_open_ends:
        first, last = columns
        is_rival = _are_codes(last) and len(last.values) <= max(FEW, len(first.values))
        return [] if is_rival or not last.is_numeric else [first]
    if len(headed := [c for c in headed if c in columns]) == 1:
        has_numbers = any(_has_numbers(c) for c in columns if c not in headed)
        return [] if has_numbers and not fit else headed
    plain = [column for column in columns if column.is_numeric]  # Reading refuses the others.
    are_quantities = answers.kind is Numbers or all(map(_is_a_quantity, plain))
    return columns if are_quantities and all(map(_has_numbers, columns)) else []


def _has_numbers(column: Column) -> bool:
    """Most values are numbers, perhaps with a unit. Reading names the first that is not plain."""
    count = sum(x in column.numbers or bool(WITH_A_UNIT.fullmatch(x)) for x in column.values)
    return count > len(column.values) / 2


def _are_codes(column: Column) -> bool:
    """Whole numbers that are small, or that count up from 0 or 1 with few gaps."""
    numbers = set(column.numbers.values())
    if not column.is_numeric or column.has_fractions or min(numbers) < -1:
        return False
    return max(numbers) <= FEW or (min(numbers) <= 1 and max(numbers) < 2 * len(numbers))


def _is_a_quantity(column: Column) -> bool:
    """Classes are neither fractions, nor do most of them occur only once."""
    return column.has_fractions or len(column.values) > max(FEW, len(column.cells) / 2)


def kind_of_columns(columns: list[Column], answers: Answers, place: PlaceOfRow) -> type[Targets]:
    """The one kind of label that the columns can hold."""
    if len(columns := spread(columns, None, place)) > 1:
        if all(column.truth for column in columns):
            return kind_of_flags(flags_of(columns))
        return Numbers if all(map(_has_numbers, columns)) else Classes
    (column,) = columns
    kinds = _kinds_of_numbers(column) if column.is_numeric else _kinds_of_text(column)
    if len(kinds) > 1:
        odd = [value for value in column.values if value not in column.numbers]
        odd = [value for value in odd if Tags in kinds and column.separator in value] or odd
        meanings = {
            Classes: f"{counted(len(column.values), 'class')} ({format_names(column.values)})",
            Tags: "several labels in a cell" + (f", as in `{odd[0]}`" if odd else ""),
            Numbers: "a quantity" + (f", once `{odd[0]}` is written as in 1234.5" if odd else ""),
        }
        where = place(column.cells.index(odd[0]) if odd else 0)
        choices = {f"--set task={kind.task}": meanings[kind] for kind in kinds}
        answers.ask(f"{where}: cannot tell what the column `{column.heading}` holds", choices)
    if (marks := MAY_BE_GAPS.intersection(column.values)) and not column.classes:
        where, choices = place(column.cells.index(min(marks))), {"remove such rows": "no label"}
        choices[f"--set task={kinds[0].task}"] = "a class"
        answers.ask(f"{where}: cannot tell what `{min(marks)}` means", choices)
    return kinds[0]


def kind_of_flags(flags: np.ndarray) -> type[Targets]:
    return Classes if (flags.sum(axis=1) == 1).all() else Tags


def _kinds_of_numbers(column: Column) -> list[type[Targets]]:
    if column.separator and column.words & {"labels", *TAG_WORDS}:  # 1,2 may be two tags.
        return [Tags, Numbers]
    has_codes = column.words & {"y", "column", *TARGET_WORDS} and _are_codes(column)
    has_two = len(set(column.numbers.values())) <= 2 and not column.has_fractions
    are_classes = bool(column.words & CLASS_WORDS or has_codes or has_two)
    if are_classes == _is_a_quantity(column):
        return [Classes, Numbers]
    return [Classes if are_classes else Numbers]


def _kinds_of_text(column: Column) -> list[type[Targets]]:
    values, uses = column.values, column.tag_counts
    if column.lists or (column.separator and column.words & TAG_WORDS):
        return [Tags]
    if column.separator in ("|", ";") or (column.separator and uses.keys() <= set(values)):
        several = sum(len(column.tags.get(cell, ())) > 1 for cell in column.cells)
        may_be_slips = several < len(column.cells) / FEW or (
            several < 2 and ";" in column.separator
        )
        seldom_recur = len(uses) > max(FEW, len(column.cells), uses.total() / 2)
        return [Classes, Tags] if may_be_slips or seldom_recur else [Tags]
    kinds: list[type[Targets]] = [Classes]
    # Tags recombine, but so do the words of names such as `ripe pear` and `raw plum`.
    recombine = len(values) > 2 and sum(count > 1 for count in uses.values()) >= len(uses) / 2
    if column.separator and (recombine or all(map(NUMBER.fullmatch, uses))):
        kinds.append(Tags)
    are_unique = len(values) == len(column.cells) > FEW
    if (_has_numbers(column) or are_unique) and not (column.classes or column.words & CLASS_WORDS):
        kinds.append(Numbers)
    return kinds


def kind_of_repeats(
    table: Table, pictures: list[str | int], targets: list[Column], answers: Answers
) -> type[Targets]:
    """A picture that is named on several rows may have a label on each."""
    counts = Counter(row[0] for row in set(zip(pictures, *(c.cells for c in targets))))
    several = sorted(str(picture) for picture, count in counts.items() if count > 1)
    if 0 < len(several) < len(counts) / FEW:
        choices = {
            f"--set task={Classes.task}": "a few slips, to be trained on as they stand",
            f"--set task={Tags.task}": "several labels an image",
        }
        answers.ask(f"{table.origin} has more than one label for {format_names(several)}", choices)
    return Tags if several else Classes


def no_labels(table: Table) -> DarkpyError:
    advice = "give it a column headed `label`; or give a folder of classes, with --set label=folder"
    return DarkpyError(f"{table.origin} has no labels\nhelp: {advice}")
