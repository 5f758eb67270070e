"""Fitting a detector's heads to the data: the number of classes, and the anchors."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from darkpy import boxes
from darkpy.config import Config
from darkpy.config.options import InputOptions
from darkpy.config.parser import override
from darkpy.layers import Layer, build_layers
from darkpy.tasks.sizing import windows_to_try

SMALL_SIDE = 8  # input pixels; the finest usual grid has cells of this size
NOTABLE_SHARE = 0.1  # of the boxes
POOR_FIT = 0.5  # a mean shape IoU with the best anchor; k-means mostly gives 0.6 to 0.8


def heads_of(config: Config, classes: int | None = None) -> list[Layer]:
    return [layer for layer in build_layers(config, classes) if layer.kind == "yolo"]


def input_sizes(labels: Iterable[np.ndarray], sizes: np.ndarray, input: InputOptions) -> np.ndarray:
    """(boxes, 2): the width and height of every box but the crowds, in pixels of the input."""
    parts = [
        rows[rows[:, 5] != boxes.CROWD, 3:5] * boxes.place_in_input(size, input)[2:]
        for rows, size in zip(labels, sizes.tolist())
    ]
    return np.concatenate(parts) * (input.width, input.height)


def with_classes(config: Config, classes: int) -> Config:
    """The cfg with this number in each head's `classes`, and the `filters` that go with it."""
    layers = list(config.layers)
    for head in heads_of(config, classes if config.has_open_classes else None):
        layers[head.index] = override(layers[head.index], {"classes": classes})
        if layers[head.index - 1].kind == "convolutional":
            filters = len(head.mask) * (5 + classes)
            layers[head.index - 1] = override(layers[head.index - 1], {"filters": filters})
    return replace(config, layers=layers)


def with_anchors(config: Config, sizes: np.ndarray) -> tuple[Config, list[str]]:
    """The cfg with numbers for `anchors=auto`, from boxes of these sizes; and notes on them."""
    layers, notes, chosen = list(config.layers), [], {}
    for head in heads_of(config):
        count, is_open = len(head.anchors), head.section.text("anchors", "") == "auto"
        if is_open and count not in chosen:
            chosen[count] = boxes.k_means_anchors(sizes, count).round().clip(1).astype(int)
            spelt = ", ".join(f"{width}x{height}" for width, height in chosen[count])
            notes.append(f"the anchors, from the {len(sizes):,} training boxes, are {spelt}")
        if is_open:
            layers[head.index] = override(head.section, {"anchors": chosen[count].ravel().tolist()})
        elif not notes and (fit := boxes.anchor_fit(sizes, np.asarray(head.anchors))) < POOR_FIT:
            notes.append(
                f"the anchors fit these boxes badly, with a mean IoU of {fit:.2f}; "
                "`anchors=auto` in each [yolo] takes them from the data"
            )
    return replace(config, layers=layers), notes


def on_small_boxes(labels: np.ndarray, sizes: np.ndarray, input: InputOptions) -> Iterator[str]:
    """A box counts at its size in the narrowest windows."""
    seen = np.minimum(sizes, input.tile) if input.tile else sizes
    zoomed = [rows * (1, 1, 1, *zoom, 1) for rows, zoom in zip(labels, sizes / seen)]
    box_sizes = input_sizes(zoomed, seen, input)
    share = np.mean(box_sizes.min(axis=1) < SMALL_SIDE) if len(box_sizes) else 0
    if share >= NOTABLE_SHARE:
        width, height = (32 * math.ceil(1.5 * side / 32) for side in (input.width, input.height))
        yield (
            f"Boxes are too small for the input: at {input.width}x{input.height}, {share:.0%} of "
            f"them are under {SMALL_SIDE} pixels wide or high, and such boxes are mostly missed. "
            f"Try width={width} and height={height}{windows_to_try(seen, input)}."
        )
