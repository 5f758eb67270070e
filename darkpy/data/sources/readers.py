"""Choosing the reader for what the user gives as DATA."""

import difflib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from darkpy.data.progress import Progress, silent
from darkpy.data.sources import archives, tables
from darkpy.data.sources.arrays import read_arrays, read_npz
from darkpy.data.sources.binary import read_cifar, read_idx_folder
from darkpy.data.sources.boxes import reading as boxes
from darkpy.data.sources.darknet import is_data_file
from darkpy.data.sources.folders import read_folders
from darkpy.data.sources.listing import Listing, Listings, targets_for
from darkpy.data.sources.named import NAMES, read_named
from darkpy.data.sources.options import NO_OPTIONS, ReadOptions
from darkpy.data.sources.targets import Column, read_targets
from darkpy.data.sources.tree import Folder
from darkpy.data.sources.words import SPLITS
from darkpy.errors import DarkpyError, log

Source = str | Path | tuple[Any, Any]  # a name, a path, or arrays of images and labels

# By their suffixes, the formats that need nothing but their path and the options.
READERS = {
    boxes.SUFFIXES: boxes.read_box_file,
}
KINDS = (
    "a folder or an archive of pictures, a table, an .npz, .data, .yaml or .json file, "
    f"or one of {', '.join(NAMES)}"
)


def locate(data: str | Path, base: Path = Path()) -> str:
    """A data set's name, or an absolute path. A name wins over a folder of that name."""
    if isinstance(data, str) and data.lower() in NAMES:
        if (base / data).exists():
            log.info(f"`{data}` means darkpy's own data set; for the one here, write ./{data}")
        return data.lower()
    for spelling in (str(data), str(data).replace("\\", "/")):
        if spelling and os.path.exists(path := base / os.path.expanduser(spelling)):
            return os.path.abspath(path)
    nearest = difflib.get_close_matches(str(data), NAMES, 1)
    advice = f"did you mean `{nearest[0]}`?" if nearest else f"data is {KINDS}"
    raise DarkpyError(f"there is no data at {base / data}\nhelp: {advice}")


def read_source(
    source: Source, progress: Progress = silent, options: ReadOptions = NO_OPTIONS
) -> Listings:
    try:
        readers = _readers_of(source, progress, options)
    except DarkpyError as error:
        # A model's keys were set for its training data, and test data may be laid out otherwise.
        # Numbers keep their `label`, as nothing would show that another column had been taken.
        plain = replace(
            options, images="", label=options.label if options.task == "regress" else ""
        )
        if not options.trained or plain == options:
            raise
        try:
            readers = _readers_of(source, progress, plain)
        except DarkpyError:
            raise error from None
    return {split: partial(_for_task, read, options.task) for split, read in readers.items()}


def _for_task(read: Callable[[], Listing], task: str) -> Listing:
    """Classes can serve the other tasks too: as one label an image, or as numbers."""
    listing = read()
    if task in ("", listing.task):
        return listing
    if task == "detect":
        raise DarkpyError(
            f"{listing.origin} has no boxes, which a detector learns from\n"
            "help: use a cfg without [yolo] layers, or data in YOLO's, Pascal VOC's or COCO's form"
        )
    names = Column("value", [listing.classes[label] for label in listing.labels], listing.classes)
    targets = read_targets([names], ReadOptions(task=task), lambda row: listing.origin)
    return replace(listing, targets=targets_for(**vars(targets)))


def _readers_of(source: Source, progress: Progress, options: ReadOptions) -> Listings:
    # Tables and arrays hold no boxes. They are read as they are, and _for_task refuses them.
    own = replace(options, task="") if options.task == "detect" else options
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, tuple | list) or len(source) != 2:
            raise DarkpyError("data is a name, a path, or a pair of arrays: (images, labels)")
        return {"train": partial(read_arrays, source[0], source[1], "the data", own)}
    if source in NAMES:
        return read_named(str(source), progress)
    path = Path(locate(Path(source)))
    if path.is_dir():
        if not os.access(path, os.R_OK):
            raise DarkpyError(f"cannot read {path}: Permission denied")
        return _read_tree(Folder(str(path)), options)
    name = path.name.lower()
    for suffixes, reader in READERS.items():
        if name.endswith(suffixes):
            return reader(path, options)
    if name.endswith(archives.SUFFIXES):
        return _read_tree(archives.open_archive(path), options)
    if name.endswith(".npz"):
        return read_npz(path, own)
    if is_data_file(path):
        return boxes.boxes_or_lists(path, options)
    if name.endswith(tables.SUFFIXES):
        return _as_readers(tables.read_table(path, own))
    raise DarkpyError(f"{path} is not a data set that darkpy reads\nhelp: data is {KINDS}")


def _read_tree(root: Folder, options: ReadOptions) -> Listings:
    def read_classes() -> Listings:
        return _as_readers(read_folders(root, options))

    listings = read_idx_folder(root) or read_cifar(root)
    return listings or boxes.boxes_or_classes(root, options, read_classes)


def _as_readers(listings: dict[str, Listing]) -> Listings:
    return {split: partial(listings.__getitem__, split) for split in SPLITS if split in listings}
