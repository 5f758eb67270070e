"""Images and labels held in arrays: from Python, from .npz files and from tables of pixels."""

import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.data.sources.listing import MAX_UNPACKED_BYTES, Listing, Listings, Numbered, targets_for
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.targets import Column, Targets, cells_of, from_flags, read_targets
from darkpy.data.sources.words import PLAIN_SPLIT_NAMES as SPLIT_NAMES
from darkpy.data.sources.words import SPLITS
from darkpy.errors import DarkpyError


def read_npz(path: Path, options: ReadOptions) -> Listings:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as file:
            arrays = {role: np.asarray(file[k]) for k in file.files if (role := _role(k))}
            found = ", ".join(file.files)
    except Exception as error:  # on damaged files, zipfile and numpy raise many kinds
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
    pairs = {split: (arrays[split, "x"], arrays[split, "y"]) for split in SPLITS if split in splits}
    return _read_splits(pairs, str(path), options)


def _read_splits(
    splits: Mapping[str, tuple[np.ndarray, Any]], origin: str, options: ReadOptions
) -> Listings:
    """The first split decides the task."""
    # One scale for all splits: a dark test set must not be taken for one in 0..1.
    white = max(white_of(images, origin) for images, _ in splits.values())
    first_labels = next(iter(splits.values()))[1]
    options = replace(options, task=_targets(first_labels, origin, options).task)
    return {
        name: partial(read_arrays, *arrays, f"{origin} ({name})", options, white)
        for name, arrays in splits.items()
    }


def _role(key: str) -> tuple[str, str] | None:
    """x_train and train_images are both ("train", "x"); a plain y is ("train", "y")."""
    words = set(re.split(r"[_-]", key.lower()))
    split = next((SPLIT_NAMES[word] for word in sorted(words) if word in SPLIT_NAMES), "train")
    part = {"x": "x", "images": "x", "y": "y", "labels": "y"}.get("".join(words - set(SPLIT_NAMES)))
    return (split, part) if part else None


def read_arrays(
    images: Any, labels: Any, origin: str, options: ReadOptions, white: int | None = None
) -> Listing:
    """`white` is the value of a white pixel. By default it is inferred from the largest pixel."""
    try:
        images = np.asarray(images)
    except ValueError:
        raise DarkpyError(f"{origin}: the images are not all one shape") from None
    images = to_integers(images, white or white_of(images, origin))
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = images.transpose(0, 2, 3, 1)  # channels came first, as PyTorch has them
    targets = _targets(labels, origin, options)
    if len(images) != len(targets.labels):
        raise DarkpyError(f"{origin} has {len(images):,} images but {len(targets.labels):,} labels")
    images, how = np.ascontiguousarray(images), "arrays of images and labels"
    return Listing(origin, images, Numbered(len(images)), targets_for(**vars(targets)), how)


def unflatten(listing: Listing, net_width: int, net_height: int) -> np.ndarray:
    """Flat rows of pixels as (n, H, W, 1): of the net's size if that fits, or else square."""
    rows = np.asarray(listing.images)
    count = rows.shape[1]
    for height, width in [(net_height, net_width), (math.isqrt(count),) * 2]:
        if height * width == count:
            return rows.reshape(-1, height, width, 1)
    raise DarkpyError(
        f"{listing.origin} has {count:,} values an image, which is neither a square nor the net's "
        f"{net_width}x{net_height} in grey\n"
        "help: set width and height to fit; for colour, save an .npz of shape (n, H, W, 3)"
    )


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


def _targets(given: Any, origin: str, options: ReadOptions) -> Targets:
    """Labels are read as a table's columns are, which here are called 0, 1 and so on."""

    def place(row: int) -> str:
        return f"{origin}: #{row}"

    try:
        labels = np.asarray(given)
    except ValueError:  # lists of tags, of several lengths
        labels = np.fromiter(given, object)
    if labels.ndim == 0 or labels.size == 0:
        raise DarkpyError(f"{origin}: labels of shape {labels.shape} are not one for each image")
    if labels.size == len(labels):
        heading = "label" if labels.dtype.kind in "iu" and options.task != "regress" else "y"
        return read_targets([Column(heading, cells_of(labels.ravel().tolist()))], options, place)
    if labels.ndim != 2:
        raise DarkpyError(f"{origin}: labels of shape {labels.shape} are not a row for each image")
    names = [str(number) for number in range(labels.shape[1])]
    if labels.dtype.kind in "buif" and options.task != "regress" and np.isin(labels, (0, 1)).all():
        return from_flags(labels.astype(bool), names, options, place)
    columns = [Column(name, cells_of(values)) for name, values in zip(names, labels.T.tolist())]
    return read_targets(columns, options, place)
