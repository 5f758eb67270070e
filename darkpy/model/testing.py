"""Reading data as a trained model knows it, and measuring the model on new images."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from darkpy.config import NetOptions, parse_config
from darkpy.data.discover import Data, Source, find_plan
from darkpy.data.formats import read
from darkpy.data.listing import Listing
from darkpy.data.names import match_classes, name_checksum
from darkpy.data.pictures.images import View
from darkpy.data.plan import Plan
from darkpy.data.splits.checksums import TrainingChecksums
from darkpy.data.splits.dataset import Dataset, open_dataset
from darkpy.data.splits.holdout import Division
from darkpy.data.splits.split import Split, decode_split
from darkpy.errors import DarkpyError, Progress, listed, log, silent
from darkpy.layers import build_layers
from darkpy.model.description import Description, without_names
from darkpy.model.loading import data_source, own_source
from darkpy.model.model import Model
from darkpy.model.record import Record
from darkpy.tasks.evaluation import Evaluation

FOLDER, WORD = re.compile(r"[^/]+"), re.compile(r"[^\W_]+")  # cat/1.jpg, and cat_1.jpg


class NoSuchSplit(DarkpyError):
    """The data lacks the split that was asked for."""


def evaluate(
    model: Model, split: Split, indices: np.ndarray | None = None, progress: Progress = silent
) -> Evaluation:
    """Run the model over a split, or over some of its images."""
    indices = np.arange(len(split)) if indices is None else indices
    parts = []
    for start in range(0, len(indices), model.chunk):
        progress("testing", start, len(indices))
        chunk = indices[start : start + model.chunk]
        images = split.images(chunk)
        outputs = model.checked_outputs(images)
        labels = model.task.labels_of(images, slice(None), split.labels[chunk])
        sizes = split.summaries("size", chunk)
        parts.append(model.task.evaluate(split.name, outputs, labels, sizes))
    progress("testing", len(indices), len(indices))
    result = Evaluation.joined(parts)
    return replace(result, unreadable=len(split.unreadable), same_scene=split.same_scene)


@dataclass(frozen=True)
class Reading:
    """A data set, and one way to take its class names."""

    splits: list[str]
    read: Callable[[str], Listing]
    naming: list[str]  # what this data calls the model's classes
    trained: list[str]  # what the training data called them

    def listing(self, split: str) -> Listing:
        """A split with its classes numbered and named as in training."""
        return _numbered(self.read(split), self.naming).renamed(self.trained)

    def division(self, hidden: Division) -> Division:
        """A division that has checksums for names, with the names that its images have here."""
        held_out = self._names("train", set(hidden.held_out))
        left_out = self._names("validation", set(hidden.left_out))
        return replace(hidden, held_out=held_out, left_out=left_out)

    def _names(self, split: str, checksums: set[str]) -> list[str]:
        """A class that has been renamed may have been renamed in its images' paths too."""
        names = self.read(split).names if checksums and split in self.splits else []
        old = dict(zip(self.naming, self.trained))
        patterns = (FOLDER, WORD) if self.naming != self.trained else ()
        earlier = [[x.sub(lambda m: old.get(m[0], m[0]), name) for name in names] for x in patterns]
        found = (
            [name for name, then in zip(names, each) if name_checksum(then) in checksums]
            for each in (*earlier, names)
        )
        return max(found, key=len)


def _readings(
    splits: list[str], read: Callable[[str], Listing], today: list[str], trained: list[str]
) -> list[Reading]:
    """Classes may be renamed in labels.txt. If names were swapped, both fit: the old come first."""
    namings = [trained]
    if today != trained:
        found = {name for split in splits for name in read(split).classes}
        most = max(len(found.intersection(naming)) for naming in (trained, today))
        namings = [x for x in (trained, today) if len(found.intersection(x)) == most]
    return [Reading(splits, read, naming, trained) for naming in namings]


def _numbered(listing: Listing, classes: list[str]) -> Listing:
    """Shapes' classes may be spelt otherwise here and there, as COCO's are in coco.names."""
    most = len(classes) // 2 + 1 if listing.targets.lists_its_classes else None
    outputs = match_classes(listing.classes, classes, by_place_from=most)
    names = [own if x is None else classes[x] for own, x in zip(listing.classes, outputs)]
    if pairs := [f"{own} as {name}" for own, name in zip(listing.classes, names) if own != name]:
        log.info("the data's classes are matched with the model's by place:%s", listed(pairs, 3))
    return listing.renamed(names).numbered_as(classes, "the model")


