"""Proposing boxes: from a file for each picture, from catalogues of many, or from tables."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from darkpy.data.discover.pairs import find_masks
from darkpy.data.discover.proposal import (
    Annotated,
    Answers,
    Folders,
    format_names,
    head_of,
    may_hold_labels,
    only_one,
)
from darkpy.data.discover.tables import (
    CLASS_WORDS,
    candidates,
    column_named,
    dividing_columns,
    find_tables,
)
from darkpy.data.files import lines_of
from darkpy.data.formats.boxes import (
    CATALOGUES,
    LABEL_FILES,
    Entry,
    annotation_in,
    catalogued,
    classes_of,
    entries_at,
    entries_of,
    joins_splits,
    label_files_in,
    listed_in,
    open_catalogue,
)
from darkpy.data.formats.columns import spelt_alike
from darkpy.data.formats.masks import with_background
from darkpy.data.formats.shapes import UNKNOWN, Annotation, header_of, same_shape
from darkpy.data.formats.tables import Table
from darkpy.data.formats.yolo import YAML_SUFFIXES, usual_places
from darkpy.data.plan import UNLESS_MOST, Plan
from darkpy.data.source import Source, folder_of, grouped, id_of, name_of, stem_of
from darkpy.data.words import SPLIT_WORDS, SPLITS, is_for_labels, split_named, subject_of, words_of
from darkpy.errors import DarkpyError, listed
from darkpy.tasks.masks import BACKGROUND, Masks
from darkpy.tasks.targets import Shapes, Targets

SAMPLE = 20  # Of this many label files that tell anything, one must hold a shape.
SPLIT_LIST = re.compile(r"([a-z]+)[-_]?(20[0-3]\d)?\.(txt|list)")  # as val.txt and train2017.txt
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
    (USUAL_FORM, ("",)),  # a column `bbox` of lists, as in COCO
)
ABOUT_A_BOX = re.compile(r"is_?\w+|.*click.*|confidence|score|area|source|truncated|occluded|pose")


@dataclass(eq=False)
class Boxes(Annotated):
    kind: type[Targets] = Shapes
    entries: list[Entry] = field(default_factory=list)  # of all splits

    @property
    def summary(self) -> str:
        return f"boxes, such as those in {next(x.label_file for x in self.entries if x.label_file)}"

    @property
    def has_outlines(self) -> bool:
        return any(x.polygons or x.rle for entry in self.entries for x in entry.annotation.shapes)

    def take_stock(self, source: Source, answers: Answers) -> None:
        """The label files whose pictures are gone are its own too. Only outlines can be masks."""
        super().take_stock(source, answers)
        if answers.kind == Masks.task:
            self.is_wanted &= self.has_outlines
        for folder in {x for some in self.plan.label_folders.values() for x in some}:
            self.files.update(
                label_files_in(source, folder, LABEL_FILES[self.plan.format][0]).values()
            )

    def read_splits(self, source: Source) -> "Boxes | None":
        """Drop the splits without labels. One split is none."""
        for split in list(self.plan.splits):
            entries = entries_of(source, self.plan, split)
            if any(entry.label_file for entry in entries):
                self.entries += entries
            else:
                del self.plan.splits[split]
        if len(self.plan.splits) == 1 and not source.given.endswith((".data", *YAML_SUFFIXES)):
            self.change(splits={"train": self.plan.splits.popitem()[1]})
        self.explained |= {path for entry in self.entries if entry.label_file for path in entry[:2]}
        return self if self.entries else None

    def listed(self, source: Source, path: str, split: str) -> list[str]:
        """The pictures of a list."""
        found = listed_in(source, path, split, self.plan.images)
        return self.found_in(path, found, lines_of(source.file(path)) if None in found else [])

    def found_in(self, path: str, found: list[str | None], written: list[str]) -> list[str]:
        if any(found):
            self.explained.add(path)
        if any(found) and (absent := found.count(None)):
            names = [name for name, picture in zip(written, found) if not picture]
            why = f"they are not there:{listed(names, 3)}" if names else "they are not there"
            self.note(f"{absent:,} of the {len(found):,} images of {path}", why)
        return list(filter(None, found))

    def divide(self, source: Source, folders: Folders, contest: str) -> None:
        """By lists such as val.txt, and else by folders. VOC has lists for each `contest`."""
        self.plan.label_folders.update(folders)
        for path in sorted(filter(may_hold_labels, source.files), key=joins_splits):
            match = SPLIT_LIST.fullmatch(name_of(path).lower())
            is_ours = "ImageSets/" not in path or f"ImageSets/{contest}/" in path
            split = SPLIT_WORDS.get(match[1]) if match and is_ours else None
            if split in SPLITS and self.listed(source, path, split):
                self.plan.splits.setdefault(split, []).append(path)
        by_split = grouped(folders, source.split_of)
        # Beside a folder `train`, one that names no split may be a misspelt `val`.
        by_split.setdefault("train", by_split.get(None, []))
        for split in filter(by_split.get, SPLITS):
            self.plan.splits.setdefault(split, by_split[split])

    def decide_unlabelled(
        self, source: Source, answers: Answers, entries: list[Entry], default: str
    ) -> None:
        """A few pictures without labels get the `default`. More may be work in progress."""
        bare = [entry.picture for entry in entries if not entry.label_file]
        if len(bare) > len(entries) / 10 and not answers.unlabelled:
            question = f"{len(bare):,} of the {len(entries):,} images of {source.name}"
            choices = {
                "--set unlabelled=skip": "they are not labelled yet",
                "--set unlabelled=background": "they show no object",
            }
            answers.ask(f"{question} have no label file:{listed(bare, 3)}", choices)
        folders = [] if source.given else grouped(source.pictures, folder_of)
        training = [folder for folder in folders if source.split_of(folder) == "train"]
        is_bare = training and {*training}.isdisjoint(map(folder_of, self.labelled))
        if is_bare and not (answers.unlabelled or answers.like):
            choices = {"--set unlabelled=skip": f"train on the others, which have {self.summary}"}
            answers.ask(f"the images in {source.place(training[0])} have no labels", choices)
        are_most = answers.unlabelled == UNLESS_MOST and len(bare) > len(entries) / 2
        self.change(unlabelled="skip" if are_most else answers.unlabelled)
        if (self.plan.unlabelled or default) == "skip":
            self.leave_out(bare, "image", "they have no label file")
        else:
            self.leave_out(bare, "absent label file", "their images count as showing nothing")

    def _compare_copies(self, source: Source, answers: Answers, entries: list[Entry]) -> None:
        """A picture may have a label file in two folders, if both say the same."""
        suffix, read = LABEL_FILES[self.plan.format]
        for picture, file, annotation, _ in entries:
            for folder in self.plan.label_folders.get(folder_of(picture), [])[1:]:
                other = label_files_in(source, folder, suffix).get(stem_of(picture), file)
                theirs = annotation_in(source, other, read).shapes if other else []
                if theirs and {x[1:3] for x in theirs} != {x[1:3] for x in annotation.shapes}:
                    choices = {f"--set label={self.name}": file, f"move {file}'s folder": other}
                    answers.ask(f"{source.place(picture)} has label files that disagree", choices)

    def finish(self, source: Source, answers: Answers) -> None:
        """Decide what holds for the whole data set."""
        masks = find_masks(source) if self.plan.format in LABEL_FILES and not source.given else {}
        entries = list({x.picture: x for x in self.entries if x.picture not in masks}.values())
        self.change(masks=[x.picture for x in self.entries if x.picture in masks])
        by_file = grouped((x for x in entries if x.label_file), lambda x: x.label_file).values()
        shared = [" and ".join(x.picture for x in some[:3]) for some in by_file if len(some) > 1]
        is_open = self.plan.format in LABEL_FILES and not (answers.label or answers.is_own)
        if shared and is_open:
            question = f"pictures in {source.name} share a label file:{listed(shared, 3)}"
            choices = {"rename them": "they differ", f"--set label={self.name}": "they are copies"}
            answers.ask(question, choices)
        if is_open and not answers.like:
            self._compare_copies(source, answers, entries)
        self.decide_unlabelled(source, answers, entries, "background")
        numbered = any(isinstance(s.label, int) for x in entries for s in x.annotation.shapes[:1])
        self.change(
            classes=[
                name
                for name in answers.classes * numbered
                if name != BACKGROUND or answers.kind != Masks.task
            ]
        )
        classes = classes_of(source, self.plan, entries)
        self.change(classes=classes, ignores_exif=_ignores_exif(source, answers, entries))
        if answers.kind == Masks.task:
            self.change(task=Masks.task, classes=with_background(classes))
        elif self.has_outlines and not answers.like:
            self.note(
                "the outlines", f"the boxes around them are learnt; task={Masks.task} learns masks"
            )
        is_listed = self.plan.class_lists or self.plan.format in CATALOGUES
        if not (is_listed or answers.label or answers.like):  # `Cat` beside `cat` is a slip.
            spelt_alike(classes, {}, lambda _: f"{source.name}:")


def _ignores_exif(source: Source, answers: Answers, entries: list[Entry]) -> bool:
    """Pictures that EXIF turns on their side tell: by where their boxes fit, or by their sizes."""
    by_fit: list[bool] = []
    by_size: dict[bool, list[str]] = {True: [], False: []}
    for picture, _, annotation, _ in entries:
        size = annotation.size
        if size is None or not annotation.shapes or not (header := header_of(source, picture)):
            continue
        stored, upright, _ = header
        if size in (stored, upright, UNKNOWN) and annotation.fits(stored) != annotation.fits(
            upright
        ):
            by_fit.append(annotation.fits(stored))
        if same_shape(size, stored) != same_shape(size, upright):
            by_size[same_shape(size, stored)].append(picture)
    if all(by_size.values()) and not answers.is_own:
        raise DarkpyError(
            f"{source.name}: {by_size[True][0]} was labelled without the turn of its EXIF tag, "
            f"and {by_size[False][0]} with it\nhelp: label all pictures with one program"
        )
    return 2 * sum(by_fit) > len(by_fit) if by_fit else len(by_size[True]) > len(by_size[False])


def propose_files(format: str, source: Source, answers: Answers) -> Boxes | None:
    """The splits come from lists such as val.txt, and else from folders."""
    suffix, read = LABEL_FILES[format]
    if source.given or not (folders := pair_folders(source, source.pictures, suffix)):
        return None
    paired = (
        annotation_in(source, file, read)
        for picture in source.pictures
        for folder in folders.get(folder_of(picture), ())
        if (file := label_files_in(source, folder, suffix).get(stem_of(picture)))
    )
    # A line of many numbers is a box with keypoints, although it cannot be read as it stands.
    telling = islice((x for x in paired if x.shapes or x.faults), SAMPLE)
    if not any(
        _may_be_its_format(x) or x.faults and re.search(r"has (8|\d\d+) values", x.faults[0])
        for x in telling
    ):
        return None
    boxes = _boxes(source, answers, format)
    boxes.divide(source, folders, "Main")
    return boxes.read_splits(source)


def _may_be_its_format(annotation: Annotation) -> bool:
    """Lines of a name and pixels, as KITTI has, are not YOLO's."""
    is_in_fractions = annotation.size is None
    return any(
        not is_in_fractions or isinstance(x.label, int) or x.corners[2] < 2
        for x in annotation.shapes
    )


