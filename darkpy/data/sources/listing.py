"""What every reader gives: images that are not yet decoded, with their targets."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.data.sources.image_files import File
from darkpy.errors import DarkpyError, listed, log

MAX_CLASSES = 100_000
MAX_UNPACKED_BYTES = 2 << 30  # of a compressed file that is read into memory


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
    images: list[File] | np.ndarray  # files; or pixels, as (n, H, W, C) or in flat rows
    names: Sequence[str]  # the same wherever the data set is moved to
    # What `labels` holds depends on the task:
    #   classify    (n,) integers, which index `classes`
    #   multilabel  (n, classes) booleans
    #   regress     (n, columns) float64 in the user's units; `classes` names the columns
    #   detect      (n,) objects, each float32 (boxes, 6): `class, x, y, w, h, flag`, with the
    #               centre and size as fractions of the upright picture, and boxes.py's flags
    labels: np.ndarray
    classes: list[str]
    task: str = "classify"
    how: str = ""  # in words, which folder or column gave what

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: np.ndarray, origin: str) -> Listing:
        paths, names = self.images, self.names
        images = [paths[row] for row in rows] if isinstance(paths, list) else paths[rows]
        names = [names[row] for row in rows]
        return replace(self, origin=origin, images=images, names=names, labels=self.labels[rows])

    def used_classes(self) -> list[str]:
        counts = class_sizes(self.labels, len(self.classes))
        return [name for name, count in zip(self.classes, counts) if count]

    def numbered_as(self, classes: list[str], owner: str) -> Listing:
        """This listing with labels that follow `classes`. An error calls those `owner`'s."""
        if self.task == "regress":
            return self._with_columns(classes, owner)
        if self.task == "detect" and classes == self.classes:
            return self
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in self.used_classes() if name not in numbers]:
            raise DarkpyError(
                f"{self.origin} has classes that {owner} lacks:{listed(unknown)}\n"
                f"help: rename or remove them; the classes are {', '.join(classes[:20])}"
            )
        table = np.array([numbers.get(name, -1) for name in self.classes], np.int64)
        if self.task == "classify":
            return replace(self, labels=table[self.labels], classes=classes)
        if self.task == "detect":
            renumbered = (np.column_stack([table[_classes_of(b)], b[:, 1:]]) for b in self.labels)
            boxes = np.fromiter((b.astype(np.float32) for b in renumbered), object, len(self))
            return replace(self, labels=boxes, classes=classes)
        flags = np.zeros((len(self), len(classes)), bool)
        flags[:, table[table >= 0]] = self.labels[:, table >= 0]
        return replace(self, labels=flags, classes=classes)

    def _with_columns(self, columns: list[str], owner: str) -> Listing:
        """Columns of numbers are matched by name. A single one may have any name."""
        if len(columns) == len(self.classes) == 1:
            return replace(self, classes=columns)
        if lacking := [name for name in columns if name not in self.classes]:
            raise DarkpyError(f"{self.origin} lacks columns that {owner} has:{listed(lacking)}")
        order = [self.classes.index(name) for name in columns]
        return replace(self, labels=self.labels[:, order], classes=columns)


# From "train", "validation" and "test" to a function that reads that split. Data without splits
# of its own is all "train".
Listings = dict[str, Callable[[], Listing]]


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
    return Listing(origin, images, names or Numbered(len(labels)), indices, classes, how=how)


def check_class_names(classes: list[str], origin: str) -> None:
    if len(classes) > MAX_CLASSES:
        raise DarkpyError(f"{origin} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise DarkpyError(f"{origin}: two classes or columns are called `{twice[0]}`")
    for name in classes:  # labels.txt holds one name a line, in UTF-8
        if len(name.strip().splitlines()) != 1 or name.encode(errors="replace").decode() != name:
            raise DarkpyError(f"{origin}: the class name {name!r} is not one line of text")


def class_sizes(labels: np.ndarray, classes: int) -> np.ndarray:
    """How many images or boxes have each class. Every image has each column of numbers."""
    if labels.dtype == object:
        return np.bincount(owners_and_classes(labels)[1], minlength=classes)
    if labels.ndim == 1:
        return np.bincount(labels, minlength=classes)
    return labels.sum(axis=0) if labels.dtype == bool else np.full(classes, len(labels))


def owners_and_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box of all images, its image's row and its class."""
    owners = np.repeat(np.arange(len(labels)), [len(boxes) for boxes in labels] or 0)
    return owners, _classes_of(np.concatenate([np.empty((0, 6), np.float32), *labels]))


def _classes_of(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 0].astype(np.int64)


def leave_out(what: str, why: str, level: int = logging.WARNING) -> None:
    """Tell the user of something that is not used. `darkpy data` collects these records."""
    log.log(level, "left out %s: %s", what, why, extra={"left_out": {"what": what, "why": why}})


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """The distinct labels in alphabetical order, or in numerical order if all are numbers."""
    classes = sorted(set(labels))
    if all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in classes):
        classes.sort(key=int)
    return classes


def resolve(written: str, folders: Sequence[Path | str]) -> str:
    """The absolute path of a file named in a list: in the first of `folders` that has it."""
    for spelling in dict.fromkeys([written, written.replace("\\", "/")]):
        for folder in folders:
            if os.path.isfile(path := os.path.join(folder, os.path.expanduser(spelling))):
                return os.path.abspath(path)
    return os.path.join(folders[0], written)
