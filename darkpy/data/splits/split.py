"""One of a data set's parts: training, validation or test; as whole pictures, or in windows."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.augment import stored_view
from darkpy.data.files import Window
from darkpy.data.listing import Listing, leave_out
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.decoding import pixels_of
from darkpy.data.pictures.images import View
from darkpy.data.pictures.pixels import Pixels
from darkpy.errors import DarkpyError, Progress, counted, listed, silent
from darkpy.tasks.targets import Targets
from darkpy.tasks.windows import windows_of

EMPTY_SHARE = 0.25  # at most so many windows without an object, for each that has one


@dataclass(frozen=True)
class Split:
    name: str  # train, validation or test
    view: View  # the net's view; `pixels` may be stored larger, for augmentation
    pixels: Pixels
    rows: np.ndarray  # which of the pixels' images belong here; all are readable
    unreadable: list[tuple[str, str]]  # the name of each image that is left out, and the reason
    same_scene: bool = False  # whether its score rests on scenes that training has seen too
    validated_the_run: bool = False  # and so chose the model's epoch and thresholds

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
    def sizes(self) -> np.ndarray:
        """(n, 2): the width and height of each upright original."""
        return self.summaries("size")

    @cached_property
    def names(self) -> list[str]:
        return [self.pixels.listing.names[row] for row in self.rows.tolist()]

    def path(self, index: int) -> str:
        """An image's file, or its name if it has no file of its own."""
        file = self.pixels.listing.images[self.rows[index]]
        return file if isinstance(file, str) else self.names[index]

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

    def original(self, index: int) -> np.ndarray:
        """One of the images as (H, W, C), at its own size."""
        (pixels,) = pixels_of([self.pixels.listing.images[self.rows[index]]], self.view.unresized)
        return pixels

    def batches(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Images and labels, in order. The last batch may be smaller."""
        for start in range(0, len(self), size):
            yield self.images(slice(start, start + size)), self.labels[start : start + size]

    def class_checksums(self) -> dict[str, list[int]]:
        """For each class, how many images it has and a checksum of their pixels."""
        members = self.targets.members()
        return {name: self.checksum(indices) for name, indices in members.items() if len(indices)}

    def checksum(self, indices: np.ndarray) -> list[int]:
        return [len(indices), zlib.crc32(self.summaries("checksum", indices).astype("<u4").data)]

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each channel, for pixels in 0..1."""
        mean = self.summaries("mean").mean(axis=0, dtype=np.float64)
        mean_square = self.summaries("mean_square").mean(axis=0, dtype=np.float64)
        variance = mean_square - mean**2
        constant = variance <= 1e-6 * mean_square  # to rounding error: there is nothing to scale
        return mean, np.sqrt(np.where(constant, 1, variance))


def decode_split(
    name: str, listing: Listing, view: View, threads: int = 1, progress: Progress = silent
) -> Split:
    if not len(listing):
        raise DarkpyError(f"{listing.origin} has no images")
    return readable_images(name, Cache(view, threads, progress).load(listing), view)


def readable_images(name: str, pixels: Pixels, view: View) -> Split:
    """The split of all images that can be read. A warning lists the others."""
    listing = pixels.listing
    unreadable = [(listing.names[row], reason) for row, reason in pixels.problems.items()]
    lines = [f"{name}: {reason}" for name, reason in unreadable]
    if len(lines) == len(listing):
        raise DarkpyError(f"no image of {listing.origin} can be read:{listed(lines)}")
    if lines:
        count = f"{len(lines):,} of the {counted(len(listing), 'image')} of {listing.origin}"
        leave_out(count, f"they cannot be read:{listed(lines, limit=None)}")
    rows = np.delete(np.arange(len(listing)), list(pixels.problems))
    return Split(name, view, pixels, rows, unreadable)


def in_windows(split: Split, net: NetOptions, cache: Cache) -> Split:
    """What a net with a `tile` learns from: windows on the pictures, each a picture itself.

    They are cut after the pictures have been divided, so none can show a validation picture.
    """
    whole = split.pixels.listing
    listing = list_windows(whole.select(split.rows, whole.origin), split.sizes, net)
    return readable_images(split.name, cache.load(listing, stored_view(net, listing)), cache.view)


def list_windows(pictures: Listing, sizes: np.ndarray, net: NetOptions) -> Listing:
    """All windows that show an object and some of the others, always the same ones."""
    tile, targets = net.input.tile, pictures.targets
    windows = [windows_of(size, tile, targets.need_whole_objects) for size in sizes.tolist()]
    images = [
        Window(picture, *window)
        for picture, its_windows in zip(pictures.images, windows)
        for window in its_windows.tolist()
    ]
    owners = [name for name, its_windows in zip(pictures.names, windows) for _ in its_windows]
    names = [f"{name} at {x.left},{x.top}" for name, x in zip(owners, images)]
    origin = f"the windows of {tile} pixels on {pictures.origin}"
    listing = Listing(origin, images, names, targets.cut(sizes, windows, net))
    empty = np.random.default_rng(0).permutation(listing.targets.backgrounds())
    wanted = math.ceil(EMPTY_SHARE * (len(listing) - len(empty))) or len(empty)
    return listing.select(np.delete(np.arange(len(listing)), empty[wanted:]), origin)