def pair_folders(source: Source, pictures: Iterable[str], suffix: str) -> Folders:
    """For each folder of pictures, those that have label files of their names, the likeliest first.

    They lie in a usual place or have the same subject, or else are any that no other folder takes.
    """
    having = dict.fromkeys(folder_of(x) for x in source.files if x.lower().endswith(suffix))
    by_subject = grouped(having, lambda folder: subject_of(f"_/{folder}"))
    inside = grouped(pictures, folder_of)

    def holding(folder: str, others: Iterable[str]) -> list[str]:
        files = {x: label_files_in(source, x, suffix) for x in others}
        return [
            x
            for x in files
            if files[x] and not files[x].keys().isdisjoint(map(stem_of, inside[folder]))
        ]

    found = {}
    for folder in (x for x in inside if x in having or not is_for_labels(name_of(x))):
        own, *apart = map(source.path_to, usual_places(source.place(folder)))
        alike = [x for x in by_subject.get(subject_of(f"_/{folder}"), ()) if x != own]
        # Labels beside the pictures come first for Darknet, and last for all others.
        found[folder] = holding(
            folder, [own] * source.given.endswith(".data") + [*apart, *alike, own]
        )
    spare = sorted(having.keys() - {x for some in found.values() for x in some})
    spare = spare if len(spare) <= SAMPLE else []
    return {x: some for x in found if (some := found[x] or holding(x, spare))}


