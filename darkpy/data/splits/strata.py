"""Sorting images by their targets, so that every task has something like classes to go by."""

import numpy as np

from darkpy.tasks.targets import Shapes

RANGES = 10  # into which numbers are divided, where each range can have ten images on average


def strata_of(labels: np.ndarray) -> np.ndarray:
    """(n,) integers: each image's class, rarest label or box, or the range of its first number."""
    if labels.dtype == object:
        owners, classes = Shapes([], labels).occurrences()
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
        strata = np.full(len(labels), len(rarity))  # for the images that show nothing
        np.minimum.at(strata, owners, rarity[classes])
    elif labels.ndim == 1:
        return labels
    elif labels.dtype == bool:
        by_rarity = labels[:, np.argsort(labels.sum(axis=0), kind="stable")]
        strata = np.where(labels.any(axis=1), by_rarity.argmax(axis=1), -1)
    else:
        ranges = min(RANGES, max(1, len(labels) // 10))
        strata = np.digitize(labels[:, 0], np.histogram_bin_edges(labels[:, 0], ranges)[1:-1])
    return np.unique(strata, return_inverse=True)[1]


def kinds_of(labels: np.ndarray) -> np.ndarray:
    """Labels by which only images that could be copies are alike. A cropped copy may have lost its
    rarest box, so all images with boxes are of one kind.
    """
    return np.zeros(len(labels), int) if labels.dtype == object else labels
