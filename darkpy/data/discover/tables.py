"""Finding the tables and their layouts, and proposing one that has a row for each picture."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from darkpy.data.discover.columns import (
    FEW,
    candidates,
    dividing_columns,
    kind_of_columns,
    kind_of_repeats,
    no_labels,
    target_columns,
)
from darkpy.data.discover.proposal import Answers, Proposal, format_names, may_hold_labels, only_one
from darkpy.data.files import IMAGE_SUFFIXES, read_text
from darkpy.data.formats import NO_DATA
from darkpy.data.formats.columns import NUMBER
from darkpy.data.formats.darknet import is_data_file
from darkpy.data.formats.tables import (
    AFTER_A_PATH,
    FOLDER,
    LEAST_PIXELS,
    NOTE,
    Layout,
    Table,
    checksum_of_start,
    locate,
    open_table,
    pixel_columns,
    rows_of,
)
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, id_of, name_of, once, stem_of
from darkpy.data.words import SPLITS, is_for_labels, split_named
from darkpy.errors import DarkpyError, counted, listed
from darkpy.tasks.targets import Classes, NoTargets, Numbers

SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".jsonl", ".parquet")
TOP_ROWS = 40  # These are searched for the first picture. Above it are a title and the headings.
TOP_BYTES = 4 << 20
PIXEL_STRING = re.compile(rf"\[?\s*([\d.]+[\s,]+){{{LEAST_PIXELS - 1},}}[\d.]+\s*\]?")
ADDRESS = re.compile(r"(https?|s3|gs)://")


@once
def find_tables(source: Source, images: str) -> tuple[list[Table], list[DarkpyError]]:
    """The tables that hold or name pictures, and the faults of files that may be meant as such."""
    paths = [path for path in source.files if path.lower().endswith(SUFFIXES)]
    if not source.given:  # Text files that crowd a folder are each about one picture.
        paths = list(filter(may_hold_labels, paths))
        paths = [path for path in paths if id_of(stem_of(path)) not in source.pictures_by_id]
        texts = Counter(folder_of(path) for path in paths if path.endswith(".txt"))
        paths = [p for p in paths if not p.endswith(".txt") or texts[folder_of(p)] <= 2 * FEW]
    tables, faults = [], []
    for shards in grouped(paths, _without_shard_number).values():
        try:
            if layout := _find_layout(source, shards[0]):
                table = open_table(source, tuple(shards), layout)
                names = map(id_of, table.picture.cells)
                is_elsewhere = source.given or images or table.held is not None
                if is_elsewhere or any(name in source.pictures_by_id for name in names):
                    tables.append(table)
        except DarkpyError as fault:
            faults.append(fault)
    return tables, [] if is_data_file(source.name) else faults


def _without_shard_number(path: str) -> str:
    is_shard = path.lower().endswith(".parquet")
    return f"{folder_of(path)}/{re.sub(r'[-_]?[0-9].*', '', name_of(path))}" if is_shard else path


def _find_layout(source: Source, path: str) -> Layout | None:
    """None if the file has neither pixels nor the names of pictures."""
    origin, checksum = source.place(path), checksum_of_start(source, path)
    if path.lower().endswith(".parquet"):
        return Layout(checksum=checksum)
    text = "\n".join(read_text(source.file(path), TOP_BYTES).split("\n", 1000)[:1000])
    delimiter = "" if path.lower().endswith(".jsonl") else find_delimiter(text[:100_000], origin)
    top = [cells for _, cells in islice(rows_of(text, origin, delimiter), TOP_ROWS)]

    def layout(start: int, picture: int | None, has_pixels: bool = False) -> Layout:
        return Layout(delimiter, *_find_headings(top, start), picture, has_pixels, checksum)

    for start, cells in enumerate(top):
        paths = [x for x in cells if x.lower().endswith(IMAGE_SUFFIXES) and not ADDRESS.match(x)]
        if paths:
            return layout(start, cells.index(min(paths, key=is_for_labels)))
        if strings := list(filter(PIXEL_STRING.fullmatch, cells)):
            return layout(start, cells.index(strings[0]), has_pixels=True)
    for start, cells in enumerate(top):
        if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= LEAST_PIXELS:
            # pandas heads columns with bare numbers, which count up as no picture's pixels do.
            are_headings = ",".join(map(str, range(1, LEAST_PIXELS))) in ",".join(cells[:20])
            found = layout(start + (are_headings and start + 1 < len(top)), None, has_pixels=True)
            if not found.has_headings or pixel_columns(top[found.first_row - 1]):
                return found
            break
    if ids := _find_ids(top, source):
        return layout(*ids)
    if not source.pictures and 2 * sum(any(map(ADDRESS.match, x)) for x in top) >= len(top) > 0:
        raise DarkpyError(
            f"{origin} names its pictures by their addresses, and darkpy downloads none\n"
            "help: save them in a folder beside it, under the names that their addresses end in"
        )
    if len(top) < 2 and (source.given or not path.lower().endswith((".txt", ".list"))):
        advice = "a table needs a row for each picture, such as `photos/1.jpg,cat`"
        raise DarkpyError(f"{origin} has no rows of pictures\nhelp: {advice}")
    return None


def find_delimiter(text: str, origin: str) -> str:
    """Whichever mark divides the most rows, or else spaces."""

    def rows_divided(delimiter: str) -> int:
        return sum(len(cells) > 1 for _, cells in islice(rows_of(text, origin, delimiter), 50))

    delimiter = max("\t;,|", key=rows_divided)  # On a tie, the later ones stand within cells.
    spaced = sum(bool(AFTER_A_PATH.search(line)) for line in text.split("\n")[:50])
    is_spaced = spaced >= rows_divided(delimiter) and (spaced or origin.lower().endswith(".txt"))
    return " " if is_spaced else delimiter


def _find_ids(top: list[list[str]], source: Source) -> tuple[int, int] | None:
    """The first row of data, and the column that names the most pictures without a suffix."""
    width, ids = max(map(len, top), default=0), source.pictures_by_id
    columns = [[id_of("".join(cells[i : i + 1])) for cells in top] for i in range(width)]
    # Of two such columns, the one without a heading only counts the rows.
    scores = [(len(ids.keys() & set(cells)), bool(cells[0])) for cells in columns]
    if not scores or max(scores)[0] < max(1, len(set(columns[scores.index(max(scores))])) // 2):
        return None
    best = scores.index(max(scores))
    return next(row for row, cell in enumerate(columns[best]) if cell in ids), best


def _find_headings(top: list[list[str]], start: int) -> tuple[int, bool]:
    """The first row of data, and whether headings are above it. `start` is the first picture's."""
    width = len(top[start])

    def is_data(cells: list[str]) -> bool:
        """A row whose picture is missing has a label that recurs, and one of units has no word."""
        recurs = any(x and x == y for below in top[start:] for x, y in zip(cells, below))
        return (recurs and cells not in top[start:]) or not any(x[:1].isalnum() for x in cells)

    while start > 1 and len(top[start - 2]) == width and is_data(top[start - 1]):
        start -= 1
    # A title fills fewer cells than headings do.
    return start, start > 0 and sum(map(bool, top[start - 1])) >= min(max(2, width / 2), width - 1)


