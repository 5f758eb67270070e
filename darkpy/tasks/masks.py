"""Masks as targets: a class for each pixel of the original picture.

A mask is kept as runs of equal pixels. That is small enough to need no resizing, so training reads
each sample's classes straight from the original, and none is ever blended with its neighbours.
"""

from __future__ import annotations

import io
import math
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ExifTags, Image

from darkpy.errors import DarkpyError
from darkpy.tasks.evaluation import Mark, highest
from darkpy.tasks.targets import Targets

if TYPE_CHECKING:
    from darkpy.config import NetOptions
    from darkpy.data.batches import Samples

IGNORED = 255  # in the place of a class: the pixel is neither learnt nor scored
BACKGROUND = "background"  # The class of this name is left uncoloured.
MEASURED_MASKS = 32  # for how thick each class is


@dataclass(frozen=True, eq=False)
class Mask:
    size: tuple[int, int]  # the width and height of the upright picture
    # (runs, 2) uint32, row after row: the pixel after the run, and its place in `values`
    runs: np.ndarray
    values: np.ndarray  # class numbers; or a file's own values, until a legend has been applied
    areas: np.ndarray  # how many pixels have each of the values
    colours: np.ndarray | None = None  # those of the values, if the file has a palette

    @classmethod
    def of(cls, pixels: np.ndarray) -> Mask:
        """From (H, W) integers."""
        flat = pixels.ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]) + 1, flat.size)
        values, places = np.unique(flat[ends - 1], return_inverse=True)
        areas = np.bincount(places, np.diff(ends, prepend=0)).astype(np.int64)
        runs = np.column_stack([ends, places]).astype(np.uint32)
        return cls((pixels.shape[1], pixels.shape[0]), runs, values, areas)

    def array(self) -> np.ndarray:
        """(H, W)"""
        lengths = np.diff(self.runs[:, 0], prepend=0)
        return self.values[self.runs[:, 1]].repeat(lengths).reshape(self.size[::-1])

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The values of these pixels, which are counted row after row."""
        return self.values[self.runs[self.runs[:, 0].searchsorted(positions, "right"), 1]]

    def warp_into(self, out: np.ndarray, warp: np.ndarray) -> None:
        """out[y, x] becomes the class at warp @ (x, y, 1), in fractions of the picture."""
        from darkpy.tasks.mask_kernels import read_runs

        in_pixels = warp * np.reshape(self.size, (2, 1)).astype(np.float64)
        out[:] = IGNORED
        read_runs.run_now(self.runs, self.values.astype(np.uint8), *self.size, in_pixels, out)

    def resized(self, width: int, height: int, place: Iterable[float] = (0, 0, 1, 1)) -> np.ndarray:
        """(height, width), with the picture at `place`, as `place_in_input` gives it."""
        left, top, across, down = place
        warp = [[1 / width, 0, 0.5 / width - left], [0, 1 / height, 0.5 / height - top]]
        out = np.empty((height, width), np.uint8)
        self.warp_into(out, np.divide(warp, [[across], [down]]))
        return out

    def counts(self, classes: int) -> np.ndarray:
        """(classes,): the pixels of each."""
        return np.bincount(self.values, self.areas, classes)[:classes].astype(np.int64)

    def png(self) -> bytes:
        """Class numbers with Pascal VOC's palette. The tag says that the mask needs no turning."""
        image, file, tags = Image.fromarray(self.array()), io.BytesIO(), Image.Exif()
        bits = np.arange(256)[:, None] >> np.arange(9) & 1  # They are dealt to red, green and blue.
        image.putpalette(((128, 64, 32) @ bits.reshape(256, 3, 3)).astype(np.uint8).tobytes())
        tags[ExifTags.Base.Orientation] = 1
        image.save(file, "png", exif=tags)
        return file.getvalue()


def spooled(masks: Iterable[Mask]) -> list[Mask]:
    """The same masks with their runs in a mapped file, so that many take little memory."""
    kept, ends = [], [0]
    try:
        with tempfile.TemporaryFile() as file:
            for mask in masks:
                file.write(mask.runs.tobytes())
                kept.append(replace(mask, runs=np.empty(0)))
                ends.append(ends[-1] + len(mask.runs))
            file.flush()
            runs: Any = kept and np.asarray(np.memmap(file, np.uint32, "r", shape=(ends[-1], 2)))
    except OSError as error:
        help = "free some space, or name another folder in TMPDIR"
        raise DarkpyError(f"cannot keep the masks in a file: {error}\nhelp: {help}") from None
    return [replace(x, runs=runs[start:end]) for x, start, end in zip(kept, ends, ends[1:])]


