"""Knowing a run's training images again, wherever they lie and whatever they are called."""

import io
import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.progress import Progress
from darkpy.data.splits.copies import near_copies
from darkpy.data.splits.dataset import Dataset
from darkpy.data.splits.scenes import box_checksums
from darkpy.data.splits.split import Split
from darkpy.data.splits.strata import kinds_of, strata_of
from darkpy.errors import DarkpyError, log

MOST_THUMBNAILS = 20_000  # every checkpoint holds them, at 256 bytes each
SAVED_ANEW = 0.001  # a distance between thumbnails that saving as a JPEG stays within


@dataclass(frozen=True)
class Seen:
    checksums: np.ndarray  # (n, 2) uint32, of the training images' pixels
    view: View  # in which those pixels were stored
    own_splits: list[dict[str, list[int]]]  # class_checksums of the validation and test splits
    # Runs of over MOST_THUMBNAILS images lack these two, and so do those of darkpy 0.2.
    thumbnails: np.ndarray | None  # (n, 256) uint8
    labels: np.ndarray | None
    boxes: np.ndarray | None = None  # a detector's box_checksums

    @classmethod
    def in_training(cls, dataset: Dataset) -> "Seen":
        train = dataset.train
        others = [split.class_checksums() for split in (dataset.validation, dataset.test) if split]
        seen = cls(train.summaries("checksum"), train.pixels.view, others, None, None)
        if len(train) > MOST_THUMBNAILS:
            return seen
        if dataset.task == "detect":
            seen = replace(seen, boxes=box_checksums(train.labels))
        return replace(seen, thumbnails=train.summaries("thumbnail"), labels=kinds_of(train.labels))

    def including(self, earlier: "Seen") -> "Seen":
        """With the images that the starting weights were trained on, if they were stored alike."""
        if earlier.view != self.view:
            return self
        more = earlier.checksums[~self._has_checksums(earlier.checksums)]
        return replace(self, checksums=np.concatenate([self.checksums, more]))

    def to_bytes(self) -> bytes:
        facts = json.dumps({"view": asdict(self.view), "own_splits": self.own_splits})
        arrays: dict[str, Any] = {"checksums": self.checksums, "facts": facts}
        if self.thumbnails is not None:
            arrays |= {"thumbnails": self.thumbnails, "labels": self.labels}
        if self.boxes is not None:
            arrays["boxes"] = self.boxes
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Seen":
        with np.load(io.BytesIO(content)) as arrays:
            facts = json.loads(str(arrays["facts"]))
            optional = arrays.get("thumbnails"), arrays.get("labels"), arrays.get("boxes")
            return cls(arrays["checksums"], View(**facts["view"]), facts["own_splits"], *optional)

    def left_out_of(self, split: Split, progress: Progress) -> Split:
        """`split` without the training images and their copies."""
        if split.name == "validation" and split.class_checksums() in self.own_splits:
            return split  # training has left its copies out
        trained_on = self.contains(split, progress)
        if trained_on.all():
            raise DarkpyError(
                f"the run was trained on every image of {split.pixels.listing.origin}\n"
                "help: give other images with --data, or ask for these with --split train"
            )
        if trained_on.any():
            log.info(f"leaving out {trained_on.sum():,} images that the run was trained on")
        return replace(split, rows=split.rows[~trained_on])

    def contains(self, split: Split, progress: Progress, by_label: bool = True) -> np.ndarray:
        """Whether each image is a training image, perhaps mirrored, turned or saved anew.

        With `by_label`, the split has the run's classes, and a copy must be of the same one.
        """
        pixels = split.pixels
        if pixels.view != self.view:
            pixels = Cache(self.view, pixels.threads, progress).load(pixels.listing)
        found = self._has_checksums(pixels.summaries["checksum"][split.rows])
        if self.thumbnails is None or self.labels is None:
            return found
        thumbnails = np.concatenate([self.thumbnails, split.summaries("thumbnail")])
        strata = np.zeros(len(thumbnails), int)
        if by_label:
            strata = strata_of(np.concatenate([self.labels, kinds_of(split.labels)]))
        groups = near_copies(thumbnails.__getitem__, strata, SAVED_ANEW)
        if self.boxes is not None and split.labels.dtype == object:
            groups = groups << 32 | np.concatenate([self.boxes, box_checksums(split.labels)])
        return found | np.isin(groups[len(self.labels) :], groups[: len(self.labels)])

    def _has_checksums(self, checksums: np.ndarray) -> np.ndarray:
        return np.isin(checksums.view(np.uint64), self.checksums.view(np.uint64)).ravel()
