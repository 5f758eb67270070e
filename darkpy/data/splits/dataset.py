"""Opening a data set: any source becomes training, validation and test splits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.net import SOLVING_FOLDS
from darkpy.data.augmentation.variations import stored_view
from darkpy.data.listing import Listing, Listings, leave_out
from darkpy.data.names import moves_a_class
from darkpy.data.pictures.appearance import Appearance, features, measure_appearance
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.pictures.pixels import Pixels
from darkpy.data.progress import Progress, silent
from darkpy.data.sources.boxes.reading import boxes_of_data_file
from darkpy.data.sources.darknet import is_data_file, read_data_file
from darkpy.data.sources.named import CLASSES, NAMES
from darkpy.data.sources.options import NO_OPTIONS, ReadOptions
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.copies import (
    exact_copies,
    merge,
    near_copies,
    rows_by_value,
)
from darkpy.data.splits.holdout import choose_folds, choose_held_out
from darkpy.data.splits.scenes import short_scenes, with_the_same_boxes
from darkpy.data.splits.shots import frames_of_a_scene, roboflow_copies, shots_by_name
from darkpy.data.splits.split import Split
from darkpy.data.splits.strata import kinds_of, strata_of
from darkpy.errors import DarkpyError, listed, log

Fingerprint = dict[str, dict[str, list[int]]]  # split: class: [images, checksum]

NOTABLE_IMBALANCE = 3
COPY = "copy of a training image: "  # in `held_out`, before the name of such a validation image


class NoSuchSplit(DarkpyError):
    """The data lacks the split that was asked for."""


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Split
    validation: Split | None
    test: Split | None
    # What a run records to repeat its validation split: the names of the images that darkpy took
    # out of training to validate; or else, marked with COPY, of those that it took out of the
    # data's own validation split.
    held_out: list[str]
    copies_across_splits: int  # validation and test images that have a copy in training
    # For a new run that needs them: the fold that scores each training image, or -1 if none can.
    folds: np.ndarray | None = None

    @property
    def task(self) -> str:
        return self.train.pixels.listing.task

    @property
    def has_own_validation(self) -> bool:
        return self.validation is not None and not _parts_of(self.held_out)[0]

    @property
    def imbalance(self) -> float:
        """The largest class's size over the smallest's. Of boxes, a class may have none."""
        sizes = self.train.class_sizes
        return float(sizes.max() / sizes[sizes > 0].min())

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
            result[f"{split.name} order"] = {"": [0, split.targets.checksum()]}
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
        if changes or now == earlier:
            return changes
        if self.task == "regress":
            return ["the numbers to predict have changed"]
        if self.task == "detect":
            return ["the boxes were edited, or are in another order"]
        return ["the images or classes are in another order"]


class EarlierRun(NamedTuple):
    """The run that made the starting weights. Its training images cannot validate."""

    trained_on: Callable[[Split], np.ndarray]  # whether it was, for each image
    held_out: list[str]


def open_dataset(
    source: Source,
    net: NetOptions,
    threads: int = 1,
    progress: Progress = silent,
    held_out: list[str] | None = None,
    earlier: EarlierRun | None = None,
) -> Dataset:
    """Everything that training needs. `held_out` repeats an earlier run's validation split."""
    options = replace(ReadOptions.for_new_model(net.dataset), rules_out_boxes=not net.head)
    if held_out is not None:
        options = ReadOptions.for_trained_model(net.dataset, [])
    readers = read_source(source, progress, options)
    if "train" not in readers:
        raise DarkpyError(f"{source} has no training images, only {' and '.join(readers)} ones")
    held_names, copy_names = _parts_of(held_out or [])
    if held_names:
        readers.pop("validation", None)
    cache = Cache(View.of(net), threads, progress)
    splits = _load_splits(readers, net, cache)
    train = splits.pop("train")

    is_named = _is_named(source)
    copies, originals = _look_for_copies(train, splits, near=not is_named)
    if own := splits.get("validation"):
        # `validation=0` with nothing but copies gives no validation split, so nothing to record.
        ends_with_none = net.dataset.validation == 0 and len(originals["validation"]) == len(own)
        learnt = [own.names[i] for i in np.flatnonzero(earlier.trained_on(own))] if earlier else []
        for name in learnt or copy_names:
            originals["validation"].setdefault(name, "one that the starting weights have seen")
        if held_out is None or copy_names or ends_with_none:  # older runs kept their copies
            left_out = _leave_out_copies(splits, originals.pop("validation"))
            copy_names = [] if ends_with_none else left_out
    fraction, rule = net.dataset.validation, net.dataset.group
    fold_count = net.dataset.folds or SOLVING_FOLDS * net.start.solve
    holds_out = "validation" not in splits and fraction != 0 and (fraction or not net.dataset.folds)
    groups = copies
    if held_out is None and (holds_out or fold_count):
        groups = _groups_of(train, copies, rule, is_named)
    if not holds_out:
        if fraction or (rule not in ("", "none") and not fold_count):
            keys = "`validation` has" if fold_count else "`validation` and `group` have"
            log.warning(f"{keys} no effect: no images are being held out")
    else:
        if held_out is None:
            held = _hold_out(train, groups, fraction, earlier)
        else:
            held = _has_name_in(train, held_names)
        if held.any():
            splits["validation"] = _take_part("validation", train, held, cache)
            held_names = splits["validation"].names
        train, groups = train.select(~held), groups[~held]
        train.targets.check_learnable(train.pixels.listing.origin)

    dataset = Dataset(
        classes=train.pixels.listing.classes,
        train=train,
        validation=splits.get("validation"),
        test=splits.get("test"),
        held_out=held_names or [COPY + name for name in copy_names],
        copies_across_splits=_count_copies(originals),
        folds=_folds(train, groups, fold_count, earlier)
        if fold_count and held_out is None
        else None,
    )
    _remark_on(dataset, net)
    return dataset


