"""The binary formats of MNIST (IDX) and CIFAR."""

import gzip
import math
import os
import re
import struct
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from darkpy.data.sources.archives import check_unpacked_size
from darkpy.data.sources.image_files import File
from darkpy.data.sources.listing import MAX_UNPACKED_BYTES, Listing, Listings, make_listing
from darkpy.data.sources.tree import ArchiveFolder, Folder, open_file, walk
from darkpy.errors import DarkpyError

IDX_NAME = re.compile(r"(.*?)(train|t10k|test)[-_]images[-._]idx3[-._]ubyte(\.gz)?", re.IGNORECASE)
CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")
CIFAR_CLASSES = {1: "batches.meta.txt", 2: "fine_label_names.txt"}  # by label bytes in a record
PICKLED_CIFAR = {"data_batch_1", "batches.meta", "meta"}
DAMAGED = (OSError, EOFError, zlib.error)


def read_idx_folder(folder: Folder) -> Listings:
    """The splits of a folder or of one that it wraps, or none if there are no IDX files."""
    splits = read_idx_files(folder.path, folder.files)
    return splits or (read_idx_folder(folder.folders[0]) if len(folder.folders) == 1 else {})


def read_idx_files(
    folder: str, files: Mapping[str, File], classes: list[str] | None = None
) -> Listings:
    """The splits that are made of `files`, which lie in `folder`, by their names."""
    found: dict[str, re.Match] = {}
    for name in filter(None, map(IDX_NAME.fullmatch, files)):  # a file wins over its .gz
        first = found.setdefault("train" if name[2].lower() == "train" else "test", name)
        if first[1] != name[1]:
            raise DarkpyError(
                f"{folder} holds two data sets, {first[0]} and {name[0]}\n"
                "help: give each a folder of its own"
            )
    return {
        split: partial(_read_idx_pair, files[name[0]], name[1] + name[2], files, classes)
        for split, name in found.items()
    }


def _read_idx_pair(
    path: File, prefix: str, files: Mapping[str, File], classes: list[str] | None
) -> Listing:
    pattern = re.compile(re.escape(prefix) + r"[-_]labels[-._]idx1[-._]ubyte(\.gz)?", re.IGNORECASE)
    partners = [file for name, file in files.items() if pattern.fullmatch(name)]
    if not partners:
        raise DarkpyError(f"{path} has no labels\nhelp: put {prefix}-labels-idx1-ubyte beside it")
    images = read_idx(path, 3)
    if prefix.lower().startswith("emnist"):  # which stores each picture column by column
        images = np.ascontiguousarray(images.transpose(0, 2, 1))
    return _numbered(str(path), images[..., None], read_idx(partners[0], 1), classes)


def read_idx(path: File, dimensions: int) -> np.ndarray:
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
            if zipped and size > MAX_UNPACKED_BYTES:
                raise DarkpyError(
                    f"{path} says that it holds {size:,} bytes; the limit for a compressed file "
                    f"is {MAX_UNPACKED_BYTES:,}\nhelp: if that size is right, unzip the file"
                )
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
    except DAMAGED as error:
        raise DarkpyError(f"cannot read {path}: {error}") from None


def read_cifar(root: Folder) -> Listings:
    """The splits of a folder or an archive, or none if it holds no CIFAR batches."""
    path, files = Path(root.path), _cifar_files(root)
    batches: dict[str, list[str]] = {}
    for name in sorted(filter(CIFAR_BATCH.fullmatch, files)):
        batches.setdefault("test" if name.startswith("test") else "train", []).append(name)
    if not batches and PICKLED_CIFAR & set(files):
        raise DarkpyError(
            f"{path} is CIFAR's Python version, whose pickles can run code when they are read\n"
            "help: use the binary version from https://www.cs.toronto.edu/~kriz/cifar.html"
        )
    return {split: partial(_read_batches, path, names, files) for split, names in batches.items()}


def _is_cifar(name: str) -> bool:
    return bool(CIFAR_BATCH.fullmatch(name)) or name in {*CIFAR_CLASSES.values(), *PICKLED_CIFAR}


def _cifar_files(root: Folder) -> dict[str, bytes]:
    folders = [root, *(inner for inner in root.folders if inner.name.startswith("cifar-10"))]
    for folder in walk(root) if isinstance(root, ArchiveFolder) else folders:
        files = {name: file for name, file in folder.files.items() if _is_cifar(name)}
        sizes = [os.path.getsize(file) for file in files.values() if isinstance(file, str)]
        check_unpacked_size(root.path, sum(sizes))
        contents: dict[str, bytes] = {}
        for name, file in files.items():
            with open_file(file) as stream:
                contents[name] = stream.read()
            check_unpacked_size(root.path, sum(map(len, contents.values())))
        if contents:
            return contents
    return {}


def _read_batches(path: Path, names: list[str], files: dict[str, bytes]) -> Listing:
    """A record is a label (in CIFAR-100, a coarse and a fine one), then 32x32 R, G and B planes."""
    label_bytes = 2 if names[0] in ("train.bin", "test.bin") else 1
    record = label_bytes + 3 * 32 * 32
    for name in names:
        if not files[name] or len(files[name]) % record:
            raise DarkpyError(
                f"{path / name} is damaged: {len(files[name]):,} bytes are not a whole number "
                f"of {record:,}-byte records\nhelp: copy or fetch it again"
            )
    batches = [np.frombuffer(files[name], np.uint8).reshape(-1, record) for name in names]
    labels = np.concatenate([batch[:, label_bytes - 1] for batch in batches])
    images = np.empty((len(labels), 32, 32, 3), np.uint8)
    for channel in range(3):
        planes = [batch[:, label_bytes:].reshape(-1, 3, 32, 32)[:, channel] for batch in batches]
        np.concatenate(planes, out=images[..., channel])
    classes = files.get(CIFAR_CLASSES[label_bytes], b"").decode("utf-8-sig", "replace").split()
    return _numbered(str(path / names[0]), images, labels, classes)


def _numbered(
    origin: str, images: np.ndarray, labels: np.ndarray, classes: list[str] | None
) -> Listing:
    if classes and labels.max() >= len(classes):
        raise DarkpyError(f"{origin} has the label {labels.max()}, but {len(classes)} class names")
    names = classes or [str(number) for number in range(256)]
    how = f"images and labels from {os.path.basename(origin)} and the files that go with it"
    return make_listing(origin, images, [names[i] for i in labels.tolist()], None, classes, how)
