"""Groups of related pictures, which stay on one side of a split: look-alikes, and families."""

import re
from dataclasses import dataclass, replace

import numpy as np

from darkpy.data.listing import Numbered
from darkpy.data.splits.families import NEARLY_ALL, Album, families, stems_of
from darkpy.data.splits.look_alikes import exact_copies, look_alikes, merge, scenes
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, counted, log
from darkpy.tasks.targets import Targets

SAME_SCENE = 0.25  # A score says so, if more of its images than this have relatives in training.


@dataclass(frozen=True)
class Groups:
    numbers: np.ndarray  # (n,): the images of one group have the same
    divided: np.ndarray  # (n,): whether an image has relatives outside its group

    def around(self, chosen: np.ndarray) -> np.ndarray:
        """Whether each image is in a group with one of the `chosen`."""
        return np.isin(self.numbers, self.numbers[chosen])


def find_groups(train: Split, rule: str, is_named: bool) -> Groups:
    """`rule` is the cfg's `group` key. In the named sets, two digits that look alike are no copies.

    Where the data is one scene or two, whole groups would leave too little to score or to learn
    from. Only then is a group divided, and as little as will do.
    """
    fixed = exact_copies(train.summaries("checksum"))
    if rule not in ("", "none"):
        fixed = merge(fixed, _by_rule(train, rule))
    if is_named:
        return Groups(fixed, np.zeros(len(train), bool))
    album, by_name, large = album_of(train), fixed, fixed
    if not rule and any(album.stems):
        small, large = families(album)
        by_name = merge(fixed, small)
    alike = merge(by_name, look_alikes(album.thumbnails, album.kinds))
    groups = merge(alike, scenes(album.thumbnails, album.kinds))
    whole = merge(groups, large)
    for finer in (alike, by_name, fixed):
        groups = np.where(_in_one_scene(groups, train.targets), groups.max() + 1 + finer, groups)
    return Groups(merge(groups), np.bincount(groups)[groups] < np.bincount(whole)[whole])


def judge_validation(
    train: Split, own: Split, rule: str, is_named: bool
) -> tuple[np.ndarray, bool]:
    """Which images of the data's `own` validation split to leave out, and whether the rest is of
    the same scene as `train`. If too few are new, all go, so that others are held out instead.
    """
    copies = exact_copies(np.concatenate([x.summaries("checksum") for x in (train, own)]))
    is_copy = np.isin(copies[len(train) :], copies[: len(train)])
    if is_named:
        return is_copy, False
    album = album_of(own) if not rule else replace(album_of(own), stems=[""] * len(own))
    unfit = is_copy | related(album_of(train), album)
    if unfit.mean() > SAME_SCENE and find_groups(train, rule, is_named).divided.any():
        return is_copy, True  # Holding images out would be no better.
    return unfit | (unfit.mean() > NEARLY_ALL), False


def related(train: Album, other: Album) -> np.ndarray:
    """Whether each picture of `other` is a look-alike or a relative of one in `train`."""
    both, count = train + other, len(train.kinds)
    groups = merge(look_alikes(both.thumbnails, both.kinds), scenes(both.thumbnails, both.kinds))
    if any(train.stems) and any(other.stems):
        groups = merge(groups, *families(both, first_new=count))
    return np.isin(groups[count:], groups[:count])


def album_of(split: Split) -> Album:
    mean, mean_square = split.summaries("mean"), split.summaries("mean_square")
    colours = np.hstack([mean, np.sqrt((mean_square - mean**2).clip(min=0))])
    has_names = not isinstance(split.pixels.listing.names, Numbered)
    stems = stems_of(split.names, split.targets.classes) if has_names else [""] * len(split)
    classes, members = np.zeros(len(split), int), list(split.targets.members().values())
    for label in np.argsort(list(map(len, members)), kind="stable"):
        classes[members[label]] = 1 + label
    return Album(stems, split.targets.kinds(), classes, split.summaries("thumbnail"), colours)


def _in_one_scene(groups: np.ndarray, targets: Targets) -> np.ndarray:
    """Whether each image's group has nearly all of a class, and too little else can be scored.

    A minor class that is one group is no reason to give up an honest score of the others.
    """
    too_large, free_classes = [], 0
    for rows in list(filter(len, targets.members().values())) or [np.arange(len(targets))]:
        numbers, sizes = np.unique(groups[rows], return_counts=True)
        if sizes.max() > NEARLY_ALL * len(rows):
            too_large.append(numbers[sizes.argmax()])
        else:
            free_classes += 1
    in_scene = np.isin(groups, too_large)
    needed_classes = min(2, len(np.unique(targets.kinds())))
    return in_scene & (in_scene.mean() > 0.5 or free_classes < needed_classes)


def _by_rule(train: Split, rule: str) -> np.ndarray:
    keys: list[object]
    if rule == "folder":
        paths = (stem.partition("/") for stem in stems_of(train.names, train.targets.classes))
        keys = [folder if slash else None for folder, slash, _ in paths]
    else:
        files = ((name.rpartition("/")[2], name) for name in train.names)
        matches = (re.search(rule, file) or re.search(rule, name) for file, name in files)
        keys = [match and (match.groups() or match[0]) for match in matches]
    if alone := keys.count(None):
        fault = "in no subfolder of their class" if rule == "folder" else "not matched by it"
        if alone == len(keys):
            raise DarkpyError(
                f"group={rule} groups nothing: the images, such as {train.names[0]}, are {fault}\n"
                "help: `group` is `folder`, or a pattern for the file's name, such as ^([^_]+)_"
            )
        log.warning(f"group={rule} does not group {counted(alone, 'image')}: {fault}")
    first: dict[object, int] = {}
    return np.array([i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)])
