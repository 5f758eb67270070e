"""Which of a table's columns hold the targets and the split: by content first, then by heading."""

from darkpy.config.section import suggest
from darkpy.data.sources.image_files import IMAGE_SUFFIXES
from darkpy.data.sources.listing import listed
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.targets import CLASS_WORDS, TAG_WORDS, Column, Place
from darkpy.data.sources.words import split_named
from darkpy.errors import DarkpyError

LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target", "y")
SPLIT_HEADINGS = ("split", "set", "subset", "partition")
INDEX_HEADINGS = ("id", "index", "idx", "unnamed:_0", "image_id", "fold", "kfold")


def plain(heading: str) -> str:
    return "_".join(heading.lower().split())


def find_splits(columns: list[Column], place: Place) -> tuple[Column, list[str]] | None:
    """The column that divides the rows, if there is one, and each row's split."""
    for column in columns:
        if names := _split_of_each_value(column, columns):
            if unknown := set(column.cells) - set(names):
                row = next(row for row, cell in enumerate(column.cells) if cell in unknown)
                raise DarkpyError(
                    f"{place(row)}: the split `{column.cells[row]}` is not train, val or test"
                )
            return column, [names[cell] for cell in column.cells]
    return None


def _split_of_each_value(column: Column, columns: list[Column]) -> dict[str, str]:
    if plain(column.heading) in LABEL_HEADINGS:
        return {}
    is_headed_so = plain(column.heading) in SPLIT_HEADINGS
    if len(column.values) <= 8 or is_headed_so:
        names = {value: split for value in column.values if (split := split_named(value))}
        if {"PublicTest", "PrivateTest"} <= set(names):  # a contest's open and final scores
            names["PublicTest"] = "validation"
        if len(names) > len(column.values) / 2 or is_headed_so:
            return names or {"train": "train"}
    # Yes or no, as under `is_valid`. Among other such columns, a plain `train` is a vehicle.
    split = split_named(column.heading)
    if len(columns) == 1:  # it is the label
        return {}
    if split and column.truth and ("is" in column.words or sum(bool(c.truth) for c in columns) < 3):
        other = "validation" if split == "train" else "train"
        return {value: split if is_true else other for value, is_true in column.truth.items()}
    return {}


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
