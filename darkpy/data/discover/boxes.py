"""Proposing boxes: in which format they are, where each split's lie, and what names the classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import numpy as np

from darkpy.data.discover.masks import find_masks
from darkpy.data.discover.proposal import Answers, Proposal, head_of, may_hold_labels, spell
from darkpy.data.discover.tables import (
    CLASS_WORDS,
    candidates,
    column_named,
    dividing_columns,
    find_tables,
)
from darkpy.data.formats.boxes import (
    BOX_FORMATS,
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
from darkpy.data.formats.darknet import find_entry, is_data_file, open_data_file
from darkpy.data.formats.shapes import UNKNOWN, header_of, same_shape
from darkpy.data.formats.tables import Table
from darkpy.data.formats.yolo import YAML_SUFFIXES, label_paths, open_description, usual_places
from darkpy.data.plan import Plan
from darkpy.data.source import Source, ancestors, below, folder_of, grouped, id_of, name_of, stem_of
from darkpy.data.words import (
    PLAIN_SPLIT_NAMES,
    SPLIT_WORDS,
    SPLITS,
    is_for_labels,
    split_named,
    subject_of,
    words_of,
)
from darkpy.errors import DarkpyError, counted, listed, log

SAMPLE = 20  # Of this many label files that tell anything, one must hold a shape.
CLASS_LIST = re.compile(r"_?(classes|labels|names|class_names)\.(txt|list)|.*\.(names|labels)")
SPLIT_LIST = re.compile(r"([a-z]+)[-_]?(20[0-3]\d)?\.(txt|list)")  # as val.txt and train2017.txt
CATALOGUE_WORDS = {"coco": r'"(images|annotations|categories)"\s*:\s*\[', "cvat": "<annotations>"}
OTHER_ANNOTATIONS = {"keypoints", "captions", "panoptic", "stuff"}  # beside COCO's `instances`
BOX_HEADINGS = (  # as they are without marks, and without `bbox` before them
    ("corners", ("xmin", "ymin", "xmax", "ymax")),
    ("corners", ("x1", "y1", "x2", "y2")),
    ("corners", ("left", "top", "right", "bottom")),
    *(
        (form, (*point, *size))
        for form, points in {
            "centre and size": [("xcenter", "ycenter"), ("centerx", "centery"), ("cx", "cy")],
            "corner and size": [("x", "y"), ("xmin", "ymin"), ("left", "top")],
        }.items()
        for point in points
        for size in [("w", "h"), ("width", "height")]
    ),
    ("corner and size", ("",)),  # a column `bbox` of lists, as in COCO
)
ABOUT_A_BOX = re.compile(r"is_?\w+|.*click.*|confidence|score|area|source|truncated|occluded|pose")


class NotFound(DarkpyError):
    """The pictures or the labels are not where a description says, so the data may be classes."""


class Boxes(Proposal):
    """A proposal, with what is needed to weigh it against others."""

    entries: list[Entry]  # of all splits
    description = ""  # the data.yaml or .data file that gave the splits, if any

    @property
    def labelled(self) -> set[str]:
        return {entry.picture for entry in self.entries if entry.label_file}


def propose_boxes(source: Source, answers: Answers) -> Boxes | None:
    """Of several formats, the one is taken that labels all the pictures that the others do."""
    label, found, faults = answers.label, [], []
    is_a_list = bool(label) and source.has(label) and not source.entries(label)
    formats = [label] if label in BOX_FORMATS else ["yolo"] if is_a_list else ["box-table"]
    formats = formats if label else list(BOX_FORMATS)
    description = _find_description(source) if "yolo" in formats else ""
    for format in ["described"] * bool(description) + formats:
        try:
            if format == "described":
                boxes = _as_described(source, answers, description)
            elif format in LABEL_FILES:
                boxes = _by_label_files(source, answers, format, description)
            else:
                boxes = _by_catalogues(source, answers, format)
            boxes = boxes and _with_entries(source, boxes)
        except DarkpyError as fault:
            faults.append(fault)
            if format == "described" and not isinstance(fault, NotFound):
                raise
            continue
        if boxes:
            found.append(boxes)
            if boxes.description:
                break
    if not found:
        if faults:
            raise faults[-1]
        return None
    best = max(found, key=lambda boxes: len(boxes.labelled))
    if any(boxes.labelled - best.labelled for boxes in found):
        choices = {f"--set label={x.plan.format}": _example(x) for x in (best, *found)}
        answers.ask(f"{source.name} has labels of several formats, for different pictures", choices)
    for other in (boxes for boxes in found if boxes is not best):
        files = dict.fromkeys(entry.label_file for entry in other.entries if entry.label_file)
        best.leave_out(files, "label file", f"the {best.plan.format} labels are read instead")
    return best


def _example(boxes: Boxes) -> str:
    file = next(entry.label_file for entry in boxes.entries if entry.label_file)
    return f"{counted(len(boxes.labelled), 'picture')} with labels such as {file}"


def _with_entries(source: Source, boxes: Boxes) -> Boxes:
    plan, boxes.entries = boxes.plan, []
    for split in list(plan.splits):
        entries = entries_of(source, plan, split)
        if any(entry.label_file for entry in entries):
            boxes.entries += entries
        else:
            del plan.splits[split]
    if not boxes.entries:
        raise DarkpyError(f"{source.name} has {plan.format} labels, but none for any split")
    if len(plan.splits) == 1 and not boxes.description:  # One split is none.
        boxes.change(splits={"train": plan.splits.popitem()[1]})
    boxes.explained |= {path for entry in boxes.entries for path in entry[:2]}
    return boxes


def settle_boxes(source: Source, answers: Answers, boxes: Boxes, or_classes: bool) -> None:
    """Decide what holds for the whole data set. With `or_classes`, it has class folders too."""
    if boxes.plan.format in LABEL_FILES:
        _one_picture_a_file(source, answers, boxes)
    entries = list({entry.picture: entry for entry in boxes.entries}.values())
    bare = [entry.picture for entry in entries if not entry.label_file]
    unlabelled = answers.unlabelled
    if answers.is_old and not boxes.description:
        # Before there were plans, such pictures were skipped if they were the most.
        unlabelled = "skip" if len(bare) > len(entries) / 2 else unlabelled
    if len(bare) > len(entries) / 10 and not unlabelled:
        choices = {
            "--set unlabelled=skip": "they are not labelled yet",
            "--set unlabelled=background": "they show no object",
        } | ({"--set task=classify": "the folders are the classes"} if or_classes else {})
        question = (
            f"{len(bare):,} of the {len(entries):,} images of {source.name} have no label file"
        )
        Answers().ask(f"{question}:{listed(bare, 3)}", choices)
    if bare and unlabelled == "skip":
        boxes.note(f"{counted(len(bare), 'image')}, such as {bare[0]}", "they have no label file")
    elif bare:
        what = f"the labels of {counted(len(bare), 'image')}, such as {bare[0]}"
        boxes.note(what, "there are none, so the images count as showing nothing")
    numbered = any(isinstance(s.label, int) for e in entries for s in e.annotation.shapes[:1])
    boxes.change(unlabelled=unlabelled, classes=answers.classes if numbered else [])
    boxes.change(classes=classes_of(source, boxes.plan, entries))
    boxes.change(ignores_exif=_ignores_exif(source, answers, entries))
    spellings = grouped(boxes.plan.classes, str.casefold).values()
    if alike := [name for some in spellings if len(some) > 1 for name in some]:
        log.warning(f"these are different classes, though only in their case:{listed(alike)}")


def _one_picture_a_file(source: Source, answers: Answers, boxes: Boxes) -> None:
    def sharing() -> list[list[str]]:
        labelled = {entry.picture: entry.label_file for entry in boxes.entries if entry.label_file}
        return [some for some in grouped(labelled, labelled.get).values() if len(some) > 1]

    if sharing() and not source.given:
        masks = find_masks(source)
        boxes.change(masks=[entry.picture for entry in boxes.entries if entry.picture in masks])
        boxes.entries = [entry for entry in boxes.entries if entry.picture not in masks]
        boxes.explained -= set(boxes.plan.masks)
    if (shared := sharing()) and not answers.like:
        raise DarkpyError(
            f"pictures in {source.name} share a label file, which may be for only one of them:"
            f"{listed([' and '.join(some) for some in shared], 3)}\n"
            "help: give each picture a name of its own, or remove the copies"
        )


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
    if all(by_size.values()) and not answers.like:
        raise DarkpyError(
            f"{source.name}: {by_size[True][0]} was labelled without the turn of its EXIF tag, "
            f"and {by_size[False][0]} with it\nhelp: label all pictures with one program"
        )
    return 2 * sum(by_fit) > len(by_fit) if by_fit else len(by_size[True]) > len(by_size[False])


def _find_description(source: Source) -> str:
    """The data.yaml or detector's .data file that is given, or that lies highest."""
    if source.given:
        if is_data_file(source.name):
            return source.given
        is_yaml = source.given.lower().endswith(YAML_SUFFIXES)
        if is_yaml and not open_description(source, source.given):
            raise DarkpyError(f"{source.name} has no `names`\nhelp: it needs `train` and `names`")
        return source.given * is_yaml
    paths = [path for path in source.files if path.lower().endswith((*YAML_SUFFIXES, ".data"))]
    if any(map(split_named, source.folder.split(os.sep)[-2:])):  # One split's folder was given.
        paths += filter(source.has, ("../data.yaml", "../../data.yaml"))
    ranks = grouped(
        paths, lambda path: (path[:2] == "..", path.count("/"), "data.yaml" not in path)
    )
    for rank in sorted(ranks):
        found = {}
        for path in ranks[rank]:
            try:
                if path.endswith(".data") and open_data_file(source, path).has_labels:
                    continue
                found[path] = open_description(source, path)
            except DarkpyError:  # Files of other names may be of any kind.
                if name_of(path).startswith(("data.", "obj.")):
                    raise
        if len(complete := [path for path, one in found.items() if one and one.entries]) > 1:
            raise _several(source, complete)
        if chosen := complete or [path for path, one in found.items() if one]:
            return chosen[0]
    return ""


