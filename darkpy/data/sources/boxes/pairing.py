"""Which label file belongs to which picture: the one of its name, in the matching folder."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from darkpy.data.sources.image_files import File, without_suffix
from darkpy.data.sources.locating import id_of
from darkpy.data.sources.strays import IMAGE_FOLDERS
from darkpy.data.sources.words import is_for_masks, words_of

# Words that tell what kind of file a folder holds, rather than which part of the data.
KINDS = IMAGE_FOLDERS | {"label", "labels", "annotation", "annotations", "xml", "xmls", "txt"}


def pair(pictures: Iterable[File], labels: Iterable[File]) -> dict[File, File]:
    """Folders match if they differ only in kinds, as images/train and labels/train do.

    A folder that has no such match takes labels from anywhere, by names that occur only once.
    Of two labels for a picture, the later one wins.
    """
    pictures, labels = list(pictures), list(labels)
    if not labels:
        return {}
    by_key = {(_place(folder_of(label)), _stem(label)): label for label in labels}
    keys = ((picture, (_place(folder_of(picture)), _stem(picture))) for picture in pictures)
    pairs = {picture: by_key[key] for picture, key in keys if key in by_key}
    matched = {_place(folder_of(picture)) for picture in pairs}
    spare = _unique(label for label in labels if _place(folder_of(label)) not in matched)
    lonely = _unique(
        picture
        for picture in (pictures if spare else ())
        if _place(folder := folder_of(picture)) not in matched
        and not is_for_masks(os.path.basename(folder))
    )
    return pairs | {picture: spare[name] for name, picture in lonely.items() if name in spare}


def label_folders(folder: str) -> Iterator[str]:
    """Where Darknet, Ultralytics and VOC keep the labels of the pictures in `folder`."""
    yield folder
    parts = folder.split(os.sep)
    for i in reversed(range(len(parts))):
        if parts[i].lower() in IMAGE_FOLDERS:
            for name in ("labels", "Labels", "Annotations", "annotations"):
                yield os.sep.join([*parts[:i], name, *parts[i + 1 :]])
    yield os.path.join(folder, "labels")


def paths_tried(picture: File, suffix: str) -> list[str]:
    folders = (f for f in label_folders(folder_of(picture)) if "Labels" not in f.split(os.sep))
    return [os.path.join(folder, _stem(picture) + suffix) for folder in folders]


def folder_of(file: File) -> str:
    return os.path.dirname(str(file))


@lru_cache(maxsize=1024)
def _place(folder: str) -> tuple[str, ...]:
    return tuple(word for word in words_of(folder) if word not in KINDS)


def _stem(file: File) -> str:
    """The same for a.jpg, a.txt and a.jpg.txt, and however a system spells its accents."""
    return unicodedata.normalize(
        "NFC", without_suffix(os.path.splitext(os.path.basename(str(file)))[0])
    )


def _unique(files: Iterable[File]) -> dict[str, File]:
    named = [(id_of(_stem(file)), file) for file in files]
    counts = Counter(name for name, _ in named)
    return {name: file for name, file in named if counts[name] == 1}
