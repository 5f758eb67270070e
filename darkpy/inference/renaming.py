"""Classes may be renamed in a run's labels.txt. Data may then have the old names or the new."""

import re
from dataclasses import replace

from darkpy.config import NetOptions
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.dataset import class_names
from darkpy.data.splits.split import Split

FOLDER, WORD = re.compile(r"[^/]+"), re.compile(r"[^\W_]+")  # cat/1.jpg, and cat_1.jpg


def namings_of(source: Source, net: NetOptions, old: list[str], new: list[str]) -> list[list[str]]:
    """Which of the two lists the data may be using. It is both if names were only swapped."""
    if old == new:
        return [old]
    found = set(class_names(source, ReadOptions.for_trained_model(net.dataset, [])))
    return [names for names in (old, new) if found <= set(names)] or [new]


def renamed_images(
    source: Source, net: NetOptions, images: list[str], old: list[str], new: list[str]
) -> list[str]:
    """What these training images are called, now that their paths may have the new class names."""
    options = ReadOptions.for_trained_model(net.dataset, [])
    readers = read_source(source, options=options) if old != new else {}
    if "train" not in readers:
        return images
    present, renamed = set(readers["train"]().names), dict(zip(old, new))

    def find(image: str) -> str:
        for pattern in (FOLDER, WORD):
            moved = pattern.sub(lambda match: renamed.get(match[0], match[0]), image)
            if moved in present:
                return moved
        return image

    return [find(image) for image in images]


def under_old_names(split: Split, old: list[str], new: list[str]) -> Split:
    """A split whose classes have the new names, numbered and named as in training."""
    listing = replace(split.pixels.listing.numbered_as(new, "the model"), classes=old)
    return replace(split, pixels=replace(split.pixels, listing=listing))
