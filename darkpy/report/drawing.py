"""Pictures for people: answers drawn on a picture, thumbnails, filters and feature maps."""

import base64
import io
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from darkpy.data.pictures.images import IN_FULL, Picture, preprocess, scaled, shrunk
from darkpy.errors import log
from darkpy.layers import Layer
from darkpy.model.inspection import LayerOutput
from darkpy.report.summary import spell_shape
from darkpy.tasks.evaluation import Mark
from darkpy.tasks.task import Task

# Light enough for black text. A class has the colour of its number.
COLOURS = (
    "#ffd500", "#4dd2ff", "#ff7ab8", "#7cf06b", "#ff9a3c",
    "#c3a1ff", "#3cf0c8", "#ff7568", "#d9f56b", "#8fb0ff",
)  # fmt: skip
SMALLEST_TEXT, SIDE = 10, Task.picture_side  # pixels
MAP_SIDE, GAP, CAPTION = 56, 4, 24  # pixels
COLUMNS, ROWS = 16, 2  # of maps, for one layer
SHEET_WIDTH = COLUMNS * (MAP_SIDE + GAP) + GAP
# Pillow's own font, "", has little beyond ASCII. It finds the others among the system's.
FONTS = (
    "", "DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc",
    "Arial Unicode.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "leelawui.ttf",
)  # fmt: skip


def to_image(pixels: np.ndarray) -> Image.Image:
    """(H, W, C) uint8, uint16 or floats in 0..1 -> grey, or RGB from the first three channels."""
    if pixels.dtype == np.uint16:  # stretched, or a camera's 12 bits would look black
        pixels = pixels / max(int(pixels.max()), 1)
    if pixels.dtype != np.uint8:
        pixels = (np.clip(pixels, 0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])


def drawn(picture: Picture, marks: Iterable[Mark]) -> Image.Image:
    """The picture, upright and at its own size, with the marks on it."""
    return with_marks(to_image(preprocess(picture, IN_FULL)), marks)


def with_marks(image: Image.Image, marks: Iterable[Mark]) -> Image.Image:
    """An RGB copy. Lines and letters grow with the picture, and later marks cover earlier ones."""
    image, side = image.convert("RGB"), max(image.size)
    draw, size = ImageDraw.Draw(image), max(SMALLEST_TEXT, side // 50)
    for text, box, colour in marks:
        fill = colour if isinstance(colour, str) else COLOURS[colour % len(COLOURS)]
        edges = [min(max(x, 0), 1) * (n - 1) for x, n in zip(box or (0, 0), 2 * image.size)]
        if box:
            draw.rectangle(edges, outline=fill, width=1 + (side + 180) // 500)
        if text := " ".join(text.split()):
            if (name := _font_with("".join(x for x in text if not x.isascii()))) is None:
                text = text.encode("ascii", "backslashreplace").decode()
            font = _font(name or "", size)
            width, height = font.getlength(text) + 4, sum(font.getmetrics())
            left, top = max(min(edges[0], image.width - width), 0), max(edges[1] - height, 0)
            draw.rectangle((left, top, left + width, top + height), fill)
            draw.text((left + 2, top), text, "black", font)
    return image


@cache
def _font_with(letters: str) -> str | None:
    """The first of FONTS that has them all. A font draws all that it lacks as the same box."""
    for name in FONTS:
        with suppress(OSError):  # it is not installed
            font = _font(name, SMALLEST_TEXT)
            lacking, *shapes = (bytes(font.getmask(x)) for x in f"\uffff{letters}")
            if lacking not in shapes:
                return name
    log.warning("some names are drawn as codes, for lack of a font: install DejaVu or Noto CJK")
    return None


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    font = ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


def thumbnail(pixels: np.ndarray, side: int = SIDE, marks: Iterable[Mark] = ()) -> str:
    """A data: address. A `side` above the usual is for marks, so a small picture is enlarged."""
    image, file, kind = to_image(pixels), io.BytesIO(), "png" if side == SIDE else "jpeg"
    if side == SIDE:
        shrunk(image, side).save(file, kind, compress_level=1)
    else:
        image = with_marks(scaled(image, side), marks)
        image.save(file, kind, quality=80, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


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
    """One layer under its caption. Its maps share a scale, so a weak one outputs pale."""
    maps = np.nan_to_num(output.maps, posinf=0, neginf=0)
    maps = maps / (np.abs(maps).max() or 1)
    caption = (
        f"{'' if output.index is None else output.index} {output.kind} {spell_shape(maps.shape)}"
    )
    if maps[0].size == 1:  # one number for each channel: a strip of them
        tiles = [_tile(maps.reshape(1, -1), (SHEET_WIDTH - 2 * GAP, MAP_SIDE // 3))]
    else:
        tiles = [_tile(one, (MAP_SIDE, MAP_SIDE)) for one in maps[: COLUMNS * ROWS]]
        caption += f", the first {len(tiles)} maps" * (len(tiles) < len(maps))
    step = tiles[0].height + GAP
    band = Image.new("RGB", (SHEET_WIDTH, CAPTION + -(-len(tiles) // COLUMNS) * step), "#ddd")
    ImageDraw.Draw(band).text((GAP, GAP), caption.strip(), "black", ImageFont.load_default(14))
    for number, tile in enumerate(tiles):
        row, column = divmod(number, COLUMNS)
        band.paste(tile, (GAP + column * (MAP_SIDE + GAP), CAPTION + row * step))
    return band


def _tile(values: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """(H, W) in -1..1 -> colours. Enlarged, each value stays a sharp block."""
    grey = Image.fromarray(np.rint(127 + 127 * values).astype(np.uint8))
    grey = grey.resize(size, Image.Resampling.BOX)
    return ImageOps.colorize(grey, black="#0050a0", mid="white", white="#c02000")
