"""Proposing a table: which of its columns hold the targets and the split, and for which task."""

import re
from collections import Counter
from dataclasses import replace

from darkpy.config.section import suggest
from darkpy.data.discover.proposal import Answers, Proposal, may_hold_labels, spell
from darkpy.data.files import IMAGE_SUFFIXES
from darkpy.data.formats.columns import NUMBER, Column, Place, flags_of, spread
from darkpy.data.formats.tables import (
    FOLDER,
    LABEL_HEADINGS,
    ROW_READERS,
    Table,
    locate,
    open_table,
    plain,
)
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, id_of, name_of, once, stem_of
from darkpy.data.words import SPLITS, split_named, words_of
from darkpy.errors import DarkpyError, counted, listed

CLASS_WORDS = {"class", "classid", "category", "type", "breed", "species", "digit", "emotion"}
LABEL_WORDS = {"label", "labels", "target", "y", "column"}  # These say less than those above.
TAG_WORDS = {"tags", "labels", "classes", "genres", "attributes"}
ID_WORDS = {"id", "index", "idx", "unnamed", "fold", "kfold"}
FLAG_FILLERS = {"is", "in", "for", "use", "set", "split", "data", "image", "img"}  # is_test_set
# A number with a currency, a unit, or marks between its thousands.
DRESSED_NUMBER = re.compile(r"[$€£]?-?\d+([,.\s']\d{3})*([.,]\d+)?\s?[^\d\s]{0,4}")
FEW = 10  # values, which tell nothing by how often they occur
MOST_TABLES = 20  # A folder with more text files has one for each picture, or the like.


@once
def find_tables(source: Source, images: str) -> tuple[list[Table], list[DarkpyError]]:
    """The tables that hold or name pictures, and the faults of files that may be meant as such."""
    suffixes = (*ROW_READERS, ".parquet")
    paths = [path for path in source.files if path.lower().endswith(suffixes)]
    if not source.given:
        ids = source.pictures_by_id
        paths = [p for p in paths if may_hold_labels(p) and id_of(stem_of(p)) not in ids]
        crowded = {f for f, some in grouped(paths, folder_of).items() if len(some) > MOST_TABLES}
        paths = [p for p in paths if folder_of(p) not in crowded or not p.lower().endswith(".txt")]
    tables, faults = [], []
    for shards in grouped(paths, _without_shard_number).values():
        try:
            if table := open_table(source, *shards):
                names = map(id_of, table.picture.cells)
                is_elsewhere = source.given or images or table.held is not None
                if is_elsewhere or any(name in source.pictures_by_id for name in names):
                    tables.append(table)
        except DarkpyError as fault:
            faults.append(fault)
    return tables, faults


def _without_shard_number(path: str) -> str:
    is_shard = path.lower().endswith(".parquet")
    return f"{folder_of(path)}/{re.sub(r'[-_]?[0-9].*', '', name_of(path))}" if is_shard else path


