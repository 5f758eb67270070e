"""Proposing labels for whole pictures: from folders, names, lists, tables and arrays; or none."""

import os
import posixpath
import re
import string
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from darkpy.data.discover import tables
from darkpy.data.discover.boxes import box_in
from darkpy.data.discover.pairs import find_masks
from darkpy.data.discover.proposal import (
    UNOPENED,
    Annotated,
    Answers,
    Folders,
    NoLabels,
    Proposal,
    divide,
    format_names,
)
from darkpy.data.downloads import CLASSES
from darkpy.data.formats.binary import binary_plan
from darkpy.data.formats.darknet import file_on, is_data_file, open_data_file, read_darknet
from darkpy.data.formats.folders import classes_in_names
from darkpy.data.formats.tables import Table, locate
from darkpy.data.plan import Plan
from darkpy.data.source import Source, ancestors, folder_of, grouped, name_of, stem_of
from darkpy.data.words import PICTURE_WORDS, split_named, words_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Classes, NoTargets, Shapes

CAMERA_WORDS = re.compile(
    r"(img|image|photo|pic|picture|dsc[nf]?|pxl|dji|gopr|screenshot|frame)s?", re.I
)
NO_CLASSES = {"image", "images", "img", "imgs", "jpegimages", "masks", "labels", "annotations"}
NUMBERED_TWICE = re.compile(r"[^\W\d_]\d+\D+\d")  # B52_7 may be of the class B or B52.


class ClassFolders(Proposal):
    def adds_nothing_to(self, other: Proposal) -> bool:
        """Folders are no classes if most pictures are annotated: in one, or by boxes elsewhere."""
        class_of = self.plan.label_folders
        classes = {name_of(x) for path in other.labelled for x in class_of.get(folder_of(path), ())}
        beside = other.plan.label_folders.items()
        is_apart = other.kind is Shapes and not any(x in its_labels for x, its_labels in beside)
        is_most = isinstance(other, Annotated) and 2 * len(other.labelled) >= len(self.labelled)
        return is_most and (is_apart or len(classes) < 2)


class Unlabelled(Proposal):
    def adds_nothing_to(self, other: Proposal) -> bool:
        return False


def propose_pictures(source: Source, answers: Answers) -> Proposal | None:
    if not answers.task or source.given or not source.pictures:
        return None
    splits, top = divide(source, _without_masks(source))
    plan = Plan("pictures", splits={split: [*some] for split, some in splits.items()}, top=top)
    used = {path for folders in splits.values() for paths in folders.values() for path in paths}
    return _with_masks(source, Unlabelled(plan, used, kind=NoTargets))


def propose_arrays(source: Source, answers: Answers) -> Proposal | None:
    """The formats that have their pictures and labels together."""
    if source.is_named:
        splits: Folders = {"train": [], "test": []}
        return Proposal(Plan("named", Classes.task, splits, classes=CLASSES[source.name]))
    if not source.name or source.given.lower().endswith(".npz"):
        return Proposal(tables.propose_arrays(source, answers))
    plan = binary_plan(source, source.files)
    return Proposal(replace(plan, task=Classes.task), set(source.files)) if plan else None


def propose_lists(source: Source, answers: Answers) -> Proposal | None:
    """A classifier's .data file. Darknet's test list needs no labels, nor even to exist."""
    if not is_data_file(source.name):
        return None
    data = open_data_file(source, source.given)
    plan = Plan("darknet", Classes.task, classes=data.classes, class_lists={"": source.given})
    proposal = Proposal(plan, {source.given})
    for split, line in data.lists.items():
        try:
            plan.splits[split] = [file_on(line, source, source.given)]
            files = read_darknet(source, plan, split).images
            if split == "test" and not any(os.path.isfile(str(file)) for file in files):
                raise DarkpyError("none of its images is there")
        except DarkpyError as error:
            if split != "test" and not (answers.like and split == "train"):
                raise
            plan.splits.pop(split, None)
            proposal.note(f"the {split} list", str(error).splitlines()[0])
    if not plan.splits:
        raise DarkpyError(f"{source.name} names no images\nhelp: add a line like `train=a.list`")
    return proposal


def propose_table(source: Source, answers: Answers) -> Proposal | None:
    found, faults = tables.find_tables(source, answers.images)
    found = [x for x in found if source.given or x.held is not None or tables.candidates(x.columns)]
    if not answers.task:  # A table with boxes gives classes only if the task asks for them.
        found = [table for table in found if not box_in(table)]
    if faults and not found and not is_data_file(source.name):
        raise faults[0]
    own = replace(answers, label="") if answers.label == "table" else answers
    return tables.propose_tables(source, own, found) if found else None


def propose_subfolders(source: Source, answers: Answers) -> Proposal | None:
    return propose_folders(source, answers) if answers.label else None


