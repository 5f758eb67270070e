"""The one way from a picture to the net's input, for training, testing and prediction alike."""

from __future__ import annotations

import io
import math
import os
import stat
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING

import numpy as np
from PIL import Image

from darkpy.boxes import letterbox_place
from darkpy.data.files import FORMATS, open_image
from darkpy.data.pictures import digits
from darkpy.data.pictures.colour import Plane, deep_pixels, to_planes, upright
from darkpy.errors import DarkpyError

if TYPE_CHECKING:
    from darkpy.config import NetOptions

Picture = str | os.PathLike | Image.Image | np.ndarray
Box = tuple[float, float, float, float]  # left, top, right, bottom
Upright = tuple[Image.Image | np.ndarray, tuple[int, int]]  # decoded, and the original's size

MAX_PIXELS = 100_000_000  # once decoded; a JPEG counts at its reduced size
MAX_JPEG_PIXELS = 16_384**2  # as stored
BARS = 128  # the grey of a letterbox's bars, of 255
SMALL_FILE = 1 << 20  # bytes; a larger one is left to Pillow to read bit by bit
WORTH_A_KERNEL = 1 << 16  # pixels; Pillow resizes fewer as quickly
WORTH_A_COPY = 1 << 22  # pixels of a PIL image, to be resized as an array

# Pillow remarks on odd metadata and large sizes without naming the file; MAX_PIXELS decides here.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(DarkpyError):
    def __init__(self, name: str, reason: str):
        super().__init__(f"cannot read {name}: {reason}")
        self.path, self.reason = name, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """multiprocessing.Pool waits for ever on an error that it cannot unpickle."""
        return type(self), (self.path, self.reason)


@dataclass(frozen=True)
class FileContent:
    """An image file that has been read but not decoded. The file itself may change meanwhile."""

    path: str
    content: bytes


@dataclass(frozen=True)
class View:
    """The size and channels that pictures are brought to, and the rule for resizing them."""

    width: int
    height: int
    channels: int
    resize: str = "stretch"  # or letterbox, or crop; or none, which keeps each picture's own size
    interpolation: str = "bilinear"  # or bicubic
    crop_fraction: float = 1  # of the largest central region's sides, the part that is kept
    antialias: bool = True  # without it, pictures are resized as Darknet does
    prepare: str = ""  # "mnist": digits.py takes the place of resizing
    rounds_down: bool = False  # a letterbox's sides

    @classmethod
    def of(cls, net: NetOptions) -> View:
        options = net.input
        fraction = options.crop_fraction if options.resize == "crop" else 1
        rule = options.resize, options.interpolation, fraction, options.antialias
        view = cls(options.width, options.height, options.channels, *rule)
        return replace(view, rounds_down=options.rounds_down)

    @classmethod
    def for_answers(cls, net: NetOptions) -> View:
        """For a trained net. Training prepares nothing: its pictures are what others must match."""
        return replace(cls.of(net), prepare=net.input.prepare)

    @property
    def unresized(self) -> View:
        """For a picture that is to be cut into windows."""
        return View(0, 0, self.channels, "none", antialias=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def leaves_alone(self, shape: tuple[int, ...]) -> bool:
        """Whether a picture of this (H, W, C) needs no resizing or converting."""
        return shape == self.shape and self.crop_fraction == 1


def preprocess(picture: Picture, view: View) -> np.ndarray:
    """The net's input, (H, W, C) in memory of its own: uint8, or uint16 for a deeper picture."""
    return preprocess_with_size(picture, view)[0]


def preprocess_with_size(
    picture: Picture | FileContent, view: View
) -> tuple[np.ndarray, tuple[int, int]]:
    """As `preprocess`, and the picture's own upright width and height."""
    if not isinstance(picture, (np.ndarray, str, FileContent, Image.Image, os.PathLike)):
        kind = type(picture).__name__
        raise DarkpyError(f"an image is a path, a PIL image or an array, not {kind}")
    try:
        decoded, size = (_decode_digit if view.prepare else _decode)(picture, view)
        if isinstance(decoded, np.ndarray) and view.leaves_alone(decoded.shape):
            return decoded.copy(), size  # the caller may refill its array
        planes = [_fit(plane, view) for plane in to_planes(decoded, view.channels)]
    except Exception as error:  # on damaged files, Pillow's decoders raise many kinds
        raise _unreadable(picture, error) from None
    return _joined(planes), size


def _joined(planes: list[np.ndarray]) -> np.ndarray:
    pixels = np.atleast_3d(planes[0]) if len(planes) == 1 else np.dstack(planes)
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels).clip(0, 65535).astype(np.uint16)


