"""Folders and files, which look alike whether they lie on a disk or in an archive."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from functools import cached_property
from typing import IO

from darkpy.data.sources.image_files import IMAGE_SUFFIXES, File, Member, open_image
from darkpy.data.sources.listing import leave_out
from darkpy.errors import DarkpyError

CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
NEVER_IMAGES = (".txt", ".csv", ".tsv", ".xml", ".json", ".jsonl", ".parquet", ".md", ".weights")


class Folder:
    """A folder on a disk, which is listed when it is first asked for. Clutter is passed over."""

    def __init__(self, path: str, above: tuple[str, ...] = ()) -> None:
        """`above` has the real paths of the folders through which this one was reached."""
        self.path, self.name, self._above = path, os.path.basename(path), above

    @cached_property
    def entries(self) -> dict[str, Folder | File]:
        """By name, in sorted order."""
        try:
            with os.scandir(self.path) as scan:
                found = {entry.name: entry for entry in scan if not is_clutter(entry.name)}
        except OSError as error:
            leave_out(self.path, f"it cannot be read: {error.strerror}")
            return {}
        above = (*self._above, os.path.realpath(self.path))
        entries: dict[str, Folder | File] = {}
        for name in sorted(found):
            path, is_link = found[name].path, found[name].is_symlink()
            if not (os.path.isdir(path) if is_link else found[name].is_dir()):
                entries[name] = path
            elif is_link and _leads_back(path, above):
                leave_out(path, "it is a link to a folder above it")
            else:
                entries[name] = Folder(path, above)
        return entries

    @cached_property
    def folders(self) -> list[Folder]:
        return [entry for entry in self.entries.values() if isinstance(entry, Folder)]

    @cached_property
    def files(self) -> dict[str, File]:
        return {name: e for name, e in self.entries.items() if not isinstance(e, Folder)}

    @cached_property
    def images(self) -> dict[str, File]:
        return {name: file for name, file in self.files.items() if _is_image(name, file)}

    @cached_property
    def image_count(self) -> int:
        """In this folder and below it."""
        return len(self.images) + sum(folder.image_count for folder in self.folders)


class ArchiveFolder(Folder):
    """A folder whose entries are filled in by whoever reads the archive."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.entries = {}


class Tree:
    """Finds files and folders by their paths: on the disk, or only within an archive."""

    def __init__(self, root: Folder) -> None:
        self._is_archive = isinstance(root, ArchiveFolder)
        self._folders = {f.path: f for f in (walk(root) if self._is_archive else [root])}

    def folder(self, path: str) -> Folder | None:
        path = os.path.normpath(path)
        if path not in self._folders and not self._is_archive and os.path.isdir(path):
            self._folders[path] = Folder(path)
        return self._folders.get(path)

    def file(self, path: str) -> File | None:
        path = os.path.normpath(path)
        if not self._is_archive:
            return path if os.path.isfile(path) else None
        folder = self._folders.get(os.path.dirname(path))
        return folder.files.get(os.path.basename(path)) if folder else None

    def first_file(self, written: str, starts: list[str]) -> File | None:
        paths = (os.path.join(start, os.path.expanduser(written)) for start in starts)
        return next(filter(None, map(self.file, paths)), None)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def walk(folder: Folder, depth: int = 1000) -> Iterator[Folder]:
    """A folder, and those up to `depth` levels below it."""
    yield folder
    for inner in folder.folders if depth else ():
        yield from walk(inner, depth - 1)


def open_file(file: File) -> IO[bytes]:
    try:
        return io.BytesIO(file.read()) if isinstance(file, Member) else open(file, "rb")
    except Exception as error:  # on damaged archives, zipfile raises many kinds
        reason = getattr(error, "strerror", None) or error
        raise DarkpyError(f"cannot read {file}: {reason}") from None


def read_text(file: File) -> str:
    """The text of a list or table in UTF-8, UTF-16 or Windows-1252, with plain newlines."""
    from bs4 import UnicodeDammit

    with open_file(file) as stream:
        content = stream.read()
    text = content and UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return io.StringIO(text or "", newline=None).read()


def lines_of(file: File) -> list[str]:
    """The lines that are not blank, without the space around them."""
    return [line.strip() for line in read_text(file).split("\n") if line.strip()]


def _leads_back(link: str, above: tuple[str, ...]) -> bool:
    target = os.path.join(os.path.realpath(link), "")
    return any(os.path.join(folder, "").startswith(target) for folder in above)


def _is_image(name: str, file: File) -> bool:
    """Judge a file by its suffix, so that a damaged image gets reported, or else by its content."""
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    if name.lower().endswith(NEVER_IMAGES) or (isinstance(file, str) and not os.path.isfile(file)):
        return False
    try:
        with open_file(file) as stream:
            open_image(stream)
    except Exception:  # whatever Pillow makes of it, it is not an image
        return False
    return True
