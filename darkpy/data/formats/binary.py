"""The binary formats of MNIST (IDX) and CIFAR, whose files say by their names what they hold."""

import gzip
import math
import os
import re
import struct
import zlib

import numpy as np

from darkpy.data.archives import check_unpacked_size
from darkpy.data.files import File, lines_of, open_file
from darkpy.data.listing import Listing, Numbered, class_targets
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, name_of
from darkpy.errors import DarkpyError

IDX_NAME = re.compile(r"(.*?)(train|t10k|test)[-_]images[-._]idx3[-._]ubyte(\.gz)?", re.IGNORECASE)
CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")
CIFAR_CLASSES = ("batches.meta.txt", "fine_label_names.txt")
PICKLED_CIFAR = {"data_batch_1", "batches.meta", "meta"}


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