def in_full(picture: Picture | FileContent) -> Image.Image:
    """A new RGB image of the picture, upright and at its own size, to draw on."""
    try:
        plane, *more = to_planes(_decode(picture, View(0, 0, 3, antialias=False))[0], 3)
    except Exception as error:
        raise _unreadable(picture, error) from None
    if more:
        return to_image(_joined([np.asarray(x) for x in (plane, *more)]))
    if isinstance(plane, np.ndarray):
        return Image.fromarray(plane)
    image = plane.copy() if plane is picture else plane
    image.info = {}  # Its EXIF tag would have it turned a second time.
    return image


def to_image(pixels: np.ndarray) -> Image.Image:
    """(H, W, C) uint8, uint16 or floats in 0..1 -> grey, or RGB from the first three channels."""
    if pixels.dtype == np.uint16:  # stretched, or a camera's 12 bits would look black
        pixels = pixels / max(int(pixels.max()), 1)
    if pixels.dtype != np.uint8:
        pixels = (np.clip(pixels, 0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])


def stack(images: Sequence[np.ndarray]) -> np.ndarray:
    """(n, H, W, C), with 16 bits if any image has them."""
    dtype = np.result_type(*{image.dtype for image in images})
    return np.array([widen(image, dtype) for image in images])


def widen(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The same brightness in `dtype`: 255 * 257 = 65535."""
    return pixels if pixels.dtype == dtype else pixels.astype(np.uint16) * np.uint16(257)


def invert(images: np.ndarray) -> np.ndarray:
    """The negative: dark on light becomes light on dark."""
    return np.iinfo(images.dtype).max - images


def _unreadable(picture: Picture | FileContent, error: Exception) -> UnreadableImage:
    source = picture.path if isinstance(picture, FileContent) else picture
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return UnreadableImage(name, reason)


def _decode(picture: Picture | FileContent, view: View) -> Upright:
    if isinstance(picture, np.ndarray):
        if picture.dtype not in (np.uint8, np.uint16) or picture.ndim not in (2, 3):
            given = f"{picture.dtype} {picture.shape}"
            raise ValueError(f"an array must be uint8 or uint16, (H, W) or (H, W, C), not {given}")
        if picture.size == 0:  # as a crop outside the frame gives
            raise ValueError(f"the array is empty, of shape {picture.shape}")
        return np.atleast_3d(picture), (picture.shape[1], picture.shape[0])
    if isinstance(picture, Image.Image):
        if not (content := file_of(picture)):
            return (turned := upright(picture)), turned.size
        picture = FileContent("", content)  # for the same pixels as from the file's path
    if isinstance(picture, FileContent):
        return _decode_file(io.BytesIO(picture.content), len(picture.content), view)
    if not stat.S_ISREG((status := os.stat(picture)).st_mode):
        raise ValueError("not a file")
    with open(picture, "rb", buffering=-1 if status.st_size > SMALL_FILE else 0) as file:
        return _decode_file(file, status.st_size, view)


def _decode_digit(picture: Picture | FileContent, view: View) -> Upright:
    side, wanted = digits.WORKING_SIDE, (view.width, view.height)
    decoded, size = _decode(picture, View(side // 2, side // 2, 1))
    is_ready = isinstance(decoded, np.ndarray) and decoded.shape == (*wanted[::-1], 1)
    if is_ready and size == wanted and digits.has_black_ground(np.asarray(decoded)):
        return decoded, size  # The test below gives the same, but takes longer than the net.
    (plane,) = to_planes(decoded, 1)
    assert isinstance(plane, Image.Image)
    grey = plane.point(lambda x: x / 257).convert("L") if plane.mode == "F" else plane
    if size == wanted and digits.has_black_ground(np.asarray(grey)):
        return decoded, size
    return np.atleast_3d(digits.as_mnist(shrunk(grey, side, Image.Resampling.BOX), wanted)), size


def shrunk(image: Image.Image, side: int, filter: int = Image.Resampling.BICUBIC) -> Image.Image:
    """At most `side` wide and high."""
    return image if max(image.size) <= side else scaled(image, side, filter)


def scaled(image: Image.Image, side: int, filter: int = Image.Resampling.BICUBIC) -> Image.Image:
    """With `side` as its longer side. Pillow's own ways would leave a thin strip no pixels."""
    return image.resize(letterbox_place(image.size, (side, side))[2:], filter, reducing_gap=2)


def file_of(image: Image.Image) -> bytes | None:
    """What an image that is only opened has in its open file. Its path may lead elsewhere."""
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    if getattr(image, "tile", None):  # opened, but not yet decoded
        file = getattr(image, "fp", None)
        if file is None or getattr(file, "closed", False):
            raise ValueError("its file was closed before its pixels were loaded")
        if image.format in (*FORMATS, "MPO") and image.tell() == 0:  # MPO is a kind of JPEG
            position = file.tell()
            file.seek(0)
            content = file.read()
            file.seek(position)
            as_opened = open_image(io.BytesIO(content))
            if all(
                getattr(as_opened, key) == getattr(image, key) for key in ("size", "mode", "info")
            ):
                return content
    return None


def _decode_file(file: IO[bytes], length: int, view: View) -> Upright:
    if not length:
        raise ValueError("the file is empty")
    if length <= SMALL_FILE:
        file = io.BytesIO(content := file.read(length))
        if (pixels := _decode_plain_jpeg(content, view)) is not None:
            return pixels, (pixels.shape[1], pixels.shape[0])
    image = open_image(file)
    width, height = image.size
    # libjpeg would paint the rest grey. Each 8x8 block takes at least a bit.
    if image.format == "JPEG" and width * height > 64 * 8 * length:
        raise ValueError(f"its header says {width}x{height}, which {length:,} bytes cannot hold")
    # A JPEG can be decoded at 1/2, 1/4 or 1/8 of its size, for much less work.
    reduced = image.draft(None, (least_side(view),) * 2)
    for count, limit in (width * height, MAX_JPEG_PIXELS), (math.prod(image.size), MAX_PIXELS):
        if count > limit:
            raise ValueError(f"{width}x{height} is over the limit of {limit:,} pixels")
    if (deep := deep_pixels(image, file)) is not None:
        return deep, (deep.shape[1], deep.shape[0])
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or not (mended := _with_end_marker(file)):
            raise
        image = open_image(io.BytesIO(mended))
        image.draft(None, (least_side(view),) * 2)
    if reduced and (box := reduced[1])[2:] != image.size:  # its last pixels are partly padding
        image = image.resize((int(box[2]), int(box[3])), Image.Resampling.BILINEAR, box)
    stored_size = image.size
    image = upright(image)
    return image, (width, height) if image.size == stored_size else (height, width)


def _with_end_marker(file: IO[bytes]) -> bytes | None:
    """The whole JPEG, if it lacks only its last two bytes. Pillow cannot tell that from more."""
    if sys.version_info >= (3, 15):  # see _decode_plain_jpeg
        return None
    import simplejpeg

    file.seek(0)
    content = file.read() + b"\xff\xd9"
    try:
        simplejpeg.decode_jpeg(content, min_height=1, min_width=1, strict=True)
    except ValueError:
        return None
    return content


def least_side(view: View) -> int:
    """The shortest side to which a JPEG may be reduced as it is decoded. A filter does the rest."""
    side = max(view.width, view.height)
    return side + min(side, 100) if view.antialias else 65_535  # no JPEG is larger


def _decode_plain_jpeg(data: bytes, view: View) -> np.ndarray | None:
    """A shortcut to `_decode_file`'s pixels, for a small JPEG that needs no turning or reducing.

    Pillow parses headers in Python, which takes ten times as long as decoding 32x32 pixels.
    simplejpeg calls the same libjpeg-turbo directly, and gives an array.
    """
    if sys.version_info >= (3, 15):  # simplejpeg has no wheel for it, so setup.cfg leaves it out
        return None
    if b"Exif\0" in data or b"Orientation" in data:
        return None
    import simplejpeg

    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        small = min(width, height) < 2 * least_side(view) and max(width, height) < 2048
        if small and colours in ("Gray", "YCbCr"):
            return simplejpeg.decode_jpeg(data, "GRAY" if colours == "Gray" else "RGB")
    except (ValueError, KeyError):
        pass  # another format, or damaged: Pillow will tell
    return None


def _fit(plane: Plane, view: View) -> np.ndarray:
    """Resize by the view's rule."""
    own, size = _size_of(plane), (view.width, view.height)
    if view.crop_fraction < 1:
        return _resize(plane, size, view, _inner_box(own, view))
    if own == size or view.resize == "none":
        return np.array(plane)
    if view.resize == "stretch":
        return _resize(plane, size, view)
    if view.resize == "crop":
        width = min(own[0], own[1] * view.width / view.height)
        height = min(own[1], own[0] * view.height / view.width)
        left, top = (own[0] - width) / 2, (own[1] - height) / 2
        return _resize(plane, size, view, (left, top, left + width, top + height))
    left, top, width, height = letterbox_place(own, size, view.rounds_down)
    picture = _resize(plane, (width, height), view)
    bars = BARS if picture.dtype == np.uint8 else BARS * 257
    canvas = np.full((view.height, view.width, *picture.shape[2:]), bars, picture.dtype)
    canvas[top : top + height, left : left + width] = picture
    return canvas


def _size_of(plane: Plane) -> tuple[int, int]:
    return (plane.shape[1], plane.shape[0]) if isinstance(plane, np.ndarray) else plane.size


def _suits_the_kernel(plane: Plane, size: tuple[int, int]) -> bool:
    """Where shrinking is mostly downwards, some versions of Pillow begin with that pass."""
    width, height = _size_of(plane)
    if isinstance(plane, Image.Image) and (plane.mode != "RGB" or width * height > WORTH_A_COPY):
        return False
    is_large = max(width * height, math.prod(size)) > WORTH_A_KERNEL
    return is_large and height - size[1] <= max(0, 2 * (width - size[0]))


def _resize(plane: Plane, size: tuple[int, int], view: View, box: Box | None = None) -> np.ndarray:
    box = box or (0, 0, *_size_of(plane))
    if view.antialias and _suits_the_kernel(plane, size):
        from darkpy.data.pictures.resampling import resample

        return resample(np.asarray(plane), size, view.interpolation, box)
    if view.antialias:  # Pillow's filters widen as it shrinks
        image = Image.fromarray(plane) if isinstance(plane, np.ndarray) else plane
        return np.asarray(image.resize(size, Image.Resampling[view.interpolation.upper()], box))
    # Darknet cuts whole pixels, aligns the corners, and blends two neighbours along each axis.
    left, top, right, bottom = box
    original = pixels = np.asarray(plane)
    for start, length, count in [(top, bottom - top, size[1]), (left, right - left, size[0])]:
        position = int(start) + np.linspace(0, max(1, round(length)) - 1, count)
        before, after = pixels[position.astype(int)].T, pixels[np.ceil(position).astype(int)].T
        pixels = (before * (1 - position % 1) + after * (position % 1)).T.swapaxes(0, 1)
    return np.rint(pixels).astype(original.dtype, order="C")


def _inner_box(size: tuple[int, int], view: View) -> Box:
    """The central box as timm cuts it: scale to cover a larger frame, then take whole pixels."""
    own, frame = np.array(size), np.array([view.width, view.height])
    scaled = (np.floor(frame / view.crop_fraction)[:, None] * own // own[:, None]).max(axis=0)
    corner = np.rint((scaled - frame) / 2)
    left, top, right, bottom = (np.array([corner, corner + frame]) * own / scaled).ravel().tolist()
    return left, top, right, bottom
