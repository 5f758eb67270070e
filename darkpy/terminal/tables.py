"""Tables of layers, scores and data, as text."""

from __future__ import annotations

import io
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from darkpy.errors import counted
from darkpy.report import summary
from darkpy.tasks import task_named
from darkpy.terminal.messages import Forgiving, printable

if TYPE_CHECKING:
    from darkpy.config.options import DatasetOptions
    from darkpy.data.splits.dataset import Dataset
    from darkpy.model.inspection import LayerOutput
    from darkpy.tasks.task import Evaluation

NAMES_SHOWN = 10


def table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], left: Collection[int] = (0,)
) -> str:
    """Columns are aligned to the right, but for those numbered in `left`."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(columns):
        side: Any = "left" if number in left else "right"
        grid.add_column(Text(printable(column)), justify=side, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))  # Text: names are not markup
    width = shutil.get_terminal_size().columns if Forgiving(sys.stdout).isatty() else 10_000
    text = io.StringIO()
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def layer_table(layers: dict[str, Any]) -> str:
    return table(summary.COLUMNS, summary.layer_rows(layers), left=(1, 2, 3))


def look_table(looks: list[LayerOutput]) -> str:
    rows = [
        (
            "" if look.index is None else look.index,
            look.kind,
            summary.format_shape(look.maps.shape),
            *("not finite" if x is None else f"{x:#.3g}" for x in (look.mean, look.std)),
            "" if look.dead is None else f"{look.dead:.0%}",
        )
        for look in looks
    ]
    return table(("#", "layer", "output", "mean", "spread", "dead"), rows, left=(1,))


def evaluation_tables(result: Evaluation) -> str:
    parts = (
        f"{t.title}\n" * bool(t.title) + table(t.columns, t.rows, t.left) for t in result.tables()
    )
    return "\n\n".join(parts)


def short_summary(dataset: Dataset, source: str, keys: DatasetOptions) -> str:
    """How the data was understood, for the opening of training."""
    task, folds = task_named(keys.task or dataset.task), keys.folds
    sizes = f"{counted(len(dataset.train), 'image')} to train on"
    sizes += f" in {len(dataset.windows):,} windows" if dataset.windows else ""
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
    """The same in full, for `darkpy data`."""
    plan, splits, task = overview["plan"], overview["splits"], task_named(overview["task"])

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
