"""Proposing classes from folders, or else from the names of the files."""

import posixpath
import re
import string
from collections import Counter

from darkpy.data.discover.proposal import Answers, Proposal, spell
from darkpy.data.formats.folders import classes_in_names
from darkpy.data.plan import Plan
from darkpy.data.source import Source, ancestors, folder_of, grouped, name_of, stem_of
from darkpy.data.words import PICTURE_WORDS, PLAIN_SPLIT_NAMES, SPLITS, split_named, words_of
from darkpy.errors import DarkpyError

LEVELS = ("folder", "subfolder")  # the values of the `label` key that choose class folders
CAMERA_WORDS = re.compile(r"(img|image|photo|pic|picture|dsc[nf]?|pxl|screenshot|frame)s?", re.I)
NUMBERED_TWICE = re.compile(r"[^\W\d_]\d+\D+\d")  # B52_7 may be of the class B or B52.

Folders = dict[str, list[str]]  # each folder's pictures


def propose_folders(source: Source, answers: Answers, pictures: list[str]) -> Proposal:
    folders = grouped(pictures, folder_of)
    splits, top = _divide(source, folders)
    has_others = len(splits) > 1 and not all(source.split_of(x) for x in folders if x != top)
    if has_others and not _class_folders(source, next(iter(splits.values())), answers, [], True):
        splits, top = {"train": folders}, None  # `toy_train` and `test_tube` are classes.
    proposal, known = Proposal(Plan("folders")), answers.classes
    for split, its_folders in splits.items():
        is_first = not proposal.plan.splits
        class_of = _class_folders(source, its_folders, answers, known, len(splits) > 1)
        if is_first and not class_of:
            proposal.change(format="names")
        if proposal.plan.format == "names":
            labels = _classes_in_names(source, its_folders, answers, known, is_first)
            places = [folder for folder in its_folders if labels.keys() & its_folders[folder]]
        else:
            labels = {p: name_of(class_of[f]) for f in class_of for p in its_folders.get(f, ())}
            places = list(class_of)
        # Test pictures without labels are often put in a folder such as `unknown`.
        classes = set(labels.values())
        if is_first or classes & set(known) or (split != "test" and len(classes) > 1):
            known = known or list(classes)
            proposal.explained |= labels.keys()
            proposal.plan.splits[split] = places
            proposal.plan.label_folders.update({one: [class_of[one]] for one in class_of})
    if top is None:
        parents = [folder_of(one) for (one,) in proposal.plan.label_folders.values()]
        top = parents[0] if parents else source.wrapper
    proposal.change(top=top)
    return proposal


def propose_pictures(source: Source, pictures: list[str]) -> Proposal:
    """For a task that needs no labels."""
    splits, top = _divide(source, grouped(pictures, folder_of))
    used = {path for folders in splits.values() for paths in folders.values() for path in paths}
    places = {split: list(folders) for split, folders in splits.items()}
    return Proposal(
        Plan("pictures", splits=places, top=source.wrapper if top is None else top), used
    )


def _divide(source: Source, folders: Folders) -> tuple[dict[str, Folders], str | None]:
    """The folders of each split; and the folder that has the splits, if the data has any."""
    heads = grouped(folders, source.split_folder)
    heads.pop("", None)
    inside = sum(len(folders[folder]) for some in heads.values() for folder in some)
    by_split = grouped(heads, lambda head: split_named(name_of(head)))
    if len(by_split) < 2 or inside <= sum(map(len, folders.values())) / 2:
        for wrapper in ancestors(source.wrapper):
            if split := PLAIN_SPLIT_NAMES.get(name_of(wrapper).lower()):
                return {split: folders}, folder_of(wrapper)
        return {"train": folders}, None
    splits: dict[str, Folders] = {}
    for split in filter(by_split.__contains__, SPLITS):
        for rivals in grouped(by_split[split], folder_of).values():
            plain = [head for head in rivals if name_of(head).lower() in PLAIN_SPLIT_NAMES]
            deep = [head for head in plain or rivals if heads[head] != [head]]
            head, *others = deep or plain or rivals
            if others and (deep or split == "train"):
                raise DarkpyError(
                    f"{source.place(head)} and {source.place(others[0])} are both the {split} split"
                    "\nhelp: keep one of them, or give one as the data"
                )
            splits.setdefault(split, {}).update({one: folders[one] for one in heads[head]})
    return splits, posixpath.commonpath([folder_of(head) for head in heads])


def _class_folders(
    source: Source, folders: Folders, answers: Answers, known: list[str], has_splits: bool
) -> dict[str, str]:
    """Each folder's class folder: the first level that has several, or one of a known class."""
    if answers.label not in ("", *LEVELS):
        return {}
    paths = {}  # the folders down to each, without that of its split
    for folder in folders:
        head = source.split_folder(folder) if has_splits else ""
        paths[folder] = [one for one in ancestors(folder) if one != head]
    level = _first_branching(paths, folders, known)
    if answers.label == "subfolder":
        groups = grouped(level, lambda folder: level[folder][0]).values()
        below = ({folder: level[folder][1:] for folder in group} for group in groups)
        levels = (_first_branching(some, folders, known) or _last_level(some) for some in below)
        return {folder: path[0] for one in levels for folder, path in one.items()}
    subfolders = _subfolders(level, folders)
    classes = set(map(name_of, subfolders))
    for copy, names in subfolders.items():  # A download may hold a second copy of itself.
        if len(names & classes - {name_of(copy)}) > max(1, len(names) / 2):
            level = {folder: path for folder, path in level.items() if path[0] != copy}
    if level and not answers.label and not known:
        _ask_if_in_doubt(source, level, folders, answers)
    class_of = {folder: path[0] for folder, path in level.items()}
    for parent in set(map(folder_of, class_of.values())):  # An empty class is a fault to report.
        empty = (one for one, is_dir in source.entries(parent).items() if is_dir)
        class_of |= {one: one for one in empty if not known and not source.entries(one)}
    return class_of