def open_own_splits(
    source: Source, net: NetOptions, threads: int, progress: Progress
) -> dict[str, Split]:
    """The splits that the data itself has, as training would find them before it holds any out."""
    readers = read_source(source, progress, ReadOptions.for_new_model(net.dataset))
    images = next(iter(readers.values()))().images
    if isinstance(images, np.ndarray) and images.ndim == 4:  # at their own size they need no cache
        _, height, width, channels = images.shape
        net = replace(net, input=replace(net.input, width=width, height=height, channels=channels))
    splits = _load_splits(readers, net, Cache(View.of(net), threads, progress))
    train, *_ = splits.values()
    others = {name: split for name, split in splits.items() if split is not train}
    originals = _look_for_copies(train, others, near=not _is_named(source))[1] if others else {}
    if "validation" in originals:
        _leave_out_copies(splits, originals.pop("validation"))
    _count_copies(originals)
    return splits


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
    readers = read_source(source, progress, ReadOptions.for_trained_model(net.dataset, classes))
    held_names, copy_names = _parts_of(held_out or [])
    if held_names:
        readers.pop("validation", None)
    unsplit_and_new = held_out is None and set(readers) == {"train"}
    choices = [name for name in ("test", "validation") if name in readers]
    choices += ["test"] if unsplit_and_new else ["validation"] if held_names else []
    if split is None and not choices:
        raise NoSuchSplit(
            "the data has no test split, and the run held no images out\n"
            "help: give other images with --data"
        )
    split = split or choices[0]
    if split not in (*choices, *readers):
        raise NoSuchSplit(f"the data has no {split} split")

    listing = _for_model(readers[split if split in readers else "train"](), classes)
    if (held_names and split != "test") or (copy_names and split == "validation"):
        named, wanted = set(held_names or copy_names), bool(held_names) and split == "validation"
        rows = np.flatnonzero([(name in named) == wanted for name in listing.names])
        listing = listing.select(rows, f"{listing.origin} ({split})")
    if not len(listing):
        raise DarkpyError(f"{listing.origin} has no images")
    cache = Cache(View.for_answers(net), threads, progress)
    return _readable_images(split, cache.load(listing), cache.view)


