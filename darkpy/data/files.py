"""Opening a data set's pictures and texts, whether they lie on a disk or in an archive.

No archive is ever unpacked onto the disk.
"""

import codecs
import io
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_UNPACKED_BYTES = 2 << 30  # of a compressed file that is read into memory
MAX_DEPTH = 100  # of folders within folders
UTF8_NAME = 0x800  # a flag of a zip's member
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
Content = tuple[str, Callable[[], bytes]]  # a Member's version, and how to read it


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


def open_archive(path: str) -> dict[str, Member]:
    """Each file by its path in the archive."""
    members = {}
    try:
        for written, content in (_in_zip if path.lower().endswith(".zip") else _in_tar)(path):
            name = written if "/" in written else written.replace("\\", "/")
            if name.startswith("/") or ".." in name.split("/"):
                raise DarkpyError(f"{path} holds {name}, a path outside its own folder")
            if (name := posixpath.normpath(name)).count("/") >= MAX_DEPTH:
                raise DarkpyError(f"{path} has folders deeper than the limit of {MAX_DEPTH}")
            members[name] = Member(os.path.join(path, *name.split("/")), *content)
    except DarkpyError:
        raise
    except Exception as error:  # On damaged files, the decompressors raise many kinds.
        raise DarkpyError(f"cannot read {path}: {error}\nhelp: copy or fetch it again") from None
    return members


def check_unpacked_size(path: object, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise DarkpyError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes\n"
            "help: if that size is right, unpack it"
        )


def _in_zip(path: str) -> Iterator[tuple[str, Content]]:
    """Each is read when it is needed. The zip stays open for as long as a member is kept."""
    archive = zipfile.ZipFile(path)
    for entry in archive.infolist():
        name = entry.orig_filename
        if not entry.flag_bits & UTF8_NAME:  # macOS writes UTF-8 without saying so.
            folder, slash, file = decode(name.encode("cp437"), "cp437").rpartition("/")
            name = folder + slash + file.replace(GARBLED, "")  # Only a folder's name is a class.
        check_unpacked_size(f"{name} in {path}", entry.file_size)
        if not name.endswith(("/", "\\")):
            yield name, (f"{entry.file_size} {entry.CRC}", partial(archive.read, entry))


def _in_tar(path: str) -> Iterator[tuple[str, Content]]:
    """A compressed tar can be read only from its start, so its members are held in memory."""
    total, status = 0, os.stat(path)
    contents: dict[str, Content] = {}
    links = {}
    with tarfile.open(path) as archive:
        stream = archive.fileobj
        assert stream is not None
        for entry in archive:
            in_place = isinstance(stream, io.BufferedReader) and not entry.issparse()
            total += tarfile.BLOCKSIZE + (0 if in_place else entry.size)
            check_unpacked_size(path, max(total, entry.size))
            name = entry.name.removeprefix("./")
            if entry.islnk() or entry.issym():
                start = posixpath.dirname(name) if entry.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(start, entry.linkname))
            elif entry.isfile() and in_place:
                version = f"{entry.offset_data} {status.st_mtime_ns} {status.st_ctime_ns}"
                contents[name] = version, partial(_cut, path, entry)
            elif entry.isfile() and (file := archive.extractfile(entry)):
                content = file.read()
                contents[name] = f"{len(content)} {zlib.crc32(content)}", partial(bytes, content)
        # tarfile takes a damaged header for the end, but the real end is all zeros. Reading it
        # also makes the decompressor compare its checksum.
        stream.seek(archive.offset)
        if not (end := stream.read(1 << 20)) or end.strip(b"\0"):
            raise ValueError(f"it is damaged or cut off after {archive.offset:,} bytes")
    yield from contents.items()
    for name, target in links.items():
        yield name, contents.get(target) or ("", partial(_no_target, target))


def _cut(path: str, entry: tarfile.TarInfo) -> bytes:
    with open(path, "rb") as file:
        file.seek(entry.offset_data)
        return file.read(entry.size)


def _no_target(target: str) -> bytes:
    raise ValueError(f"it is a link to {target}, which is no file of the archive")