def _first_branching(paths: Folders, folders: Folders, known: list[str]) -> Folders:
    """The `paths` from the first level at which they differ; none if most pictures lie above."""
    while True:
        deeper = {folder: path for folder, path in paths.items() if path}
        if sum(len(folders[one]) for one in deeper) <= sum(len(folders[one]) for one in paths) / 2:
            return {}
        names = {name_of(path[0]) for path in deeper.values()}
        if len(names) > 1 or names <= set(known):
            return deeper
        paths = {folder: path[1:] for folder, path in deeper.items()}


def _last_level(paths: Folders) -> Folders:
    return {folder: path[-1:] for folder, path in paths.items() if path}


def _subfolders(level: Folders, folders: Folders) -> dict[str, set[str]]:
    """For each class folder, the names at the next level that has several."""
    found = {}
    for parent, inside in grouped(level, lambda folder: level[folder][0]).items():
        below = _first_branching({folder: level[folder][1:] for folder in inside}, folders, [])
        found[parent] = {name_of(path[0]) for path in below.values()}
    return found


def _ask_if_in_doubt(source: Source, level: Folders, folders: Folders, answers: Answers) -> None:
    """The folders of a level are classes, unless something else there might be."""
    subfolders = _subfolders(level, folders)
    names, place = list(map(name_of, subfolders)), source.place(folder_of(next(iter(subfolders))))
    choices = {"--set label=folder": f"the classes are {spell(names)}"}
    # In 2019/cat and 2020/cat the classes are below. In ill/p7 and well/p7 they are not.
    counts = Counter(name for some in subfolders.values() for name in some)
    repeated = sorted(name for name, count in counts.items() if count > len(subfolders) / 2)
    stems = {name.rstrip(string.digits) for name in repeated}
    are_numbered = len(stems) == 1 and not stems & {"", "c", "class", "class_"}
    if len(repeated) > max(1, len(counts) / 2) and not are_numbered:
        choices["--set label=subfolder"] = f"the classes are {spell(repeated)}"
    # One folder that has all the subfolders may be the whole data set.
    if len(deep := [parent for parent in subfolders if subfolders[parent]]) == 1:
        size = sum(len(folders[folder]) for folder in level if level[folder][0] == deep[0])
        if size > 0.8 * sum(map(len, folders.values())) or split_named(name_of(deep[0])):
            choices[f"give {source.place(deep[0])} as the data"] = (
                f"the classes are {spell(sorted(subfolders[deep[0]]))}"
            )
    # In part1/cat.0.jpg and part2/cat.1.jpg, the folders are only batches.
    if len({name.rstrip(string.digits) for name in names}) == 1:
        first, *_, last = ({*_evident_classes(folders[folder], [])} for folder in level)
        if len(shared := sorted(first & last - {""})) > 1:
            choices["--set label=name"] = f"the classes are {spell(shared)}"
    if len(names) > 2 and (odd := [x for x in names if x.lower() in {"val", "valid", "test"}]):
        choices["move it elsewhere"] = f"{odd[0]} is no class"
    if len(choices) > 1:
        answers.ask(f"cannot tell whether the folders in {place} are classes", choices)


def _classes_in_names(
    source: Source, folders: Folders, answers: Answers, known: list[str], is_needed: bool
) -> dict[str, str]:
    """Each picture's class. Names never override a folder that could be the pictures' class."""
    paths = [path for some in folders.values() for path in some]
    is_chosen = answers.label not in ("", *LEVELS)
    found = classes_in_names(paths, answers.label) if is_chosen else _evident_classes(paths, known)
    folder = max(folders, key=lambda one: len(folders[one]))
    words = set(words_of(name := name_of(folder)))
    is_wrapper = not folder or (source.is_archive and folder == name)
    may_be_class = not (is_wrapper or split_named(name) or words & {"data", *PICTURE_WORDS})
    if not is_needed or (any(found) and (is_chosen or known or not may_be_class)):
        return {path: label for path, label in zip(paths, found) if label}
    fault = (
        f"{source.place(folder)} has no class folders, no table of labels, and no classes in names"
    )
    advice = r"find the class in each name with a pattern, such as --set 'label=^(\d+)_'"
    if is_chosen:
        fault = f"label={answers.label} is no column, and fits no name in {source.place(folder)}"
    elif may_be_class:
        fault = f"{source.place(folder_of(folder))} has only one class, {name}"
        advice = (
            f"take {spell(filter(None, found))} with --set label=name" if any(found) else advice
        )
    raise DarkpyError(f"{fault}\nhelp: put each class's images in a folder of its own, or {advice}")


def _evident_classes(paths: list[str], known: list[str]) -> list[str]:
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
