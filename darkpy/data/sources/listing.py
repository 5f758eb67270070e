"""FORWARDER to data/listing.py, and what only the readers in this folder use."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darkpy.data.listing import (  # noqa: F401
    MAX_CLASSES,
    Listing,
    Listings,
    Numbered,
    check_class_names,
    leave_out,
    make_listing,
    sorted_classes,
)
from darkpy.tasks.targets import Classes, Numbers, Shapes, Tags, Targets

MAX_UNPACKED_BYTES = 2 << 30  # of a compressed file that is read into memory


def targets_for(task: str, classes: list[str], labels: np.ndarray) -> Targets:
    return {kind.task: kind for kind in (Classes, Tags, Numbers, Shapes)}[task](classes, labels)


def resolve(written: str, folders: Sequence[Path | str]) -> str:
    """The absolute path of a file named in a list: in the first of `folders` that has it."""
    for spelling in dict.fromkeys([written, written.replace("\\", "/")]):
        for folder in folders:
            if os.path.isfile(path := os.path.join(folder, os.path.expanduser(spelling))):
                return os.path.abspath(path)
    return os.path.join(folders[0], written)
