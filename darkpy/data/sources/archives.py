"""Zip and tar files, seen as folders. Nothing is ever unpacked onto the disk."""

import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from darkpy.data.sources.image_files import Member
from darkpy.data.sources.listing import MAX_UNPACKED_BYTES
from darkpy.data.sources.tree import ArchiveFolder, Folder, is_clutter, walk
from darkpy.errors import DarkpyError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_DEPTH = 100  # of folders within folders
UTF8_NAME = 0x800  # a flag of a zip's member


def open_archive(path: Path) -> Folder:
    root = ArchiveFolder(str(path))
    members = _zip_members if path.suffix.lower() == ".zip" else _tar_members
    try:
        for name, member in members(path):
            _add(root, name.replace("\\", "/"), member)
    except DarkpyError:
        raise
    except Exception as error:  # on damaged files, the decompressors raise many kinds
        raise DarkpyError(f"cannot read {path}: {error}") from None
    for folder in walk(root):
        folder.entries = dict(sorted(folder.entries.items()))
    return root


def check_unpacked_size(path: object, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise DarkpyError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes\n"
            "help: if that size is right, unpack it"
        )


def _add(root: Folder, name: str, member: Member) -> None:
    if name.startswith("/") or ".." in name.split("/"):
        raise DarkpyError(f"{root.path} holds {name}, a path outside its own folder")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if len(parts) > MAX_DEPTH:
        raise DarkpyError(f"{root.path} has folders deeper than the limit of {MAX_DEPTH}")
    if not parts or any(map(is_clutter, parts)):
        return
    folder = root
    for part in parts[:-1]:
        inner = folder.entries.get(part)
        if not isinstance(inner, Folder):
            inner = folder.entries[part] = ArchiveFolder(os.path.join(folder.path, part))
        folder = inner
    folder.entries[parts[-1]] = replace(member, path=os.path.join(folder.path, parts[-1]))


def _zip_members(path: Path) -> Iterator[tuple[str, Member]]:
    """Each is read when it is needed. The zip stays open for as long as a member is kept."""
    archive = zipfile.ZipFile(path)
    for entry in archive.infolist():
        name = entry.filename
        if not entry.flag_bits & UTF8_NAME:  # macOS writes UTF-8 without saying so
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        check_unpacked_size(f"{name} in {path}", entry.file_size)
        if not entry.is_dir():
            version = f"{entry.file_size} {entry.CRC}"
            yield name, Member(f"{path}/{name}", version, partial(archive.read, entry))


def _tar_members(path: Path) -> Iterator[tuple[str, Member]]:
    """A compressed tar can be read only from its start, so its members are held in memory."""
    total, status = 0, path.stat()
    with tarfile.open(path) as archive:
        is_plain = isinstance(archive.fileobj, io.BufferedReader)
        for entry in archive:
            in_place = is_plain and entry.isfile() and not entry.issparse()
            total += tarfile.BLOCKSIZE + (0 if in_place else entry.size)
            check_unpacked_size(path, max(total, entry.size))
            if in_place:
                version = f"{entry.offset_data} {status.st_mtime_ns} {status.st_ctime_ns}"
                yield (
                    entry.name,
                    Member(f"{path}/{entry.name}", version, partial(_cut, path, entry)),
                )
            elif not entry.isdir():  # a link gets no content, and so is reported as an empty file
                file = archive.extractfile(entry) if entry.isfile() else None
                content = file.read() if file else b""
                version = f"{len(content)} {zlib.crc32(content)}"
                yield entry.name, Member(f"{path}/{entry.name}", version, partial(bytes, content))


def _cut(path: Path, entry: tarfile.TarInfo) -> bytes:
    with path.open("rb") as file:
        file.seek(entry.offset_data)
        return file.read(entry.size)
