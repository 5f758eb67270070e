"""Proposing labels for whole pictures: from folders, names, lists, tables and arrays; or none."""

import os
import posixpath
import re
import string
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from darkpy.data.discover.catalogues import box_in
from darkpy.data.discover.columns import (
    candidates,
    dividing_columns,
    kind_of_columns,
    kind_of_flags,
    say_the_same,
)
from darkpy.data.discover.masks import find_masks
from darkpy.data.discover.proposal import (
    UNOPENED,
    Answers,
    Folders,
    NoLabels,
    Proposal,
    format_names,
    split_lists,
    tokens_of,
)
from darkpy.data.discover.tables import find_tables, propose_tables
from darkpy.data.downloads import CLASSES
from darkpy.data.formats.arrays import are_flags, binary_plan, columns_of, open_arrays
from darkpy.data.formats.columns import Column
from darkpy.data.formats.darknet import file_on, is_data_file, open_data_file, read_darknet
from darkpy.data.formats.folders import classes_in_names, listed_in, pictures_of
from darkpy.data.formats.tables import FOLDER, Table, locate
from darkpy.data.plan import Plan
from darkpy.data.source import Source, ancestors, folder_of, grouped, name_of, stem_of
from darkpy.data.words import PICTURE_WORDS, PLAIN_SPLIT_NAMES, SPLITS, split_named, words_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import NoTargets

CAMERA_WORDS = re.compile(
    r"(img|image|photo|pic|picture|dsc[nf]?|pxl|dji|gopr|screenshot|frame)s?", re.I
)
NO_CLASSES = {"image", "images", "img", "imgs", "jpegimages", "masks", "labels", "annotations"}
NUMBERED_TWICE = re.compile(r"[^\W\d_]\d+\D+\d")  # B52_7 may be of the class B or B52.


def propose_pictures(source: Source, answers: Answers) -> Proposal | None:
    if not answers.task or not source.pictures:
        return None
    splits, top = _divide(source)
    plan = Plan("pictures", splits={split: [*some] for split, some in splits.items()}, top=top)
    used = {path for folders in splits.values() for path in chain(*folders.values())}
    return _with_masks(source, Proposal(plan, used, NoTargets))


def propose_arrays(source: Source, answers: Answers) -> Proposal | None:
    """The formats that have their pictures and labels together."""
    if source.is_named:
        splits: Folders = {"train": [], "test": []}
        return Proposal(Plan("named", splits=splits, classes=CLASSES[source.name]))
    if source.name and not source.given.lower().endswith(".npz"):
        plan = binary_plan(source, source.files)
        return Proposal(plan, set(source.files)) if plan else None
    arrays, origin = open_arrays(source), source.name or "the data"
    labels = next(iter(arrays.values()))[1]  # They are judged as a table's column `y` is.
    kind = answers.kind or (kind_of_flags(labels) if are_flags(labels) else None)
    kind = kind or kind_of_columns(columns_of(labels), answers, lambda row: f"{origin}: #{row}")
    return Proposal(Plan("arrays", splits=dict.fromkeys(arrays, source.files)), kind=kind)


def propose_lists(source: Source, answers: Answers) -> Proposal | None:
    """A classifier's .data file. Darknet's test list needs no labels, nor even to exist."""
    if not is_data_file(source.name):
        return None
    data = open_data_file(source, source.given)
    plan = Plan("darknet", classes=data.classes, class_lists={"": source.given})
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
    tables, faults = find_tables(source, answers.images)
    tables = [x for x in tables if source.given or x.held is not None or candidates(x.columns)]
    if not answers.task:  # A table with boxes gives classes only if the task asks for them.
        tables = [table for table in tables if not box_in(table)]
    if faults and not tables:
        raise faults[0]
    own = replace(answers, label="") if answers.label == "table" else answers
    return propose_tables(source, own, tables) if tables else None


def propose_subfolders(source: Source, answers: Answers) -> Proposal | None:
    return propose_folders(source, answers) if answers.label else None


