"""Following a plan of boxes, whatever their format; and the format that has them in a table."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from darkpy.boxes import CROWD, DIFFICULT, ORDINARY
from darkpy.data.files import read_text
from darkpy.data.formats.coco import read_coco, read_labelme
from darkpy.data.formats.folders import gather, listing_of, pictures_of
from darkpy.data.formats.shapes import (
    IGNORE,
    UNKNOWN,
    Annotation,
    Catalogue,
    Checked,
    Checker,
    Shape,
)
from darkpy.data.formats.tables import locate, table_of
from darkpy.data.formats.voc import read_cvat, read_voc
from darkpy.data.formats.yolo import open_description, read_yolo, read_yolo_boxes
from darkpy.data.listing import Listing
from darkpy.data.names import check_class_names, sorted_classes, tidy
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, once, stem_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Shapes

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
# A table has each box in four columns, or in one with a list. The plan names one of these forms.
BOX_FORMS: dict[str, Callable[..., tuple[float, ...]]] = {
    "corners": lambda left, top, right, bottom: (left, top, right, bottom),
    "corner and size": lambda x, y, w, h: (x, y, x + w, y + h),
    "centre and size": lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}


class Catalogued(NamedTuple):
    """The pictures that a catalogue or a table names."""

    annotations: dict[str, Annotation]  # by the picture's path
    splits: dict[str, str]  # likewise
    absent: list[str]  # the names that lead to no picture


def read_boxes(source: Source, plan: Plan, split: str) -> Listing:
    checker, pictures = check_shapes(source, plan, split)
    boxes = {picture: checked.boxes() for picture, checked in pictures}
    targets = Shapes(checker.classes, np.fromiter(boxes.values(), object, len(boxes)))
    if plan.format == "labelme" and IGNORE in checker.classes:
        targets = targets.without(IGNORE)
    listing = listing_of(source, plan, split, boxes, targets)
    checker.report(listing.origin, targets.counts())
    return listing


def check_shapes(
    source: Source, plan: Plan, split: str
) -> tuple[Checker, Iterator[tuple[str, Checked]]]:
    """Each usable picture with its sound shapes, and the Checker that keeps the faults."""
    files = label_files_of(source, plan, split)
    annotations = annotations_of(source, plan, files)
    checker = Checker(source, classes_of(source, plan, annotations.values()), plan.ignores_exif)

    def usable() -> Iterator[tuple[str, Checked]]:
        for picture, annotation in annotations.items():
            names = class_list_for(source, plan, files[picture]) or checker.classes
            checked = checker.check(annotation, picture, names)
            if not annotation.is_damaged and (files[picture] or plan.unlabelled != "skip"):
                yield picture, checked

    return checker, usable()


def label_files_of(source: Source, plan: Plan, split: str) -> dict[str, str]:
    """Each picture of a split, with the file that has its labels, or ""."""

    def own_file(picture: str) -> str:
        if plan.mask_of:
            return plan.mask_of.get(picture, "")
        return next(label_files_for(source, plan, picture), "")

    def in_catalogue(path: str, split: str) -> list[str]:
        is_shared = sum(path in places for places in plan.splits.values()) > 1
        splits = catalogued(source, plan, path).splits
        return [picture for picture, own in splits.items() if own == split or not is_shared]

    if plan.mask_of or plan.format in LABEL_FILES:
        return {picture: own_file(picture) for picture in pictures_of(source, plan, split)}
    return gather(source, plan, split, in_catalogue)


def label_files_for(source: Source, plan: Plan, picture: str) -> Iterator[str]:
    """The likeliest first."""
    stem, suffix = stem_of(picture), LABEL_FILES[plan.format][0]
    for folder in plan.label_folders.get(folder_of(picture), ()):
        if file := label_files_in(source, folder, suffix).get(stem):
            yield file


@once
def label_files_in(source: Source, folder: str, suffix: str) -> dict[str, str]:
    return {stem_of(path): path for path in source.walk(folder) if path.lower().endswith(suffix)}


def annotations_of(source: Source, plan: Plan, files: dict[str, str]) -> dict[str, Annotation]:
    """Each picture's, from its label file."""
    if plan.format in LABEL_FILES:
        return {picture: annotation_in(source, plan, file) for picture, file in files.items()}
    catalogues = {file: catalogued(source, plan, file) for file in set(files.values())}
    return {picture: catalogues[file].annotations[picture] for picture, file in files.items()}


def annotation_in(source: Source, plan: Plan, path: str) -> Annotation:
    read = read_yolo_boxes if "box" in plan.columns else LABEL_FILES[plan.format][1]
    return _read_label_file(source, path, read) if path else Annotation("")


