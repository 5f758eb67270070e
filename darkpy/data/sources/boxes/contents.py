"""The pictures and other files of a folder or an archive in which boxes are looked for."""

import os
from functools import cache, partial
from pathlib import PurePath

from darkpy.data.sources.boxes.pairing import folder_of, label_folders
from darkpy.data.sources.image_files import File
from darkpy.data.sources.locating import Locator
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.strays import is_darkpys_own, masks_in
from darkpy.data.sources.tree import Folder, Tree
from darkpy.data.sources.words import split_named


class Contents:
    def __init__(self, root: Folder, options: ReadOptions, alone: bool = False) -> None:
        """With `alone`, one file will be read, and what else lies near it is of no concern."""
        self.tree, self.options = Tree(root), options
        while len(root.entries) == len(root.folders) == 1 and not split_named(root.folders[0].name):
            root = root.folders[0]
        self.top, self.folders = root.path, [] if alone else _data_folders(root)
        self.pictures = [file for folder in self.folders for file in folder.images.values()]
        self._locator = cache(partial(Locator, options=options))
        self.split_of = cache(self._split_of)

    def files(self, *suffixes: str) -> list[File]:
        return _files_in(self.folders, suffixes)

    def label_files(self, suffix: str) -> list[File]:
        """Those beside the pictures come first. A detector may be given only their folder."""
        folders = sorted(self.folders, key=lambda folder: not folder.images)
        if self.options.task == "detect":
            paths = (path for f in self.folders if f.images for path in label_folders(f.path))
            folders += filter(None, (self.tree.folder(p) for p in paths if not self.has(p)))
        return _files_in(folders, (suffix,))

    def has(self, path: str) -> bool:
        return os.path.join(path, "").startswith(os.path.join(self.top, ""))

    def locate(self, names: list[str], file: File, split: str | None) -> list[File | None]:
        """The pictures that `file` names: below the lowest folder above it that has any of them."""
        for path in filter(self.has, map(str, PurePath(str(file)).parents if names else ())):
            folder = self.tree.folder(path)
            if folder and (folder.image_count or self.options.images):
                found = self._locator(folder).existing(names, str(file), split or "train")
                if any(found):
                    return found
        return [None] * len(names)

    def split_named_by(self, file: File) -> str | None:
        return split_named(name_of(file)) or self.split_of(folder_of(file))

    def _split_of(self, folder: str) -> str | None:
        """The split that the folder names, or else the nearest one above it within the data."""
        inside = folder.removeprefix(self.top).split(os.sep) if self.has(folder) else []
        return next(filter(None, map(split_named, reversed(inside))), None)


def name_of(file: File) -> str:
    return os.path.basename(str(file)).lower()


def _files_in(folders: list[Folder], suffixes: tuple[str, ...]) -> list[File]:
    files = (item for folder in folders for item in folder.files.items())
    return [file for name, file in files if name.lower().endswith(suffixes)]


def _data_folders(folder: Folder) -> list[Folder]:
    """It and those below it, without darkpy's own, and without those that hold mostly masks."""
    masks = [inner for inner in masks_in(folder) if len(inner.images) > len(inner.files) / 2]
    inside = [inner for inner in folder.folders if inner not in masks and not is_darkpys_own(inner)]
    return [folder, *(below for inner in inside for below in _data_folders(inner))]
