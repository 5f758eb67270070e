"""The report's pictures, as data: addresses that need no other file."""

import base64
import io
import math

import numpy as np
from PIL import Image

from darkpy.layers import Layer

SIDE = 96  # no picture is shown larger, so none is stored larger
WITH_FILTERS = ("convolutional", "connected")


def to_image(pixels: np.ndarray) -> Image.Image:
    """(H, W, C) uint8, uint16 or floats in 0..1 -> grey, or RGB from the first three channels."""
    if pixels.dtype == np.uint16:  # stretched, or a camera's 12 bits would look black
        pixels = pixels / max(int(pixels.max()), 1)
    if pixels.dtype != np.uint8:
        pixels = (np.clip(pixels, 0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])


def thumbnail(pixels: np.ndarray) -> str:
    image, file = to_image(pixels), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(file, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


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
