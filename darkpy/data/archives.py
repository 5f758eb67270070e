"""The files in a zip or a tar. Nothing is ever unpacked onto the disk."""

import io
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from darkpy.data.files import Member, decode
from darkpy.data.names import GARBLED
from darkpy.errors import DarkpyError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_UNPACKED_BYTES = 2 << 30  # of a compressed file that is read into memory
MAX_DEPTH = 100  # of folders within folders
UTF8_NAME = 0x800  # a flag of a zip's member

Content = tuple[str, Callable[[], bytes]]  # a Member's version, and how to read it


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