def is_runs_own_data(
    source: Source, net: NetOptions, classes: list[str], held_out: list[str], earlier: Fingerprint
) -> bool:
    """Whether `source` is a moved or copied form of the data that a run held images out of."""
    options = ReadOptions.for_trained_model(net.dataset, classes)
    if not _parts_of(held_out)[0] or set(read_source(source, silent, options)) != {"train"}:
        return False
    try:
        found = open_split(source, net, classes, held_out, "validation").class_checksums()
    except DarkpyError:  # none of the held-out names is there
        return False
    return any(found.get(name) == entry for name, entry in earlier.get("validation", {}).items())


def class_names(source: Source, options: ReadOptions = NO_OPTIONS) -> list[str]:
    return classes_and_task(source, options)[0]


def classes_and_task(source: Source, options: ReadOptions) -> tuple[list[str], str]:
    """Found without decoding or downloading anything. The task is "" if the cfg must tell it."""
    if isinstance(source, str) and source in NAMES:
        return CLASSES[source], ""
    if is_data_file(source):
        path = Path(str(source)).absolute()
        if options.task == "detect" or (not options.task and boxes_of_data_file(path, options)):
            return read_data_file(path).names, "detect"
        return read_data_file(path).classes, ""
    readers = read_source(source, silent, options)
    listing = (readers.get("train") or next(iter(readers.values())))()
    return listing.classes, listing.task


def _is_named(source: Source) -> bool:
    """The named sets are benchmarks, in which two digits that look alike are not copies."""
    return isinstance(source, str) and source in NAMES


def _parts_of(held_out: list[str]) -> tuple[list[str], list[str]]:
    """The names of held-out training images, and of validation images that were copies."""
    copies = [name.removeprefix(COPY) for name in held_out if name.startswith(COPY)]
    return ([], copies) if copies else (held_out, [])


def _load_splits(readers: Listings, net: NetOptions, cache: Cache) -> dict[str, Split]:
    """The data's own splits, decoded. Faults in the labels are found before that slow work."""
    first = "train" if "train" in readers else next(iter(readers))
    listing = readers[first]()
    listing.targets.check_learnable(listing.origin)
    others = {
        name: other.numbered_as(listing.classes, "the training split")
        for name, read in readers.items()
        if name != first and len(other := read())
    }
    train = _readable_images(first, cache.load(listing, stored_view(net, listing)), cache.view)
    train.targets.check_learnable(listing.origin)
    return {first: train} | {
        name: _readable_images(name, cache.load(other), cache.view)
        for name, other in others.items()
    }


def _for_model(listing: Listing, classes: list[str]) -> Listing:
    """Bare numbers, as in IDX files, stand for the model's classes in their order."""
    by_number = {str(number): name for number, name in enumerate(classes)}
    if set(listing.classes) <= set(by_number) and not any(name.isdecimal() for name in classes):
        log.info(f"the data's classes are numbers, and are read as 0 = {classes[0]}, and so on")
        listing = listing.renamed([by_number[name] for name in listing.classes])
    elif listing.task == "detect" and _are_respelt(listing.classes, classes):
        pairs = [f"{own} as {name}" for own, name in zip(listing.classes, classes) if own != name]
        log.info(f"the data's classes are matched with the model's by place:{listed(pairs)}")
        listing = listing.renamed(classes)
    return listing.numbered_as(classes, "the model")


def _are_respelt(own: list[str], classes: list[str]) -> bool:
    """Whether a few names differ, and none has moved, as COCO's do from Darknet's coco.names."""
    same = sum(a == b for a, b in zip(own, classes))
    return len(classes) / 2 < same < len(own) == len(classes) and not moves_a_class(own, classes)


