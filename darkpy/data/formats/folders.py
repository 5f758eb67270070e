"""The pictures of a split, from its folders and lists; and classes from their folders or names."""

import re
import string
from collections.abc import Callable, Collection, Iterable

from darkpy.data.files import lines_of, without_suffix
from darkpy.data.formats.tables import read_table
from darkpy.data.listing import Listing, class_targets
from darkpy.data.names import sorted_classes, spelt_alike
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, name_of, once
from darkpy.data.words import split_named, words_of
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import NoTargets, Targets

NUMBERING = string.digits + " ._-()#"
COPY = re.compile(r"( -)? copy\b", re.I)  # as file managers add it
ITS_LABEL_FILE = re.compile(r"(\.(?:jpe?g|png|bmp|tiff?))\s+\S+\.(?:png|xml|txt)$", re.I)


def read_folders(source: Source, plan: Plan, split: str) -> Listing:
    if plan.splits[split][0] in plan.tables:  # This split has a table in the place of folders.
        return read_table(source, plan, split)
    pictures = _in_order(source, plan, split)
    folders = list(map(folder_of, pictures))
    homes = {  # each folder's class folder. A class may have no pictures.
        folder: plan.label_folders.get(folder, [folder])[0]
        for folder in dict.fromkeys([*plan.splits[split], *folders])
        if not source.is_file(folder)
    }
    class_of = {folder: name_of(home) for folder, home in homes.items()}
    labels = [class_of[folder] for folder in folders]
    targets = class_targets(labels, sorted_classes(class_of.values()), source.place(plan.top))
    order = targets.labels.argsort(kind="stable")
    pictures = [pictures[row] for row in order.tolist()]
    how = f"classes from folders, such as {next(iter(homes.values()), '.')}"
    return listing_of(source, plan, split, pictures, targets.select(order), how)


def read_names(source: Source, plan: Plan, split: str) -> Listing:
    pictures = _in_order(source, plan, split)
    labels = {
        x: label for x, label in zip(pictures, classes_in_names(pictures, plan.label)) if label
    }
    spelling = spelt_alike(sorted(set(labels.values())), source.folder)
    targets = class_targets([spelling[label] for label in labels.values()], None, source.folder)
    return listing_of(source, plan, split, labels, targets, "classes from the files' names")


def read_pictures(source: Source, plan: Plan, split: str) -> Listing:
    pictures = _in_order(source, plan, split)
    targets = NoTargets.for_images(len(pictures))
    return listing_of(source, plan, split, pictures, targets, "pictures, without labels")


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


def listing_of(
    source: Source, plan: Plan, split: str, pictures: Collection[str], targets: Targets,
    how: str = "",
) -> Listing:  # fmt: skip
    origin = source.place(plan.top) + (f" ({split})" if len(plan.splits) > 1 else "")
    top = f"{plan.top}/"
    files, names = list(map(source.file, pictures)), [x.removeprefix(top) for x in pictures]
    where, *_ = plan.label_folders.get(plan.splits[split][0]) or plan.splits[split]
    how = how or f"{plan.format} labels, as in {where or '.'}"
    return Listing(origin, files, names, targets, how)


def _in_order(source: Source, plan: Plan, split: str) -> list[str]:
    """Folder by folder, so that a/1.jpg comes before a-b/1.jpg."""
    return sorted(pictures_of(source, plan, split), key=lambda path: path.replace("/", "\0"))


def pictures_of(source: Source, plan: Plan, split: str) -> dict[str, str]:
    """Each picture of a split, with the folder or the list that has it."""
    excluded, picture_of = set(plan.excluded), {mask: x for x, mask in plan.mask_of.items()}

    def pictures_at(place: str, split: str) -> list[str]:
        if not source.is_file(place):
            return [path for path in source.pictures_in(place) if path not in excluded]
        found = {} if place in plan.tables else listed_in(source, place, split, plan.images)
        return [picture_of.get(x, x) for x in found.values() if x]  # An id may lead to a mask.

    return gather(source, plan, split, pictures_at)


def gather(
    source: Source, plan: Plan, split: str, pictures_at: Callable[[str, str], Iterable[str]]
) -> dict[str, str]:
    """A folder, or a file such as trainval.txt, gives training only what no other file claims."""
    claimed: set[str] = set()
    for other in plan.splits.keys() - {"train"} if split == "train" else ():
        for file in filter(source.is_file, set(plan.splits[other]) - set(plan.splits[split])):
            claimed.update(pictures_at(file, other))
    found: dict[str, str] = {}
    for place in plan.splits[split]:
        taken = claimed if joins_splits(place) or not source.is_file(place) else ()
        for picture in pictures_at(place, split):
            if picture not in taken:
                found.setdefault(picture, place)
    return found


def joins_splits(path: str) -> bool:
    return "trainval" in words_of(name_of(path)) or not split_named(name_of(path))


@once
def listed_in(source: Source, path: str, split: str, images: str) -> dict[str, str | None]:
    """Each line of a list, with its picture if that is there. Its label file may follow it."""
    lines = lines_of(source.file(path))
    names = [ITS_LABEL_FILE.sub(r"\1", line) for line in lines]
    return dict(zip(lines, source.find(names, path, split, images)))
