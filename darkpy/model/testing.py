"""Reading data as a trained model knows it, and measuring the model on new images."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from darkpy.config import NetOptions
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
from darkpy.model.description import Description
from darkpy.model.loading import data_source, own_source
from darkpy.model.migration import as_once_read
from darkpy.model.model import Model
from darkpy.model.run import MODEL_CFG, Record, Run
from darkpy.shell import command
from darkpy.tasks.evaluation import Evaluation


class NoSuchSplit(DarkpyError):
    """The data lacks the split that was asked for."""


def evaluate(
    model: Model, split: Split, indices: np.ndarray | None = None, progress: Progress = silent
) -> Evaluation:
    """Run the model over a split, or over some of its images."""
    indices = np.arange(len(split)) if indices is None else indices
    parts, tile = [], model.config.net.input.tile
    step = 1 if tile else model.chunk
    for start in range(0, len(indices), step):
        progress("testing", start, len(indices))
        chunk = indices[start : start + step]
        images = split.images(chunk)
        if tile:
            outputs = model.output_in_windows(split.original(chunk[0]))
        else:
            outputs = model.checked_outputs(images)
        labels = model.task.labels_of(images, slice(None), split.labels[chunk])
        sizes = split.summaries("size", chunk)
        parts.append(model.task.evaluate(split.name, outputs, labels, sizes))
    progress("testing", len(indices), len(indices))
    return replace(
        Evaluation.joined(parts),
        unreadable=len(split.unreadable),
        same_scene=split.same_scene,
        chose_thresholds=split.validated_the_run,
    )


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
    plan = as_once_read(source, plan)
    classes = classes or (model.labels if model.has_names or stored else plan.classes)
    if plan.classes:
        build_layers(config, len(classes))  # This refuses another number of outputs.
    else:  # The task learns from the pictures alone.
        classes = []
    trained = stored.classes if stored else classes
    today = (described and described.classes) or trained
    if any(old != new and new in trained for old, new in zip(trained, today)):
        raise DarkpyError(
            "a class has been renamed to another's old name, so the data could mean either\n"
            "help: give the classes their old names in labels.txt, or names that are new"
        )

    @cache
    def listing(name: str) -> Listing:
        return _as_in_training(read(source, plan, progress, only=[name])[name], trained, classes)

    if not (described and stored):
        _check_unknown_training(model, source, plan, split)
        return _open([*plan.splits], listing, model, split, False, progress)
    is_same = source.name == (own or described.trained.net.dataset.data or None)
    images, is_own = _open([*plan.splits], listing, model, split, is_same, progress)
    if described.seen and split != "train" and not (source.is_named and is_own):
        images = TrainingChecksums.from_bytes(described.seen).left_out_of(images, progress)
    validated = is_own and images.name == "validation"
    validated |= any(x in _validated(described).values() for x in images.class_checksums().values())
    return replace(images, validated_the_run=validated), is_own


def _as_in_training(listing: Listing, trained: list[str], today: list[str]) -> Listing:
    """Data may have the classes' names of training, or those that labels.txt has today.

    Shapes' classes may be spelt otherwise here and there, as COCO's are in coco.names.
    """
    most = len(trained) // 2 + 1 if listing.targets.lists_its_classes else None
    outputs = match_classes(listing.classes, trained, today, by_place_from=most)
    names = [own if x is None else trained[x] for own, x in zip(listing.classes, outputs)]
    if pairs := [f"{own} as {name}" for own, name in zip(listing.classes, names) if own != name]:
        log.info("the data's classes are taken for those of training:%s", listed(pairs, 3))
    return listing.renamed(names).numbered_as(trained, "the model")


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
    splits: list[str], listing: Callable[[str], Listing], model: Model, split: str | None,
    is_same: bool, progress: Progress,
) -> tuple[Split, bool]:  # fmt: skip
    """One split: by default test, or else validation. New data without splits is all a test."""
    view, described = View.for_answers(model.config.net), model.description
    decoded = partial(decode_split, view=view, threads=model.threads, progress=progress)
    if "test" in splits and split in (None, "test"):
        return decoded("test", listing("test")), is_same
    division = (described and described.division) or Division()
    needs_train = division.held_out or split == "train" or splits == ["train"]
    needed = {"train", "validation"} if needs_train else {"validation"}
    listings = {name: listing(name) for name in splits if name in needed}

    # The run's own data, even if it has moved, is divided as the run had it.
    divided, name = division.narrowed(listings, name_checksum), split or "validation"
    validation = decoded("validation", x) if (x := divided.get("validation")) else None
    then, now = _validated(described), validation.class_checksums() if validation else {}
    if division.held_out and now.keys() < then.keys():
        is_same = False  # A class's files have other names now, so only their checksums tell.
    elif is_same or any(checksum in then.values() for checksum in now.values()):
        if validation and name == "validation":
            return replace(validation, same_scene=division.same_scene), True
        listings, is_same = listings | divided, True
    if not is_same and splits == ["train"]:
        listings["test"], name = listings["train"], split or "test"
    if name in listings:
        return decoded(name, listings[name]), is_same
    if split:
        raise NoSuchSplit(f"the data has no {split} split")
    raise NoSuchSplit(
        "the data has no test split, and the run held no images out\n"
        "help: give other images with --data"
    )


def _validated(described: Description | None) -> dict[str, list[int]]:
    """The class_checksums of the images that validated the run."""
    trained = described and described.trained_on
    return trained.fingerprint.get("validation", {}) if trained else {}


def reopen_dataset(
    record: Record, source: Source, net: NetOptions, threads: int, progress: Progress = silent
) -> Dataset:
    """A run's data, read and split as it was."""
    plan = as_once_read(source, find_plan(source, net.dataset, record.trained_on.plan, is_own=True))
    return open_dataset(read(source, plan, progress), net, threads, progress, record.division)


def unchanged_dataset(
    run: Run, source: Source, net: NetOptions, threads: int, progress: Progress
) -> Dataset:
    """The same, for a run that is to go on, which it can only if the data is as it was."""
    record, trained = run.record, run.record.trained_on
    cfg = record.cfg_path if Path(record.cfg_path).is_file() else run.path / MODEL_CFG
    anew = command("train", cfg, "--data", source.name or "DATA", "--weights", run.path)
    try:
        dataset = reopen_dataset(record, source, net, threads, progress)
        if changes := "; ".join(dataset.changes_since(trained.fingerprint)):
            raise DarkpyError(
                f"the data has changed since {run.path} began: {changes}\nhelp: put it back"
            )
        return dataset
    except DarkpyError as error:
        advice = f"or start a new run from this one with `{anew}`"
        if not trained.plan.format:
            cause = "an earlier darkpy may have read this data otherwise"
            advice = f"{cause}; if so, mend any fault above, and start a new run with `{anew}`"
        raise DarkpyError(f"{error}\nhelp: {advice}") from None
