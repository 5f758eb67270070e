"""The splits of labelled pictures: by the files that name them, or else by their folders."""

import re
from collections import defaultdict
from pathlib import PurePath
from typing import NamedTuple

from darkpy.data.sources.boxes.annotations import BoxData
from darkpy.data.sources.boxes.contents import Contents, name_of
from darkpy.data.sources.boxes.pairing import folder_of
from darkpy.data.sources.image_files import File
from darkpy.data.sources.locating import without_absent
from darkpy.data.sources.tree import lines_of
from darkpy.data.sources.words import SPLIT_WORDS, UNLABELLED, split_named, words_of
from darkpy.errors import DarkpyError, counted

LIST_NAME = re.compile(r"([a-z]+)[-_]?(20[0-3]\d)?\.(txt|list)")  # as val.txt and train2017.txt
NO_LABELS = "they have no labels"
NOT_YET_LABELLED = (
    "most have no label file, and so seem not to be labelled yet; "
    "an empty file marks a picture that shows nothing"
)


class Part(NamedTuple):
    """A file that names some of the pictures."""

    path: str
    split: str | None
    pictures: list[File]


def split_lists(contents: Contents) -> list[Part]:
    """The files such as train.txt. Outside ImageSets/Main, VOC has them for other contests."""
    parts = []
    for file in contents.files(".txt", ".list"):
        match = LIST_NAME.fullmatch(name_of(file))
        if not match or not (split := SPLIT_WORDS.get(match[1])):
            continue
        folder = PurePath(folder_of(file))
        if folder.parent.name != "ImageSets" or folder.name == "Main":
            lines = [line.strip('"') for line in lines_of(file)]
            if any(found := contents.locate(lines, file, split)):
                parts.append(Part(str(file), split, without_absent(lines, found, file)))
    return sorted(parts, key=lambda part: repeats_others(part.path))


def repeats_others(file: File) -> bool:
    """Whether it may only join the splits' files, as trainval.txt and all.json do."""
    name = name_of(file)
    return "trainval" in words_of(name) or not split_named(name)


def divide(data: BoxData, contents: Contents, parts: list[Part], by_folders: bool) -> BoxData:
    """Fill in the splits. Only with `by_folders` can a picture that no part names be in one."""
    split_of = _first_claims(data, contents, parts)
    named, unused = set(split_of.values()), defaultdict(list)
    labelled_folders = {folder_of(picture) for picture in data.labels}
    for picture in (picture for picture in contents.pictures if picture not in split_of):
        split = contents.split_of(folder := folder_of(picture)) or "train"
        if not by_folders or folder not in labelled_folders:
            unused[NO_LABELS].append(picture)
        elif split in named:
            unused["no list of a split names them"].append(picture)
        else:
            split_of[picture] = split
    for picture, split in split_of.items():
        data.splits.setdefault(split, []).append(picture)

    for split, pictures in list(data.splits.items()):
        bare = [picture for picture in pictures if picture not in data.labels]
        if split == UNLABELLED:
            unused["they are there to be predicted"] += data.splits.pop(split)
        elif len(bare) == len(pictures):
            unused[NO_LABELS] += data.splits.pop(split)
        elif len(bare) > len(pictures) / 2 and split not in named:
            data.splits[split] = [picture for picture in pictures if picture in data.labels]
            unused[NOT_YET_LABELLED] += bare
    if not data.splits:
        raise DarkpyError(f"{data.top} has {data.how}, but none for a picture of any split")
    if len(data.splits) == 1:  # one split is none
        data.splits = {"train": data.splits.popitem()[1]}
    for why, pictures in unused.items():
        data.left_out.append((f"{counted(len(pictures), 'image')}, such as {pictures[0]}", why))
    return data


def _first_claims(data: BoxData, contents: Contents, parts: list[Part]) -> dict[File, str]:
    """Each picture goes to the split of the first part that names it."""
    split_of: dict[File, str] = {}
    for path, split, pictures in parts:
        taken = sum(picture in split_of for picture in pictures)
        if taken and not repeats_others(path):
            what = f"{taken:,} of the {len(pictures):,} images of {path}"
            data.left_out.append((what, "another split has them already"))
        for picture in pictures:
            split_of.setdefault(picture, split or contents.split_of(folder_of(picture)) or "train")
    return split_of