def _readable_images(name: str, pixels: Pixels, view: View) -> Split:
    """The split of all images that can be read. A warning lists the others."""
    listing = pixels.listing
    unreadable = [(listing.names[row], reason) for row, reason in pixels.problems.items()]
    lines = [f"{name}: {reason}" for name, reason in unreadable]
    if len(lines) == len(listing):
        raise DarkpyError(f"no image of {listing.origin} can be read:{listed(lines)}")
    if lines:
        count = f"{len(lines):,} of the {len(listing):,} images of {listing.origin}"
        leave_out(count, f"they cannot be read:{listed(lines, limit=None)}")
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


def _look_for_copies(
    train: Split, others: dict[str, Split], near: bool
) -> tuple[np.ndarray, dict[str, dict[str, str]]]:
    """Group numbers for `train`; and for each other split, its copies and their originals."""
    splits = [train, *others.values()]
    ends = np.cumsum([len(split) for split in splits])

    def thumbnails_of(rows: np.ndarray) -> np.ndarray:  # rising, and counted through all splits
        parts = zip(splits, np.split(rows, np.searchsorted(rows, ends[:-1])), ends, strict=True)
        return np.concatenate([s.summaries("thumbnail", r - end + len(s)) for s, r, end in parts])

    groups = exact_copies(np.concatenate([split.summaries("checksum") for split in splits]))
    look_alikes = groups
    if near:
        targets = np.concatenate([split.labels for split in splits])
        labels = strata_of(kinds_of(targets))
        look_alikes = near_copies(thumbnails_of, labels)
        if targets.dtype == object:  # a scene in which the objects have moved is no copy
            groups = merge(groups, with_the_same_boxes(look_alikes, targets, thumbnails_of))
            look_alikes = short_scenes(look_alikes)
        else:
            groups = merge(groups, look_alikes)
        if isinstance(splits[0].pixels.listing.images, list):  # files, which have names
            names = [name for split in splits for name in split.names]
            groups = merge(groups, roboflow_copies(names, labels))
    own, *parts = np.split(groups, ends[:-1])
    first_row = np.full(len(groups), -1)  # for each group, its first training image
    first_row[own[::-1]] = np.arange(len(own))[::-1]
    return merge(groups, look_alikes)[: len(own)], {
        name: {
            split.names[row]: train.names[first_row[part[row]]]
            for row in np.flatnonzero(first_row[part] >= 0)
        }
        for (name, split), part in zip(others.items(), parts)
    }


def _leave_out_copies(splits: dict[str, Split], originals: dict[str, str]) -> list[str]:
    """Take the copies out of the validation split, or it out of `splits` if it has nothing else."""
    whole = splits["validation"]
    kept = whole.rows[~_has_name_in(whole, list(originals))] if originals else whole.rows
    if len(kept):
        splits["validation"] = replace(whole, rows=kept)
    else:
        del splits["validation"]
    if originals:
        count = f"{len(whole) - len(kept):,} of the {len(whole):,} validation images"
        leave_out(count, f"they are copies of training images:{_listed_pairs(originals)}")
    return list(originals)


def _count_copies(originals: dict[str, dict[str, str]]) -> int:
    for split, pairs in originals.items():
        if pairs:
            log.warning(
                f"{len(pairs):,} {split} images have a copy or near-copy among the training "
                f"images:{_listed_pairs(pairs)}"
            )
    return sum(map(len, originals.values()))


def _listed_pairs(originals: dict[str, str]) -> str:
    return listed([f"{copy} and {original}" for copy, original in originals.items()], limit=3)


