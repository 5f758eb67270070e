"""How the data was understood: in full for `darkpy data`, and in short before training."""

from typing import Any

from darkpy.data.splits.dataset import Dataset
from darkpy.terminal.messages import printable
from darkpy.terminal.tables import table

CLASSES_SHOWN = 10
TASKS = {  # what each learns, and what its `classes` are called
    "classify": ("one class an image", "classes"),
    "multilabel": ("several labels an image", "labels"),
    "regress": ("numbers to predict", "columns"),
    "detect": ("boxes around objects", "classes"),
}


def short_summary(dataset: Dataset, source: str, folds: int = 0) -> str:
    meaning, noun = TASKS[dataset.task]
    count = f"{len(dataset.classes):,} {noun}".removesuffix("s" * (len(dataset.classes) == 1))
    names = ", ".join(dataset.classes[:CLASSES_SHOWN])
    names += ", ..." * (len(dataset.classes) > CLASSES_SHOWN)
    sizes = f"{len(dataset.train):,} images to train on"
    if folds and dataset.folds is not None:  # some may be empty, or have nothing to score
        folds = len(set(dataset.folds.tolist()) - {-1})
    if folds:
        sizes += f" and to cross-validate in {folds} folds"
    if dataset.validation or not folds:
        sizes += f", {len(dataset.validation or ()):,} to validate"
    sizes += f", {len(dataset.test):,} kept for `darkpy test`" if dataset.test else ""
    return _lines(
        ("data", f"{source}: {count}, {sizes}"),
        ("read as", dataset.train.pixels.listing.how),
        ("task", f"{dataset.task}: {meaning}"),
        (noun, names),
    )


def long_summary(overview: dict[str, Any]) -> str:
    meaning, noun = TASKS[overview["task"]]
    splits = overview["splits"]

    def cell(split: dict[str, Any], name: str) -> str:
        if "ranges" in split:
            return "{:g} to {:g}".format(*split["ranges"][name])
        return f"{split['counts'][name]:,}"

    rows = [(name, *(cell(s, name) for s in splits.values())) for name in overview["classes"]]
    if overview["task"] == "detect":
        rows.append(("all boxes", *(f"{sum(s['counts'].values()):,}" for s in splits.values())))
        rows.append(("images with none", *(f"{s['backgrounds']:,}" for s in splits.values())))
    rows.append(("all images", *(f"{split['images']:,}" for split in splits.values())))
    facts = [(name, split["read_as"]) for name, split in splits.items()]
    if "train" in splits and "validation" not in splits:
        facts.insert(1, ("validation", "none of its own; training holds some images out"))
    left_out = [f"{entry['what']}: {entry['why']}" for entry in overview["left_out"]]
    return "\n\n".join(
        [
            _lines(("task", f"{overview['task']}: {meaning}"), *facts),
            table((noun, *splits), rows),
            _lines(*(("left out", text) for text in left_out or ["nothing"])),
        ]
    )


def _lines(*facts: tuple[str, str]) -> str:
    lines = [line for name, text in facts for line in f"{name:14}{text}".split("\n")]
    return "\n".join(map(printable, lines))
