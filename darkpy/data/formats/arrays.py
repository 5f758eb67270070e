"""Images and labels held in arrays: from Python, .npz files, and MNIST's and CIFAR's formats."""

import gzip
import math
import os
import re
import struct
import zipfile
import zlib
from typing import Any

import numpy as np

from darkpy.data.files import File, check_unpacked_size, lines_of, open_file
from darkpy.data.formats.columns import Column, cells_of, from_flags, read_targets
from darkpy.data.listing import Listing, Numbered, class_targets
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, name_of, once
from darkpy.data.words import PLAIN_SPLIT_NAMES, SPLITS
from darkpy.errors import DarkpyError
from darkpy.tasks import targets_of
from darkpy.tasks.targets import Classes, Tags

PARTS = {"x": "x", "images": "x", "y": "y", "labels": "y"}  # as the keys of an .npz call them
IDX_NAME = re.compile(r"(.*?)(train|t10k|test)[-_]images[-._]idx3[-._]ubyte(\.gz)?", re.IGNORECASE)
CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")
CIFAR_CLASSES = ("batches.meta.txt", "fine_label_names.txt")
PICKLED_CIFAR = {"data_batch_1", "batches.meta", "meta"}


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


# The binary formats of MNIST (IDX) and CIFAR, whose files say by their names what they hold


def binary_plan(source: Source, files: list[str]) -> Plan | None:
    """The plan, as yet without its task and classes, if `files` has those of either format."""
    found: dict[str, re.Match] = {}
    for name in filter(None, map(IDX_NAME.fullmatch, files)):  # A file wins over its .gz.
        first = found.setdefault("train" if name[2].lower() == "train" else "test", name)
        if name_of(first[1]) != name_of(name[1]):
            raise DarkpyError(
                f"{source.folder} holds two data sets, {first[0]} and {name[0]}\n"
                "help: give each a folder of its own"
            )
    splits = {}
    for split, name in found.items():
        start = name_of(name[1] + name[2])
        pattern = re.compile(re.escape(start) + r"[-_]labels[-._]idx1[-._]ubyte(\.gz)?", re.I)
        if not (labels := [path for path in files if pattern.fullmatch(name_of(path))]):
            raise DarkpyError(
                f"{source.place(name[0])} has no labels\n"
                f"help: put {start}-labels-idx1-ubyte beside it"
            )
        splits[split] = [name[0], labels[0]]
    if splits:
        return Plan("idx", splits=splits)
    batches = [path for path in files if CIFAR_BATCH.fullmatch(name_of(path))]
    if not batches and not source.pictures and PICKLED_CIFAR & set(map(name_of, files)):
        raise DarkpyError(
            f"{source.folder} is CIFAR's Python version, whose pickles can run code when they are "
            "read\nhelp: use the binary version from https://www.cs.toronto.edu/~kriz/cifar.html"
        )
    beside = [path for path in files if batches and folder_of(path) == folder_of(batches[0])]
    for path in sorted(set(batches) & set(beside)):
        splits.setdefault("test" if name_of(path).startswith("test") else "train", []).append(path)
    lists = dict(zip([""], (path for path in beside if name_of(path) in CIFAR_CLASSES)))
    return Plan("cifar", splits=splits, class_lists=lists) if splits else None


def read_idx(source: Source, plan: Plan, split: str) -> Listing:
    images_path, labels_path = plan.splits[split]
    images = _idx_array(source.file(images_path), 3)
    if name_of(images_path).lower().startswith("emnist"):  # It stores pictures column by column.
        images = np.ascontiguousarray(images.transpose(0, 2, 1))
    labels = _idx_array(source.file(labels_path), 1)
    return _numbered(source.place(images_path), images[..., None], labels, [])


def read_cifar(source: Source, plan: Plan, split: str) -> Listing:
    """A record is a label (in CIFAR-100, a coarse and a fine one), then 32x32 R, G and B planes."""
    paths = plan.splits[split]
    label_bytes = 2 if name_of(paths[0]) in ("train.bin", "test.bin") else 1
    record = label_bytes + 3 * 32 * 32
    batches: list[np.ndarray] = []
    for file in map(source.file, paths):
        size = os.path.getsize(file) if isinstance(file, str) else 0
        check_unpacked_size(source.folder, size + sum(batch.size for batch in batches))
        with open_file(file) as stream:
            content = stream.read()
        if not content or len(content) % record:
            raise DarkpyError(
                f"{file} is damaged: {len(content):,} bytes are not a whole number "
                f"of {record:,}-byte records\nhelp: copy or fetch it again"
            )
        batches.append(np.frombuffer(content, np.uint8).reshape(-1, record))
    labels = np.concatenate([batch[:, label_bytes - 1] for batch in batches])
    images = np.empty((len(labels), 32, 32, 3), np.uint8)
    for channel in range(3):
        planes = [batch[:, label_bytes:].reshape(-1, 3, 32, 32)[:, channel] for batch in batches]
        np.concatenate(planes, out=images[..., channel])
    classes = lines_of(source.file(plan.class_lists[""])) if plan.class_lists else []
    return _numbered(source.place(paths[0]), images, labels, classes)


def _idx_array(path: File, dimensions: int) -> np.ndarray:
    """An IDX file is 0, 0, 8 (for uint8), the number of dimensions, their sizes, the values."""
    header_size = 4 + 4 * dimensions
    try:
        with open_file(path) as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            is_mapped = isinstance(path, str) and not zipped
            file = gzip.GzipFile(fileobj=raw) if zipped else raw
            header = file.read(header_size)
            if len(header) < header_size or header[:4] != bytes([0, 0, 8, dimensions]):
                raise DarkpyError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
            shape = struct.unpack(f">{dimensions}I", header[4:])
            size = math.prod(shape)
            if zipped:
                check_unpacked_size(path, size)
            values = bytearray()  # grows with what is really there, whatever the header says
            while not is_mapped and len(values) <= size and (piece := file.read(1 << 20)):
                values += piece
        actual = os.path.getsize(str(path)) - header_size if is_mapped else len(values)
        if actual != size or size == 0:
            raise DarkpyError(
                f"{path} is damaged: its header promises {' x '.join(map(str, shape))} bytes, and "
                f"{'more' if actual > size else f'{actual:,}'} follow\nhelp: copy or fetch it again"
            )
        if not is_mapped:
            return np.frombuffer(values, np.uint8).reshape(shape)
        return np.asarray(np.memmap(str(path), np.uint8, "r", header_size, shape))
    except (OSError, EOFError, zlib.error) as error:
        raise DarkpyError(f"cannot read {path}: {error}") from None


def _numbered(origin: str, images: np.ndarray, labels: np.ndarray, classes: list[str]) -> Listing:
    if classes and labels.max() >= len(classes):
        raise DarkpyError(f"{origin} has the label {labels.max()}, but {len(classes)} class names")
    names = classes or [str(number) for number in range(256)]
    how = f"images and labels from {os.path.basename(origin)} and the files that go with it"
    targets = class_targets([names[label] for label in labels.tolist()], classes, origin)
    return Listing(origin, images, Numbered(len(images)), targets, how)
