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
    from darkpy.model.inspection import LayerOutput
    from darkpy.tasks.task import Evaluation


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
            summary.spell_shape(look.maps.shape),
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
