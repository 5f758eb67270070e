"""Choosing the validation images and the folds: by class, in whole groups, and not by the seed.

The choice follows a hash of the names, so it changes little when images are added or removed.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from darkpy.data.listing import Listing
from darkpy.data.splits.look_alikes import rows_by_value
from darkpy.tasks.targets import Targets

DEFAULT_FRACTION = 0.1
DEFAULT_MOST = 5000


@dataclass(frozen=True)
class Division:
    """How a run came by its validation split. The run stores this, and repeats it by name."""

    held_out: list[str] = field(default_factory=list)  # the training images that validate
    left_out: list[str] = field(default_factory=list)  # of the data's own validation split
    own_validation: bool = False  # whether that split validates
    same_scene: bool = False  # of the validation split, or else of the folds; see Split

    def narrowed(
        self, listings: Mapping[str, Listing], stored_as: Callable[[str], str]
    ) -> dict[str, Listing]:
        """The data's own splits, or some of them, as the run had them."""

        def part(split: str, listing: Listing, chosen: np.ndarray) -> Listing:
            origin = f"{listing.origin} ({split})"
            return listing if chosen.all() else listing.select(np.flatnonzero(chosen), origin)

        parts = dict(listings)
        if (own := parts.pop("validation", None)) is not None and self.own_validation:
            left_out = is_among(map(stored_as, own.names), self.left_out)
            parts["validation"] = part("validation", own, ~left_out)
        if self.held_out and (train := parts.get("train")) is not None:
            held = is_among(map(stored_as, train.names), self.held_out)
            parts["train"] = part("train", train, ~held)
            parts["validation"] = part("validation", train, held)
        return parts


def is_among(names: Iterable[str], chosen: Iterable[str]) -> np.ndarray:
    chosen = set(chosen)
    return np.array([name in chosen for name in names], bool)


def choose_held_out(
    names: list[str], targets: Targets, groups: np.ndarray, fraction: float | None
) -> np.ndarray:
    """Whether each image is held out. Each stratum gets its share as nearly as the groups allow,
    and each class is on both sides if it can be, and else in training.
    """
    if fraction is None:
        fraction = min(DEFAULT_FRACTION, DEFAULT_MOST / len(names))
    strata = targets.strata()
    wanted = _quotas(np.bincount(strata), fraction).tolist()  # how many more, for each stratum
    totals = targets.counts()
    in_training, held = totals.tolist(), np.zeros(len(names), bool)
    rows_of = _Index(groups, np.arange(len(names)))
    owners, classes = targets.occurrences()
    classes_of = _Index(groups[owners], classes)

    def hold_out(group: int) -> None:
        counts = Counter(classes_of[group]).items()
        rows = rows_of[group]
        if len(rows) < len(names) and all(in_training[label] > count for label, count in counts):
            held[rows] = True
            for label, count in counts:
                in_training[label] -= count
            for stratum in strata[rows].tolist():
                wanted[stratum] -= 1

    firsts = np.unique(groups, return_index=True)[1]
    order = firsts[np.argsort(_hashes(names[row] for row in firsts.tolist()), kind="stable")]
    sizes = np.bincount(groups)[groups[order]]
    for group, stratum, size in zip(groups[order].tolist(), strata[order].tolist(), sizes.tolist()):
        if size > 1 or wanted[stratum] > 0:
            # A group is taken if it brings the strata nearer to their quotas, in squared distance.
            counts = Counter(strata[rows_of[group]].tolist()).items()
            if sum(count * (2 * wanted[its] - count) for its, count in counts) > 0:
                hold_out(group)

    # Where every group is larger than its quota, the smallest has to serve.
    is_empty = not held.any()
    if is_empty or ((totals == in_training) & (totals > 0)).any():
        for row in order[np.argsort(sizes, kind="stable")].tolist():
            its_classes = classes_of[groups[row]]
            if is_empty or any(in_training[label] == totals[label] for label in its_classes):
                hold_out(groups[row])
                is_empty &= not held[row]
    return held


def choose_folds(
    names: list[str], strata: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """Each image's fold. Whole groups go, the largest first, to the fold that has the fewest
    images of their strata, and of equals to the smallest fold.
    """
    folds, sizes = np.empty(len(names), int), np.zeros(count, int)
    taken = np.zeros((count, strata.max() + 1), int)
    members = rows_by_value(groups)
    hashes = _hashes(names[rows[0]] for rows in members)
    for group in np.lexsort((hashes, np.array([-len(rows) for rows in members]))):
        rows = members[group]
        folds[rows] = fold = np.lexsort((sizes, taken[:, strata[rows]].sum(axis=1)))[0]
        sizes[fold] += len(rows)
        np.add.at(taken[fold], strata[rows], 1)
    return folds


class _Index:
    """index[key] lists the values that have this key, which is an integer from 0."""

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        self.values = values[np.argsort(keys, kind="stable")]
        self.starts = [0, *np.cumsum(np.bincount(keys)).tolist()]

    def __getitem__(self, key: int) -> list[int]:
        if key + 1 >= len(self.starts):
            return []
        return self.values[self.starts[key] : self.starts[key + 1]].tolist()


def _hashes(names: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(ascii(name).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), ">u8")


def _quotas(sizes: np.ndarray, fraction: float) -> np.ndarray:
    """How many of each stratum to hold out: at least one, rounded so that the sum is right."""
    return np.diff(np.rint(np.cumsum(sizes) * fraction), prepend=0).astype(int).clip(min=1)
