"""Proposing YOLO's labels, whose splits and classes a data.yaml or a .data file may name."""

import os
import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

from darkpy.data.discover.boxes import SAMPLE, Boxes, pair_folders, propose_files
from darkpy.data.discover.proposal import Answers, format_names, head_of, only_one
from darkpy.data.formats.boxes import label_files_in
from darkpy.data.formats.darknet import find_entry, is_data_file, open_data_file
from darkpy.data.formats.yolo import YAML_SUFFIXES, Description, label_paths, open_description
from darkpy.data.plan import Plan
from darkpy.data.source import Source, ancestors, below, folder_of, grouped, name_of
from darkpy.data.words import PLAIN_SPLIT_NAMES, SPLITS, split_named
from darkpy.errors import DarkpyError, listed
from darkpy.tasks.targets import Shapes

CLASS_LIST = re.compile(
    r"_?(classes|labels|names|class_?(names|list))\.(txt|list)|.*\.(names|labels)"
)
LISTS_ABOVE = [up + name for up in ("../", "../../") for name in ("data.yaml", "classes.txt")]
DESCRIPTION = re.compile(r"^\s*(names|nc)\s*[:=]", re.IGNORECASE | re.MULTILINE)


def propose(source: Source, answers: Answers) -> Boxes | None:
    """`label` may name the file that has the right names of the classes."""
    chosen = "" if answers.label == "yolo" else answers.label
    if chosen and (not source.has(chosen) or source.entries(chosen)):
        return None
    path = _find_description(source, answers)
    if path and not (description := open_description(source, path)):
        raise DarkpyError(
            f"{source.place(path)} has no `names`\nhelp: it needs `train` and `names`"
        )
    if path and description and (description.entries or source.given):
        boxes: Boxes | None = _as_described(source, answers, path, description)
    else:
        boxes = propose_files("yolo", source, answers)
    if not boxes:
        return None
    folders = list(dict.fromkeys(x for some in boxes.plan.label_folders.values() for x in some))
    _name_classes(source, answers, boxes, folders, path, chosen)
    if (path and description and description.has_keypoints) or _has_more(
        source, answers, folders, path
    ):
        boxes.change(columns={"box": ["2", "3", "4", "5"]})
        boxes.note("the numbers after each box", "they are keypoints, or a score and a track")
    boxes.entries = []
    return boxes.read_splits(source)


def _find_description(source: Source, answers: Answers) -> str:
    """The one that is given, or that lies highest. With `labels`, it is a classifier's."""
    if is_data_file(source.name):
        is_for_classes = open_data_file(source, source.given).has_labels and not answers.task
        return "" if is_for_classes else source.given
    paths = [path for path in source.files if path.lower().endswith((*YAML_SUFFIXES, ".data"))]
    paths = [x for x in paths if source.given or DESCRIPTION.search(head_of(source, x))]
    paths = [x for x in paths if not (x.endswith(".data") and open_data_file(source, x).has_labels)]
    ranks = grouped(paths, lambda path: (path.count("/"), name_of(path) != "data.yaml"))
    return only_one(source, ranks[min(ranks)]) if ranks else ""


def _as_described(source: Source, answers: Answers, path: str, description: Description) -> Boxes:
    """A split that cannot be found is left out, unless it is needed for training."""
    boxes = Boxes(Plan("yolo", Shapes.task, top=folder_of(path), images=answers.images), {path})
    entries = dict(description.entries)
    train = find_entry(source, entries["train"][0], path) if "train" in entries else None
    for name, split in PLAIN_SPLIT_NAMES.items():  # Exports may not name all their folders.
        sibling = re.sub(r"\btrain\b(?!.*\btrain\b)", name, train or "")
        if split not in entries and name in sibling and source.entries(sibling):
            entries[split] = [below(folder_of(path), sibling)]
    for split in filter(entries.__contains__, SPLITS):
        places: list[str] = []
        pictures = []
        for place in (find_entry(source, written, path, split) for written in entries[split]):
            if place is not None and source.entries(place):
                pictures += (found := source.pictures_in(place, 1000))
                places += dict.fromkeys(map(folder_of, found))
            elif place is not None and (found := boxes.listed(source, place, split)):
                pictures += found
                places.append(place)
        if folders := pair_folders(source, pictures, ".txt"):
            boxes.plan.splits[split] = places
            boxes.plan.label_folders.update({x: [] for x in map(folder_of, pictures)} | folders)
            continue
        fault = f"there are no pictures at {entries[split][0]}"
        if pictures:
            tried = listed(label_paths(source.place(pictures[0])))
            fault = f"no {split} picture has a label file; for the first, these were tried:{tried}"
        if split == "train" and not answers.like:
            raise DarkpyError(f"{source.place(path)}: {fault}")
        boxes.note(f"the {split} split", fault)
    if not boxes.plan.splits:
        raise DarkpyError(f"{source.place(path)} names no split that has labels")
    used = {x for some in boxes.plan.label_folders.values() for x in some}
    others = pair_folders(source, [] if source.given else source.pictures, ".txt").values()
    unused = sorted({x for some in others for x in some} - used)
    files = [file for x in unused for file in label_files_in(source, x, ".txt").values()]
    boxes.leave_out(files, "label file", f"{path} names no split with them")
    return boxes


def _name_classes(
    source: Source,
    answers: Answers,
    boxes: Boxes,
    folders: list[str],
    description: str,
    chosen: str,
) -> None:
    """By the description, or else by the list that is nearest to each folder of labels."""

    def lists_in(paths: Iterable[str]) -> list[str]:
        """A .data file says which of Darknet's lists is its own, so the others are no rivals."""
        lists = [path for path in paths if CLASS_LIST.fullmatch(name_of(path).lower())]
        is_darknets = description and not description.lower().endswith(YAML_SUFFIXES)
        return [path for path in lists if not is_darknets or name_of(path) == "classes.txt"]

    anywhere = [] if description else lists_in(source.files)
    if not (description or anywhere) and split_named(os.path.basename(source.folder)):
        anywhere = list(filter(source.has, LISTS_ABOVE))[:1]
    for folder in folders:
        above = [x for x in ["", *ancestors(folder)] if x.startswith(boxes.plan.top)][::-1]
        nearest = next(filter(None, (lists_in(source.walk(x, 0)) for x in above)), anywhere)
        rivals = [chosen] if chosen else [description] * bool(description) + nearest
        names = {path: one.names for path in rivals if (one := open_description(source, path))}
        names = {path: some for path, some in names.items() if some == answers.classes} or names
        if any(len(set(column)) > 1 for column in zip(*names.values())):
            choices = {f"--set label={path}": format_names(some) for path, some in names.items()}
            answers.ask(f"several files in {source.folder} name the classes, and disagree", choices)
        boxes.explained.update(rivals + nearest)
        if names:
            boxes.plan.class_lists["" if chosen or description else folder] = next(iter(names))


def _has_more(source: Source, answers: Answers, folders: list[str], description: str) -> bool:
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
    if extra.shape[1] % 2 == 0 and not (description or answers.label):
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
