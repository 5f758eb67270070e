"""Opening a data set's pictures and texts, whether they lie on a disk or in an archive."""

import codecs
import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import platformdirs
from PIL import ExifTags, Image, UnidentifiedImageError

from darkpy.data.names import GARBLED
from darkpy.errors import DarkpyError
from darkpy.forks import fork_safe_lock

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # in Pillow's names
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ON_ITS_SIDE = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
FOREIGN = re.compile(r"[^\0-\x7f]{4,}|(?<![A-Za-z])[^\0-\x7f]{2,}(?![A-Za-z])")
_limit_lock = fork_safe_lock()


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    """A file inside an archive or a parquet shard."""

    path: str  # as if the archive were a folder
    version: str  # changes whenever the content does
    read: Callable[[], bytes]

    def __str__(self) -> str:
        return self.path


File = str | Member  # a string is a path on a disk


@dataclass(frozen=True, eq=False, slots=True)
class Window:
    """A part of an upright picture, which is decoded as if it were a picture of its own."""

    picture: Any  # a File, or an array
    left: int
    top: int
    right: int
    bottom: int


def open_image(file: IO[bytes]) -> Image.Image:
    """Read a picture's header. Its pixels are decoded when they are first used."""
    start = file.read(12)
    try:
        return Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        if not start.startswith(b"\xff\xd8"):
            raise
        # Pillow's limit ignores that a JPEG can be decoded smaller. images.py has darkpy's own.
        with _limit_lock:
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                return Image.open(file, formats=["JPEG"])
            finally:
                Image.MAX_IMAGE_PIXELS = limit
    except UnidentifiedImageError:
        if start.startswith(TIFF_SIGNATURES):
            raise ValueError("a TIFF that is damaged, or of a kind that is not read") from None
        if start[4:8] != b"ftyp" or start[8:10] not in (b"he", b"mi", b"ms"):  # HEIF's brands
            raise ValueError("not a JPEG, PNG, HEIC, BMP, GIF, PPM, TIFF, WebP or AVIF") from None
        from pillow_heif import HeifImageFile

        file.seek(0)
        return HeifImageFile(file)


def read_header(picture: File) -> tuple[tuple[int, int], tuple[int, int], int] | None:
    """The size as stored, the size upright, and the EXIF orientation. None if it is unreadable."""
    try:
        with open_file(picture) as file, open_image(file) as image:
            orientation = 1
            with suppress(Exception):  # Viewers ignore damaged tags, and so does decoding.
                # PNG's own getexif decodes all pixels, in case the tag comes after them.
                orientation = int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
            size, other = image.size, (image.height, image.width)
    except Exception:  # On damaged files, Pillow raises many kinds.
        return None
    if orientation not in ON_ITS_SIDE:
        return size, size, orientation
    is_upright = image.format == "TIFF"  # Pillow has swapped its sides already.
    return (other, size, orientation) if is_upright else (size, other, orientation)


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def open_file(file: File) -> IO[bytes]:
    try:
        return io.BytesIO(file.read()) if isinstance(file, Member) else open(file, "rb")
    except Exception as error:  # On damaged archives, zipfile raises many kinds.
        reason = getattr(error, "strerror", None) or error
        raise DarkpyError(f"cannot read {file}: {reason}") from None


def read_text(file: File, limit: int = -1) -> str:
    """The text of a list or table in UTF-8, UTF-16 or Windows-1252, with plain newlines.

    After `limit` bytes, it goes on to the end of the line, so that no letter is cut in two.
    """
    with open_file(file) as stream:
        content = stream.read(limit) + stream.readline(limit)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16", "replace") if is_wide else decode(content, "cp1252")
    return io.StringIO(text, newline=None).read()


def decode(content: bytes, legacy: str) -> str:
    """UTF-8, or else a `legacy` encoding of Western letters.

    Those letters seldom stand together. Where they do, the text is in yet another encoding, and is
    marked so that it can never become a class's name.
    """
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return FOREIGN.sub(lambda run: GARBLED + run[0], content.decode(legacy, "replace"))


def lines_of(file: File) -> list[str]:
    """The lines that are not blank, without the space around them."""
    return [line.strip() for line in read_text(file).split("\n") if line.strip()]


def cache_folder() -> Path:
    """Where downloads and decoded images are kept."""
    return Path(os.environ.get("DARKPY_CACHE_DIR") or platformdirs.user_cache_dir("darkpy"))