class Masks(Targets):
    """`labels` is (n,) objects, each a Mask of class numbers."""

    task, format, endings = "segment", "masks", (".png", "_mask.png")
    have_places, picture_side = True, 320

    @classmethod
    def of(cls, classes: list[str], masks: Iterable[Mask]) -> Masks:
        if len(classes) > IGNORED:
            raise DarkpyError(f"masks can have {IGNORED} classes, but there are {len(classes):,}")
        return cls(classes, np.fromiter(spooled(masks), object))

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        rows, classes = np.nonzero(self._pixels())
        return rows, classes

    def _pixels(self) -> np.ndarray:
        """(n, classes)"""
        count = len(self.classes)
        return np.array([x.counts(count) for x in self.labels], np.int64).reshape(len(self), count)

    def _renumbered(self, table: np.ndarray, count: int) -> np.ndarray:
        numbers = np.full(IGNORED + 1, IGNORED, np.uint8)
        numbers[: len(table)] = table
        return np.fromiter((replace(x, values=numbers[x.values]) for x in self.labels), object)

    def checksum(self) -> int:
        checksum = 0
        for mask in self.labels:
            runs = np.column_stack([mask.runs[:, 0], mask.values[mask.runs[:, 1]]])
            checksum = zlib.crc32(runs.astype("<u4").tobytes(), checksum)
        return checksum

    def moved(self, samples: Samples) -> np.ndarray:
        """uint8 (n, H, W). What a warp brings in from outside a picture is IGNORED."""
        labels = np.empty((len(samples.tiles), *samples.images.shape[1:3]), np.uint8)
        for label, tiles, warps in zip(labels, samples.tiles, samples.to_picture()):
            for tile, warp in zip(tiles, warps):
                left, top, right, bottom = tile["area"]
                warp[:, 2] = warp @ (left, top, 1)
                self.labels[tile["index"]].warp_into(label[top:bottom, left:right], warp)
        return labels

    def cut(self, sizes: np.ndarray, windows: list[np.ndarray], net: NetOptions) -> Masks:
        parts = (
            Mask.of(pixels[top:bottom, left:right])
            for pixels, its_windows in zip(map(Mask.array, self.labels), windows)
            for left, top, right, bottom in its_windows
        )
        return Masks.of(self.classes, parts)

    def backgrounds(self) -> np.ndarray:
        """Whatever it is called, the commonest class is the ground on which the others lie."""
        pixels = self._pixels()
        return np.flatnonzero(pixels.sum(axis=1) == pixels[:, pixels.sum(axis=0).argmax()])

    def check_learnable(self, origin: str) -> None:
        """A list of names may have more classes than the data uses."""
        if len(used := self.used_classes()) < 2:
            raise DarkpyError(
                f"the masks of {origin} have {f'only `{used[0]}`' if used else 'no class'}\n"
                "help: they need two classes or more, such as an object and its background"
            )

    def summary(self) -> dict[str, Any]:
        counts = self._pixels().sum(axis=0).tolist()
        ignored = sum(int(mask.areas.sum()) for mask in self.labels) - sum(counts)
        return {"counts": dict(zip(self.classes, counts)), "unit": "pixels", "ignored": ignored}

    def thickness(self) -> np.ndarray:
        """(classes,): twice the area over the outline's length, as a share of the pictures' `side`.

        That is a line's width, and a disc's radius. It is inf for a class without an outline.
        """
        count = len(self.classes)
        areas, outlines = np.zeros((2, count))
        for mask in self.labels[:: len(self) // MEASURED_MASKS + 1]:
            pixels = mask.array()
            areas += mask.counts(count) / pixels.size
            for rows in pixels, pixels.T:
                differs = rows[1:] != rows[:-1]
                sides = np.concatenate([rows[1:][differs], rows[:-1][differs]])
                outlines += np.bincount(sides, minlength=count)[:count] / math.sqrt(pixels.size)
        return np.divide(2 * areas, outlines, out=np.full(count, np.inf), where=outlines > 0)

    def detail(self, sizes: np.ndarray) -> float | None:
        """The thinnest class decides, as mean IoU counts each alike. For a disc, its diameter."""
        thinnest = float(self.thickness().min())
        return 2 * thinnest if math.isfinite(thinnest) else None

    def caption(self, label: Any) -> str:
        pixels = (label if isinstance(label, Mask) else Mask.of(label)).counts(len(self.classes))
        shares = pixels / max(pixels.sum(), 1)
        return ", ".join(f"{self.classes[k]} {shares[k]:.0%}" for k in highest(pixels, 4))

    def marks(self, label: Any) -> Iterator[Mark]:
        """Each class in its colour, one at a time."""
        pixels = label.array() if isinstance(label, Mask) else label
        for number, name in enumerate(self.classes):
            if name != BACKGROUND and (region := pixels == number).any():
                yield Mark(name, colour=number, mask=region)

    def file(self, row: int) -> bytes:
        return self.labels[row].png()