def propose_folders(source: Source, answers: Answers) -> Proposal | None:
    """In each split, the classes are the first level with several folders, or with a known one."""
    if not source.pictures or answers.images:
        return None
    named = map(name_of, source.entries(source.wrapper)) if answers.label == "folder" else ()
    splits, top = _divide(source, {*answers.classes, *named})
    plan = Plan("folders", top=top)
    proposal = Proposal(plan, classes=answers.classes)
    for split, folders in splits.items():
        paths = {
            x: [p for p in ancestors(x) if len(splits) < 2 or p != source.split_folder(x)]
            for x in folders
        }
        level = _without_copies(_first_branching(paths, folders, proposal.classes))
        if answers.label == "subfolder":
            level = {folder: path[1:] for folder, path in level.items() if path[1:]}
        homes = {folder: path[:1] for folder, path in level.items()}
        names = dict.fromkeys(name_of(path[0]) for path in level.values())
        if not plan.splits:  # The first split decides the classes.
            if not level:
                return None
            if not answers.label and not names.keys() <= set(answers.classes):
                _ask_if_in_doubt(source, level, folders, answers)
            parents = sorted({folder_of(path[0]) for path in level.values()})
            homes |= {x: [x] for parent in parents for x in _empty_classes(source, parent)}
            proposal.classes = list(names)
            if len(splits) == 1 and top == source.wrapper:
                plan.top = posixpath.commonpath(parents)
        elif names.keys().isdisjoint(proposal.classes) and (split == "test" or len(names) < 2):
            continue  # Pictures without labels are often put in a folder such as `unknown`.
        proposal.explained.update(*(folders[folder] for folder in level))
        plan.splits[split] = list(homes)
        plan.label_folders |= homes
    _with_masks(source, proposal)
    if list(splits) == ["train"] and not (answers.label or answers.is_from_before_plans):
        with suppress(DarkpyError):  # Lists that cannot be followed remain to be explained.
            _divide_by_lists(source, answers, proposal)
    _explain_tables(source, proposal, splits.keys() - plan.splits.keys())
    return proposal


def _empty_classes(source: Source, parent: str) -> list[str]:
    """Folders with nothing in them, or only what might be meant as pictures. They are faults."""
    folders = [path for path, is_folder in source.entries(parent).items() if is_folder]
    unopened = tuple(chain(*UNOPENED))
    return [x for x in folders if all(y.lower().endswith(unopened) for y in source.entries(x))]


def _divide_by_lists(source: Source, answers: Answers, proposal: Proposal) -> None:
    """Lists such as test.txt divide class folders, if they name no other pictures."""
    plan, pictures = proposal.plan, set(proposal.explained)
    lists = split_lists(source, answers)
    named = {path: {*listed_in(source, path, lists[path], "").values()} - {None} for path in lists}
    splits = grouped((path for path in lists if named[path] and named[path] <= pictures), lists.get)
    if splits.keys() <= {"train"}:
        return
    plan.splits |= splits
    proposal.explained = {x for split in plan.splits for x in pictures_of(source, plan, split)}
    known = {part for path in pictures for part in (*path.split("/"), stem_of(path))}
    for path in chain(*splits.values()):
        proposal.follow_list(source, path, lists[path])
        copy = f"{path.rpartition('.')[0]}.json"
        if source.is_file(copy) and known.issuperset(tokens_of(source, copy)[0][:-1]):
            proposal.leave_out([copy], "file", f"it says no more than {path} does")


def _explain_tables(source: Source, proposal: Proposal, bare_splits: Collection[str]) -> None:
    """A table may repeat the folders, or give their classes to a split that has none."""
    plan, tables = proposal.plan, find_tables(source, "")[0]
    if not (tables := [table for table in tables if table.path not in proposal.explained]):
        return
    split_of = {x: split for split in plan.splits for x in pictures_of(source, plan, split)}
    for table in tables:
        if _repeats_folders(source, table, plan, split_of):
            proposal.leave_out([table.path], "table", "it says no more than the folders do")
        elif (split := source.split_of(folder_of(table.path)) or "") in bare_splits:
            for column in (c for c in table.columns if c.values):
                if set(column.values) <= set(proposal.classes):
                    plan.splits[split], plan.columns["target"] = [table.path], [column.heading]
                    plan.tables[table.path] = table.layout._asdict()
                    pictures = filter(None, locate(source, table, (), "")[0])
                    proposal.explained.update(pictures, [table.path])