def _as_described(source: Source, answers: Answers, path: str) -> Boxes | None:
    """A split that cannot be found is left out, unless it is needed for training."""
    description = open_description(source, path)
    assert description
    if path.startswith("..") or not (description.entries or source.given):
        return None
    boxes = Boxes(Plan("yolo", top=folder_of(path), images=answers.images), {path})
    boxes.description, plan = path, boxes.plan
    entries, faults = dict(description.entries), []
    for written in entries.get("train", [])[:1] if path.endswith(YAML_SUFFIXES) else ():
        for name, split in PLAIN_SPLIT_NAMES.items():  # Exports may not name all their folders.
            sibling = re.sub(
                r"\btrain\b(?!.*\btrain\b)", name, find_entry(source, written, path) or ""
            )
            if split not in entries and name in sibling and source.entries(sibling):
                entries[split] = [below(folder_of(path), sibling)]
    for split in filter(entries.__contains__, SPLITS):
        places, pictures = [], []
        try:
            for written in entries[split]:
                if (place := find_entry(source, written, path, split)) is None:
                    raise NotFound(f"there is nothing at {written}")
                if source.entries(place):
                    found = source.pictures_in(place, 1000)
                    places += dict.fromkeys(map(folder_of, found))
                else:
                    found = _listed(source, boxes, place, split)
                    places.append(place)
                if not found:
                    raise NotFound(f"no picture of {written} is there")
                pictures += found
            folders = {
                folder: _holding(source, _usual_folders(source, folder, path), some, ".txt")
                for folder, some in grouped(pictures, folder_of).items()
            }
            if not any(folders.values()):
                tried = listed(label_paths(source.place(pictures[0])))
                raise NotFound(
                    f"no {split} picture has a label file; for the first, these were tried:{tried}"
                )
        except NotFound as fault:
            faults.append(NotFound(f"{source.place(path)}: {fault}"))
            if split == "train" and not answers.like:
                raise faults[0] from None
            boxes.note(f"the {split} split", str(fault))
            continue
        plan.splits[split] = places
        plan.label_folders.update(folders)
    if not plan.splits:
        raise (
            faults[0]
            if faults
            else NotFound(f"{source.place(path)} has no `train`, nor another split")
        )
    return _with_names(source, answers, boxes, path)


