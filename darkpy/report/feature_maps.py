"""Every layer's feature maps on one sheet: red above zero, blue below, white at zero."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from darkpy.inference.inspecting import Look
from darkpy.report.summary import spell_shape

SIDE, GAP, CAPTION = 56, 4, 24  # pixels
COLUMNS, ROWS = 16, 2  # of maps, for one layer
WIDTH = COLUMNS * (SIDE + GAP) + GAP
PAPER = "#ddd"


def draw_feature_maps(looks: list[Look]) -> Image.Image:
    bands = [_band(look) for look in looks]
    sheet, top = Image.new("RGB", (WIDTH, sum(band.height for band in bands))), 0
    for band in bands:
        sheet.paste(band, (0, top))
        top += band.height
    return sheet


def _band(look: Look) -> Image.Image:
    """One layer under its caption. Its maps share a scale, so a weak one looks pale."""
    maps = np.nan_to_num(look.maps, posinf=0, neginf=0)
    maps = maps / (np.abs(maps).max() or 1)
    caption = f"{'' if look.index is None else look.index} {look.kind} {spell_shape(maps.shape)}"
    if maps[0].size == 1:  # one number for each channel: a strip of them
        tiles = [_tile(maps.reshape(1, -1), (WIDTH - 2 * GAP, SIDE // 3))]
    else:
        tiles = [_tile(one, (SIDE, SIDE)) for one in maps[: COLUMNS * ROWS]]
        caption += f", the first {len(tiles)} maps" * (len(tiles) < len(maps))
    step = tiles[0].height + GAP
    band = Image.new("RGB", (WIDTH, CAPTION + -(-len(tiles) // COLUMNS) * step), PAPER)
    ImageDraw.Draw(band).text((GAP, GAP), caption.strip(), "black", ImageFont.load_default(14))
    for number, tile in enumerate(tiles):
        row, column = divmod(number, COLUMNS)
        band.paste(tile, (GAP + column * (SIDE + GAP), CAPTION + row * step))
    return band


def _tile(values: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """(H, W) in -1..1 -> colours. Enlarged, each value stays a sharp block."""
    grey = Image.fromarray(np.rint(127 + 127 * values).astype(np.uint8))
    grey = grey.resize(size, Image.Resampling.BOX)
    return ImageOps.colorize(grey, black="#0050a0", mid="white", white="#c02000")
