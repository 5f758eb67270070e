"""Sorting images by their targets, so that every task has something like classes to go by."""

import numpy as np

RANGES = 10  # into which numbers are divided, where each range can have ten images on average


def strata_of(labels: np.ndarray) -> np.ndarray:
    """(n,) integers: each image's class, its rarest label, or the range of its first number."""
    if labels.ndim == 1:
        return labels
    if labels.dtype == bool:
        by_rarity = labels[:, np.argsort(labels.sum(axis=0), kind="stable")]
        strata = np.where(labels.any(axis=1), by_rarity.argmax(axis=1), -1)
    else:
        ranges = min(RANGES, max(1, len(labels) // 10))
        strata = np.digitize(labels[:, 0], np.histogram_bin_edges(labels[:, 0], ranges)[1:-1])
    return np.unique(strata, return_inverse=True)[1]
