"""What lies among a folder's pictures without being data, and telling the user of all of it."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator

from darkpy.data.sources.image_files import File, without_suffix
from darkpy.data.sources.listing import Listing, leave_out
from darkpy.data.sources.tree import Folder
from darkpy.data.sources.words import PLAIN_SPLIT_NAMES, is_for_masks
from darkpy.errors import counted

IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages"}


def images_in(
    folder: Folder, skipped: set[Folder], with_masks: bool = True
) -> Iterator[tuple[str, File]]:
    """The path and the file of each image in and below a folder, in sorted order."""
    start = os.path.join(folder.path, "")
    for name, entry in folder.entries.items():
        if isinstance(entry, Folder):
            if entry not in skipped:
                yield from images_in(entry, skipped, with_masks)
        elif name in folder.images and (with_masks or not _is_a_mask(name, folder)):
            yield start + name, entry


def masks_in(folder: Folder) -> list[Folder]:
    """Only beside `images` is a folder of masks known for one: `mask` may also be a class."""
    if not any(inner.name.lower() in IMAGE_FOLDERS for inner in folder.folders):
        return []
    return [inner for inner in folder.folders if is_for_masks(inner.name)]


def _is_a_mask(name: str, folder: Folder) -> bool:
    """As 7_mask.png is, beside 7.png."""
    picture, mask, _ = name.partition("_mask")
    return bool(mask) and picture + name[len(without_suffix(name)) :] in folder.images


def is_darkpys_own(folder: Folder) -> bool:
    """With `--data .`, the folders of runs and of cfgs lie among the classes."""
    if folder.name == "cfg":
        return any(name.endswith(".cfg") for name in folder.files)
    runs = folder.folders if folder.name == "weights" else [folder]
    return any("model.cfg" in run.files for run in runs)


def report_unused(
    wrappers: list[Folder], skipped: dict[Folder, str], listings: dict[str, Listing]
) -> None:
    """Tell of every file that no listing has. `wrappers` starts with the data's own folder."""
    used = {file for x in listings.values() if isinstance(x.images, list) for file in x.images}
    unused: dict[tuple[str, str], list[str]] = defaultdict(list)
    others: list[str] = []

    def visit(folder: Folder, place: str, why: str) -> None:
        if folder in skipped:
            place, why = folder.path, skipped[folder]
        for name, file in folder.files.items():
            if name in folder.images and file not in used:
                reason = "they are masks" if _is_a_mask(name, folder) else why
                unused[place, reason].append(name)
            elif file not in used and not name.lower().endswith(".parquet"):
                others.append(str(file))
        for inner in folder.folders:
            if not is_darkpys_own(inner):
                visit(inner, inner.path if folder in wrappers else place, why)

    visit(wrappers[0], wrappers[0].path, "no folder, table or name gives them a class")
    by_reason = defaultdict(list)
    for (place, why), names in unused.items():
        by_reason[why].append((place, len(names)))
    for why, places in by_reason.items():
        more = f" and {counted(len(places) - 3, 'more folder')}" * (len(places) > 3)
        where = ", ".join(place for place, _ in places[:3]) + more
        leave_out(f"{counted(sum(n for _, n in places), 'image')} in {where}", why)
    hows = " ".join(listing.how for listing in listings.values())
    others = [path for path in others if f"{os.path.basename(path)}:" not in hows]
    if lists := [path for path in others if _may_label_or_divide(os.path.basename(path))]:
        leave_out(
            f"{counted(len(lists), 'file')}, such as {lists[0]}",
            "no labels or splits were read from them",
        )
    if others := sorted(set(others) - set(lists)):
        what = f"{counted(len(others), 'file')}, such as {others[0]}"
        leave_out(what, "they are not images", logging.INFO)


def _may_label_or_divide(name: str) -> bool:
    stem, suffix = os.path.splitext(name.lower())
    is_list = suffix in (".txt", ".list", ".json") and stem in PLAIN_SPLIT_NAMES
    return is_list or suffix in (".data", ".xlsx", ".xls", ".ods", ".mat")
