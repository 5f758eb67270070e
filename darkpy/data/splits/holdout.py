"""Choosing the validation images: per class, in whole groups, and by name rather than by seed.

The choice follows a hash of the names, so it changes little when images are added or removed.
"""

import hashlib
from collections import Counter

import numpy as np

from darkpy.data.splits.copies import rows_by_value

DEFAULT_FRACTION = 0.1
DEFAULT_MOST = 5000


def choose_held_out(
    names: list[str], labels: np.ndarray, groups: np.ndarray, fraction: float | None
) -> np.ndarray:
    """Whether each image is held out. Every class keeps at least one image for training."""
    if fraction is None:
        fraction = min(DEFAULT_FRACTION, DEFAULT_MOST / len(labels))
    sizes = np.bincount(labels)
    totals, quotas, taken = sizes.tolist(), _quotas(sizes, fraction).tolist(), [0] * len(sizes)
    held = np.zeros(len(labels), bool)

    together = np.flatnonzero(np.bincount(groups)[groups] > 1)
    shared = [together[rows] for rows in rows_by_value(groups[together]) if len(rows)]
    members = {int(rows[0]): rows for rows in shared}  # by each group's first image
    hashes = list(map(_hash, names))
    order = np.argsort(np.frombuffer(b"".join(hashes), ">u8"), kind="stable")
    order = order[~np.isin(order, together) | np.isin(order, list(members))]

    def offer(row: int, for_lacking_classes: bool) -> None:
        """Hold out the image in `row`, with its group, if the validation split needs it."""
        rows = members.get(row, [row])
        counts = Counter(labels[rows].tolist()).items()
        if held[row] or any(taken[c] + n == totals[c] for c, n in counts):
            return
        if for_lacking_classes:
            wanted = any(taken[c] == 0 for c, _ in counts)
        else:  # if it brings the classes nearer to their quotas, in squared distance
            wanted = sum(n * (2 * (quotas[c] - taken[c]) - n) for c, n in counts) > 0
        if wanted:
            held[rows] = True
            for c, n in counts:
                taken[c] += n

    for row, label in zip(order.tolist(), labels[order].tolist(), strict=True):
        if taken[label] < quotas[label] or row in members:
            offer(row, for_lacking_classes=False)
    for row in sorted(members, key=lambda row: (len(members[row]), hashes[row])):
        offer(row, for_lacking_classes=True)
    return held


def choose_folds(
    names: list[str], strata: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """Each image's fold. Whole groups go, the largest first, to the fold that has the fewest
    images of their classes, and of equals to the smallest fold.
    """
    folds, taken = np.empty(len(names), int), np.zeros((count, strata.max() + 1), int)
    for rows in sorted(rows_by_value(groups), key=lambda rows: (-len(rows), _hash(names[rows[0]]))):
        fold = np.lexsort((taken.sum(axis=1), taken[:, strata[rows]].sum(axis=1)))[0]
        folds[rows] = fold
        np.add.at(taken[fold], strata[rows], 1)
    return folds


def _hash(name: str) -> bytes:
    return hashlib.blake2b(ascii(name).encode(), digest_size=8).digest()


def _quotas(sizes: np.ndarray, fraction: float) -> np.ndarray:
    """How many images of each class to hold out: at least one, rounded so that the sum is right."""
    return np.diff(np.rint(np.cumsum(sizes) * fraction), prepend=0).astype(int).clip(min=1)
