"""Drawing an answer's marks on its picture."""

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkpy.errors import log
from darkpy.tasks.evaluation import Mark

# Light enough for black text. A class has the colour of its number.
COLOURS = (
    "#ffd500", "#4dd2ff", "#ff7ab8", "#7cf06b", "#ff9a3c",
    "#c3a1ff", "#3cf0c8", "#ff7568", "#d9f56b", "#8fb0ff",
)  # fmt: skip
SMALLEST_TEXT = 10  # pixels
TINT = 90  # of 255: how opaque a mask is
# Pillow's own font, "", has little beyond ASCII. It finds the others among the system's.
FONTS = (
    "", "DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc",
    "Arial Unicode.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "leelawui.ttf",
)  # fmt: skip


def draw_marks(image: Image.Image, marks: Iterable[Mark]) -> Image.Image:
    """Draw on an RGB image. Lines and letters grow with it, and later marks cover earlier ones."""
    side = max(image.size)
    draw, size = ImageDraw.Draw(image), max(SMALLEST_TEXT, side // 50)
    line = 1 + (side + 180) // 500
    for text, box, colour, mask in marks:
        fill = colour if isinstance(colour, str) else COLOURS[colour % len(COLOURS)]
        edges = [min(max(x, 0), 1) * (n - 1) for x, n in zip(box or (0, 0), 2 * image.size)]
        if box:
            draw.rectangle(edges, outline=fill, width=line)
        if mask is not None:
            edges = _draw_mask(image, mask, fill, (line + 1) // 2)
        if text := " ".join(text.split()):
            if (name := _font_with("".join(x for x in text if not x.isascii()))) is None:
                text = text.encode("ascii", "backslashreplace").decode()
            font = _font(name or "", size)
            width, height = font.getlength(text) + 4, sum(font.getmetrics())
            left, top = max(min(edges[0], image.width - width), 0), max(edges[1] - height, 0)
            draw.rectangle((left, top, left + width, top + height), fill)
            draw.text((left + 2, top), text, "black", font)
    return image


def encoded(image: Image.Image, kind: str = "jpeg", quality: int = 90) -> bytes:
    """A JPEG keeps its colours at full size, for thin lines. A PNG is made quickly."""
    image.save(file := io.BytesIO(), kind, quality=quality, subsampling=0, compress_level=3)
    return file.getvalue()


def data_address(content: bytes, kind: str) -> str:
    """For an <img> that needs no file. A browser runs no script in it, and fetches nothing."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _draw_mask(image: Image.Image, mask: np.ndarray, colour: str, line: int) -> list[float]:
    """Outline its regions, and tint it if it is booleans. Returns a point in its widest row."""
    pixels = np.asarray(Image.fromarray(mask).resize(image.size, Image.Resampling.NEAREST))
    opacity = (pixels if mask.dtype == bool else np.zeros(pixels.shape, bool)) * np.uint8(TINT)
    opacity[line:][pixels[line:] != pixels[:-line]] = 255
    opacity[:, line:][pixels[:, line:] != pixels[:, :-line]] = 255
    image.paste(colour, mask=Image.fromarray(opacity))
    row = int(np.count_nonzero(pixels, axis=1).argmax())
    columns = np.flatnonzero(pixels[row])
    return [int(columns[len(columns) // 2]) if len(columns) else 0, row]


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