def _listed(source: Source, boxes: Boxes, path: str, split: str) -> list[str]:
    found = listed_in(source, path, split, boxes.plan.images)
    if any(found):
        boxes.explained.add(path)
        _note_absent(boxes, path, found)
    return list(filter(None, found))


def _note_absent(boxes: Boxes, path: str, found: list[str | None]) -> None:
    if absent := found.count(None):
        boxes.note(f"{absent:,} of the {len(found):,} images of {path}", "they are not there")


def _usual_folders(source: Source, folder: str, description: str = "") -> list[str]:
    """Labels beside the pictures come first for Darknet, and last for all others."""
    own, *apart = map(source.path_to, usual_places(source.place(folder)))
    is_darknets = description and not description.lower().endswith(YAML_SUFFIXES)
    return [own, *apart] if is_darknets else [*apart, own]


def _holding(source: Source, folders: list[str], pictures: list[str], suffix: str) -> list[str]:
    stems = set(map(stem_of, pictures))
    folders = list(dict.fromkeys(folders))
    return [
        one for one in folders if not label_files_in(source, one, suffix).keys().isdisjoint(stems)
    ]


def _by_label_files(
    source: Source, answers: Answers, format: str, description: str
) -> Boxes | None:
    """A label file has its picture's name, in a folder of the same subject or else in any other."""
    suffix, read = LABEL_FILES[format]
    files = [path for path in source.files if path.lower().endswith(suffix)]
    if source.given or not (files or answers.kind):
        return None
    pictures = grouped(source.pictures, folder_of)
    by_subject = grouped(dict.fromkeys(map(folder_of, files)), lambda one: subject_of(f"_/{one}"))
    folders = {}
    for folder, some in pictures.items():
        alike = sorted(by_subject.get(subject_of(f"_/{folder}"), []), key=folder.__eq__)
        near = _usual_folders(source, folder) if answers.kind else []
        if held := _holding(source, alike + near, some, suffix):
            folders[folder] = held
    for folder in list(folders):  # The labels are for the pictures, and not for their masks.
        if is_for_labels(name_of(folder)) and folder not in folders[folder]:
            del folders[folder]
    taken = {one for some in folders.values() for one in some}
    spare = grouped((path for path in files if folder_of(path) not in taken), stem_of)
    for folder in (
        one for one in pictures if one not in folders and not is_for_labels(name_of(one))
    ):
        namesakes = (spare.get(stem_of(picture), ()) for picture in pictures[folder] if spare)
        if held := list(dict.fromkeys(folder_of(some[0]) for some in namesakes if len(some) == 1)):
            folders[folder] = held
    boxes = Boxes(Plan(format, top=_top(source), images=answers.images, label_folders=folders))
    paired = (
        annotation_in(source, file, read)
        for folder, held in folders.items()
        for picture in pictures[folder]
        for one in held
        if (file := label_files_in(source, one, suffix).get(stem_of(picture)))
    )
    telling = islice((x for x in paired if x.shapes or x.faults), SAMPLE)
    if not any(x.shapes or (format == "yolo" and _has_keypoints(x.faults)) for x in telling):
        return None
    _divide(source, boxes)
    return (
        _with_names(source, answers, boxes, description)
        if format == "yolo"
        else _without_orphans(source, boxes)
    )