def propose_folders(source: Source, answers: Answers) -> Proposal | None:
    """In each split, the classes are the first level with several folders, or with a known one."""
    if source.given or not source.pictures or answers.images:
        return None
    named = map(name_of, source.entries(source.wrapper)) if answers.label == "folder" else ()
    splits, top = divide(source, _without_masks(source, {*answers.classes, *named}))
    proposal = ClassFolders(Plan("folders", Classes.task, top=top), classes=answers.classes)
    for split, folders in splits.items():
        is_first = not proposal.plan.splits
        paths = {
            x: [p for p in ancestors(x) if len(splits) < 2 or p != source.split_folder(x)]
            for x in folders
        }
        level = _first_branching(paths, folders, proposal.classes)
        level = _without_copies(level)
        if answers.label == "subfolder":
            level = {folder: path[1:] for folder, path in level.items() if path[1:]}
        names = dict.fromkeys(name_of(path[0]) for path in level.values())
        if is_first and not level:
            return None
        if is_first and not answers.label and not names.keys() <= set(answers.classes):
            _ask_if_in_doubt(source, level, folders, answers)
        # Test pictures without labels are often put in a folder such as `unknown`.
        if is_first or names.keys() & proposal.classes or (split != "test" and len(names) > 1):
            labels = {folder: path[:1] for folder, path in level.items()}
            for parent in {folder_of(path[0]) for path in level.values() if is_first}:
                inside = source.entries(parent)  # An empty class is a fault, to be reported.
                labels |= {x: [x] for x in inside if inside[x] and _is_an_empty_class(source, x)}
            proposal.classes = list(names) if is_first else proposal.classes
            proposal.explained.update(path for folder in level for path in folders[folder])
            proposal.plan.splits[split] = list(labels)
            proposal.plan.label_folders.update(labels)
            if len(splits) == 1 and top == source.wrapper:
                proposal.change(
                    top=posixpath.commonpath([folder_of(x) for (x,) in labels.values()])
                )
    for table in tables.find_tables(source, answers.images)[0]:
        if tables.repeats_folders(source, table, proposal.plan, answers.images):
            proposal.leave_out([table.path], "table", "it says no more than the folders do")
        elif (
            split := source.split_of(folder_of(table.path)) or ""
        ) in splits.keys() - proposal.plan.splits.keys():
            _add_table(source, proposal, table, split)
    return _with_masks(source, proposal)


def _is_an_empty_class(source: Source, folder: str) -> bool:
    """Whether it has nothing, or only what might have been meant as pictures."""
    return all(path.lower().endswith(UNOPENED) for path in source.entries(folder))


def _add_table(source: Source, proposal: Proposal, table: Table, split: str) -> None:
    """A split without class folders may have a table in its folder, with the same classes."""
    for column in table.columns:
        if column.values and set(column.values) <= set(proposal.classes):
            proposal.plan.splits[split] = [table.path]
            proposal.change(columns={"target": [column.heading]})
            proposal.explained.update(filter(None, locate(source, table, (), "")[0]), [table.path])


def propose_names(source: Source, answers: Answers) -> Proposal | None:
    """Without the `label` key, names never override a folder that could be the pictures' class."""
    if source.given or not source.pictures:
        return None
    splits, top = divide(source, _without_masks(source))
    if not answers.label and propose_folders(source, replace(answers, label="folder")):
        return None
    proposal = Proposal(Plan("names", Classes.task, top=top), classes=answers.classes)
    for split, folders in splits.items():
        paths = [path for some in folders.values() for path in some]
        found = _evident_classes(paths, proposal.classes)
        found = classes_in_names(paths, answers.label) if answers.label else found
        if not proposal.plan.splits:
            _check_names(source, answers, max(folders, key=lambda x: len(folders[x])), found)
            proposal.classes = sorted(set(found) - {""})
        if not set(found).isdisjoint(proposal.classes):
            proposal.plan.splits[split] = list(folders)
            proposal.explained.update(path for path, label in zip(paths, found) if label)
    return _with_masks(source, proposal)


def _check_names(source: Source, answers: Answers, folder: str, found: list[str]) -> None:
    name, place = name_of(folder), source.place(folder)
    is_wrapper = not folder or (source.is_archive and folder == name)
    may_be_class = not (
        is_wrapper or split_named(name) or {"data", *PICTURE_WORDS} & {*words_of(name)}
    )
    if any(found) and (answers.label or answers.classes or not may_be_class):
        return
    fault = f"{place} has no class folders, no table of labels, and no classes in names"
    advice = r"find the class in each name with a pattern, such as --set 'label=^(\d+)_'"
    if answers.label:
        fault = f"label={answers.label} is no column, and fits no name in {place}"
    elif may_be_class:
        fault = f"{source.place(folder_of(folder))} has only one class, {name}"
        advice = "take the classes from the names with --set label=name" if any(found) else advice
    raise NoLabels(f"{fault}\nhelp: put each class's images in a folder of its own, or {advice}")