def propose_tables(source: Source, answers: Answers, tables: list[Table]) -> Proposal:
    """The first split's table decides the columns and the task."""
    by_split = grouped(tables, lambda table: source.split_of(table.path))
    first = _one_of(source, by_split.get("train") or by_split.get(None) or tables[:1])
    dividing, targets = dividing_columns(first), []
    paths, splits = locate(source, first, dividing, answers.images)
    kept = [row for row, split in enumerate(splits) if split != "note"]
    pictures = [paths[row] or f"#{row}" for row in kept]
    columns = [column.select(kept) for column in first.columns if column.heading not in dividing]
    decisive = replace(first, lines=[first.lines[row] for row in kept], columns=columns)
    proposal, task = Proposal(Plan("table")), answers.task
    if dividing and not columns:  # The table only divides class folders.
        headings, task = [FOLDER], task or "classify"
    else:
        targets = _targets(decisive, columns, answers) if answers.kind or not task else []
        headings = [column.heading for column in targets]
    if not (dividing or source.split_of(first.path) or first.held is not None):
        # A run from before there were plans was trained on all rows of a table that it was given.
        dividing = () if source.given and answers.is_old else (FOLDER,)
    for table in [first, *(_one_of(source, by_split[s]) for s in SPLITS[1:] if s in by_split)]:
        own_split = "train" if source.given else source.split_of(table.path) or "train"
        if (table is not first and own_split in proposal.plan.splits) or own_split not in SPLITS:
            continue
        if lacking := {*headings} - {FOLDER, *(column.heading for column in table.columns)}:
            proposal.leave_out(
                _shards(source, table), "table", f"it has no column `{min(lacking)}`"
            )
            continue
        paths, splits = locate(source, table, dividing, answers.images)
        if dividing == (FOLDER,) and len(set(splits) - {"note"}) < 2:
            dividing = ()
            paths, splits = locate(source, table, dividing, answers.images)
        proposal.explained.update(_shards(source, table))
        for split, rows in grouped(range(len(splits)), lambda i: splits[i] or own_split).items():  # noqa: B023
            cells = [table.column(x).select(rows).values for x in headings if x != FOLDER]
            is_blank = (
                cells and all(values in ([], ["-1"]) for values in cells) and split != "train"
            )
            if split in SPLITS and not is_blank:
                proposal.plan.splits[split] = _shards(source, table)
                proposal.explained.update(filter(None, (paths[row] for row in rows)))
            else:
                why = "they name no picture" if split == "note" else "they have no labels"
                places = listed([table.place(row) for row in rows], 3)
                proposal.note(f"{counted(len(rows), 'row')} of {table.path}", f"{why}:{places}")
    for table in tables:
        proposal.leave_out(
            _shards(source, table), "table", "it is for no split, or repeats another"
        )
    if not proposal.plan.splits:
        raise DarkpyError(f"{first.origin} has no labels\nhelp: it needs a column headed `label`")
    unused = [c.heading for c in candidates(columns) if c not in targets]
    if unused and not first.has_open_ends:
        proposal.note(f"the columns {spell(unused)} of {first.path}", "others have the targets")
    roles = {"picture": [first.picture.heading], "target": headings, "split": list(dividing)}
    if not task and (task := task_of_columns(targets, answers, decisive.place)) == "classify":
        task = _task_of_repeats(decisive, pictures, targets, answers)
    proposal.change(task=task, columns={role: some for role, some in roles.items() if some})
    return proposal


def _shards(source: Source, table: Table) -> list[str]:
    if (name := _without_shard_number(table.path)) == table.path:
        return [table.path]
    return [path for path in source.files if _without_shard_number(path) == name]


def _one_of(source: Source, tables: list[Table]) -> Table:
    named = [table for table in tables if split_named(name_of(table.path))]
    first, *others = [t for t in named or tables if candidates(t.columns)] or tables[:1]
    if others:
        raise DarkpyError(
            f"several tables in {source.name} could hold the same split's labels:"
            f"{listed([table.path for table in (first, *others)])}\n"
            "help: give the right one as the data"
        )
    return first


def repeats_folders(source: Source, table: Table, plan: Plan, images: str) -> bool:
    """Whether the table gives its pictures no other split and no other classes than `plan` does."""
    dividing = dividing_columns(table)
    own_split, names = (
        source.split_of(table.path),
        {name_of(x) for (x,) in plan.label_folders.values()},
    )
    try:
        paths, splits = locate(source, table, dividing, images)
    except (
        DarkpyError
    ):  # Its names recur in the class folders, so only its classes tell them apart.
        has_classes = any(set(column.values) == names for column in table.columns)
        return has_classes and not dividing and own_split in (None, *plan.splits)
    split_of = {folder: split for split, folders in plan.splits.items() for folder in folders}
    folders = {row: folder_of(path) for row, path in enumerate(paths) if path}
    classes = {r: name_of(plan.label_folders[f][0]) for r, f in folders.items() if f in split_of}
    count = len(set(classes.values()))
    columns = [column for column in candidates(table.columns) if column.heading not in dividing]
    if table.held is not None or (columns and len(classes) < len(folders) / 2):
        return False
    if any((splits[r] or own_split) not in (None, split_of[folders[r]]) for r in classes):
        return False
    pairs = ({(classes[row], column.cells[row]) for row in classes} for column in columns)
    return not columns or any(len(x) == count == len({cell for _, cell in x}) for x in pairs)


