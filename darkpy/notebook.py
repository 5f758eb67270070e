"""How a run and an evaluation show themselves in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any


def as_html(
    paragraphs: Iterable[str], charts: Mapping[str, str] = {}, tables: Iterable[Sequence[Any]] = ()
) -> str:
    """`charts` has an address for each title, and `tables` are the Tables of tasks/task.py."""
    parts = [f"<p>{escape(text)}</p>" for text in paragraphs]
    parts += [f'<img src="{escape(x)}" alt="{escape(k)}" width="480">' for k, x in charts.items()]
    for columns, rows, _, title in tables:
        lines = "".join([_row("th", columns), *(_row("td", row) for row in rows)])
        parts.append(f"<table><caption>{escape(title)}</caption>{lines}</table>")
    return "\n".join(parts)


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
