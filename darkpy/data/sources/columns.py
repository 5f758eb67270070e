"""Which of a table's columns hold the targets and the split: by content first, then by heading."""

from darkpy.config.section import suggest
from darkpy.data.sources.image_files import IMAGE_SUFFIXES
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.targets import CLASS_WORDS, TAG_WORDS, Column, Place
from darkpy.data.sources.words import SPLITS, UNLABELLED, split_named, words_of
from darkpy.errors import DarkpyError, listed

LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target", "y")
SPLIT_HEADINGS = ("split", "partition")  # under these, every cell must name a split
FLAG_FILLERS = {"is", "in", "for", "use", "set", "split", "data", "image", "img"}  # is_test_set
INDEX_HEADINGS = ("id", "index", "idx", "unnamed:_0", "image_id", "fold", "kfold")


def plain(heading: str) -> str:
    return "_".join(heading.lower().split())


def find_splits(columns: list[Column], place: Place) -> tuple[list[Column], list[str]] | None:
    """The columns that divide the rows, if there are any, and each row's split."""
    for column in columns:
        heading, is_small = plain(column.heading), len(column.values) <= 8
        if heading in LABEL_HEADINGS or not (is_small or heading in SPLIT_HEADINGS):
            continue
        names = {value: split for value in column.values if (split := split_named(value))}
        if {"PublicTest", "PrivateTest"} <= set(names):  # a contest's open and final scores
            names["PublicTest"] = "validation"
        differ = len(set(names.values())) > 1 or heading in ("set", "subset")
        if heading in SPLIT_HEADINGS or (differ and len(names) > len(column.values) / 2):
            _refuse_others(column, set(names), "train, val or test", place)
            return [column], [names[cell] for cell in column.cells]
    return _splits_from_flags(columns, place)


def _splits_from_flags(
    columns: list[Column], place: Place
) -> tuple[list[Column], list[str]] | None:
    """From columns of yes or no that are headed by a split and nothing more, as `is_valid` is."""
    flags = {
        split: column
        for column in columns
        if (split := split_named(column.heading))
        and len(set(words_of(column.heading)) - FLAG_FILLERS) == 1
        and (column.truth or "is" in column.words)
    }
    others = [column for column in columns if column not in flags.values()]
    has_label = any(not c.truth or plain(c.heading) in LABEL_HEADINGS for c in others)
    is_bare = [len(column.words) for column in flags.values()] == [1]
    if not flags or not others or (is_bare and not has_label):  # `train` beside `car` is a class
        return None
    splits = [next((s for s in SPLITS if s not in flags), UNLABELLED)] * len(others[0].cells)
    for split, column in flags.items():
        _refuse_others(column, {"", *column.truth}, "1 or 0", place)
        splits = [split if column.truth.get(x) else old for x, old in zip(column.cells, splits)]
        if "valid" in column.words and splits.count(split) > len(splits) / 2:
            if is_bare or splits.count(split) == len(splits):  # it says which rows are sound
                return None
            raise DarkpyError(
                f"{place(0)}: `{column.heading}` marks most rows, so it may mean `sound`"
                "\nhelp: head it `is_val` if they are for validation, or else `is_sound`"
            )
    return list(flags.values()), splits


def _refuse_others(column: Column, allowed: set[str], wanted: str, place: Place) -> None:
    for row, cell in enumerate(column.cells):
        if cell not in allowed:
            raise DarkpyError(
                f"{place(row)}: the split `{cell}` is not {wanted}\n"
                f"help: if `{column.heading}` does not divide the rows, give it another heading"
            )


def candidates(columns: list[Column]) -> list[Column]:
    """The columns that could be targets, and not the row's number, a path or the picture's size."""
    has_sizes = {"width", "height"} <= {plain(column.heading) for column in columns}

    def is_bookkeeping(column: Column) -> bool:
        rows, heading = len(column.cells), plain(column.heading)
        counts_rows = column.heading.startswith("column ") and column.cells in (
            list(map(str, range(first, first + rows))) for first in (0, 1)
        )
        return (
            counts_rows
            or (heading in INDEX_HEADINGS and ("fold" in heading or len(column.values) == rows))
            or (has_sizes and heading in ("width", "height"))
            or column.values[0].lower().endswith(IMAGE_SUFFIXES)
        )

    return [column for column in columns if column.values and not is_bookkeeping(column)]


def find_targets(columns: list[Column], options: ReadOptions, table: str) -> list[Column]:
    if options.label:
        return [_column_named(name.strip(), columns, table) for name in options.label.split(",")]
    filled = [column for column in columns if column.values]
    possible = candidates(columns) or (filled if len(filled) == 1 else [])
    if not possible:
        raise DarkpyError(f"{table} has no labels\nhelp: it needs a column headed `label`")
    by_heading = {plain(column.heading): column for column in reversed(filled)}
    if "x" in by_heading:  # then `y` is one of several
        by_heading.pop("y", None)
    varying = [column for column in possible if len(column.values) > 1]
    flags = [column for column in possible if column.truth]
    called_so = [column for column in varying if column.words & {*CLASS_WORDS, *TAG_WORDS}]
    all_numbers = options.task != "classify" and all(
        column.is_numeric
        and (options.task == "regress" or column.has_many_values or column.has_fractions)
        for column in varying
    )
    readings = (  # the first that finds any columns counts
        flags if len(flags) == len(possible) > 2 and _is_one_hot(flags) else [],
        [by_heading[heading] for heading in LABEL_HEADINGS if heading in by_heading][:1],
        flags if len(flags) == len(possible) or (len(flags) > 1 and _is_one_hot(flags)) else [],
        _one_meaning(possible) or _one_meaning(varying) or _one_meaning(called_so),
        _one_meaning([c for c in possible if set(c.values) <= set(options.classes)]),
        varying if all_numbers else [],
    )
    if chosen := next(filter(None, readings), None):
        return chosen
    lines = [
        f"{', '.join(column.values[:3])}, of {len(column.values):,} values: "
        f"--set label={column.heading.removeprefix('column ')}"
        for column in possible
    ]
    raise DarkpyError(
        f"{table}: cannot tell which column holds the labels\n"
        f"help: choose one, or several with commas between them:{listed(lines, limit=20)}"
    )


def _is_one_hot(flags: list[Column]) -> bool:
    rows = zip(*([column.truth.get(cell, False) for cell in column.cells] for column in flags))
    return all(sum(row) == 1 for row in rows)


def _one_meaning(columns: list[Column]) -> list[Column]:
    """The only column; or the one with names, if the others merely number those."""
    if len(columns) == 1:
        return columns
    named = [column for column in columns if not column.is_numeric]
    rows = set(zip(*(column.cells for column in columns)))
    agree = all(len(column.values) == len(rows) < len(column.cells) for column in columns)
    return named if len(named) == 1 and agree else []


def _column_named(name: str, columns: list[Column], table: str) -> Column:
    for column in columns:
        if plain(name) == plain(column.heading) or name == str(column.number):
            return column
    advice = suggest(name, [column.heading for column in columns])
    raise DarkpyError(f"label={name}: {table} has no such column of labels\nhelp: {advice}")