def dividing_columns(table: Table) -> tuple[str, ...]:
    """The headings of the columns that divide the rows: one of names, or some of yes and no."""
    flags = []
    for column in table.columns:
        heading, values = plain(column.heading), column.values
        splits = [split_named(value) for value in values[:9]]
        differ = len(set(splits) - {None}) > 1 or heading in ("set", "subset")
        are_splits = differ and len(values) <= 8 and splits.count(None) < len(values) / 2
        if heading in ("split", "partition") or (are_splits and heading not in LABEL_HEADINGS):
            return (column.heading,)
        is_flag = column.truth or "is" in column.words
        if split_named(heading) and len(set(words_of(heading)) - FLAG_FILLERS) == 1 and is_flag:
            flags.append(column)
    others = [column for column in table.columns if column not in flags]
    has_label = any(not c.truth or plain(c.heading) in LABEL_HEADINGS for c in others)
    is_bare = [len(column.words) for column in flags] == [1]
    if not others or (is_bare and not has_label):  # `train` beside `car` is a class.
        return ()
    for column in (column for column in flags if "valid" in column.words and column.truth):
        if (share := flags_of([column]).mean()) > 0.5:  # It may say which rows are sound.
            if is_bare or share == 1:
                return ()
            raise DarkpyError(
                f"{table.place(0)}: `{column.heading}` marks most rows, so it may mean `sound`"
                "\nhelp: head it `is_val` if they are for validation, or else `is_sound`"
            )
    return tuple(column.heading for column in flags)


def candidates(columns: list[Column]) -> list[Column]:
    """The columns that could be targets, and not an id, a path or the picture's size."""
    has_sizes = {"width", "height"} <= {word for column in columns for word in column.words}

    def is_bookkeeping(column: Column) -> bool:
        counting = (list(map(str, range(first, first + len(column.cells)))) for first in (0, 1))
        return (
            ("column" in column.words and column.cells in counting)
            or (bool(column.words & ID_WORDS) and not column.words & (CLASS_WORDS | LABEL_WORDS))
            or (has_sizes and column.words - {"image", "img"} in ({"width"}, {"height"}))
            or column.values[0].lower().endswith(IMAGE_SUFFIXES)
        )

    return [column for column in columns if column.values and not is_bookkeeping(column)]


def column_named(name: str, table: Table) -> Column:
    for column in table.columns:
        if plain(name) == plain(column.heading) or name.strip() == str(column.number):
            return column
    advice = suggest(name, [column.heading for column in table.columns])
    raise DarkpyError(f"label={name}: {table.origin} has no such column of labels\nhelp: {advice}")


def _targets(table: Table, columns: list[Column], answers: Answers) -> list[Column]:
    if answers.label:
        return [column_named(name, table) for name in answers.label.split(",")]
    filled = [column for column in columns if column.values]
    possible = filled if len(filled) == 1 or table.has_open_ends else candidates(columns)
    if not possible:
        raise DarkpyError(f"{table.origin} has no labels\nhelp: it needs a column headed `label`")
    chosen = _like_the_models(filled, answers) or _evident(table, possible, answers)
    # Numbers beside the labels may be boxes, or the real targets.
    others = [c for c in possible if c not in chosen and c.is_numeric and len(c.values) > 1]
    others = [column for column in others if not _one_meaning([*chosen, column])]
    if not chosen or (others and not table.has_open_ends):
        choices = {
            f"--set label={column.heading.removeprefix('column ')}": (
                f"{', '.join(column.values[:3])}, of {counted(len(column.values), 'value')}"
            )
            for column in possible
        }
        answers = answers if chosen or table.has_open_ends else Answers()
        question = f"{table.origin}: cannot tell which column holds the labels"
        answers.ask(f"{question} (several go with commas between them)", choices)
    return chosen or possible[:1]


def _like_the_models(columns: list[Column], answers: Answers) -> list[Column]:
    """Those that have the model's headings, or the one that has its classes."""
    stored = answers.like.columns.get("target", []) if answers.like else []
    for headings in (stored, answers.classes):
        if headings and len(found := [c for c in columns if c.heading in headings]) == len(
            headings
        ):
            return found
    fitting = [column for column in columns if set(column.values) <= set(answers.classes)]
    return [] if len(fitting) > 1 and fitting[0].truth else _one_meaning(fitting)


def _evident(table: Table, columns: list[Column], answers: Answers) -> list[Column]:
    """The columns that the table itself shows to be the targets, if it does."""
    if table.has_open_ends:  # The label comes first, unless the last column looks more like one.
        first, last = table.columns
        if not last.numbers or not first.is_numeric:
            return [first if last.numbers else last]
        counts_up = max(last.numbers.values()) <= len(last.values) > 1
        return [] if counts_up and not 1 < len(first.values) <= len(last.values) else [first]
    flags = [column for column in columns if column.truth]
    is_one_hot = len(flags) > 1 and (flags_of(flags).sum(axis=1) == 1).all()
    headings = {plain(column.heading) for column in columns}
    labels = set(LABEL_HEADINGS) - ({"y"} if "x" in headings else set())
    headed = [column for column in columns if plain(column.heading) in labels]
    varying = [column for column in columns if len(column.values) > 1]
    called = [c for c in varying if c.words & (CLASS_WORDS | TAG_WORDS | {"label"})]
    are_quantities = answers.kind == "regress" or all(map(_is_a_quantity, varying))
    readings = (  # The first that has any columns counts.
        flags if is_one_hot and (len(flags) > 2 or not headed) else [],
        _one_meaning(headed) or headed[:1] * bool(answers.like),
        flags if flags == columns else [],
        _one_meaning(columns) or _one_meaning(varying) or _one_meaning(called),
        varying if are_quantities and all(column.is_numeric for column in varying) else [],
    )
    return next(filter(None, readings), [])