def propose_tables(source: Source, answers: Answers, tables: list[Table]) -> Proposal:
    """The first split's table decides the columns and the task."""
    by_split = grouped(tables, lambda table: source.split_of(table.path))
    first = _one_of(source, by_split.get("train") or by_split.get(None) or tables[:1])
    proposal = _propose_columns(source, answers, first)
    _add_rows(source, answers, proposal, first)
    for split in SPLITS[1:]:
        if split in by_split and split not in proposal.plan.splits and not source.given:
            _add_rows(source, answers, proposal, _one_of(source, by_split[split]))
    for table in tables:
        proposal.leave_out(table.files, "table", "it is for no split, or repeats another")
    if not proposal.plan.splits:
        raise no_labels(first)
    return proposal


def _one_of(source: Source, tables: list[Table]) -> Table:
    named = [table for table in tables if split_named(name_of(table.path))]
    rivals = {t.path: t for t in named or tables if candidates(t.columns)}
    return rivals[only_one(source, list(rivals))] if rivals else tables[0]


def _propose_columns(source: Source, answers: Answers, table: Table) -> Proposal:
    dividing = dividing_columns(table)
    paths, splits = locate(source, table, dividing, answers.images)
    rows = [row for row, split in enumerate(splits) if split != NOTE]
    columns = [column.select(rows) for column in table.columns if column.heading not in dividing]
    table = replace(table, lines=[table.lines[row] for row in rows], columns=columns)
    targets = [] if answers.kind is NoTargets else target_columns(table, answers)
    kind = answers.kind or kind_of_columns(targets, answers, table.place)
    if kind is Classes and not answers.kind:
        kind = kind_of_repeats(table, [paths[row] or row for row in rows], targets, answers)
    roles = {"picture": [table.picture.heading], "target": [c.heading for c in targets]}
    is_whole = answers.like and answers.like.columns.get("split") == []  # The plan says so.
    if dividing:
        roles["split"] = list(dividing)
    elif not (is_whole or source.split_of(table.path)):
        folders = {folder_of(path) for path in paths if path}
        if len({source.split_of(folder) or "train" for folder in folders}) > 1:
            roles["split"] = [FOLDER]
    proposal = Proposal(Plan("table", columns=roles), kind=kind, summary=f"labels in {table.path}")
    possible = set(candidates(columns))
    unused = [] if table.has_open_ends else [c for c in columns if c.values and c not in targets]
    for is_possible, some in grouped(unused, possible.__contains__).items():
        headings = format_names(column.heading for column in some)
        what = f"{counted(len(some), 'column')} of {table.path} ({headings})"
        proposal.note(what, "the targets are in another" if is_possible else NO_DATA)
    never = [c.heading for c in targets if c.truth and not any(c.truth.values())]
    if never and len(targets) > 1 and answers.kind is not Numbers:
        proposal.note(f"{counted(len(never), 'column')} ({format_names(never)})", "no row says yes")
    return proposal


def _add_rows(source: Source, answers: Answers, proposal: Proposal, table: Table) -> None:
    """Each row joins its own split, or else the table's. A split without labels is left out."""
    plan, own = proposal.plan, (not source.given and source.split_of(table.path)) or "train"
    headings = plan.columns["target"]
    if lacking := set(headings) - {column.heading for column in table.columns}:
        return proposal.leave_out(table.files, "table", f"it has no column `{min(lacking)}`")
    paths, splits = locate(source, table, tuple(plan.columns.get("split", ())), answers.images)
    proposal.explained.update(table.files)
    for split, rows in grouped(range(len(splits)), lambda row: splits[row] or own).items():
        labels = {value for x in headings for value in table.column(x).select(rows).values}
        why = "" if labels - {"-1"} or not headings or split == "train" else "they have no labels"
        if split in plan.splits or split not in SPLITS:
            why = "they name no picture" if split == NOTE else "their split is not read from here"
        if not why:
            plan.splits[split], plan.tables[table.path] = list(table.files), table.layout._asdict()
            proposal.explained.update(filter(None, (paths[row] for row in rows)))
        else:
            places = listed([f"{table.path}:{table.lines[row]}" for row in rows], 3)
            proposal.note(f"{counted(len(rows), 'row')} of {table.path}", f"{why}:{places}")
