"""Pictures whose class is their folder's name or a part of their own, and pictures without one."""

import re
import string

from darkpy.data.files import without_suffix
from darkpy.data.formats.columns import spelt_alike
from darkpy.data.formats.tables import read_table
from darkpy.data.listing import Listing, make_listing, sorted_classes
from darkpy.data.plan import Plan
from darkpy.data.source import Source, below, name_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import NoTargets

NUMBERING = string.digits + " ._-()#"
COPY = re.compile(r"( -)? copy\b", re.I)  # as file managers add it


def read_folders(source: Source, plan: Plan, split: str) -> Listing:
    folders = plan.splits[split]
    if folders[0] not in plan.label_folders:  # This split has a table in the place of folders.
        return read_table(source, plan, split)
    class_of = {folder: name_of(plan.label_folders[folder][0]) for folder in folders}
    classes = sorted_classes(class_of.values())
    order = {name: number for number, name in enumerate(classes)}
    labels = {path: class_of[one] for one, path in _pictures(source, plan, split)}
    labels = dict(sorted(labels.items(), key=lambda item: order[item[1]]))
    how = f"classes from folders, such as {plan.label_folders[folders[0]][0]}"
    return _listing(source, plan, split, labels, classes, how)


def read_names(source: Source, plan: Plan, split: str) -> Listing:
    paths = [path for _, path in _pictures(source, plan, split)]
    found = classes_in_names(paths, plan.label)
    spelling = spelt_alike(sorted(set(found) - {""}), {}, lambda _: f"{source.folder}:")
    labels = {path: spelling[label] for path, label in zip(paths, found) if label}
    return _listing(source, plan, split, labels, None, "classes from the files' names")


def read_pictures(source: Source, plan: Plan, split: str) -> Listing:
    paths = [path for _, path in _pictures(source, plan, split)]
    files, names = list(map(source.file, paths)), [below(plan.top, path) for path in paths]
    targets = NoTargets.for_images(len(paths))
    return Listing(f"{source.folder} ({split})", files, names, targets, "pictures, without labels")


def classes_in_names(paths: list[str], label: str) -> list[str]:
    """Each picture's class or "": its name without numbers, or what the pattern `label` finds."""
    names = list(map(name_of, paths))
    if label in ("", "name"):
        return [COPY.sub("", without_suffix(name)).strip(NUMBERING) for name in names]
    try:
        matches = map(re.compile(label).search, names)
    except re.error as error:
        raise DarkpyError(f"label={label} is not a regular expression: {error}") from None
    return [(match[match.lastindex or 0] or "") if match else "" for match in matches]


def _pictures(source: Source, plan: Plan, split: str) -> list[tuple[str, str]]:
    """The folder and the path of each, in the order of the paths."""
    masks, folders = set(plan.masks), plan.splits[split]
    found = [
        (one, path) for one in folders for path in source.pictures_in(one) if path not in masks
    ]
    return sorted(found, key=lambda pair: pair[1].split("/"))


def _listing(
    source: Source,
    plan: Plan,
    split: str,
    labels: dict[str, str],
    classes: list[str] | None,
    how: str,
) -> Listing:
    origin = source.place(plan.top) + f" ({split})" * (len(plan.splits) > 1)
    files, names = list(map(source.file, labels)), [below(plan.top, path) for path in labels]
    return make_listing(origin, files, list(labels.values()), names, classes, how)