def _one_meaning(columns: list[Column]) -> list[Column]:
    """The only column; or the one with names, if the others merely number those."""
    rows = set(zip(*(column.cells for column in columns)))
    if len(columns) > 1 and any(not len(c.values) == len(rows) < len(c.cells) for c in columns):
        return []
    return sorted(columns, key=lambda column: column.is_numeric)[:1]


def _is_a_quantity(column: Column) -> bool:
    """Classes are neither fractions, nor do most of them occur only once."""
    return column.has_fractions or len(column.values) > max(FEW, len(column.cells) / 2)


def _task_of_repeats(
    table: Table, names: list[str], targets: list[Column], answers: Answers
) -> str:
    """A picture that is named on several rows may have a label on each."""
    labelled = set(zip(names, *(column.cells for column in targets)))
    counts = Counter(path for path, *_ in labelled)
    several = sorted(path for path, count in counts.items() if count > 1)
    if 0 < len(several) < len(counts) / 10:
        answers.ask(
            f"{table.origin} has more than one label for {counted(len(several), 'picture')}, "
            f"such as {several[0]}",
            {
                "--set task=classify": "a few slips, to be trained on as they stand",
                "--set task=multilabel": "several labels an image",
            },
        )
    return "multilabel" if several else "classify"


def task_of_columns(columns: list[Column], answers: Answers, place: Place) -> str:
    if len(columns := spread(columns, "", place)) > 1:
        if all(column.truth for column in columns):
            return "classify" if (flags_of(columns).sum(axis=1) == 1).all() else "multilabel"
        return "regress" if all(column.is_numeric for column in columns) else "multilabel"
    (column,) = columns
    values, words = column.values, column.words

    def ask(task: str, meaning: str) -> str:
        classes = f"{counted(len(values), 'class')}, such as `{values[0]}`"
        choices = {"--set task=classify": classes, f"--set task={task}": meaning}
        answers.ask(f"{place(0)}: cannot tell what the column `{column.heading}` holds", choices)
        return "classify"

    if column.lists or (column.separator and words & TAG_WORDS):
        return "multilabel"
    if column.classes or not values:
        return "classify"
    if column.is_numeric:
        numbers = set(column.numbers.values())
        are_codes = max(numbers) <= FEW or (min(numbers) <= 1 and max(numbers) < 2 * len(numbers))
        are_classes = (
            words & CLASS_WORDS or len(numbers) <= 2 or (are_codes and words & LABEL_WORDS)
        )
        if are_classes and not column.has_fractions:
            return "classify"
        is_quantity = _is_a_quantity(column) and not words & CLASS_WORDS
        return "regress" if is_quantity else ask("regress", "a number to predict")
    dressed = sum(bool(DRESSED_NUMBER.fullmatch(value)) for value in values)
    if dressed > 0.7 * len(values) and _is_a_quantity(column) and not words & CLASS_WORDS:
        return "regress"  # Reading then names the first cell that is no plain number.
    uses = Counter(tag for tags in column.tags.values() for tag in set(tags))
    if column.separator and all(map(NUMBER.fullmatch, uses)):
        if min(map(len, column.tags.values())) < 4:
            return "multilabel"
        return ask("multilabel", "several labels in a cell, and not the numbers of a box")
    if column.separator in ("|", ";"):
        return "multilabel"
    # Tags recombine, but so do the words of names such as `ripe pear` and `raw plum`.
    if len(values) > 2 and sum(count > 1 for count in uses.values()) >= len(uses) / 2:
        if uses.keys() <= set(values):
            return "multilabel"
        return ask("multilabel", "several labels in a cell")
    if len(values) > max(2 * FEW, 0.9 * len(column.cells)):
        return ask("regress", "numbers, once they are written without units")
    return "classify"
