"""Images and labels held in arrays: from Python, from .npz files and from tables of pixels."""

import re
import zipfile
from typing import Any

import numpy as np

from darkpy.data.archives import check_unpacked_size
from darkpy.data.formats.columns import Column, cells_of, from_flags, read_targets
from darkpy.data.listing import Listing, Numbered
from darkpy.data.plan import Plan
from darkpy.data.source import Source, once
from darkpy.data.words import PLAIN_SPLIT_NAMES, SPLITS
from darkpy.errors import DarkpyError
from darkpy.tasks import targets_of
from darkpy.tasks.targets import Classes, Tags

PARTS = {"x": "x", "images": "x", "y": "y", "labels": "y"}  # as the keys of an .npz call them


def read_arrays(source: Source, plan: Plan, split: str) -> Listing:
    origin = f"{source.name} ({split})" if source.name else "the data"
    images, labels = open_arrays(source)[split]
    # One scale serves all splits: a dark test set must not be taken for one in 0..1.
    white = max(white_of(each, origin) for each, _ in open_arrays(source).values())
    images = to_integers(images, white)
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = images.transpose(0, 2, 3, 1)  # The channels came first, as PyTorch has them.

    def place(row: int) -> str:
        return f"{origin}: #{row}"

    if (kind := targets_of(plan.task)) in (Classes, Tags) and are_flags(labels):
        names = [str(number) for number in range(labels.shape[1])]
        targets = from_flags(labels.astype(bool), names, kind, place)
    else:
        targets = read_targets(columns_of(labels), kind, place)
    how = "arrays of images and labels"
    return Listing(origin, np.ascontiguousarray(images), Numbered(len(images)), targets, how)


@once
def open_arrays(source: Source) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each split's images, and its labels as (n, columns)."""
    origin, splits = source.name or "the data", {}
    for split, pair in (_load_npz(origin) if source.name else {"train": source.arrays}).items():
        try:
            images = np.asarray(pair[0])
        except ValueError:
            raise DarkpyError(f"{origin}: the images are not all one shape") from None
        try:
            labels = np.asarray(pair[1])
        except ValueError:  # They are lists of tags, of several lengths.
            labels = np.fromiter(pair[1], object)
        if not labels.ndim or not labels.size or (labels.ndim > 2 and labels.size > len(labels)):
            raise DarkpyError(f"{origin}: labels of shape {labels.shape} are not a row an image")
        splits[split] = images, labels.reshape(len(labels), -1)
    return splits


def are_flags(labels: np.ndarray) -> bool:
    is_numeric = labels.dtype.kind in "buif"
    return labels.shape[1] > 1 and is_numeric and bool(np.isin(labels, (0, 1)).all())


def columns_of(labels: np.ndarray) -> list[Column]:
    """Labels are read as a table's columns are. One is called y, and several 0, 1 and so on."""
    names = ["y"] if labels.shape[1] == 1 else map(str, range(labels.shape[1]))
    return [Column(name, cells_of(values)) for name, values in zip(names, labels.T.tolist())]


def _load_npz(path: str) -> dict[str, tuple[Any, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            arrays = {role: np.asarray(file[k]) for k in file.files if (role := _role(k))}
            found = ", ".join(file.files)
    except DarkpyError:
        raise
    except Exception as error:  # On damaged files, zipfile and numpy raise many kinds.
        raise DarkpyError(
            f"cannot read {path}: {error}\n"
            "help: save arrays of numbers or strings, not of Python objects, with numpy.savez"
        ) from None
    splits = {split for split, _ in arrays}
    if not splits or len(arrays) != 2 * len(splits):
        raise DarkpyError(
            f"{path} holds {found or 'no arrays'}\n"
            "help: it needs x_train and y_train, and may have x_val, y_val, x_test and y_test"
        )
    return {split: (arrays[split, "x"], arrays[split, "y"]) for split in SPLITS if split in splits}


def _role(key: str) -> tuple[str, str] | None:
    """x_train and train_images are both ("train", "x"); a plain y is ("train", "y")."""
    words = set(re.split(r"[_-]", key.lower()))
    split = min(map(PLAIN_SPLIT_NAMES.__getitem__, words & {*PLAIN_SPLIT_NAMES}), default="train")
    part = PARTS.get("".join(words - {*PLAIN_SPLIT_NAMES}))
    return (split, part) if part else None


def white_of(images: np.ndarray, origin: str) -> int:
    if images.dtype.kind not in "buif" or images.ndim not in (2, 3, 4) or images.size == 0:
        raise DarkpyError(
            f"{origin}: images must be numbers of shape (n, H, W) or (n, H, W, C), "
            f"not {images.dtype} of shape {images.shape}"
        )
    if images.dtype in (np.uint8, np.uint16):
        return int(np.iinfo(images.dtype).max)
    low, high = float(images.min()), float(images.max())
    # Resizing leaves floats a rounding error over the top, which must not change the scale.
    white = next((white for white in (1, 255) if high <= white * 1.001), 65535)
    unclear = images.dtype.kind == "f" and (1.001 < high < 2 or 255.255 < high < 510)
    if unclear or not 0 <= low <= high <= 65535:
        raise DarkpyError(
            f"{origin}: pixels run from {low:g} to {high:g}, not within 0..1 or 0..255\n"
            "help: give them unnormalised, and let the cfg's mean and std do that"
        )
    return white


def to_integers(images: np.ndarray, white: int) -> np.ndarray:
    """The images as uint8 where that loses nothing, or else as uint16."""
    if images.dtype in (np.uint8, np.uint16):
        return images
    deep = np.empty(images.shape, np.uint16)
    fits_a_byte = True
    for start in range(0, len(images), 256):  # in pieces, to need no second copy in floats
        piece = images[start : start + 256].astype(np.float32) * (65535 / white)
        deep[start : start + 256] = np.rint(piece).clip(0, 65535)
        fits_a_byte = fits_a_byte and not (deep[start : start + 256] % 257).any()
    return deep.astype(np.uint8) if fits_a_byte else deep  # the low byte of 257 * v is v