def _has_keypoints(faults: list[str]) -> bool:
    """A box with one keypoint, or with three, has an odd count of numbers, as no polygon has."""
    return any("values, but" in fault and " has 4 " not in fault for fault in faults)


def _top(source: Source) -> str:
    """The folder below those that only wrap it."""
    if source.given:
        return ".." if is_for_labels(os.path.basename(source.folder)) else ""
    top = ""
    while list((inside := source.entries(top)).values()) == [True]:
        if split_named(name_of(only := next(iter(inside)))):
            break
        top = only
    return top


def _divide(source: Source, boxes: Boxes) -> None:
    """By lists such as val.txt, and else by folders. Outside Main, VOC lists for other contests."""
    splits = boxes.plan.splits
    for path in sorted(filter(may_hold_labels, source.files), key=joins_splits):
        match = SPLIT_LIST.fullmatch(name_of(path).lower())
        if match and (split := SPLIT_WORDS.get(match[1])) in SPLITS:
            is_main = "ImageSets/" not in path or "ImageSets/Main/" in path
            if is_main and _listed(source, boxes, path, split):
                splits.setdefault(split, []).append(path)
    by_split = grouped(boxes.plan.label_folders, source.split_of)
    for split in SPLITS:
        # Beside a folder `train`, one that names no split may be a misspelt `val`.
        folders = by_split.get(split) or by_split.get(None, []) * (split == "train")
        if folders and split not in splits:
            splits[split] = folders


