"""Tables, as text."""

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

from darkpy.report import summary
from darkpy.terminal.messages import printable
from darkpy.terminal.streams import Forgiving

if TYPE_CHECKING:
    from darkpy.inference.evaluation import Evaluation
    from darkpy.inference.inspecting import Look

MATRIX_CLASSES = 20  # a wider matrix would not fit a terminal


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


def look_table(looks: list[Look]) -> str:
    rows = [
        (
            "" if look.index is None else look.index,
            look.kind,
            summary.spell_shape(look.maps.shape),
            *("not finite" if x is None else f"{x:#.3g}" for x in (look.mean, look.std)),
            "" if look.dead is None else f"{look.dead:.0%}",
        )
        for look in looks
    ]
    return table(("#", "layer", "output", "mean", "spread", "dead"), rows, left=(1,))


def class_table(result: Evaluation) -> str:
    rows = [
        (
            c.name,
            f"{c.images:,}",
            *(f"{x:.2%}" if c.images else "-" for x in (c.precision, c.recall, c.f1)),
        )
        for c in result.classes
    ]
    return table(("class", "images", "precision", "recall", "F1"), rows)


def confusion_table(result: Evaluation) -> str:
    names = result.names
    if len(names) > MATRIX_CLASSES:
        rows = result.commonest_confusions(15)
        return "The commonest confusions:\n" + table(
            ("true class", "called", "images"), rows, (0, 1)
        )
    short = all(len(name) <= 60 // len(names) - 1 for name in names)
    heads = names if short else [str(number) for number in range(len(names))]
    sides = names if short else [f"{number} {name}" for number, name in enumerate(names)]
    cells = [(side, *(n or "." for n in row)) for side, row in zip(sides, result.confusion)]
    title = "Confusion matrix: rows are true classes, and columns what the model said"
    return f"{title}\n{table(('', *heads), cells)}"
