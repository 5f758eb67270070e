"""What every reader gives: images that are not yet decoded, with their targets."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.data.files import Window, read_header
from darkpy.data.names import check_class_names, sorted_classes
from darkpy.errors import DarkpyError, log
from darkpy.tasks.targets import Classes, Targets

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

    def __post_init__(self) -> None:
        if (count := len(self.images)) != len(self):
            raise DarkpyError(f"{self.origin} has {count:,} images but {len(self):,} labels")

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


def class_targets(labels: Sequence[str], classes: list[str] | None, origin: str) -> Classes:
    """From each image's class name. Without a list of `classes`, they are those that occur."""
    classes = classes or sorted_classes(labels)
    check_class_names(classes, origin)
    numbers = {name: number for number, name in enumerate(classes)}
    return Classes(classes, np.array([numbers[label] for label in labels], np.int64))


def leave_out(what: str, why: str, level: int = logging.WARNING) -> None:
    """Tell the user of something that is not used. `darkpy data` collects these records."""
    log.log(level, "left out %s: %s", what, why, extra={"left_out": {"what": what, "why": why}})
