"""The report's pictures, as data: addresses that need no other file."""

import base64
import io
import math
from collections.abc import Iterable

import numpy as np

from darkpy.data.pictures.images import scaled, shrunk
from darkpy.layers import Layer
from darkpy.report.drawing import to_image, with_marks
from darkpy.tasks.task import Mark, Task

SIDE = Task.picture_side
WITH_FILTERS = ("convolutional", "connected")


def thumbnail(pixels: np.ndarray, side: int = SIDE, marks: Iterable[Mark] = ()) -> str:
    """A `side` above the usual one is for marks, so a smaller picture is enlarged to it."""
    image, file, kind = to_image(pixels), io.BytesIO(), "png" if side == SIDE else "jpeg"
    if side == SIDE:
        shrunk(image, side).save(file, kind, compress_level=1)
    else:
        image = with_marks(scaled(image, side), marks)
        image.save(file, kind, quality=80, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def first_filters(layers: list[Layer], count: int = 64) -> list[str]:
    """What the first layer with weights looks for, with zero as mid grey."""
    layer = next((layer for layer in layers if layer.kind in WITH_FILTERS), None)
    if layer is None:
        return []
    weights = layer.params["weights"].values[:count]
    if weights.ndim == 2:  # a connected layer: each output has a weight for every pixel
        weights = weights.reshape(len(weights), *layer.input_shape)
    filters = weights.transpose(0, 2, 3, 1)  # (filters, H, W, C)
    return [thumbnail(0.5 + 0.5 * f / (np.abs(f).max() or math.inf)) for f in filters]
