"""One of a data set's parts: training, validation or test."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from darkpy.data.pictures.images import View
from darkpy.data.pictures.pixels import Pixels
from darkpy.tasks.targets import Targets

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
    def targets(self) -> Targets:
        return self.pixels.listing.targets.select(self.rows)

    @property
    def labels(self) -> np.ndarray:
        return self.targets.labels

    @cached_property
    def strata(self) -> np.ndarray:
        return self.targets.strata()

    @property
    def class_sizes(self) -> np.ndarray:
        return self.targets.counts()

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
        return self.targets.members()

    def class_checksums(self) -> dict[str, list[int]]:
        """For each class, how many images it has and a checksum of their pixels."""
        checksums = self.summaries("checksum").astype("<u4")
        return {
            name: [len(rows), zlib.crc32(checksums[rows].data)]
            for name, rows in (self.members | {BACKGROUND: self.targets.backgrounds()}).items()
            if len(rows)
        }

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each channel, for pixels in 0..1."""
        mean = self.summaries("mean").mean(axis=0, dtype=np.float64)
        mean_square = self.summaries("mean_square").mean(axis=0, dtype=np.float64)
        variance = mean_square - mean**2
        constant = variance <= 1e-6 * mean_square  # to rounding error: there is nothing to scale
        return mean, np.sqrt(np.where(constant, 1, variance))