def _groups_of(train: Split, copies: np.ndarray, rule: str, is_named: bool) -> np.ndarray:
    """A number for each image, shared by copies, and by the shots that the `group` key joins."""
    groups = copies
    if rule != "none":
        if rule or isinstance(train.pixels.listing.images, list):
            groups = merge(groups, shots_by_name(train, rule))
        if not is_named and train.pixels.listing.task == "classify":
            groups = merge(groups, frames_of_a_scene(train))
    return groups


def _folds(train: Split, groups: np.ndarray, count: int, earlier: EarlierRun | None) -> np.ndarray:
    """See Dataset.folds. A class that lies in one fold cannot be learnt from the others."""
    folds = choose_folds(train.names, train.strata, groups, count)
    has_classes = train.pixels.listing.task == "classify"
    classes = train.labels if has_classes else np.zeros(len(train), int)
    unscored = earlier.trained_on(train) if earlier else np.zeros(len(train), bool)
    for rows in rows_by_value(classes):
        unscored[rows] |= np.ptp(folds[rows]) == 0
    unscored = np.isin(groups, groups[unscored])
    if unscored.any():
        reason = "their class has one picture, or only copies or one group of shots"
        reason += ", or the starting weights have seen them" * bool(earlier)
        names = listed([train.names[row] for row in np.flatnonzero(unscored)], limit=3)
        log.warning(f"{unscored.sum():,} images cannot be cross-validated, as {reason}:{names}")
    return np.where(unscored, -1, folds)


def _hold_out(
    train: Split, groups: np.ndarray, fraction: float | None, earlier: EarlierRun | None
) -> np.ndarray:
    """Whether each image becomes a validation image."""
    classes = train.pixels.listing.classes
    held = choose_held_out(train.names, train.strata, groups, fraction)
    learnt = np.isin(groups, groups[earlier.trained_on(train)] if earlier else [])
    if earlier and (lost := (held & learnt).sum()):
        held |= np.isin(groups, groups[_has_name_in(train, earlier.held_out)])
        held |= (~learnt).sum() == len(earlier.held_out)  # they are the same, under other names
        held &= ~learnt
        log.info(f"{lost:,} images cannot validate, as the starting weights were trained on them")
    is_used = train.class_sizes > 0
    for label in np.flatnonzero(is_used & (train.targets.select(~held).counts() == 0)):
        # A label that is no image's rarest has no stratum to keep one of its images in training.
        held[groups == groups[train.members[classes[label]][0]]] = False
    sizes = train.targets.select(held).counts()
    if lacking := [classes[label] for label in np.flatnonzero(is_used & (sizes == 0))]:
        reason = "they have one picture, or only copies or one group of shots"
        reason += ", or the starting weights have seen them" * bool(learnt.any())
        log.warning(f"these classes cannot be validated, as {reason}:{listed(lacking)}")
    return held


def _remark_on(dataset: Dataset, net: NetOptions) -> None:
    sizes, is_imbalanced = dataset.train.class_sizes, dataset.imbalance >= NOTABLE_IMBALANCE
    if dataset.task == "classify" and is_imbalanced and not net.dataset.balance:
        most, least = dataset.classes[sizes.argmax()], dataset.classes[sizes.argmin()]
        log.warning(
            f"the classes are imbalanced: {most} has {sizes.max():,} training images and {least} "
            f"has {sizes.min():,}. With balance=1 in [net], all classes are drawn equally often"
        )
    if unused := [dataset.classes[label] for label in np.flatnonzero(sizes == 0)]:
        log.warning(f"these classes have no boxes to learn from:{listed(unused)}")
    originals = dataset.train.sizes.astype(np.int64)
    width, height = originals[np.argsort(originals.prod(axis=1))[len(originals) // 2]]
    ratios = width / net.input.width, height / net.input.height
    shrink = min(ratios) if net.input.resize == "crop" else max(ratios)
    if shrink >= 1.5:
        log.info(
            f"pictures shrink {shrink:.3g} times, from a typical {width}x{height} to "
            f"{net.input.width}x{net.input.height}; raise width and height if fine detail matters"
        )