def images_to_test(
    model: Model,
    data: Data | None,
    split: str | None,
    progress: Progress,
    classes: list[str] | None = None,
) -> tuple[Split, bool]:
    """The images, and whether they belong to the data that the model was trained on.

    They are never its training images, unless those are asked for. `classes` is for data that has
    other names for the outputs than the model's labels.
    """
    config, described = model.config, model.description
    own = model.run.record.data if model.run and model.run.has_state else None
    source = data_source(config, own if data is None else data)
    if source is None:
        raise DarkpyError("there is no data to test on\nhelp: give it with --data")
    stored = described.trained_on.plan if described and described.trained_on else None
    is_own = bool(own) and data is None
    plan = find_plan(source, config.net.dataset, stored, [model.task.name], is_own=is_own)
    classes = classes or (model.labels if model.has_names or stored else plan.classes)
    if plan.classes:
        build_layers(config, len(classes))  # This refuses another number of outputs.
    else:  # The task learns from the pictures alone.
        classes = []
    read_split = cache(lambda name: read(source, plan, progress, only=[name])[name])
    readings = _readings([*plan.splits], read_split, classes, stored.classes if stored else classes)
    if not (described and stored):
        _check_unknown_training(model, source, plan, split)
        return _open(readings[0], model, split, False, progress)

    is_same = source.name == (own or parse_config(described.cfg).net.dataset.data or None)
    seen = TrainingChecksums.from_bytes(described.seen) if described.seen else None
    for reading in readings:
        images, is_own = _open(reading, model, split, is_same, progress)
        if reading is readings[-1] or _has_old_names(images, described, seen, classes):
            break
    if seen and split != "train" and not (source.is_named and is_own):
        images = seen.left_out_of(images, progress)
    return images, is_own


def _check_unknown_training(model: Model, source: Source, plan: Plan, split: str | None) -> None:
    if split or set(plan.splits) != {"train"}:
        return
    cfgs_own = own_source(model.config)
    if model.run or (cfgs_own and cfgs_own.name == source.name):
        raise DarkpyError(
            f"nothing beside {model.weights_path} tells which images it was trained on\n"
            "help: use the whole run folder; or, if all these are new, add --split test"
        )
    log.info("testing on all of these images; nothing tells whether any were trained on")


def _open(
    reading: Reading, model: Model, split: str | None, is_same: bool, progress: Progress
) -> tuple[Split, bool]:
    """One split: by default test, or else validation. New data without splits is all a test."""
    view, described = View.for_answers(model.config.net), model.description

    def decoded(name: str, listing: Listing) -> Split:
        if not len(listing):
            raise DarkpyError(f"{listing.origin} has no images")
        return decode_split(name, listing, view, model.threads, progress)

    if "test" in reading.splits and split in (None, "test"):
        return decoded("test", reading.listing("test")), is_same
    division = reading.division((described and described.division) or Division())
    needs_train = division.held_out or split == "train" or reading.splits == ["train"]
    needed = {"train", "validation"} if needs_train else {"validation"}
    listings = {name: reading.listing(name) for name in reading.splits if name in needed}

    # The run's own data, even if it has moved, is divided as the run had it.
    divided, name = division.narrowed(listings), split or "validation"
    validation = decoded("validation", x) if (x := divided.get("validation")) else None
    if is_same or (validation and _is_unchanged(validation, described)):
        if validation and name == "validation":
            return replace(validation, same_scene=division.same_scene), True
        listings, is_same = listings | divided, True
    elif reading.splits == ["train"]:
        listings["test"], name = listings["train"], split or "test"
    if name in listings:
        return decoded(name, listings[name]), is_same
    if split:
        raise NoSuchSplit(f"the data has no {split} split")
    raise NoSuchSplit(
        "the data has no test split, and the run held no images out\n"
        "help: give other images with --data"
    )


def _is_unchanged(validation: Split, described: Description | None) -> bool:
    """Whether images with the held-out names are the very pictures, for one class at least."""
    trained = described and described.trained_on
    stored = trained.fingerprint.get("validation", {}).values() if trained else ()
    return any(checksum in stored for checksum in validation.class_checksums().values())


def _has_old_names(
    images: Split, described: Description, seen: TrainingChecksums | None, today: list[str]
) -> bool:
    """Whether a renamed class has, under its old name, the very pictures that it had then."""
    assert described.trained_on
    known = [*described.trained_on.fingerprint.values(), *(seen.own_splits if seen else ())]
    renamed = {old for old, new in zip(described.trained_on.plan.classes, today) if old != new}
    checksums = images.class_checksums()
    return any(x.get(name) == checksums[name] for x in known for name in renamed & set(checksums))


def reopen_dataset(
    record: Record,
    labels: list[str],
    source: Source,
    net: NetOptions,
    threads: int,
    progress: Progress = silent,
) -> Dataset:
    """A run's data, read and split as it was. Its classes may since have taken the `labels`."""
    stored = record.trained_on
    listings = read(source, find_plan(source, net.dataset, stored.plan, is_own=True), progress)

    for reading in _readings([*listings], listings.__getitem__, labels, stored.plan.classes):
        if reading.naming == reading.trained:
            candidates, division = [listings], record.division
        else:  # A list keeps its order, but folders are read in the order of their names.
            renamed = {split: reading.listing(split) for split in listings}
            candidates = [renamed, {split: _by_class(x) for split, x in renamed.items()}]
            division = reading.division(without_names(record.division))
        for candidate in candidates:
            dataset = open_dataset(candidate, net, threads, progress, division)
            if not dataset.changes_since(stored.fingerprint):
                return dataset
    return dataset


def _by_class(listing: Listing) -> Listing:
    return listing.select(np.argsort(listing.targets.strata(), kind="stable"), listing.origin)
