"""Proposing boxes from files that are about many pictures: COCO's, CVAT's, and tables."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np

from darkpy.data.discover.boxes import SAMPLE, with_shapes
from darkpy.data.discover.columns import CLASS_WORDS, candidates, column_named, dividing_columns
from darkpy.data.discover.proposal import (
    Answers,
    Proposal,
    format_names,
    head_of,
    only_one,
    start_plan,
)
from darkpy.data.discover.tables import find_tables
from darkpy.data.formats.boxes import CATALOGUES, catalogued, open_catalogue
from darkpy.data.formats.folders import joins_splits
from darkpy.data.formats.shapes import header_of
from darkpy.data.formats.tables import Table
from darkpy.data.plan import Plan
from darkpy.data.source import Source, id_of, name_of, stem_of
from darkpy.data.words import SPLITS, words_of
from darkpy.errors import DarkpyError

CATALOGUE_WORDS = {"coco": r'"(images|annotations|categories)"\s*:\s*\[', "cvat": "<annotations>"}
OTHER_ANNOTATIONS = {"keypoints", "captions", "panoptic", "stuff"}  # beside COCO's `instances`
USUAL_FORM = "corner and size"
BOX_HEADINGS = (  # as they are without marks, and without `bbox` before them
    ("corners", ("xmin", "ymin", "xmax", "ymax")),
    ("corners", ("minx", "miny", "maxx", "maxy")),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", ("x1", "y1", "x2", "y2")),
    ("corners", ("left", "top", "right", "bottom")),
    *(
        (form, (*point, *size))
        for form, points in {
            "centre and size": [("xcenter", "ycenter"), ("centerx", "centery"), ("cx", "cy")],
            USUAL_FORM: [("x", "y"), ("xmin", "ymin"), ("left", "top")],
        }.items()
        for point in points
        for size in [("w", "h"), ("width", "height")]
    ),
    ("corners", ("xyxy",)),
    (USUAL_FORM, ("xywh",)),
    (USUAL_FORM, ("",)),  # a column `bbox` of lists
)
LIST_FORMS = {"xywh": USUAL_FORM, "xyxy": "corners"}  # as `label` chooses them
COCO_HEADINGS = {"image_id", "category_id"}  # Beside these, `bbox` is COCO's too.
ABOUT_A_BOX = re.compile(r"is_?\w+|.*click.*|confidence|score|area|source|truncated|occluded|pose")


def propose(format: str, source: Source, answers: Answers) -> Proposal | None:
    paths = [path for path in source.files if is_catalogue(source, path, format)]
    chosen = [x for x in paths if OTHER_ANNOTATIONS.isdisjoint(words_of(name_of(x)))] or paths
    named = {path: open_catalogue(source, path, format)[1].values() for path in chosen}
    if not any(x.shapes or x.faults for some in named.values() for x in some):
        return None
    chosen = list(filter(named.get, chosen))
    proposal = _divide(source, start_plan(source, answers, format), chosen)
    proposal.leave_out(paths, "file", "they have no boxes for these pictures")
    return with_shapes(source, answers, proposal)


def is_catalogue(source: Source, path: str, format: str) -> bool:
    """By its suffix and its start. A file with a picture's name is about that picture alone."""
    return (
        path.lower().endswith(CATALOGUES[format][0])
        and bool(source.given or id_of(stem_of(path)) not in source.pictures_by_id)
        and bool(re.search(CATALOGUE_WORDS[format], head_of(source, path)))
    )


def propose_tables(source: Source, answers: Answers) -> Proposal | None:
    """`label` may name the column of classes, the form of a list, or both."""
    tables, faults = find_tables(source, answers.images)
    if faults and not tables:
        raise faults[0]
    if not (tables := list(filter(box_in, tables))):
        return None
    plan, words = start_plan(source, answers, "box-table"), answers.label.split(",")
    label = ",".join(word for word in words if word not in (*LIST_FORMS, "box-table"))
    plan.tables = {table.path: table.layout._asdict() for table in tables}
    plan.columns = _roles(tables[0], answers, label)
    if headings := plan.columns.pop(USUAL_FORM, None):  # These headings leave the form open.
        form = next((LIST_FORMS[word] for word in words if word in LIST_FORMS), "")
        plan.columns[form or _form(source, answers, plan, tables[0], headings)] = headings
    return with_shapes(source, answers, _divide(source, plan, list(plan.tables)))


