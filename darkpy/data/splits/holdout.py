"""Choosing the validation images: per class, in whole groups, and by name rather than by seed.

The choice follows a hash of the names, so it changes little when images are added or removed.
"""

import hashlib
import re
from collections import Counter

import numpy as np

from darkpy.data.splits.copies import rows_by_value
from darkpy.errors import DarkpyError, log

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
    members = {int(rows[0]): rows for rows in shared}  # a group's first image speaks for it
    hashes = [hashlib.blake2b(ascii(name).encode(), digest_size=8).digest() for name in names]
    order = np.argsort(np.frombuffer(b"".join(hashes), ">u8"), kind="stable")
    order = order[~np.isin(order, together) | np.isin(order, list(members))]

    def offer(row: int, for_lacking_classes: bool) -> None:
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


def _quotas(sizes: np.ndarray, fraction: float) -> np.ndarray:
    """Each class's share, rounded so that the shares add up; but at least one image."""
    return np.diff(np.rint(np.cumsum(sizes) * fraction), prepend=0).astype(int).clip(min=1)


def group_shots(names: list[str], class_names: list[str], rule: str) -> np.ndarray:
    """A group number for each image, by the cfg's `group` key. `class_names` has one per image."""
    keys = [_group_key(*pair, rule) for pair in zip(names, class_names, strict=True)]
    if alone := keys.count(None):
        fault = "are in no subfolder of their class" if rule == "folder" else "do not match it"
        if alone == len(keys):
            raise DarkpyError(
                f"group={rule} groups nothing: the images, such as {names[0]}, {fault}\n"
                "help: `group` is `folder`, or a pattern for the file's name, such as ^([^_]+)_"
            )
        log.warning(f"group={rule} leaves {alone:,} images on their own: they {fault}")
    first: dict[str, int] = {}
    return np.array([i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)])


def _group_key(name: str, class_name: str, rule: str) -> str | None:
    *folders, file = name.split("/")
    if rule != "folder":
        match = re.search(rule, file) or re.search(rule, name)
        return match and repr(match.groups() or match[0])
    if class_name not in folders:
        return "/".join(folders) or None
    inside = folders[folders.index(class_name) + 1 :]
    return inside[0] if inside else None  # without the class: one patient may be in two
