"""Proposing YOLO's labels, whose splits and classes a data.yaml or a .data file may name."""

import os
import re
from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from darkpy.data.discover.boxes import SAMPLE, pair_files, pair_folders, with_shapes
from darkpy.data.discover.proposal import (
    Answers,
    Proposal,
    check_class_list,
    format_names,
    head_of,
    only_one,
)
from darkpy.data.formats.boxes import label_files_in
from darkpy.data.formats.darknet import find_entry, is_data_file, open_data_file
from darkpy.data.formats.yolo import YAML_SUFFIXES, Description, open_description, usual_places
from darkpy.data.plan import Plan
from darkpy.data.source import (
    DEEPEST,
    Source,
    ancestors,
    below,
    folder_of,
    grouped,
    name_of,
    stem_of,
)
from darkpy.data.words import PLAIN_SPLIT_NAMES, SPLITS, split_named
from darkpy.errors import DarkpyError, listed

CLASS_LIST = re.compile(
    r"_?(classes|labels|names|class_?(names|list))\.(txt|list)|.*\.(names|labels)"
)
LISTS_ABOVE = [up + name for up in ("../", "../../") for name in ("data.yaml", "classes.txt")]
DESCRIPTION = re.compile(r"^\s*(names|nc)\s*[:=]", re.IGNORECASE | re.MULTILINE)


def propose(source: Source, answers: Answers) -> Proposal | None:
    """`label` may name the file that has the right names of the classes."""
    if answers.label not in ("", "yolo") and not source.is_file(answers.label):
        return None
    path = _find_description(source, answers)
    if not (description := open_description(source, path) if path else Description([], {})):
        advice = "it needs `train` and `names`"
        raise DarkpyError(f"{source.place(path)} has no `names`\nhelp: {advice}")
    if path and (description.entries or source.given):
        proposal: Proposal | None = _as_described(source, answers, path, description)
    else:
        proposal = pair_files("yolo", source, answers)
    if not proposal:
        return None
    folders = list(dict.fromkeys(chain(*proposal.plan.label_folders.values())))
    _name_classes(source, answers, proposal, folders, path)
    if description.has_keypoints or _has_more(source, answers, folders, path):
        proposal.plan.columns["box"] = ["2", "3", "4", "5"]
        proposal.note("the numbers after each box", "they are keypoints, or a score and a track")
    return with_shapes(source, answers, proposal)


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


def _as_described(
    source: Source, answers: Answers, path: str, description: Description
) -> Proposal:
    """A split that cannot be found is left out, unless it is needed for training."""
    plan = Plan("yolo", top=folder_of(path), images=answers.images)
    proposal, entries = Proposal(plan, {path}), dict(description.entries)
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
                pictures += (found := source.pictures_in(place, DEEPEST))
                places += dict.fromkeys(map(folder_of, found))
            elif place is not None and (found := proposal.follow_list(source, place, split)):
                pictures += found
                places.append(place)
        if folders := pair_folders(source, grouped(pictures, folder_of), ".txt"):
            plan.splits[split] = places
            plan.label_folders.update({x: [] for x in map(folder_of, pictures)} | folders)
            continue
        fault = f"there are no pictures at {entries[split][0]}"
        if pictures:
            usual = usual_places(source.place(folder_of(pictures[0])))
            tried = listed([os.path.join(x, f"{stem_of(pictures[0])}.txt") for x in usual])
            fault = f"no {split} picture has a label file; for the first, these were tried:{tried}"
        if split == "train" and not answers.like:
            raise DarkpyError(f"{source.place(path)}: {fault}")
        proposal.note(f"the {split} split", fault)
    if not plan.splits:
        raise DarkpyError(f"{source.place(path)} names no split that has labels")
    paired = pair_folders(source, source.folders, ".txt")
    unused = sorted({*chain(*paired.values())} - {*chain(*plan.label_folders.values())})
    files = [file for x in unused for file in label_files_in(source, x, ".txt").values()]
    proposal.leave_out(files, "label file", f"{path} names no split with them")
    return proposal


def _name_classes(
    source: Source, answers: Answers, proposal: Proposal, folders: list[str], description: str
) -> None:
    """By the description, or else by the list that is nearest to each folder of labels."""

    def lists_in(paths: Iterable[str]) -> list[str]:
        """A .data file says which of Darknet's lists is its own, so the others are no rivals."""
        lists = [path for path in paths if CLASS_LIST.fullmatch(name_of(path).lower())]
        is_darknets = description and not description.lower().endswith(YAML_SUFFIXES)
        return [path for path in lists if not is_darknets or name_of(path) == "classes.txt"]

    plan, chosen = proposal.plan, "" if answers.label == "yolo" else answers.label
    anywhere = [] if description else lists_in(source.files)
    if not (description or anywhere) and split_named(os.path.basename(source.folder)):
        anywhere = list(filter(source.has, LISTS_ABOVE))[:1]
    for folder in folders:
        above = [x for x in ["", *ancestors(folder)] if x.startswith(plan.top)][::-1]
        nearest = next(filter(None, (lists_in(source.walk(x)) for x in above)), anywhere)
        rivals = [chosen] if chosen else [description] * bool(description) + nearest
        names = {path: one.names for path in rivals if (one := open_description(source, path))}
        names = {path: some for path, some in names.items() if some == answers.classes} or names
        if any(len(set(column)) > 1 for column in zip(*names.values())):
            choices = {f"--set label={path}": format_names(some) for path, some in names.items()}
            answers.ask(f"several files in {source.folder} name the classes, and disagree", choices)
        proposal.explained.update(rivals + nearest)
        if names:
            plan.class_lists["" if chosen or description else folder] = first = next(iter(names))
            if not first.lower().endswith(YAML_SUFFIXES):
                check_class_list(source, answers, first, names[first])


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
            where = source.place(folders[0])
            answers.ask(f"cannot tell what the lines of the .txt files in {where} are", choices)
    return False
