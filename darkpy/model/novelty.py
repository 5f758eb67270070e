"""Out of distribution: whether a picture's features are far from every training image's."""

import io
from dataclasses import dataclass

import numpy as np

REMARK = "unlike the training data: it seems to show something else, so the answer may mean nothing"
FEWEST, MOST = 20, 4000  # training images: fewer cannot tell what is usual, and more are sampled
RARE = 0.01  # the share of the training images that are themselves beyond the limit


@dataclass(frozen=True)
class NoveltyCheck:
    directions: np.ndarray  # (n, features) of training images, each of length 1
    least_cosine: float  # a picture whose nearest training image is less alike is strange

    @classmethod
    def of(cls, features: np.ndarray, folds: np.ndarray) -> "NoveltyCheck | None":
        """Each training image stands in for a new one, by its likeness to those of other folds."""
        sample = np.random.default_rng(0).permutation(len(features))[:MOST]
        directions, folds = _directions(features[sample]), folds[sample]
        scored = folds >= 0
        if scored.sum() < FEWEST:
            return None
        cosines = np.where(folds[scored, None] == folds, -1, directions[scored] @ directions.T)
        return cls(directions, float(np.quantile(cosines.max(axis=1), RARE, method="weibull")))

    def is_strange(self, features: np.ndarray) -> np.ndarray:
        return (_directions(features) @ self.directions.T).max(axis=1) < self.least_cosine

    def to_bytes(self) -> bytes:
        halves = self.directions.astype(np.float16)
        np.savez(file := io.BytesIO(), directions=halves, least_cosine=self.least_cosine)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "NoveltyCheck":
        with np.load(io.BytesIO(content)) as arrays:
            return cls(arrays["directions"].astype(np.float32), float(arrays["least_cosine"]))


def _directions(features: np.ndarray) -> np.ndarray:
    rows = features.reshape(len(features), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-20)
