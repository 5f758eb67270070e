"""One of a data set's parts: training, validation or test."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from darkpy.data.pictures.images import View
from darkpy.data.pictures.pixels import Pixels
from darkpy.data.sources.listing import class_sizes, owners_and_classes
from darkpy.data.splits.copies import rows_by_value
from darkpy.data.splits.strata import strata_of

BACKGROUND = "no class"  # stands for one, for the images without boxes


@dataclass(frozen=True)
class Split:
    name: str  # train, validation or test
    view: View  # the net's view; `pixels` may be stored larger, for augmentation
    pixels: Pixels
    rows: np.ndarray  # which of the pixels' images belong here; all are readable
    unreadable: list[tuple[str, str]]  # the name of each image that is left out, and the reason

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each image's targets, in the form that Listing describes."""
        return self.pixels.listing.labels[self.rows]

    @cached_property
    def strata(self) -> np.ndarray:
        return strata_of(self.labels)

    @property
    def class_sizes(self) -> np.ndarray:
        return class_sizes(self.labels, len(self.pixels.listing.classes))

    @property
    def sizes(self) -> np.ndarray:
        """(n, 2): the width and height of each upright original."""
        return self.summaries("size")

    @cached_property
    def names(self) -> list[str]:
        return [self.pixels.listing.names[row] for row in self.rows.tolist()]

    def select(self, indices: np.ndarray) -> "Split":
        return replace(self, rows=self.rows[indices])

    def summaries(self, field: str, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.pixels.summaries[field][self.rows[indices]]

    def images(self, indices: np.ndarray | list[int] | slice) -> np.ndarray:
        """The chosen images as (k, H, W, C), exactly as `preprocess` gives them."""
        rows = self.rows[indices]
        if self.pixels.view == self.view:
            return self.pixels.take(rows)
        return self.pixels.decode(rows, self.view)

    def batches(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Images and labels, in order. The last batch may be smaller."""
        for start in range(0, len(self), size):
            yield self.images(slice(start, start + size)), self.labels[start : start + size]

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """For each class, the indices of the images that have it."""
        classes = self.pixels.listing.classes
        if self.labels.dtype == object:
            owners, boxes = owners_and_classes(self.labels)
            groups = rows_by_value(boxes) if len(boxes) else []
            members = {classes[boxes[rows[0]]]: np.unique(owners[rows]) for rows in groups}
            members[BACKGROUND] = np.setdiff1d(np.arange(len(self)), owners)
        elif self.labels.ndim == 1:
            members = {classes[self.labels[rows[0]]]: rows for rows in rows_by_value(self.labels)}
        elif self.labels.dtype == bool:
            members = {name: np.flatnonzero(has) for name, has in zip(classes, self.labels.T)}
        else:  # every image has each column of numbers
            members = dict.fromkeys(classes, np.arange(len(self)))
        return members

    def class_checksums(self) -> dict[str, list[int]]:
        """For each class, how many images it has and a checksum of their pixels."""
        checksums = self.summaries("checksum").astype("<u4")
        return {
            name: [len(rows), zlib.crc32(checksums[rows].data)]
            for name, rows in self.members.items()
            if len(rows)
        }

    def label_checksum(self) -> int:
        if self.labels.dtype == object:
            counts = np.array([len(boxes) for boxes in self.labels], "<i8")
            return zlib.crc32(
                np.concatenate([*self.labels]).astype("<f4").tobytes(), zlib.crc32(counts.data)
            )
        is_numbers = self.pixels.listing.task == "regress"
        return zlib.crc32(self.labels.astype("<f8" if is_numbers else "<i8").tobytes())

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each channel, for pixels in 0..1."""
        mean = self.summaries("mean").mean(axis=0, dtype=np.float64)
        mean_square = self.summaries("mean_square").mean(axis=0, dtype=np.float64)
        variance = mean_square - mean**2
        constant = variance <= 1e-6 * mean_square  # to rounding error: there is nothing to scale
        return mean, np.sqrt(np.where(constant, 1, variance))
