"""The layer table, as rows of text for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from darkpy.layers import Layer

COLUMNS = ("#", "layer", "", "activation", "output", "parameters", "FLOPs", "memory")


def summarise(layers: Sequence[Layer]) -> dict[str, Any]:
    """FLOPs count one image's forward pass. Memory counts its outputs, and the parameters."""
    rows: list[dict[str, Any]] = []
    for layer in layers:
        params = layer.params.values()
        acts = "weights" in layer.params or layer.activation != "linear"
        rows.append(
            {
                "index": layer.index,
                "kind": layer.kind,
                "detail": layer.detail,
                "activation": layer.activation if acts else None,
                "shape": list(layer.shape),  # channels, height, width
                "parameters": sum(param.size for param in params if param.trainable),
                "flops": layer.flops,
                "memory": 4 * (math.prod(layer.shape) + sum(param.size for param in params)),
            }
        )
    totals = {key: sum(row[key] for row in rows) for key in ("parameters", "flops", "memory")}
    return {"input": list(layers[0].input_shape), "layers": rows, **totals}


def layer_rows(summary: dict[str, Any]) -> list[list[str]]:
    """Cells under COLUMNS: the input, each layer, and the totals."""
    rows = [["", "input", "", "", format_shape(summary["input"]), "", "", ""]]
    for layer in summary["layers"]:
        words = [str(layer["index"]), layer["kind"], layer["detail"], layer["activation"] or ""]
        rows.append([*words, format_shape(layer["shape"]), *costs(layer)])
    return [*rows, ["", "total", "", "", "", *costs(summary)]]


def costs(row: dict[str, Any]) -> list[str]:
    parameters = f"{row['parameters']:,}" if row["parameters"] else ""
    return [parameters, with_prefix(row["flops"]), with_prefix(row["memory"], "B")]


def format_shape(shape: Sequence[int]) -> str:
    """Width x height x channels, as Darknet prints it."""
    return "x".join(map(str, reversed(shape)))


def with_prefix(number: float, unit: str = "") -> str:
    """1234567 -> 1.2 M"""
    for size, prefix in [(1e9, "G"), (1e6, "M"), (1e3, "k")]:
        if number >= size:
            return f"{number / size:.1f} {prefix}{unit}"
    return f"{number:.0f} {unit}".strip() if number else ""


def format_seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))
