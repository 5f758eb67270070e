"""Finding the images that show one object, and so belong on one side of the validation split.

Such shots are known by their names, by their subfolder, or by being frames of one still scene.
"""

import os
import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from darkpy.data.splits.copies import NEAR, rows_by_value, standardise
from darkpy.data.splits.split import Split
from darkpy.data.splits.strata import kinds_of, strata_of
from darkpy.errors import DarkpyError, listed, log

# Roboflow exports the augmented copies of NAME.jpg as NAME_jpg.rf.HASH.jpg.
ROBOFLOW_NAME = re.compile(r"([^/]+?)(_[a-z]{3,4})?\.rf\.[^/]+$", re.IGNORECASE)
MANY_SUBFOLDERS = 4  # a class, on average; fewer are more likely kinds than objects

# Distances of a thumbnail from its class's median thumbnail, as 1 minus their correlation.
SAME_PICTURE = 0.0005  # only a camera's noise differs
STILL_SCENE = NEAR / 2  # a class with half of its images this near is mostly one scene
IN_SCENE = 0.1  # and these images are the scene's frames
SAMPLE = 256  # thumbnails that stand for a class, or for all classes


def roboflow_copies(names: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """A group number for each image, shared by Roboflow's copies of one picture of a class."""
    matches = (".rf." in name and ROBOFLOW_NAME.search(name) for name in names)
    pairs = zip(matches, labels.tolist(), strict=True)
    return _number([(label, match[1]) if match else None for match, label in pairs])


def shots_by_name(train: Split, rule: str) -> np.ndarray:
    """A group number for each image, by the cfg's `group` key, whose value is `rule`."""
    if not rule:
        return _many_subfolders(train)
    keys = _subfolders(train) if rule == "folder" else [_match(rule, n) for n in train.names]
    if alone := keys.count(None):
        fault = "are in no subfolder of their class" if rule == "folder" else "do not match it"
        if alone == len(keys):
            raise DarkpyError(
                f"group={rule} groups nothing: the images, such as {train.names[0]}, {fault}\n"
                "help: `group` is `folder`, or a pattern for the file's name, such as ^([^_]+)_"
            )
        log.warning(f"group={rule} leaves {alone:,} images on their own: they {fault}")
    return _number(keys)


def frames_of_a_scene(train: Split) -> np.ndarray:
    """A group number for each image, shared by the frames of a scene that fills most of a class.

    A scene that other classes show too is a fixed camera's background. It gives no class away, so
    its frames stay separate.
    """
    groups, sampled = np.arange(len(train)), _sample(np.arange(len(train)))
    sampled_thumbnails = standardise(train.summaries("thumbnail", sampled))
    grouped, divided = [], []
    for rows in rows_by_value(train.labels):
        label, sample = train.labels[rows[0]], train.summaries("thumbnail", _sample(rows))
        scene = standardise(np.median(sample, axis=0, keepdims=True))[0]
        typical = np.median(1 - standardise(sample) @ scene)
        if len(rows) < 3 or typical > STILL_SCENE:  # two images always lie near their median
            continue
        other_classes = sampled_thumbnails[train.labels[sampled] != label]
        if np.count_nonzero(1 - other_classes @ scene < IN_SCENE) > len(other_classes) / 10:
            continue
        pieces = np.array_split(rows, 1 + len(rows) // SAMPLE)
        likeness = [standardise(train.summaries("thumbnail", piece)) @ scene for piece in pieces]
        frames = rows[1 - np.concatenate(likeness) < IN_SCENE]
        name = train.pixels.listing.classes[label]
        if len(frames) < len(rows) or typical < SAME_PICTURE:
            groups[frames] = frames[0]
            grouped.append(f"{name}: {len(frames):,} of {len(rows):,} images")
        else:  # the class is this scene in its variations, and has nothing else to validate on
            divided.append(name)
    if grouped:
        log.info(f"near-identical frames stay on one side of the split:{listed(grouped)}")
    if divided:
        log.warning(
            "each of these classes shows one scene, so its validation score holds for that "
            f"scene alone:{listed(divided)}"
        )
    return groups


def _many_subfolders(train: Split) -> np.ndarray:
    """Group by subfolder if the classes consist of many. A class's only subfolder is no group."""
    images = list(zip(strata_of(kinds_of(train.labels)).tolist(), _subfolders(train), strict=True))
    counts = Counter(label for label, folder in set(images) if folder is not None)
    counts = Counter({label: count for label, count in counts.items() if count > 1})
    if not counts or counts.total() < MANY_SUBFOLDERS * len(counts):
        return np.arange(len(train))
    keys = [folder if label in counts else None for label, folder in images]
    folders = sorted(set(filter(None, keys)))
    log.info(
        f"each of the {len(folders):,} subfolders, such as {folders[0]}, stays on one side of the "
        "validation split; group=none lets it divide them"
    )
    return _number(keys)


def _subfolders(train: Split) -> list[str | None]:
    """Each image's subfolder, without its class's name: one patient may be in two classes."""
    listing, below_class = train.pixels.listing, []
    for name, label in zip(train.names, train.strata.tolist(), strict=True):
        folders = name.split("/")[:-1]
        if listing.task == "classify" and listing.classes[label] in folders:
            below_class.append(folders[folders.index(listing.classes[label]) + 1 :])
        else:  # a list or table may keep its images anywhere
            below_class.append(["/".join(folders)] if folders else [])
    shared = len(os.path.commonprefix(below_class))  # as `images` in cat/images/tom/1.jpg
    return [folders[shared] if len(folders) > shared else None for folders in below_class]


def _match(pattern: str, name: str) -> str | None:
    match = re.search(pattern, name.rpartition("/")[2]) or re.search(pattern, name)
    return repr(match.groups() or match[0]) if match else None


def _number(keys: Sequence[Hashable]) -> np.ndarray:
    """Equal keys get one group number. Each None gets a number of its own."""
    first: dict[Hashable, int] = {}
    return np.array([i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)])


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // SAMPLE]
