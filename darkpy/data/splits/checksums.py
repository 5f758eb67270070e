"""Knowing a run's training images again, wherever they lie and whatever they are called."""

import io
import json
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.splits.dataset import Dataset
from darkpy.data.splits.groups import SAME_SCENE, Album, album_of, related
from darkpy.data.splits.look_alikes import look_alikes
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, Progress, counted, log

MOST_THUMBNAILS = 20_000  # Every checkpoint holds them, at 256 bytes each.
SAVED_ANEW = 0.001  # Saving as a JPEG stays within this distance between thumbnails.
MOST_COPIES = 4  # More training images than this, so near to each other, are a still scene.


@dataclass(frozen=True)
class TrainingChecksums:
    checksums: np.ndarray  # (n, 2) uint32, of the training images' pixels
    view: View  # in which those pixels were stored
    own_splits: list[dict[str, list[int]]]  # class_checksums of the validation and test splits
    album: Album | None  # of the training images, if there are at most MOST_THUMBNAILS

    @classmethod
    def in_training(cls, dataset: Dataset) -> "TrainingChecksums":
        train = dataset.train
        others = [split.class_checksums() for split in (dataset.validation, dataset.test) if split]
        album = album_of(train) if len(train) <= MOST_THUMBNAILS else None
        return cls(train.summaries("checksum"), train.pixels.view, others, album)

    def including(self, earlier: "TrainingChecksums | None") -> "TrainingChecksums":
        """With the images that the starting weights were trained on, if they were stored alike."""
        if not earlier or earlier.view != self.view:
            return self
        more = earlier.checksums[~self._has_checksums(earlier.checksums)]
        return replace(self, checksums=np.concatenate([self.checksums, more]))

    def to_bytes(self) -> bytes:
        facts = json.dumps({"view": asdict(self.view), "own_splits": self.own_splits})
        arrays: dict[str, Any] = {"checksums": self.checksums, "facts": facts}
        if self.album:
            arrays |= vars(self.album) | {"stems": json.dumps(self.album.stems).encode()}
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrainingChecksums":
        with np.load(io.BytesIO(content)) as arrays:
            facts, album = json.loads(str(arrays["facts"])), None
            if "stems" in arrays:
                stored = {field.name: arrays[field.name] for field in fields(Album)}
                album = Album(**stored | {"stems": json.loads(stored["stems"].item())})
            return cls(arrays["checksums"], View(**facts["view"]), facts["own_splits"], album)

    def left_out_of(self, split: Split, progress: Progress) -> Split:
        """`split` without the training images and their copies. If much of the rest is related to
        them, it is marked `same_scene`: to leave that out too would change the user's own test.
        """
        if split.name == "validation" and split.class_checksums() in self.own_splits:
            return split  # Training has judged it already.
        trained_on = self.contains(split, progress)
        if trained_on.all():
            raise DarkpyError(
                f"the run was trained on every image of {split.pixels.listing.origin}\n"
                "help: give other images with --data, or ask for these with --split train"
            )
        if trained_on.any():
            count = counted(int(trained_on.sum()), "image")
            log.info(f"leaving out {count} that the run was trained on")
        split = split.select(~trained_on)
        relatives = np.count_nonzero(related(self.album, album_of(split))) if self.album else 0
        if relatives:
            count = f"{relatives:,} of the {counted(len(split), 'image')}"
            log.info(f"look-alikes or relatives of training images: {count}")
        return replace(split, same_scene=bool(relatives > SAME_SCENE * len(split)))

    def contains(self, split: Split, progress: Progress, by_label: bool = True) -> np.ndarray:
        """Whether each image is a training image, perhaps mirrored, turned or saved anew.

        With `by_label`, the split has the run's classes, and a copy must be of the same one.
        """
        pixels = split.pixels
        if pixels.view != self.view:
            pixels = Cache(self.view, pixels.threads, progress).load(pixels.listing)
        found = self._has_checksums(pixels.summaries["checksum"][split.rows])
        if not self.album:
            return found
        thumbnails = np.concatenate([self.album.thumbnails, split.summaries("thumbnail")])
        kinds = np.concatenate([self.album.kinds, split.targets.kinds()]) * by_label
        groups = look_alikes(thumbnails, kinds, SAVED_ANEW)
        own, others = np.split(groups, [len(self.album.kinds)])
        originals = np.bincount(own, minlength=len(groups))[others]
        return found | (originals > 0) & (originals <= MOST_COPIES)

    def _has_checksums(self, checksums: np.ndarray) -> np.ndarray:
        return np.isin(checksums.view(np.uint64), self.checksums.view(np.uint64)).ravel()
