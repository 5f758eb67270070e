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
from darkpy.data.splits.split import Split
from darkpy.data.splits.strata import strata_of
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

    @classmethod
    def in_training(cls, dataset: Dataset) -> "Seen":
        train = dataset.train
        others = [split.class_checksums() for split in (dataset.validation, dataset.test) if split]
        seen = cls(train.summaries("checksum"), train.pixels.view, others, None, None)
        if len(train) > MOST_THUMBNAILS:
            return seen
        return replace(seen, thumbnails=train.summaries("thumbnail"), labels=train.labels)

    def to_bytes(self) -> bytes:
        facts = json.dumps({"view": asdict(self.view), "own_splits": self.own_splits})
        arrays: dict[str, Any] = {"checksums": self.checksums, "facts": facts}
        if self.thumbnails is not None:
            arrays |= {"thumbnails": self.thumbnails, "labels": self.labels}
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Seen":
        with np.load(io.BytesIO(content)) as arrays:
            facts = json.loads(str(arrays["facts"]))
            optional = arrays.get("thumbnails"), arrays.get("labels")
            return cls(arrays["checksums"], View(**facts["view"]), facts["own_splits"], *optional)

    def left_out_of(self, split: Split, progress: Progress) -> Split:
        """`split` without the training images and their copies."""
        if split.class_checksums() in self.own_splits:  # training has reported any copies in it
            return split
        pixels = split.pixels
        if pixels.view != self.view:
            pixels = Cache(self.view, pixels.threads, progress).load(pixels.listing)
        checksums = pixels.summaries["checksum"][split.rows]
        trained_on = np.isin(checksums.view(np.uint64), self.checksums.view(np.uint64)).ravel()
        trained_on |= self._has_copy_of(split)
        if trained_on.all():
            raise DarkpyError(
                f"the run was trained on every image of {pixels.listing.origin}\n"
                "help: give other images with --data, or ask for these with --split train"
            )
        if trained_on.any():
            log.info(f"leaving out {trained_on.sum():,} images that the run was trained on")
        return replace(split, rows=split.rows[~trained_on])

    def _has_copy_of(self, split: Split) -> np.ndarray:
        """Whether each image is a training image of its class, mirrored, turned or saved anew."""
        if self.thumbnails is None or self.labels is None:
            return np.zeros(len(split), bool)
        thumbnails = np.concatenate([self.thumbnails, split.summaries("thumbnail")])
        labels = np.concatenate([self.labels, split.labels])
        groups = near_copies(thumbnails.__getitem__, strata_of(labels), SAVED_ANEW)
        return np.isin(groups[len(self.labels) :], groups[: len(self.labels)])
