"""Opening a data set: any source becomes training, validation and test splits."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.options import DatasetOptions
from darkpy.data.augmentation.variations import stored_view
from darkpy.data.pictures.appearance import Appearance, features, measure_appearance
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.pictures.pixels import Pixels
from darkpy.data.progress import Progress, silent
from darkpy.data.sources.darknet import is_data_file, read_data_file
from darkpy.data.sources.listing import Listing, listed
from darkpy.data.sources.named import CLASSES, NAMES
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.copies import exact_copies, merge, near_copies
from darkpy.data.splits.holdout import choose_held_out
from darkpy.data.splits.shots import frames_of_a_scene, roboflow_copies, shots_by_name
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, log

Fingerprint = dict[str, dict[str, list[int]]]  # split: class: [images, checksum]

NOTABLE_IMBALANCE = 3


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Split
    validation: Split | None
    test: Split | None
    held_out: list[str]  # the names of the images that darkpy took out of training to validate
    copies_across_splits: int  # validation and test images that have a copy in training

    @property
    def imbalance(self) -> float:
        """The largest class's size over the smallest's."""
        sizes = np.bincount(self.train.labels)
        return float(sizes.max() / sizes.min())

    def normalisation(self, net: NetOptions) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The cfg's mean and std, with the training split's in place of `auto`."""
        mean, std = (tuple(float(f"{v:.5g}") for v in part) for part in self.train.mean_and_std())
        return (
            mean if net.input.mean == "auto" else net.input.mean,
            std if net.input.std == "auto" else net.input.std,
        )

    def appearance(self) -> Appearance:
        """What training images look like, for `unlike_training`."""
        pixels, rows = self.train.pixels, self.train.rows
        sample = rows[:: -(-len(rows) // (2000 if pixels.complete else 100))]
        return measure_appearance(
            [features(pixels.take(sample[i : i + 32])) for i in range(0, len(sample), 32)]
        )

    def fingerprint(self) -> Fingerprint:
        """Checksums of the training and validation images, and of the order of their labels."""
        result: Fingerprint = {}
        for split in filter(None, (self.train, self.validation)):
            result[split.name] = split.class_checksums()
            result[f"{split.name} order"] = {"": [0, zlib.crc32(split.labels.astype("<i8").data)]}
        return result

    def changes_since(self, earlier: Fingerprint) -> list[str]:
        """In words, how the data differs from when `earlier` was taken."""
        now, changes = self.fingerprint(), []
        for split in ("train", "validation"):
            old, new = earlier.get(split, {}), now.get(split, {})
            for name in {**old, **new}:
                before, after = old.get(name, [0, 0]), new.get(name, [0, 0])
                if before[0] != after[0]:
                    changes.append(f"{name} ({split}) had {before[0]:,} images, now {after[0]:,}")
                elif before != after:
                    changes.append(f"images of {name} ({split}) were edited, replaced or renamed")
        return changes or ([] if now == earlier else ["the images or classes are in another order"])


def open_dataset(
    source: Source,
    net: NetOptions,
    threads: int = 1,
    progress: Progress = silent,
    held_out: list[str] | None = None,
) -> Dataset:
    """Everything that training needs. `held_out` repeats an earlier run's validation split."""
    readers = read_source(source, progress)
    if "train" not in readers:
        raise DarkpyError(f"{source} has no training images, only {' and '.join(readers)} ones")
    listing = readers.pop("train")()
    _check_classes(listing, listing.labels)
    others = {
        name: other.numbered_as(listing.classes, "the training split")
        for name, read in readers.items()
        if len(other := read())
    }

    cache = Cache(View.of(net), threads, progress)
    train = _readable_images("train", cache.load(listing, stored_view(net, listing)), cache.view)
    _check_classes(listing, train.labels)
    splits = {
        name: _readable_images(name, cache.load(other), cache.view)
        for name, other in others.items()
    }

    # The named sets are benchmarks, in which two digits that look alike are not copies.
    is_named = isinstance(source, str) and source in NAMES
    copies, copies_across_splits = _look_for_copies([train, *splits.values()], not is_named)
    if "validation" in splits or net.dataset.validation == 0:
        held_out = []
        if net.dataset.group not in ("", "none") or net.dataset.validation:
            log.warning("`validation` and `group` have no effect: no images are being held out")
    else:
        if held_out is None:
            held = _hold_out(train, copies, net.dataset, is_named)
        else:
            held = _has_name_in(train, held_out)
        if held.any():
            splits["validation"] = _take_part("validation", train, held, cache)
        held_out = splits["validation"].names if held.any() else []
        train = replace(train, rows=train.rows[~held])
        _check_classes(listing, train.labels)

    validation, test = splits.get("validation"), splits.get("test")
    dataset = Dataset(listing.classes, train, validation, test, held_out, copies_across_splits)
    _remark_on(dataset, net)
    return dataset


def open_split(
    source: Source,
    net: NetOptions,
    classes: list[str],
    held_out: list[str] | None,
    split: str | None = None,
    threads: int = 1,
    progress: Progress = silent,
) -> Split:
    """One split, to test a model of `classes` on: by default test, or else validation.

    If the model was trained on this data, `held_out` names the images that its run held out.
    None means that the data is new to the model; if such data has no splits, all of it is a test.
    """
    readers = read_source(source, progress)
    unsplit_and_new = held_out is None and set(readers) == {"train"}
    choices = [name for name in ("test", "validation") if name in readers]
    choices += ["test"] if unsplit_and_new else ["validation"] if held_out else []
    if split is None and not choices:
        raise DarkpyError(
            "the data has no test split, and the run held no images out\n"
            "help: give other images with --data"
        )
    split = split or choices[0]
    if split not in (*choices, *readers):
        raise DarkpyError(f"the data has no {split} split")

    listing = _for_model(readers[split if split in readers else "train"](), classes)
    if held_out and "validation" not in readers and split != "test":
        held = set(held_out)
        rows = np.flatnonzero([(name in held) == (split != "train") for name in listing.names])
        listing = listing.select(rows, f"{listing.origin} ({split})")
    if not len(listing):
        raise DarkpyError(f"{listing.origin} has no images")
    cache = Cache(View.of(net), threads, progress)
    return _readable_images(split, cache.load(listing), cache.view)


def is_runs_own_data(
    source: Source, net: NetOptions, classes: list[str], held_out: list[str], earlier: Fingerprint
) -> bool:
    """Whether `source` is a moved or copied form of the data that a run held images out of."""
    if not held_out or set(read_source(source)) != {"train"}:
        return False
    try:
        found = open_split(source, net, classes, held_out, "validation").class_checksums()
    except DarkpyError:  # none of the held-out names is there
        return False
    return any(found.get(name) == entry for name, entry in earlier.get("validation", {}).items())


def class_names(source: Source) -> list[str]:
    """The data's classes, without decoding or downloading anything."""
    if isinstance(source, str) and source in NAMES:
        return CLASSES[source]
    if is_data_file(source):
        return read_data_file(Path(str(source))).classes
    readers = read_source(source)
    return (readers.get("train") or next(iter(readers.values())))().classes


def _for_model(listing: Listing, classes: list[str]) -> Listing:
    """Bare numbers, as in IDX files, stand for the model's classes in their order."""
    by_number = {str(number): name for number, name in enumerate(classes)}
    if set(listing.classes) <= set(by_number) and not any(name.isdecimal() for name in classes):
        log.info(f"the data's classes are numbers, and are read as 0 = {classes[0]}, and so on")
        listing = replace(listing, classes=[by_number[name] for name in listing.classes])
    return listing.numbered_as(classes, "the model")


def _check_classes(listing: Listing, labels: np.ndarray) -> None:
    if len(listing.classes) < 2:
        raise DarkpyError(
            f"{listing.origin} has only one class, {listing.classes[0]}\n"
            "help: a classifier needs examples of at least two"
        )
    sizes = np.bincount(labels, minlength=len(listing.classes))
    if empty := [listing.classes[label] for label in np.flatnonzero(sizes == 0)]:
        raise DarkpyError(
            f"{listing.origin} has classes with no readable images:{listed(empty)}\n"
            "help: add images to them, or remove them"
        )


def _readable_images(name: str, pixels: Pixels, view: View) -> Split:
    """The split of all images that can be read. A warning lists the others."""
    listing = pixels.listing
    unreadable = [(listing.names[row], reason) for row, reason in pixels.problems.items()]
    lines = [f"{name}: {reason}" for name, reason in unreadable]
    if len(lines) == len(listing):
        raise DarkpyError(f"no image of {listing.origin} can be read:{listed(lines)}")
    if lines:
        count = f"{len(lines):,} of the {len(listing):,} images of {listing.origin}"
        log.warning(f"{count} cannot be read, and are left out:{listed(lines, limit=None)}")
    rows = np.delete(np.arange(len(listing)), list(pixels.problems))
    return Split(name, view, pixels, rows, unreadable)


def _take_part(name: str, whole: Split, chosen: np.ndarray, cache: Cache) -> Split:
    if whole.pixels.view == whole.view:
        return Split(name, whole.view, whole.pixels, whole.rows[chosen], [])
    listing = whole.pixels.listing  # stored larger for augmentation, so decode at the net's size
    part = listing.select(whole.rows[chosen], f"{listing.origin} ({name})")
    return _readable_images(name, cache.load(part), whole.view)


def _has_name_in(split: Split, names: list[str]) -> np.ndarray:
    wanted = set(names)
    return np.array([name in wanted for name in split.names], bool)


def _look_for_copies(splits: list[Split], near: bool) -> tuple[np.ndarray, int]:
    """Group numbers for the first split, and how many other images have a copy in that split."""
    ends = np.cumsum([len(split) for split in splits])

    def thumbnails_of(rows: np.ndarray) -> np.ndarray:  # rising, and counted through all splits
        parts = zip(splits, np.split(rows, np.searchsorted(rows, ends[:-1])), ends, strict=True)
        return np.concatenate([s.summaries("thumbnail", r - end + len(s)) for s, r, end in parts])

    groups = exact_copies(np.concatenate([split.summaries("checksum") for split in splits]))
    if near:
        labels = np.concatenate([split.labels for split in splits])
        groups = merge(groups, near_copies(thumbnails_of, labels))
        if isinstance(splits[0].pixels.listing.images, list):  # files, which have names
            names = [name for split in splits for name in split.names]
            groups = merge(groups, roboflow_copies(names, labels))
    own, others = np.split(groups, [len(splits[0])])
    copied = np.flatnonzero(np.isin(others, own))
    if len(copied):
        names = [name for split in splits[1:] for name in split.names]
        pairs = [
            f"{names[i]} and {splits[0].names[np.argmax(own == others[i])]}" for i in copied[:3]
        ]
        log.warning(
            f"{len(copied):,} of the {len(others):,} validation and test images have a copy or "
            f"near-copy among the training images, which flatters the accuracy:{listed(pairs)}"
        )
    return own, len(copied)


def _hold_out(
    train: Split, copies: np.ndarray, options: DatasetOptions, is_named: bool
) -> np.ndarray:
    """Whether each image becomes a validation image. `copies` has their group numbers."""
    classes, groups = train.pixels.listing.classes, copies
    if options.group != "none":
        if options.group or isinstance(train.pixels.listing.images, list):
            groups = merge(groups, shots_by_name(train, options.group))
        if not is_named:
            groups = merge(groups, frames_of_a_scene(train))
    held = choose_held_out(train.names, train.labels, groups, options.validation)
    sizes = np.bincount(train.labels[held], minlength=len(classes))
    if lacking := [classes[label] for label in np.flatnonzero(sizes == 0)]:
        reason = "they have one picture, or only copies or one group of shots"
        log.warning(f"these classes cannot be validated, as {reason}:{listed(lacking)}")
    return held


def _remark_on(dataset: Dataset, net: NetOptions) -> None:
    sizes = np.bincount(dataset.train.labels)
    if dataset.imbalance >= NOTABLE_IMBALANCE and not net.dataset.balance:
        most, least = dataset.classes[sizes.argmax()], dataset.classes[sizes.argmin()]
        log.warning(
            f"the classes are imbalanced: {most} has {sizes.max():,} training images and {least} "
            f"has {sizes.min():,}. With balance=1 in [net], all classes are drawn equally often"
        )
    originals = dataset.train.summaries("size").astype(np.int64)
    width, height = originals[np.argsort(originals.prod(axis=1))[len(originals) // 2]]
    ratios = width / net.input.width, height / net.input.height
    shrink = min(ratios) if net.input.resize == "crop" else max(ratios)
    if shrink >= 1.5:
        log.info(
            f"pictures shrink {shrink:.3g} times, from a typical {width}x{height} to "
            f"{net.input.width}x{net.input.height}; raise width and height if fine detail matters"
        )