def _boxes(source: Source, answers: Answers, format: str) -> Boxes:
    return Boxes(Plan(format, Shapes.task, top=top_of(source), images=answers.images))


def top_of(source: Source) -> str:
    """The pictures' names start below the folders that only wrap the data."""
    top = ".." if source.given and is_for_labels(os.path.basename(source.folder)) else ""
    while not source.given and list((inside := source.entries(top)).values()) == [True]:
        if split_named(name_of(only := next(iter(inside)))):
            break
        top = only
    return top


def propose_catalogues(format: str, source: Source, answers: Answers) -> Boxes | None:
    paths = [path for path in source.files if path.lower().endswith(CATALOGUES[format][0])]
    paths = [x for x in paths if source.given or id_of(stem_of(x)) not in source.pictures_by_id]
    paths = [x for x in paths if re.search(CATALOGUE_WORDS[format], head_of(source, x))]
    chosen = [x for x in paths if OTHER_ANNOTATIONS.isdisjoint(words_of(name_of(x)))] or paths
    chosen = [path for path in chosen if open_catalogue(source, path, format)[1]]
    if boxes := chosen and _divide(source, _boxes(source, answers, format), chosen):
        boxes.leave_out(paths, "file", "they have no boxes for these pictures")
    return boxes or None


def propose_tables(source: Source, answers: Answers) -> Boxes | None:
    if not (tables := [x for x in find_tables(source, answers.images)[0] if box_in(x)]):
        return None
    boxes = _boxes(source, answers, "box-table")
    boxes.change(columns=_box_columns(tables[0], answers))
    _choose_form(source, boxes, tables[0])
    return _divide(source, boxes, [table.path for table in tables])