def _evident_classes(paths: list[str], known: Collection[str]) -> list[str]:
    """Each picture's class, if names are a recurring word and a number, as in cat.7.jpg."""
    labels = classes_in_names(paths, "name")
    counts = Counter(filter(None, labels))
    are_classes = set(counts) <= set(known) or (
        2 <= len(counts) <= counts.total() / 2
        and not any(map(CAMERA_WORDS.fullmatch, counts))
        and not all(map(split_named, counts))
        and sum(bool(NUMBERED_TWICE.search(stem_of(path))) for path in paths) <= len(paths) / 2
    )
    return labels if are_classes and counts.total() > len(paths) / 2 else [""] * len(paths)


def _first_branching(paths: Folders, folders: Folders, known: Collection[str]) -> Folders:
    """The `paths` from the first level at which they differ; none if most pictures lie above."""
    while True:
        deeper = {folder: path for folder, path in paths.items() if path}
        if sum(len(folders[one]) for one in deeper) <= sum(len(folders[one]) for one in paths) / 2:
            return {}
        names = {name_of(path[0]) for path in deeper.values()}
        if len(names) > 1 or names <= set(known):
            return deeper
        paths = {folder: path[1:] for folder, path in deeper.items()}


def _without_copies(level: Folders) -> Folders:
    """A download may hold a second copy of itself, as a folder that repeats those beside it."""
    names = {name_of(path[0]) for path in level.values()}
    inner = grouped({tuple(path[:2]) for path in level.values() if path[1:]}, lambda path: path[0])
    copies = {
        x
        for x in inner
        if {name_of(y) for _, y in inner[x]} == names - {name_of(x)}
        if inner[x][1:]
    }
    return {folder: path for folder, path in level.items() if path[0] not in copies}


def _ask_if_in_doubt(source: Source, level: Folders, folders: Folders, answers: Answers) -> None:
    """The folders of a level are classes, unless something else there might be."""
    subfolders = {}
    for parent, inside in grouped(level, lambda folder: level[folder][0]).items():
        below = _first_branching({folder: level[folder][1:] for folder in inside}, folders, [])
        subfolders[parent] = {name_of(path[0]) for path in below.values()}
    names = list(map(name_of, subfolders))
    choices = {"--set label=folder": f"the classes are {format_names(names)}"}
    # In 2019/cat and 2020/cat the classes may be below. In ill/p7 and well/p7 they are not.
    counts = Counter(name for some in subfolders.values() for name in some)
    repeated = sorted(name for name, count in counts.items() if count > len(subfolders) / 2)
    stems = {name.rstrip(string.digits) for name in repeated}
    if len(repeated) > max(1, len(counts) / 2) and (len(stems) > 1 or stems & {"", "c", "class"}):
        choices["--set label=subfolder"] = f"the classes are {format_names(repeated)}"
    if len(deep := [parent for parent in subfolders if subfolders[parent]]) == 1:
        size = sum(len(folders[folder]) for folder in level if level[folder][0] == deep[0])
        if 2 * size >= sum(map(len, folders.values())):  # It may be the whole data set.
            inner = format_names(sorted(subfolders[deep[0]]))
            choices[f"give {source.place(deep[0])} as the data"] = f"the classes are {inner}"
    if len({name.rstrip(string.digits) for name in names}) == 1:  # as part1/ and part2/ are
        first, last = ({*_evident_classes(folders[x], [])} for x in (min(level), max(level)))
        if len(shared := sorted(first & last - {""})) > 1:
            choices["--set label=name"] = f"the classes are {format_names(shared)}"
    if len(names) > 2 and (odd := {"val", "valid", "test"} & set(map(str.lower, names))):
        choices["move it elsewhere"] = f"{min(odd)} is no class"
    if kinds := NO_CLASSES & set(map(str.lower, names)):
        choices["give each mask the name of its picture"] = f"{min(kinds)} is no class"
    if len(choices) > 1:
        place = source.place(folder_of(next(iter(subfolders))))
        answers.ask(f"cannot tell whether the folders in {place} are classes", choices)


def _without_masks(source: Source, classes: Collection[str] = ()) -> list[str]:
    """A folder that is known to be a class has only those masks that lie beside their pictures."""
    masks = find_masks(source)
    kept = {
        x for x in masks if name_of(folder_of(x)) in classes and folder_of(x) != folder_of(masks[x])
    }
    return [path for path in source.pictures if path not in masks or path in kept]


def _with_masks(source: Source, proposal: Proposal) -> Proposal:
    folders = {place for places in proposal.plan.splits.values() for place in places}
    masks = [mask for mask in find_masks(source) if mask not in proposal.explained]
    proposal.change(masks=[mask for mask in masks if folder_of(mask) in folders])
    return proposal
