"""Reading a data set as its plan says, with a file for each format. Nothing here guesses."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace

from darkpy.data.downloads import CLASSES, fetch_named
from darkpy.data.formats.arrays import binary_plan, read_arrays, read_cifar, read_idx
from darkpy.data.formats.boxes import CATALOGUES, LABEL_FILES, read_boxes
from darkpy.data.formats.columns import Column, read_targets
from darkpy.data.formats.darknet import read_darknet
from darkpy.data.formats.folders import read_folders, read_names, read_pictures
from darkpy.data.formats.masks import draw_masks, read_masks
from darkpy.data.formats.tables import read_table
from darkpy.data.listing import Listing, leave_out
from darkpy.data.plan import Plan
from darkpy.data.source import Source
from darkpy.data.words import SPLITS
from darkpy.errors import Progress, silent
from darkpy.tasks import targets_of
from darkpy.tasks.masks import Masks
from darkpy.tasks.targets import NoTargets


def _read_shapes(source: Source, plan: Plan, split: str) -> Listing:
    return (draw_masks if targets_of(plan.task) is Masks else read_boxes)(source, plan, split)


READERS: dict[str, Callable[[Source, Plan, str], Listing]] = {
    "folders": read_folders,
    "names": read_names,
    "pictures": read_pictures,
    "table": read_table,
    "arrays": read_arrays,
    "idx": read_idx,
    "cifar": read_cifar,
    "darknet": read_darknet,
    "masks": read_masks,
    **dict.fromkeys((*CATALOGUES, *LABEL_FILES, "box-table"), _read_shapes),
}
NO_DATA = "they are neither pictures nor labels"  # the one omission that is worth no warning


def read(
    source: Source, plan: Plan, progress: Progress = silent, only: Collection[str] = ()
) -> dict[str, Listing]:
    """Each split's pictures and targets, or those of the splits in `only`."""
    for entry in plan.left_out:
        level = logging.INFO if entry["why"] == NO_DATA else logging.WARNING
        leave_out(entry["what"], entry["why"], level)
    splits = [split for split in SPLITS if split in plan.splits and split in (only or SPLITS)]
    if source.is_named:
        return {split: _read_named(source.name, plan, split, progress) for split in splits}
    return {split: read_split(source, plan, split) for split in splits}


def read_split(source: Source, plan: Plan, split: str) -> Listing:
    """Finding a plan's classes takes one reading, which is kept for whoever follows that plan."""
    key = read_split, split, repr(replace(plan, classes=[], left_out=[]))
    listing = source.remembered.pop(key, None)
    if listing is None:
        listing = _for_task(READERS[plan.format](source, plan, split), plan.task)
    if not plan.classes:
        source.remembered[key] = listing
    return listing


def _read_named(name: str, plan: Plan, split: str, progress: Progress) -> Listing:
    files = fetch_named(name, progress)
    source = Source(str(files[0] if len(files) == 1 else files[0].parent))
    found = binary_plan(source, source.files if source.is_archive else [x.name for x in files])
    assert found  # The files have the right checksums.
    listing = READERS[found.format](source, found, split)
    if found.format == "idx":
        listing = listing.renamed([CLASSES[name][int(number)] for number in listing.classes])
    return _for_task(listing, plan.task)


def _for_task(listing: Listing, task: str) -> Listing:
    """Classes can serve other tasks too: as one label an image, as numbers, or not at all."""
    if isinstance(listing.targets, kind := targets_of(task)):
        return listing
    if kind is NoTargets:
        return replace(listing, targets=NoTargets.for_images(len(listing)))
    names = Column("value", [listing.classes[label] for label in listing.labels], listing.classes)
    return replace(listing, targets=read_targets([names], kind, lambda _: listing.origin))