def _with_names(source: Source, answers: Answers, boxes: Boxes, description: str) -> Boxes:
    """YOLO's classes are named by the description, or else by the list nearest to the labels."""
    plan, chosen = boxes.plan, answers.label if answers.label not in BOX_FORMATS else ""
    folders = list(dict.fromkeys(one for some in plan.label_folders.values() for one in some))

    def lists_in(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if CLASS_LIST.fullmatch(name_of(path).lower())]

    anywhere = [] if description else lists_in(source.files)
    for folder in folders:
        above = [one for one in ["", *ancestors(folder)] if one.startswith(plan.top)][::-1]
        nearest = next(filter(None, (lists_in(source.walk(one, 0)) for one in above)), anywhere)
        rivals = [chosen] if chosen else [description] * bool(description) + nearest
        names = {path: one.names for path in rivals if (one := open_description(source, path))}
        if any(a != b for other in names.values() for a, b in zip(names[rivals[0]], other)):
            choices = {f"--set label={path}": spell(some) for path, some in names.items()}
            answers.ask(f"several files in {source.folder} name the classes, and disagree", choices)
        boxes.explained.update(rivals + nearest)
        if rivals:
            plan.class_lists["" if chosen or description else folder] = rivals[0]
    given = open_description(source, description) if description else None
    if (given and given.has_keypoints) or _has_more_than_boxes(source, answers, boxes, folders):
        boxes.change(columns={"box": ["2", "3", "4", "5"]})
        boxes.note("the numbers after each box", "they are keypoints, or a score and a track")
    return _without_orphans(source, boxes)


def _has_more_than_boxes(
    source: Source, answers: Answers, boxes: Boxes, folders: list[str]
) -> bool:
    """Lines that all have one length may be boxes with more after them, and not polygons."""
    files = (path for one in folders for path in label_files_in(source, one, ".txt").values())
    heads = (head_of(source, path).split("\n") for path in files)
    lines = (line.split()[1:] for head in heads for line in head if re.fullmatch(r"[\d.\s]+", line))
    try:
        rows = np.array(list(islice(filter(None, lines), 10 * SAMPLE)), float, ndmin=2)
    except ValueError:
        return False
    if (extra := rows[:, 4:]).shape[1] < 2:
        return False
    if extra.shape[1] == 2 and (extra[:, 1] >= 1).all():  # a score and a track's number
        return True
    if extra.shape[1] % 3 == 0 and np.isin(extra[:, 2::3], (0, 1, 2)).all():  # x, y and visibility
        return True
    if extra.shape[1] % 2 == 0 and not (boxes.description or answers.label):
        points = extra.reshape(len(rows), -1, 2)
        is_inside = (abs(points - rows[:, None, :2]) <= 0.6 * rows[:, None, 2:4]).all(axis=2)
        if (is_inside | ~points.any(axis=2)).all():
            choices = {
                "--set label=yolo": "polygons",
                "give a data.yaml with `kpt_shape`": "boxes, each with its keypoints",
            }
            answers.ask(
                f"cannot tell what the lines of the .txt files in {source.place(folders[0])} are",
                choices,
            )
    return False