def _divide(source: Source, plan: Plan, paths: list[str]) -> Proposal:
    """A split has one catalogue for its pictures, and perhaps also one that joins all splits."""
    proposal = Proposal(plan)
    owners: dict[tuple, str] = {}
    if any(source.split_of(path) == "train" for path in paths):  # Another may be a misspelt `val`.
        unnamed = [path for path in paths if not source.split_of(path)]
        proposal.leave_out(unnamed, "label file", "they name no split, and others do")
        paths = [path for path in paths if path not in unnamed]
    for path in sorted(paths, key=joins_splits):
        _, splits, absent = catalogued(source, plan, path)
        proposal.explain(path, len(splits), absent)
        for picture, split in splits.items():
            if (owner := owners.setdefault((picture, split, joins_splits(path)), path)) != path:
                only_one(source, sorted([owner, path]))
        for split in filter({*splits.values()}.__contains__, SPLITS):
            plan.splits.setdefault(split, []).append(path)
    if not owners:
        raise DarkpyError(
            f"{source.place(paths[0])}: its pictures are not near it\n"
            "help: if they are elsewhere, add --set images=FOLDER"
        )
    return proposal


def _form(source: Source, answers: Answers, plan: Plan, table: Table, headings: list[str]) -> str:
    """`x,y,w,h` may have a centre, and `bbox` corners. The form under which most boxes fit wins."""

    def fitting(form: str) -> int:
        trial, count = replace(plan, columns=plan.columns | {form: headings}), 0
        annotations = catalogued(source, trial, table.path).annotations
        for picture, annotation in islice(annotations.items(), 10 * SAMPLE):
            header = header_of(source, picture) if annotation.size else None
            limit = np.multiply(header[1] if header else (1, 1), 1.02)
            for low, high in (np.reshape(shape.corners, (2, 2)) for shape in annotation.shapes):
                count += bool(((-0.02 * limit <= low) & (low < high) & (high <= limit)).all())
        return count

    if len(headings) > 1:  # In fractions, a plain x is YOLO's centre.
        widest = max(table.column(headings[2]).numbers.values(), default=0)
        may_be_centres = headings[0].lower() == "x" and widest <= 1
        return max("centre and size", USUAL_FORM, key=fitting) if may_be_centres else USUAL_FORM
    forms = list(LIST_FORMS.values())
    if "xywh" in headings[0].lower():
        return USUAL_FORM
    if len(set(map(fitting, forms))) > 1 or not fitting(USUAL_FORM):
        return max(forms, key=fitting)
    if stored := [form for form in forms if answers.like and form in answers.like.columns]:
        return stored[0]
    if COCO_HEADINGS.isdisjoint(column.heading for column in [table.picture, *table.columns]):
        start = f"--set label={answers.label}," if answers.label else "--set label="
        choices = {f"{start}xywh": "left, top, width, height", f"{start}xyxy": "two corners"}
        answers.ask(f"{table.origin}: the boxes in `{headings[0]}` fit in two ways", choices)
    return USUAL_FORM


def box_in(table: Table) -> dict[str, list[str]]:
    """The form of the table's boxes, with their columns' headings. It is empty if it has none."""
    columns = sorted(table.columns, key=lambda column: "box" in column.heading.lower())
    plain = {
        re.sub(r"^b?box|[^a-z\d]", "", c.heading.lower()): c for c in columns if c.heading.isascii()
    }
    for form, names in BOX_HEADINGS:
        if all(name in plain and (names[1:] or plain[name].lists) for name in names):
            return {form: [plain[name].heading for name in names]}
    return {}


def _roles(table: Table, answers: Answers, label: str) -> dict[str, list[str]]:
    """The headings of the columns that are read, by what they hold."""
    roles = {"picture": [table.picture.heading]} | box_in(table)
    roles["split"] = list(dividing_columns(table))
    used = {heading for headings in roles.values() for heading in headings}
    rest = {
        re.sub(r"image|img|[^a-z]", "", c.heading.lower()): c
        for c in table.columns
        if c.heading not in used
    }
    for role, names in {"crowd": {"iscrowd", "isgroupof"}, "difficult": {"difficult"}}.items():
        roles[role] = [rest.pop(name).heading for name in names & rest.keys()]
    if rest.keys() >= {"width", "height"}:
        roles["size"] = [rest.pop("width").heading, rest.pop("height").heading]
    others = [
        c for c in candidates(list(rest.values())) if not ABOUT_A_BOX.fullmatch(c.heading.lower())
    ]
    named = [c for c in others if c.words & {*CLASS_WORDS, "label", "name", "target"}]
    named = sorted(named or [c for c in others if not c.is_numeric], key=lambda c: c.is_numeric)
    # Another column is harmless if it only numbers the classes, or has words that are not those.
    cells = named[0].cells if named else [""] * len(table.lines)
    rivals = [column for column in others if column.is_numeric or column in named]
    if label:
        named = [] if label == "none" else [column_named(label, table)]
    elif any(len({*zip(column.cells, cells)}) > len({*cells}) for column in rivals):
        choices = {
            f"--set label={c.heading}": f"the classes are {format_names(c.values)}" for c in others
        }
        choices["--set label=none"] = "all boxes are of one class"
        answers.ask(f"{table.origin}: cannot tell which column holds the classes", choices)
    roles["target"] = [column.heading for column in named[:1]]
    return {role: headings for role, headings in roles.items() if headings}