@once
def _read_label_file(source: Source, path: str, read: Callable) -> Annotation:
    file = source.file(path)
    try:
        return read(read_text(file), str(file))
    except DarkpyError as error:
        return Annotation(str(file), faults=[str(error)], is_damaged=True)


def classes_of(source: Source, plan: Plan, annotations: Iterable[Annotation]) -> list[str]:
    """Those that the data lists. Without a list, numbers keep their places and names are sorted."""
    lists = [_names_in(source, path) for path in dict.fromkeys(plan.class_lists.values())]
    if plan.format in CATALOGUES:
        paths = filter(source.has, dict.fromkeys(chain(*plan.splits.values())))
        lists = [open_catalogue(source, path, plan.format)[0] for path in paths]
    if not any(lists):
        found = {shape.label for annotation in annotations for shape in annotation.shapes}
        count = max((label + 1 for label in found if isinstance(label, int)), default=0)
        numbered = plan.classes or [str(number) for number in range(count)]
        named = {label for label in found if isinstance(label, str)}
        lists = [numbered + sorted_classes(named - set(numbered))]
    for names in lists:
        check_class_names(names, source.place(plan.top))
    return list(dict.fromkeys(chain(*lists)))


def class_list_for(source: Source, plan: Plan, file: str) -> list[str]:
    """The names that the numbers in a label file stand for, if the data has them."""
    path = plan.class_lists.get(folder_of(file)) or plan.class_lists.get("")
    return _names_in(source, path) if path else []


def _names_in(source: Source, path: str) -> list[str]:
    if not (description := open_description(source, path)):
        raise DarkpyError(f"{source.place(path)} has no `names`")
    return description.names


@once
def open_catalogue(source: Source, path: str, format: str) -> Catalogue:
    return CATALOGUES[format][1](read_text(source.file(path)), source.place(path))


def catalogued(source: Source, plan: Plan, path: str) -> Catalogued:
    """A picture's split is that of its row, or else of the file, or else of its folder."""
    key = catalogued, path, plan.format, plan.images, repr(plan.columns)
    if key in source.remembered:
        return source.remembered[key]
    found, own_split = Catalogued({}, {}, []), source.split_of(path)
    if plan.format in CATALOGUES:
        named = open_catalogue(source, path, plan.format)[1]
        pictures = source.find([*named], path, own_split, plan.images)
        entries: Iterable[tuple] = zip(named, pictures, named.values(), repeat(""))
    else:
        entries = _in_table(source, plan, path)
    for name, picture, annotation, split in entries:
        if not picture:
            found.absent.append(name)
        elif found.annotations.setdefault(picture, annotation) is annotation:
            split = split or own_split or source.split_of(folder_of(picture))
            found.splits[picture] = split or "train"
    return source.remembered.setdefault(key, found)


def _in_table(source: Source, plan: Plan, path: str) -> Iterator[tuple]:
    """Each picture's name, path, annotation and split.

    A row is a box. One without numbers stands for a picture that shows nothing.
    """
    table, form = table_of(source, plan, path), next(x for x in BOX_FORMS if x in plan.columns)
    pictures, splits = locate(source, table, tuple(plan.columns.get("split", ())), plan.images)
    sides, label, crowd, difficult, size = (
        list(map(table.column, plan.columns.get(role, ())))
        for role in (form, "target", "crowd", "difficult", "size")
    )
    names, numbers = table.picture.cells, []
    for cells in zip(*(column.cells for column in sides)):
        numbers.append([_number(cell) for cell in sides[0].lists.get(cells[0], cells)])
    are_fractions = not any(abs(number) > 1.5 for number in chain(*numbers))
    for first, *others in grouped(range(len(names)), lambda i: pictures[i] or names[i]).values():
        width, height = [c.numbers.get(c.cells[first], 0) for c in size] or UNKNOWN
        annotation = Annotation(table.origin, None if are_fractions else (width, height))
        for row in (row for row in (first, *others) if not np.isnan(numbers[row]).all()):
            name = tidy(label[0].cells[row]) if label else "object"
            is_crowd = any(column.truth.get(column.cells[row]) for column in crowd)
            is_difficult = any(column.truth.get(column.cells[row]) for column in difficult)
            flag = CROWD if is_crowd else DIFFICULT if is_difficult else ORDINARY
            if name and len(numbers[row]) == 4:
                corners = BOX_FORMS[form](*numbers[row])
                annotation.shapes.append(Shape(table.lines[row], name, corners, flag))
            else:
                annotation.add_fault(table.lines[row], "the row needs a class and four numbers")
        yield names[first], pictures[first], annotation, splits[first]


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