def _repeats_folders(source: Source, table: Table, plan: Plan, split_of: dict[str, str]) -> bool:
    """Whether the table gives its pictures no other split and no other classes than `plan` does."""
    dividing, own = dividing_columns(table), source.split_of(table.path)
    class_of = {folder: name_of(one) for folder, (one,) in plan.label_folders.items()}
    try:
        paths, splits = locate(source, table, dividing, "")
    except DarkpyError:  # Its names recur in the class folders, so only its classes can be judged.
        has_classes = any(set(c.values) == set(class_of.values()) for c in table.columns)
        return has_classes and not dividing and own in (None, *plan.splits)
    rows = {row: path for row, path in enumerate(paths) if path and path in split_of}
    columns = [column for column in candidates(table.columns) if column.heading not in dividing]
    if table.held is not None or (columns and len(rows) < sum(map(bool, paths)) / 2):
        return False
    if any((splits[row] or own) not in (None, split_of[path]) for row, path in rows.items()):
        return False
    classes = Column(FOLDER, [class_of[folder_of(path)] for path in rows.values()])
    return not columns or any(say_the_same(classes, column.select(rows)) for column in columns)


def propose_names(source: Source, answers: Answers) -> Proposal | None:
    """Without the `label` key, names never override a folder that could be the pictures' class."""
    if not source.pictures:
        return None
    splits, top = _divide(source)
    if not answers.label and propose_folders(source, replace(answers, label="folder")):
        return None
    proposal = Proposal(Plan("names", top=top), classes=answers.classes)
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
    inside = {folder: {name_of(path[1]) for path in paths} for folder, paths in inner.items()}
    copies = {
        x
        for x, own in inside.items()
        if len(names) - 1 == len(own) > 1 and own == names - {name_of(x)}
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


def _divide(source: Source, classes: Collection[str] = ()) -> tuple[dict[str, Folders], str]:
    """The folders of each split, and the folder in which the splits lie.

    Folders are splits if they name several, and hold most of the pictures. So `train` beside `car`
    is none. Masks are left out; but of a folder among the `classes`, only those beside a picture.
    """
    masks = {
        mask
        for mask, picture in find_masks(source).items()
        if name_of(folder_of(mask)) not in classes or folder_of(mask) == folder_of(picture)
    }
    pictures = [x for x in source.pictures if x not in masks] if masks else source.pictures
    folders = grouped(pictures, folder_of) if masks else source.folders
    heads = grouped(filter(source.split_folder, folders), source.split_folder)
    by_split = grouped(heads, lambda head: split_named(name_of(head)))
    inside = sum(len(folders[folder]) for some in heads.values() for folder in some)
    if len(by_split) < 2 or inside <= len(pictures) / 2:
        for wrapper in ancestors(source.wrapper):
            if split := PLAIN_SPLIT_NAMES.get(name_of(wrapper).lower()):
                return {split: folders}, folder_of(wrapper)
        return {"train": folders}, source.wrapper
    splits: dict[str, Folders] = {}
    for split in filter(by_split.__contains__, SPLITS):
        for rivals in grouped(by_split[split], folder_of).values():
            head, *others = [x for x in rivals if name_of(x).lower() in PLAIN_SPLIT_NAMES] or rivals
            if others and any(heads[x] != [x] or split == "train" for x in (head, *others)):
                raise DarkpyError(
                    f"{source.place(head)} and {source.place(others[0])} are both the {split} split"
                    "\nhelp: keep one of them, or give one as the data"
                )
            splits.setdefault(split, {}).update({one: folders[one] for one in heads[head]})
    return splits, posixpath.commonpath([folder_of(head) for head in heads])


def _with_masks(source: Source, proposal: Proposal) -> Proposal:
    folders = {place for places in proposal.plan.splits.values() for place in places}
    masks = [mask for mask in find_masks(source) if mask not in proposal.explained]
    proposal.plan.excluded = [mask for mask in masks if folder_of(mask) in folders]
    return proposal
