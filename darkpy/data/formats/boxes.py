"""Following a plan of boxes, whatever their format; and the format that has them in a table."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from darkpy.boxes import CROWD, DIFFICULT, ORDINARY
from darkpy.data.files import lines_of, read_text
from darkpy.data.formats.coco import read_coco, read_labelme
from darkpy.data.formats.shapes import UNKNOWN, Annotation, Catalogue, Checker, Shape, tidy
from darkpy.data.formats.tables import locate, open_table
from darkpy.data.formats.voc import read_cvat, read_voc
from darkpy.data.formats.yolo import open_description, read_yolo, read_yolo_boxes
from darkpy.data.listing import Listing, check_class_names, sorted_classes
from darkpy.data.plan import Plan
from darkpy.data.source import Source, below, folder_of, grouped, name_of, once, stem_of
from darkpy.data.words import split_named, words_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Shapes, Targets

# A format has a file for each picture, or a catalogue of all. Each has a suffix and a reader.
LABEL_FILES: dict[str, tuple[str, Callable[[str, str], Annotation]]] = {
    "voc": (".xml", read_voc),
    "yolo": (".txt", read_yolo),
    "labelme": (".json", read_labelme),
}
CATALOGUES: dict[str, tuple[str, Callable[[str, str], Catalogue]]] = {
    "coco": (".json", read_coco),
    "cvat": (".xml", read_cvat),
}
BOX_FORMATS = (*CATALOGUES, *LABEL_FILES, "box-table")  # Of two copies, the earlier one is read.
# A table has each box in four columns, or in one with a list. The plan names one of these forms.
BOX_FORMS: dict[str, Callable[..., tuple[float, ...]]] = {
    "corners": lambda left, top, right, bottom: (left, top, right, bottom),
    "corner and size": lambda x, y, w, h: (x, y, x + w, y + h),
    "centre and size": lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}


class Entry(NamedTuple):
    """A picture of a split."""

    picture: str
    label_file: str  # "" if it has none
    annotation: Annotation
    split: str = ""  # if its catalogue serves several


def read_boxes(source: Source, plan: Plan, split: str) -> Listing:
    entries = entries_of(source, plan, split)
    classes = classes_of(source, plan, entries)
    checker, boxes = Checker(source, classes, plan.ignores_exif), {}
    for picture, label_file, annotation, _ in entries:
        names = names_for(source, plan, label_file) or classes
        rows = checker.boxes_of(annotation, picture, names)
        if not annotation.is_damaged and (label_file or plan.unlabelled != "skip"):
            boxes[picture] = rows
    targets = Shapes(classes, np.fromiter(boxes.values(), object, len(boxes)))
    listing = listing_of(source, plan, split, boxes, targets)
    checker.report(listing.origin, targets.counts())
    return listing


def listing_of(
    source: Source, plan: Plan, split: str, pictures: Collection[str], targets: Targets
) -> Listing:
    origin = source.place(plan.top) + f" ({split})" * (len(plan.splits) > 1)
    files, names = list(map(source.file, pictures)), [below(plan.top, x) for x in pictures]
    where, *_ = plan.label_folders.get(plan.splits[split][0]) or plan.splits[split]
    return Listing(origin, files, names, targets, f"{plan.format} labels, as in {where or '.'}")


def classes_of(source: Source, plan: Plan, entries: list[Entry]) -> list[str]:
    """Those that the data lists. Without a list, numbers keep their places and names are sorted."""
    lists = [_names_in(source, path) for path in dict.fromkeys(plan.class_lists.values())]
    if plan.format in CATALOGUES:
        paths = dict.fromkeys(path for places in plan.splits.values() for path in places)
        lists = [open_catalogue(source, p, plan.format)[0] for p in paths if source.has(p)]
    for names in lists:
        check_class_names(names, source.place(plan.top))
    if any(lists):
        return list(dict.fromkeys(name for names in lists for name in names))
    found = {shape.label for entry in entries for shape in entry.annotation.shapes}
    count = max((label + 1 for label in found if isinstance(label, int)), default=0)
    classes = plan.classes or [str(number) for number in range(count)]
    classes = classes + sorted_classes({x for x in found if isinstance(x, str)} - set(classes))
    check_class_names(classes, source.place(plan.top))
    return classes


def entries_of(source: Source, plan: Plan, split: str) -> list[Entry]:
    """A folder, or a file such as trainval.txt, gives training only what no other file claims."""
    elsewhere = {place: s for s in plan.splits if s != split for place in plan.splits[s]}
    files = elsewhere.keys() - plan.label_folders.keys() - set(plan.splits[split])
    claims = filter(source.has, files if split == "train" else ())
    claimed = {e.picture for x in claims for e in entries_at(source, plan, x, elsewhere[x])}
    found: dict[str, Entry] = {}
    for place in plan.splits[split]:
        yields = split == "train" and (place in plan.label_folders or joins_splits(place))
        is_shared = place in elsewhere
        for entry in entries_at(source, plan, place, split):
            if not (yields and entry.picture in claimed) and (
                not is_shared or entry.split == split
            ):
                found.setdefault(entry.picture, entry)
    return list(found.values())


def joins_splits(path: str) -> bool:
    return "trainval" in words_of(name_of(path)) or not split_named(name_of(path))


def entries_at(source: Source, plan: Plan, place: str, split: str) -> Iterator[Entry]:
    """The pictures of a folder, a list or a catalogue."""
    if plan.format in (*CATALOGUES, "box-table"):
        for picture, annotation in catalogued(source, plan, place):
            if picture:
                own = (
                    annotation.split
                    or source.split_of(place)
                    or source.split_of(folder_of(picture))
                )
                yield Entry(picture, place, annotation, own or "train")
        return
    if place in plan.label_folders:
        pictures, masks = source.pictures_in(place), set(plan.masks)
        pictures = [picture for picture in pictures if picture not in masks]
    else:
        pictures = list(filter(None, listed_in(source, place, split, plan.images)))
    if plan.mask_of:  # A list's ids may lead to the masks as well as to their pictures.
        picture_of = {mask: picture for picture, mask in plan.mask_of.items()}
        pictures = [picture_of.get(path, path) for path in pictures]
        yield from (Entry(x, plan.mask_of.get(x, ""), Annotation("")) for x in pictures)
        return
    suffix, read = LABEL_FILES[plan.format]
    read = read_yolo_boxes if "box" in plan.columns else read
    for picture in pictures:
        folders, stem = plan.label_folders.get(folder_of(picture), ()), stem_of(picture)
        files = (label_files_in(source, folder, suffix).get(stem) for folder in folders)
        file = next(filter(None, files), "")
        yield Entry(picture, file, annotation_in(source, file, read) if file else Annotation(""))


@once
def listed_in(source: Source, path: str, split: str, images: str) -> list[str | None]:
    return source.find(lines_of(source.file(path)), path, split, images)


@once
def label_files_in(source: Source, folder: str, suffix: str) -> dict[str, str]:
    return {stem_of(path): path for path in source.walk(folder, 0) if path.lower().endswith(suffix)}


@once
def annotation_in(source: Source, path: str, read: Callable[[str, str], Annotation]) -> Annotation:
    file = source.file(path)
    try:
        return read(read_text(file), str(file))
    except DarkpyError as error:
        return Annotation(str(file), faults=[str(error)], is_damaged=True)


@once
def open_catalogue(source: Source, path: str, format: str) -> Catalogue:
    return CATALOGUES[format][1](read_text(source.file(path)), source.place(path))


def catalogued(source: Source, plan: Plan, path: str) -> list[tuple[str | None, Annotation]]:
    """Each picture that a catalogue or a table names, or None if it is not there."""
    if plan.format in CATALOGUES:
        return _in_catalogue(source, path, plan.format, plan.images)
    columns = tuple((role, tuple(headings)) for role, headings in plan.columns.items())
    return _in_table(source, path, columns, plan.images)


@once
def _in_catalogue(
    source: Source, path: str, format: str, images: str
) -> list[tuple[str | None, Annotation]]:
    annotations = open_catalogue(source, path, format)[1]
    pictures = source.find(list(annotations), path, source.split_of(path), images)
    return list(zip(pictures, annotations.values()))


@once
def _in_table(
    source: Source, path: str, roles: tuple[tuple[str, tuple[str, ...]], ...], images: str
) -> list[tuple[str | None, Annotation]]:
    """A row is a box. One without numbers stands for a picture that shows nothing."""
    table, headings = open_table(source, path), dict(roles)
    assert table
    pictures, splits = locate(source, table, headings.get("split", ()), images)
    form = next(form for form in BOX_FORMS if form in headings)
    sides, label, crowd, difficult, size = (
        list(map(table.column, headings.get(role, ())))
        for role in (form, "target", "crowd", "difficult", "size")
    )
    cells = [
        [x for c in sides for x in c.lists.get(c.cells[i], [c.cells[i]])]
        for i in range(len(splits))
    ]
    numbers = [[_number(cell) for cell in row] if any(row) else [] for row in cells]
    are_fractions = all(not abs(number) > 1.5 for row in numbers for number in row)
    found = []
    for rows in grouped(
        range(len(splits)), lambda i: pictures[i] or table.picture.cells[i]
    ).values():
        width, height = [c.numbers.get(c.cells[rows[0]], 0) for c in size] or UNKNOWN
        annotation = Annotation(table.origin, None if are_fractions else (width, height))
        annotation.split = splits[rows[0]]
        for row in (row for row in rows if not np.isnan(numbers[row]).all()):
            name = tidy(label[0].cells[row]) if label else "object"
            is_crowd, is_hard = (
                any(c.truth.get(c.cells[row]) for c in x) for x in (crowd, difficult)
            )
            flag = CROWD if is_crowd else DIFFICULT if is_hard else ORDINARY
            if name and len(numbers[row]) == 4:
                corners = BOX_FORMS[form](*numbers[row])
                annotation.shapes.append(Shape(table.lines[row], name, corners, flag))
            else:
                annotation.add_fault(table.lines[row], "the row needs a class and four numbers")
        found.append((pictures[rows[0]], annotation))
    return found


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def names_for(source: Source, plan: Plan, label_file: str) -> list[str]:
    path = plan.class_lists.get(folder_of(label_file)) or plan.class_lists.get("")
    return _names_in(source, path) if path else []


def _names_in(source: Source, path: str) -> list[str]:
    if not (description := open_description(source, path)):
        raise DarkpyError(f"{source.place(path)} has no `names`")
    return description.names
