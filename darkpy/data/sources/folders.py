"""Folders of images: root/<class>/* and root/{train,validation,test}/<class>/*."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from darkpy.data.sources.listing import (
    FORMATS,
    Listing,
    Listings,
    make_listing,
    sorted_classes,
)
from darkpy.data.sources.words import PLAIN_SPLIT_NAMES as SPLIT_NAMES
from darkpy.errors import DarkpyError, log

# HEIC cannot be read, but it is better to say so than to pass over a phone's photos.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
)
CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
# Names such as test1 and seg_pred, which data sets give to a split and hardly ever to a class.
LIKE_A_SPLIT = re.compile(r"(.*[-_ ])?(test|val|valid|eval|pred|predict|unlabell?ed)[-_ ]?\d*")


def list_images(paths: Iterable[str | Path]) -> Iterator[str]:
    """Files as they are given, and the images in and below folders, in sorted order."""
    for path in map(str, paths):
        if os.path.isdir(path):
            yield from _walk(path)
        else:
            yield path


def read_folders(root: Path) -> Listings:
    folders = _subfolders(root)
    if len(folders) == 1 and not _has_splits(root) and _has_splits(folders[0]):
        return read_folders(folders[0])  # an archive was unpacked into a folder of its own
    if not _has_splits(root):
        _refuse_splits_as_classes(folders)
        return {"train": partial(_read_classes, root, root)}
    splits: dict[str, Path] = {}
    for folder in folders:
        split = SPLIT_NAMES.get(folder.name.lower())
        if split is None:
            log.warning(f"{folder} is left out: it is not a train, validation or test folder")
        elif split in splits:
            raise DarkpyError(
                f"{splits[split]} and {folder} are both the {split} split\nhelp: keep one of them"
            )
        elif split != "train" and not _subfolders(folder):
            log.warning(f"{folder} is left out: it has no class folders")
        else:
            splits[split] = folder
    return {split: partial(_read_classes, folder, root) for split, folder in splits.items()}


def _has_splits(root: Path) -> bool:
    """Whether the folders in `root` are splits. A `train` beside `car` and `ship` is a class."""
    folders = _subfolders(root)
    splits = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    nested = any(_subfolders(folder) for folder in splits)
    if len(splits) == len(folders):
        return nested or len(splits) > 1
    return nested and len(splits) > 1


def _refuse_splits_as_classes(folders: list[Path]) -> None:
    """Taken for classes, train/ and eval/ would teach a net to tell one from the other."""
    for folder in folders:
        if folder.name.lower().rpartition("_")[2] not in ("train", "training"):
            continue
        inside = {subfolder.name for subfolder in _subfolders(folder)}
        for other in folders:
            same_classes = len(inside & {f.name for f in _subfolders(other)}) > 1
            other_split = len(inside) > 1 and LIKE_A_SPLIT.fullmatch(other.name.lower())
            if other != folder and (same_classes or other_split):
                raise DarkpyError(
                    f"cannot tell whether {folder} and {other} are classes or splits\n"
                    f"help: name splits train, val and test; or for a class, rename {folder.name}"
                )
        if len(inside) > 1:
            log.warning(f"{folder} is taken for one class; for those inside it, make it the data")


def _read_classes(folder: Path, root: Path) -> Listing:
    classes = sorted_classes(subfolder.name for subfolder in _subfolders(folder))
    if not classes:
        raise DarkpyError(
            f"{folder} has no class folders\n"
            f"help: put each class's images in a folder of its own, such as {folder / 'cat'}"
        )
    if loose := sum(_is_image(entry) for entry in _entries(folder)):
        log.warning(f"{loose:,} images in {folder} are left out: they are in no class folder")
    paths: list[str] = []
    labels: list[str] = []
    for name in classes:
        paths += _walk(str(folder / name))
        labels += [name] * (len(paths) - len(labels))
    start = len(os.path.join(root, ""))
    names = [path[start:].replace(os.sep, "/") for path in paths]
    return make_listing(str(folder), paths, labels, names, classes)


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link that leads back up
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*above, real))
        elif _is_image(entry):
            yield entry.path


def _subfolders(folder: Path) -> list[Path]:
    folders = [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]
    return [path for path in folders if not _is_darkpys_own(path)]


def _is_darkpys_own(folder: Path) -> bool:
    """With `--data .`, the folders of runs and of cfgs lie among the classes."""
    sign = {"weights": "*/model.cfg", "cfg": "*.cfg"}.get(folder.name, "model.cfg")
    return any(folder.glob(sign))


def _entries(folder: str | Path) -> list[os.DirEntry]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in CLUTTER]
    except OSError as error:
        raise DarkpyError(f"cannot read {folder}: {error.strerror}") from None
    return sorted(kept, key=lambda entry: entry.name)


def _is_image(entry: os.DirEntry) -> bool:
    """Judge a file by its suffix, so that a damaged image gets reported, or else by its content."""
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        return not entry.is_dir()
    if not entry.is_file():
        return False
    try:
        Image.open(entry.path, formats=FORMATS).close()
    except Exception:  # whatever Pillow makes of it, it is not an image
        return False
    return True
