"""How the data was understood: in full for `darkpy data`, and in short before training."""

from collections.abc import Iterable
from typing import Any

from darkpy.config.options import DatasetOptions
from darkpy.data.splits.dataset import Dataset
from darkpy.errors import counted
from darkpy.tasks import TASKS
from darkpy.terminal.messages import printable
from darkpy.terminal.tables import table

NAMES_SHOWN = 10


def short_summary(dataset: Dataset, source: str, keys: DatasetOptions) -> str:
    task, folds = TASKS[keys.task or dataset.task], keys.folds
    sizes = f"{counted(len(dataset.train), 'image')} to train on"
    if folds and dataset.folds is not None:  # some may be empty, or have nothing to score
        folds = len(set(dataset.folds.tolist()) - {-1})
    if folds:
        sizes += f" and to cross-validate in {folds} folds"
    if dataset.validation or not folds:
        sizes += f", {len(dataset.validation or ()):,} to validate"
    sizes += f", {len(dataset.test):,} kept for `darkpy test`" if dataset.test else ""
    return _lines(
        ("data", f"{source}: {counted(len(dataset.classes), task.noun)}, {sizes}"),
        ("read as", dataset.train.pixels.listing.how),
        ("task", f"{task.name}: {task.meaning}"),
        *[(_plural(task.noun), _some(dataset.classes))] * bool(dataset.classes),
    )


def long_summary(overview: dict[str, Any]) -> str:
    plan, splits, task = overview["plan"], overview["splits"], TASKS[overview["task"]]

    def cell(split: dict[str, Any], name: str) -> str:
        if "ranges" in split:
            return "{:g} to {:g}".format(*split["ranges"][name])
        return f"{split['counts'][name]:,}"

    rows = [(name, *(cell(s, name) for s in splits.values())) for name in overview["classes"]]
    if all("backgrounds" in split for split in splits.values()):
        rows.append(("all boxes", *(f"{sum(s['counts'].values()):,}" for s in splits.values())))
        rows.append(("images with none", *(f"{s['backgrounds']:,}" for s in splits.values())))
    rows.append(("all images", *(f"{split['images']:,}" for split in splits.values())))
    first = next(iter(splits.values()))
    facts = [("read as", first["read_as"]), ("task", f"{task.name}: {task.meaning}")]
    facts += [(split, _some(places) or "its own") for split, places in plan["splits"].items()]
    if "train" in splits and "validation" not in plan["splits"]:
        facts.insert(3, ("validation", "none of its own; training holds some images out"))
    facts += [("columns", f"{role}: {_some(some)}") for role, some in plan["columns"].items()]
    facts += [("class names", _some(plan["class_lists"].values()))] * bool(plan["class_lists"])
    facts += [("EXIF", "ignored by the labels, which are turned upright")] * plan["ignores_exif"]
    left_out = [("left out", f"{entry['what']}: {entry['why']}") for entry in overview["left_out"]]
    counts = table((_plural(task.noun), *splits), rows)
    return "\n\n".join([_lines(*facts), counts, _lines(*left_out or [("left out", "nothing")])])


def _plural(noun: str) -> str:
    return counted(2, noun).removeprefix("2 ")


def _some(names: Iterable[str]) -> str:
    names = [name or "." for name in dict.fromkeys(names)]
    return ", ".join(names[:NAMES_SHOWN]) + ", ..." * (len(names) > NAMES_SHOWN)


def _lines(*facts: tuple[str, str]) -> str:
    lines = [line for name, text in facts for line in f"{name:14}{text}".split("\n")]
    return "\n".join(map(printable, lines))
