"""Which images a model is tested on: never its training images, unless they are asked for."""

import re
from dataclasses import replace

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.progress import Progress, silent
from darkpy.data.sources.named import NAMES
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.dataset import class_names, is_runs_own_data, open_split
from darkpy.data.splits.seen import Seen
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, log
from darkpy.layers import build_layers
from darkpy.model.description import TrainingData
from darkpy.model.loading import FoundModel, data_source, own_source
from darkpy.model.model import Model
from darkpy.tasks.task import Evaluation


def images_to_test(
    choice: FoundModel, model: Model, data: Source | None, split: str | None, progress: Progress
) -> tuple[Split, bool]:
    """The images, and whether they belong to the data that the model was trained on."""
    trained = choice.trained_on
    source = data_source(model.config, trained.source if trained and data is None else data)
    if source is None:
        raise DarkpyError("there is no data to test on\nhelp: give it with --data")
    options = ReadOptions.for_trained_model(model.config.net.dataset, [])
    classes = choice.classes or class_names(source, options)
    if len(classes) != model.outputs and not model.labels[0].isdecimal():
        classes = model.labels  # they come from a names file; the data may have only some of them
    build_layers(model.config, len(classes))  # refuses a net with another number of outputs
    if trained:
        classes = naming_in_use(model, source, trained, classes, split, progress)
    elif split is None and set(read_source(source, options=options)) == {"train"}:
        if choice.run or (isinstance(source, str) and source == own_source(model.config)):
            raise DarkpyError(
                f"nothing beside {choice.weights} tells which images it was trained on\n"
                "help: use the whole run folder; or, if all these are new, add --split test"
            )
        log.info("testing on all of these images; nothing tells whether any were trained on")
    held_out = held_out_of(model, source, trained, classes)
    images = unseen_images(model, source, trained, classes, held_out, split, progress)
    return images, held_out is not None


def naming_in_use(
    model: Model,
    source: Source,
    trained: TrainingData,
    classes: list[str],
    split: str | None,
    progress: Progress,
) -> list[str]:
    """The old class names or the new. If both fit, only the run's unchanged data has the old."""
    namings = namings_of(source, model.config.net, trained.classes, classes)
    if len(namings) == 2 and trained.seen:
        held_out = held_out_of(model, source, trained, trained.classes)
        found = open_split(
            source, model.config.net, trained.classes, held_out, split, model.threads, progress
        )
        known = [*Seen.from_bytes(trained.seen).own_splits, trained.fingerprint["train"]]
        checksums = found.class_checksums()
        swapped = {old for old, new in zip(*namings) if old != new} & set(checksums)
        if any(own.get(name) == checksums[name] for own in known for name in swapped):
            return trained.classes
    return namings[-1]


def held_out_of(
    model: Model, source: Source, trained: TrainingData | None, classes: list[str]
) -> list[str] | None:
    """The images of `source` that training held out. None if the model was not trained on it."""
    if trained is None:
        return None
    held_out = renamed_images(source, model.config.net, trained.held_out, trained.classes, classes)
    if isinstance(source, str) and source == trained.source:
        return held_out
    renamed = dict(zip(trained.classes, classes))
    checksums = {renamed[name]: x for name, x in trained.fingerprint.get("validation", {}).items()}
    is_own = is_runs_own_data(
        source, model.config.net, classes, held_out, {"validation": checksums}
    )
    return held_out if is_own else None


def unseen_images(
    model: Model,
    source: Source,
    trained: TrainingData | None,
    classes: list[str],
    held_out: list[str] | None,
    split: str | None,
    progress: Progress,
) -> Split:
    """A split without the model's training images, unless it is the training split."""
    found = open_split(source, model.config.net, classes, held_out, split, model.threads, progress)
    is_benchmark = isinstance(source, str) and source in NAMES and held_out is not None
    if not (trained and trained.seen) or split == "train" or is_benchmark:
        return found
    found = under_old_names(found, trained.classes, classes)
    return Seen.from_bytes(trained.seen).left_out_of(found, progress)


def evaluate(
    model: Model, split: Split, indices: np.ndarray | None = None, progress: Progress = silent
) -> Evaluation:
    """Run the model over a split, or over some of its images."""
    indices = np.arange(len(split)) if indices is None else indices
    parts = []
    for start in range(0, len(indices), model.chunk):
        progress("testing", start, len(indices))
        chunk = indices[start : start + model.chunk]
        outputs = model.checked_outputs(split.images(chunk))
        sizes = split.summaries("size", chunk)
        parts.append(model.task.evaluate(split.name, outputs, split.labels[chunk], sizes))
    progress("testing", len(indices), len(indices))
    return replace(Evaluation.joined(parts), unreadable=len(split.unreadable))


FOLDER, WORD = re.compile(r"[^/]+"), re.compile(r"[^\W_]+")  # cat/1.jpg, and cat_1.jpg


def namings_of(source: Source, net: NetOptions, old: list[str], new: list[str]) -> list[list[str]]:
    """Which of the two lists the data may be using. It is both if names were only swapped."""
    if old == new:
        return [old]
    found = set(class_names(source, ReadOptions.for_trained_model(net.dataset, [])))
    return [names for names in (old, new) if found <= set(names)] or [new]


def renamed_images(
    source: Source, net: NetOptions, images: list[str], old: list[str], new: list[str]
) -> list[str]:
    """What these training images are called, now that their paths may have the new class names."""
    options = ReadOptions.for_trained_model(net.dataset, [])
    readers = read_source(source, options=options) if old != new else {}
    if "train" not in readers:
        return images
    present, renamed = set(readers["train"]().names), dict(zip(old, new))

    def find(image: str) -> str:
        for pattern in (FOLDER, WORD):
            moved = pattern.sub(lambda match: renamed.get(match[0], match[0]), image)
            if moved in present:
                return moved
        return image

    return [find(image) for image in images]


def under_old_names(split: Split, old: list[str], new: list[str]) -> Split:
    """A split whose classes have the new names, numbered and named as in training."""
    listing = replace(split.pixels.listing.numbered_as(new, "the model"), classes=old)
    return replace(split, pixels=replace(split.pixels, listing=listing))
