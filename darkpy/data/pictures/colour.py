"""From any colour mode and depth to the net's channels, as a viewer would show the picture."""

import re
import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

Plane = Image.Image | np.ndarray  # ready for resizing; an array is (H, W, 3) uint8

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow's convert("L")
TURNS = {  # from EXIF's orientation to what undoes it
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def upright(image: Image.Image) -> Image.Image:
    """Pillow's own exif_transpose rewrites all tags, and fails if any of them is mistyped."""
    image.load()  # a TIFF turns itself as it loads
    try:
        turn = TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    except Exception:  # on damaged tags, Pillow raises many kinds; viewers ignore such tags
        turn = None
    return image if turn is None else image.transpose(turn)


def to_planes(picture: Image.Image | np.ndarray, channels: int) -> Sequence[Plane]:
    """Planes that hold `channels` channels between them.

    8 bits make one plane, grey or RGB. 16 bits make a float image per channel, in 0..65535.
    """
    if isinstance(picture, Image.Image) and picture.mode.startswith(("I", "F")):
        picture = _deep_grey(picture)
    if isinstance(picture, np.ndarray):  # (H, W, C)
        if picture.shape[2] == channels and channels not in (1, 3):
            pixels = picture if picture.dtype == np.uint8 else picture.astype(np.float32)
            return [Image.fromarray(pixels[..., channel]) for channel in range(channels)]
        if picture.shape[2] > 4:
            raise ValueError(f"its shape {picture.shape} is not (height, width, channels)")
    if channels not in (1, 3):
        raise ValueError(f"a picture gives 1 or 3 channels, and the net has {channels}")
    if isinstance(picture, np.ndarray):
        if picture.dtype != np.uint8:
            return _deep_planes(picture.astype(np.float32), channels)
        if picture.shape[2] == channels == 3:
            return [picture]
        picture = Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)
    if picture.has_transparency_data:
        picture = _on_paper(picture.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return [picture if picture.mode == mode else picture.convert(mode)]


def deep_pixels(image: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    """(H, W, C) uint16, upright, for the deep pictures that Pillow would misread; or else None."""
    if image.format == "PPM" and image.mode == "RGB":
        return _deep_ppm(image, file)
    tags = getattr(image, "tag_v2", {})  # a TIFF's
    bits = tags.get(ExifTags.Base.BitsPerSample, (8,))
    if max(bits) > 8:
        planar = len(image.getbands()) > 1 and tags.get(ExifTags.Base.PlanarConfiguration) == 2
        white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        if planar or (white_is_zero and max(bits) != 16):
            kind = "planar" if planar else "white-is-zero"
            raise ValueError(f"a {kind} TIFF of {max(bits)} bits is not read; save it as a PNG")
        if white_is_zero:
            return 65535 - _deep_grey(upright(image))
    return _deep_colour(image, file)


def _deep_ppm(image: Any, file: IO[bytes]) -> np.ndarray | None:
    """After its header, a PPM has decimal numbers or big-endian words, up to a stated white."""
    (tile,) = image.tile
    if tile.codec_name == "raw" or (white := tile.args[-1]) < 256:
        return None
    file.seek(tile.offset)
    count = image.width * image.height * 3
    if tile.codec_name == "ppm_plain":
        values = np.array(file.read().split()[:count], np.uint16)
    else:
        values = np.frombuffer(file.read(2 * count), ">u2")
    if len(values) < count:
        raise ValueError("the file is truncated")
    scaled = np.rint(values.clip(max=white) * np.float32(65535 / white))
    return scaled.astype(np.uint16).reshape(image.height, image.width, 3)


def _deep_colour(image: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    """All 16 bits of a colour PNG or TIFF, upright, as (H, W, C); None for any other picture.

    Pillow keeps only the high byte of these. Told the opposite byte order, it keeps the low one.
    """
    tiles = getattr(image, "tile", None)
    if not tiles or not (args := tiles[0].args):
        return None
    layout = re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(args[0] if type(args) is tuple else args))
    if not layout:
        return None
    order = sys.byteorder[0].upper() if layout[2] == "N" else layout[2]
    swapped = layout[1] + ("L" if order == "B" else "B")
    high = np.asarray(upright(image))
    again = Image.open(file)
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if type(tile.args) is tuple else swapped)
        for tile in again.tile
    ]
    return high.astype(np.uint16) << 8 | np.asarray(upright(again))


def _on_paper(image: Image.Image) -> Image.Image:
    """Lay an RGBA image on white; or on black, if it is a white drawing that would vanish."""
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    if image.getbbox() and not paper.convert("L").point(lambda value: value < 250).getbbox():
        paper = Image.new("RGB", image.size, "black")
        paper.paste(image, mask=image)
    return paper


def _deep_grey(image: Image.Image) -> np.ndarray:
    """(H, W, 1) uint16 from 16 or 32 bit integers, or from floats in 0..1 or 0..255."""
    values = np.asarray(image)
    if image.mode == "F":
        values = np.rint(values * (65535 if values.max() <= 1 else 257))
    if not 0 <= values.min() <= values.max() <= 65535:
        raise ValueError("its values are outside 0..65535, or for floats 0..255")
    return values.astype(np.uint16)[..., None]


def _deep_planes(pixels: np.ndarray, channels: int) -> list[Image.Image]:
    if pixels.shape[2] in (2, 4):  # the last channel is opacity: lay the others on white
        pixels = 65535 + (pixels[..., :-1] - 65535) * (pixels[..., -1:] / 65535)
    if pixels.shape[2] > channels:
        pixels = (pixels * LUMA).sum(axis=2, keepdims=True)
    return [Image.fromarray(pixels[..., c % pixels.shape[2]]) for c in range(channels)]
