"""Knowing a run's training images again, wherever they lie and whatever they are called."""

import io
import json
from dataclasses import asdict, dataclass, replace

import numpy as np

from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.progress import Progress
from darkpy.data.splits.dataset import Dataset
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, log


@dataclass(frozen=True)
class Seen:
    checksums: np.ndarray  # (n, 2) uint32, of the training images' pixels
    view: View  # those pixels'
    own_splits: list[dict[str, list[int]]]  # class_checksums of the validation and test splits

    @classmethod
    def in_training(cls, dataset: Dataset) -> "Seen":
        others = [split.class_checksums() for split in (dataset.validation, dataset.test) if split]
        return cls(dataset.train.summaries("checksum"), dataset.train.pixels.view, others)

    def to_bytes(self) -> bytes:
        facts = json.dumps({"view": asdict(self.view), "own_splits": self.own_splits})
        np.savez(file := io.BytesIO(), checksums=self.checksums, facts=facts)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Seen":
        with np.load(io.BytesIO(content)) as arrays:
            facts = json.loads(str(arrays["facts"]))
            return cls(arrays["checksums"], View(**facts["view"]), facts["own_splits"])

    def left_out_of(self, split: Split, progress: Progress) -> Split:
        if split.class_checksums() in self.own_splits:  # training has reported any copies in it
            return split
        pixels = split.pixels
        if pixels.view != self.view:
            pixels = Cache(self.view, pixels.threads, progress).load(pixels.listing)
        checksums = pixels.summaries["checksum"][split.rows]
        trained_on = np.isin(checksums.view(np.uint64), self.checksums.view(np.uint64)).ravel()
        if trained_on.all():
            raise DarkpyError(
                f"the run was trained on every image of {pixels.listing.origin}\n"
                "help: give other images with --data, or ask for these with --split train"
            )
        if trained_on.any():
            log.info(f"leaving out {trained_on.sum():,} images that the run was trained on")
        return replace(split, rows=split.rows[~trained_on])
