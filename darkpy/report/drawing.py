"""Pictures for people: thumbnails, filters and feature maps."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from darkpy.data.pictures.images import scaled, shrunk, to_image
from darkpy.layers import Layer
from darkpy.model.inspection import LayerOutput
from darkpy.report.summary import format_shape
from darkpy.tasks.drawing import data_address, draw_marks, encoded
from darkpy.tasks.evaluation import Mark
from darkpy.tasks.targets import Targets

SIDE = Targets.picture_side
MAP_SIDE, GAP, CAPTION = 56, 4, 24  # pixels
COLUMNS, ROWS = 16, 2  # of maps, for one layer
SHEET_WIDTH = COLUMNS * (MAP_SIDE + GAP) + GAP


def thumbnail(pixels: np.ndarray, side: int = SIDE, marks: Iterable[Mark] = ()) -> str:
    """A data: address. A `side` above the usual is for marks, so a small picture is enlarged."""
    if side == SIDE:
        return data_address(encoded(shrunk(to_image(pixels), side), "png"), "png")
    image = draw_marks(scaled(to_image(pixels), side).convert("RGB"), marks)
    return data_address(encoded(image, quality=80), "jpeg")


def first_filters(layers: list[Layer], count: int = 64) -> list[str]:
    """What the first layer with weights looks for, with zero as mid grey."""
    layer = next((layer for layer in layers if layer.kind in ("convolutional", "connected")), None)
    if layer is None:
        return []
    weights = layer.params["weights"].values[:count]
    if weights.ndim == 2:  # a connected layer: each output has a weight for every pixel
        weights = weights.reshape(len(weights), *layer.input_shape)
    filters = weights.transpose(0, 2, 3, 1)  # (filters, H, W, C)
    return [thumbnail(0.5 + 0.5 * f / (np.abs(f).max() or math.inf)) for f in filters]


def draw_feature_maps(outputs: list[LayerOutput]) -> Image.Image:
    """Every layer's maps on one sheet: red above zero, blue below, and white at zero."""
    bands = [_band(output) for output in outputs]
    sheet, top = Image.new("RGB", (SHEET_WIDTH, sum(band.height for band in bands))), 0
    for band in bands:
        sheet.paste(band, (0, top))
        top += band.height
    return sheet


def _band(output: LayerOutput) -> Image.Image:
    """One layer under its caption. Its maps share a scale, so a weak one looks pale."""
    maps = np.nan_to_num(output.maps, posinf=0, neginf=0)
    maps = maps / (np.abs(maps).max() or 1)
    number = "" if output.index is None else f"{output.index} "
    caption = f"{number}{output.kind} {format_shape(maps.shape)}"
    if maps[0].size == 1:  # one number for each channel: a strip of them
        tiles = [_tile(maps.reshape(1, -1), (SHEET_WIDTH - 2 * GAP, MAP_SIDE // 3))]
    else:
        tiles = [_tile(one, (MAP_SIDE, MAP_SIDE)) for one in maps[: COLUMNS * ROWS]]
        caption += f", the first {len(tiles)} maps" * (len(tiles) < len(maps))
    step = tiles[0].height + GAP
    band = Image.new("RGB", (SHEET_WIDTH, CAPTION + -(-len(tiles) // COLUMNS) * step), "#ddd")
    ImageDraw.Draw(band).text((GAP, GAP), caption, "black", ImageFont.load_default(14))
    for place, tile in enumerate(tiles):
        row, column = divmod(place, COLUMNS)
        band.paste(tile, (GAP + column * (MAP_SIDE + GAP), CAPTION + row * step))
    return band


def _tile(values: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """(H, W) in -1..1 -> colours. Enlarged, each value stays a sharp block."""
    grey = Image.fromarray(np.rint(127 + 127 * values).astype(np.uint8))
    grey = grey.resize(size, Image.Resampling.BOX)
    return ImageOps.colorize(grey, black="#0050a0", mid="white", white="#c02000")
