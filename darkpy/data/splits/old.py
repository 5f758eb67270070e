"""FORWARDER"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.net import SOLVING_FOLDS
from darkpy.data.listing import Listing
from darkpy.data.names import match_classes
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.progress import Progress, silent
from darkpy.data.sources.boxes.reading import boxes_of_data_file
from darkpy.data.sources.darknet import is_data_file, read_data_file
from darkpy.data.sources.named import CLASSES, NAMES
from darkpy.data.sources.options import NO_OPTIONS, ReadOptions
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.dataset import Dataset, Fingerprint, _open_dataset
from darkpy.data.splits.holdout import Division
from darkpy.data.splits.split import Split
from darkpy.data.splits.split import readable_images as _readable_images
from darkpy.errors import DarkpyError, listed, log

COPY = "copy of a training image: "


class NoSuchSplit(DarkpyError):
    """The data lacks the split that was asked for."""


class OldDataset(Dataset):
    copies_across_splits = 0

    @property
    def held_out(self):
        return self.division.held_out or [COPY + name for name in self.division.left_out]

    @property
    def has_own_validation(self):
        return self.division.own_validation

    @property
    def imbalance(self):
        sizes = self.train.class_sizes
        return float(sizes.max() / sizes[sizes > 0].min())


def open_dataset(source, net, threads=1, progress=silent, held_out=None, earlier=None):
    options = replace(ReadOptions.for_new_model(net.dataset), rules_out_boxes=not net.head)
    division = None
    if held_out is not None:
        options = ReadOptions.for_trained_model(net.dataset, [])
        held, copies = _parts_of(held_out)
        division = Division(held, copies, not held)
    listings = {name: read() for name, read in read_source(source, progress, options).items()}
    folds = net.dataset.folds or SOLVING_FOLDS * net.start.solve
    return OldDataset(
        **vars(
            _open_dataset(
                listings, net, threads, progress, division, earlier, folds, _is_named(source)
            )
        )
    )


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
    return len(classes) / 2 < same < len(own) == len(classes) and None not in match_classes(
        own, classes, by_place_from=0
    )