def _without_orphans(source: Source, boxes: Boxes) -> Boxes:
    """Leave out the label files whose pictures are gone."""
    plan, suffix = boxes.plan, LABEL_FILES[boxes.plan.format][0]
    stems = defaultdict(set)
    for folder, held in plan.label_folders.items():
        for one in held:
            stems[one].update(map(stem_of, source.pictures_in(folder)))
    files = (label_files_in(source, one, suffix).items() for one in stems)
    orphans = [p for some in files for stem, p in some if stem not in stems[folder_of(p)]]
    read = LABEL_FILES[plan.format][1]
    orphans = [path for path in orphans if annotation_in(source, path, read).shapes]
    boxes.leave_out(orphans, "label file", "their pictures are not there")
    return boxes


def _by_catalogues(source: Source, answers: Answers, format: str) -> Boxes | None:
    """From the files that have the boxes of many pictures. A split has one, and maybe all.json."""
    boxes = Boxes(Plan(format, top=_top(source), images=answers.images))
    if format in CATALOGUES:
        paths = [path for path in source.files if path.lower().endswith(CATALOGUES[format][0])]
        paths = [p for p in paths if source.given or id_of(stem_of(p)) not in source.pictures_by_id]
        paths = [p for p in paths if re.search(CATALOGUE_WORDS[format], head_of(source, p))]
        chosen = [p for p in paths if OTHER_ANNOTATIONS.isdisjoint(words_of(name_of(p)))] or paths
        chosen = [path for path in chosen if open_catalogue(source, path, format)[1]]
    else:
        tables = [table for table in find_tables(source, answers.images)[0] if _box_in(table)]
        paths = chosen = [table.path for table in tables]
        if tables:
            boxes.change(columns=_box_columns(tables[0], answers))
    owners: dict[tuple, str] = {}
    for path in sorted(chosen, key=joins_splits):
        found = [picture for picture, _ in catalogued(source, boxes.plan, path)]
        _note_absent(boxes, path, found)
        for entry in entries_at(source, boxes.plan, path, ""):
            key = entry.picture, entry.split, joins_splits(path)
            if owners.setdefault(key, path) != path:
                raise _several(source, [owners[key], path])
            if entry.split in SPLITS and path not in boxes.plan.splits.setdefault(entry.split, []):
                boxes.plan.splits[entry.split].append(path)
        boxes.explained.add(path)
    if chosen and not owners:
        raise DarkpyError(
            f"{source.place(chosen[0])}: its pictures are not near it\n"
            "help: if they are elsewhere, add --set images=FOLDER"
        )
    boxes.leave_out(paths, "file", "they have no boxes, or those of another contest")
    return boxes if owners else None


def _box_in(table: Table) -> dict[str, list[str]]:
    """The form of the table's boxes, with their columns' headings. It is empty if it has none."""
    columns = sorted(table.columns, key=lambda column: "box" in column.heading.lower())
    plain = {
        re.sub(r"^b?box|[^a-z\d]", "", c.heading.lower()): c for c in columns if c.heading.isascii()
    }
    for form, names in BOX_HEADINGS:
        if all(name in plain and (name or plain[name].lists) for name in names):
            return {form: [plain[name].heading for name in names]}
    return {}


def _box_columns(table: Table, answers: Answers) -> dict[str, list[str]]:
    roles = {"picture": [table.picture.heading]} | _box_in(table)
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
    named = sorted(named or others, key=lambda column: column.is_numeric)
    if answers.label not in ("", "box-table"):
        named = [] if answers.label == "none" else [column_named(answers.label, table)]
    elif named and any(
        len({*zip(c.cells, named[0].cells)}) > len(named[0].values)
        for c in others
        if c.is_numeric or c in named
    ):
        choices = {f"--set label={c.heading}": f"the classes are {spell(c.values)}" for c in others}
        choices["--set label=none"] = "all boxes are of one class"
        answers.ask(f"{table.origin}: cannot tell which column holds the classes", choices)
    roles["target"] = [column.heading for column in named[:1]]
    return {role: headings for role, headings in roles.items() if headings}


def _several(source: Source, paths: list[str]) -> DarkpyError:
    return DarkpyError(
        f"several files in {source.name} could describe the boxes:{listed(paths)}\n"
        "help: give the right one as the data"
    )
