"""The files that pictures come in: their formats, and where they may lie."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from PIL import Image, UnidentifiedImageError

from darkpy.forks import fork_safe_lock

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # in Pillow's names
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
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


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
