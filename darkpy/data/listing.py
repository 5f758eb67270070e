"""What every reader gives: images that are not yet decoded, with their targets."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.data.files import GARBLED, File, Window, read_header
from darkpy.errors import DarkpyError, log
from darkpy.tasks.targets import Classes, Targets

MAX_CLASSES = 100_000
MEASURED = 100  # pictures, whose sizes stand for those of all


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The names of images that have none: #0, #1, and so on. They take no memory."""

    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return f"#{range(self.length)[index]}"


@dataclass(frozen=True)
class Listing:
    origin: str  # where it comes from, for messages and as its name in the cache
    images: list[Any] | np.ndarray  # Files or Windows; or pixels, as (n, H, W, C) or in flat rows
    names: Sequence[str]  # the same wherever the data set is moved to
    targets: Targets
    how: str = ""  # in words, which folder or column gave what

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def classes(self) -> list[str]:
        return self.targets.classes

    @property
    def labels(self) -> np.ndarray:
        return self.targets.labels

    @property
    def task(self) -> str:
        return self.targets.task

    def select(self, rows: np.ndarray, origin: str) -> Listing:
        files, names = self.images, [self.names[row] for row in rows]
        images = [files[row] for row in rows] if isinstance(files, list) else files[rows]
        return Listing(origin, images, names, self.targets.select(rows), self.how)

    @cached_property
    def some_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of some readable pictures, and (k, 2) of their upright widths and heights."""
        rows = np.arange(0, len(self), -(-len(self) // MEASURED))
        if isinstance(self.images, np.ndarray):
            size = self.images.shape[2:0:-1] if self.images.ndim == 4 else (1, 1)
            return rows, np.tile(size, (len(rows), 1))
        if isinstance(self.images[0], Window):
            windows = (self.images[row] for row in rows)
            return rows, np.array([(x.right - x.left, x.bottom - x.top) for x in windows])
        sizes = {row: header[1] for row in rows if (header := read_header(self.images[row]))}
        return np.fromiter(sizes, int), np.array([*sizes.values()], int).reshape(-1, 2)

    def renamed(self, classes: list[str]) -> Listing:
        """This listing with other names for its classes, place by place."""
        return replace(self, targets=replace(self.targets, classes=classes))

    def numbered_as(self, classes: list[str], owner: str) -> Listing:
        """This listing with labels that follow `classes`. An error calls those `owner`'s."""
        return replace(self, targets=self.targets.renumbered(classes, self.origin, owner))


def make_listing(
    origin: str,
    images: list[File] | np.ndarray,
    labels: Sequence[str],
    names: list[str] | None = None,
    classes: list[str] | None = None,
    how: str = "",
) -> Listing:
    """A listing from each image's class name, which `labels` holds."""
    if len(images) != len(labels):
        raise DarkpyError(f"{origin} has {len(images):,} images but {len(labels):,} labels")
    classes = classes or sorted_classes(labels)
    check_class_names(classes, origin)
    numbers = {name: number for number, name in enumerate(classes)}
    indices = np.array([numbers[label] for label in labels], np.int64)
    return Listing(origin, images, names or Numbered(len(labels)), Classes(classes, indices), how)


def check_class_names(classes: list[str], origin: str) -> None:
    if len(classes) > MAX_CLASSES:
        raise DarkpyError(f"{origin} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise DarkpyError(f"{origin}: two classes or columns are called `{twice[0]}`")
    if garbled := [name for name in classes if GARBLED in name]:
        raise DarkpyError(
            f"{origin}: the class name {garbled[0]!r} is in an encoding that darkpy cannot tell\n"
            "help: save the file that names it as UTF-8, or unpack the zip where it was made"
        )
    for name in classes:  # labels.txt holds one name a line, in UTF-8
        if len(name.strip().splitlines()) != 1 or name.encode(errors="replace").decode() != name:
            raise DarkpyError(f"{origin}: the class name {name!r} is not one line of text")


def leave_out(what: str, why: str, level: int = logging.WARNING) -> None:
    """Tell the user of something that is not used. `darkpy data` collects these records."""
    log.log(level, "left out %s: %s", what, why, extra={"left_out": {"what": what, "why": why}})


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """The distinct labels in alphabetical order, or in numerical order if all are numbers."""
    classes = sorted(set(labels))
    if all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in classes):
        classes.sort(key=int)
    return classes
