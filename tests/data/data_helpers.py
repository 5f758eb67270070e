"""Small pictures, folders and [net] sections for the data tests."""

import struct

import numpy as np
from PIL import Image

from darkpy.config import parse_config
from darkpy.data.discover import find_plan, open_source
from darkpy.data.formats import read
from darkpy.data.pictures.images import View
from darkpy.data.plan import Keys, Plan
from darkpy.data.splits.dataset import open_dataset
from darkpy.data.splits.split import decode_split


def net(**keys):
    keys = {"width": 8, "height": 8, "channels": 3, "batch": 4, **keys}
    return parse_config("[net]\n[softmax]", overrides=keys).net


def listings_of(data, options=None, tasks=()):
    source = open_source(data)
    return read(source, find_plan(source, options.dataset if options else Keys(), tasks=tasks))


def dataset_of(data, options, **more):
    """The data as training finds, reads and divides it."""
    more = {"folds": options.dataset.folds, "is_named": open_source(data).is_named, **more}
    return open_dataset(listings_of(data, options), options, **more)


def split_of(data, options, split="train", classes=None):
    """One of the data's own splits, whole, as a model of `classes` is tested on it."""
    listing = listings_of(data, options)[split]
    listing = listing.numbered_as(classes, "the model") if classes else listing
    return decode_split(split, listing, View.for_answers(options))


def noise(seed, shape=(8, 8, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def photo(seed, size=(96, 64)):
    """Smooth, as photos are, and unlike that of any other seed."""
    return Image.fromarray(noise(seed, (6, 8, 3))).resize(size, Image.Resampling.BICUBIC)


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def fill(root, counts, seed=0):
    """root/<folder>/<number>.png, all different."""
    for folder, count in counts.items():
        for number in range(count):
            seed += 1
            save(root / folder / f"{number}.png", noise(seed))
    return root


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(np.uint8).tobytes()


def everything(split):
    return split.images(slice(None))


def class_of(dataset, split="train"):
    """{image name: class name}"""
    part = getattr(dataset, split)
    return {n: dataset.classes[label] for n, label in zip(part.names, part.labels, strict=True)}


def class_names(data):
    return find_plan(open_source(data), Keys()).classes


def read_for_model(data, classes, task="classify", **stored):
    """Each split, as it is read for a model that was trained on other data."""
    source = open_source(data)
    return read(source, find_plan(source, Keys(), Plan(task=task, classes=classes, **stored)))