def _choose_form(source: Source, boxes: Boxes, table: Table) -> None:
    """`x,y,w,h` may have a centre, and `bbox` corners. The form under which most boxes fit wins."""
    columns = dict(boxes.plan.columns)
    if not (headings := columns.pop(USUAL_FORM, None)):
        return

    def fitting(form: str) -> int:
        plan, count = replace(boxes.plan, columns=columns | {form: headings}), 0
        for picture, annotation in catalogued(source, plan, table.path)[: 10 * SAMPLE]:
            header = header_of(source, picture) if picture and annotation.size else None
            limit = np.multiply(header[1] if header else (1, 1), 1.02)
            for low, high in (np.reshape(shape.corners, (2, 2)) for shape in annotation.shapes):
                count += bool(((-0.02 * limit <= low) & (low < high) & (high <= limit)).all())
        return count

    if len(headings) > 1:  # In fractions, a plain x is YOLO's centre.
        widest = max(table.column(headings[2]).numbers.values(), default=0)
        forms = ["centre and size"] * (headings[0].lower() == "x" and widest <= 1) + [USUAL_FORM]
    else:
        forms = [USUAL_FORM, "corners"]
        if fitting(USUAL_FORM) == fitting("corners"):
            why = "it is read as COCO's x, y, w, h; if it has corners, head it `xyxy`"
            boxes.note(f"another reading of `{headings[0]}`", why)
    boxes.change(columns=columns | {max(forms, key=fitting): headings})


def _divide(source: Source, boxes: Boxes, paths: list[str]) -> Boxes | None:
    """A split has one catalogue for its pictures, and perhaps also one that joins all splits."""
    owners: dict[tuple, str] = {}
    if any(source.split_of(path) == "train" for path in paths):  # Another may be a misspelt `val`.
        unnamed = [path for path in paths if not source.split_of(path)]
        boxes.leave_out(unnamed, "label file", "they name no split, and others do")
        paths = [path for path in paths if path not in unnamed]
    for path in sorted(paths, key=joins_splits):
        boxes.found_in(path, [picture for picture, _ in catalogued(source, boxes.plan, path)], [])
        for entry in entries_at(source, boxes.plan, path, ""):
            owner = owners.setdefault((entry.picture, entry.split, joins_splits(path)), path)
            only_one(source, sorted({owner, path}))
            if entry.split in SPLITS and path not in boxes.plan.splits.setdefault(entry.split, []):
                boxes.plan.splits[entry.split].append(path)
    if not owners:
        raise DarkpyError(
            f"{source.place(paths[0])}: its pictures are not near it\n"
            "help: if they are elsewhere, add --set images=FOLDER"
        )
    return boxes.read_splits(source)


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


def _box_columns(table: Table, answers: Answers) -> dict[str, list[str]]:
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
    if answers.label not in ("", "box-table"):
        named = [] if answers.label == "none" else [column_named(answers.label, table)]
    elif any(len({*zip(column.cells, cells)}) > len({*cells}) for column in rivals):
        choices = {
            f"--set label={c.heading}": f"the classes are {format_names(c.values)}" for c in others
        }
        choices["--set label=none"] = "all boxes are of one class"
        answers.ask(f"{table.origin}: cannot tell which column holds the classes", choices)
    roles["target"] = [column.heading for column in named[:1]]
    return {role: headings for role, headings in roles.items() if headings}
