"""Finding the pictures that a table names: where it says, or in the folders near it."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from darkpy.data.sources.image_files import IMAGE_SUFFIXES, File, without_suffix
from darkpy.data.sources.listing import leave_out, resolve
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.tree import ArchiveFolder, Folder, walk
from darkpy.data.sources.words import is_for_masks, split_named
from darkpy.errors import DarkpyError, listed

DEPTH = 5  # how many levels of folders are searched


class Locator:
    """Looks in and below `folder`, or in the folder that the cfg's `images` key names."""

    def __init__(self, folder: Folder, options: ReadOptions) -> None:
        self.options = options
        self.folder = _folder_named(options.images, folder) if options.images else folder

    @cached_property
    def pictures(self) -> dict[str, File]:
        """By their paths from the folder, with `/` in them."""
        start = len(os.path.join(self.folder.path, ""))
        return {
            os.path.join(folder.path, name)[start:].replace(os.sep, "/"): file
            for folder in walk(self.folder, DEPTH)
            for name, file in folder.files.items()
            if name.lower().endswith(IMAGE_SUFFIXES) or "." not in name
        }

    @cached_property
    def ids(self) -> set[str]:
        return {id_of(path) for path in self.pictures}

    def find(self, written: list[str], table: str, split: str) -> tuple[list[File], int]:
        """The file for each name, or a path that leads nowhere; and how many were found."""
        stem = os.path.splitext(os.path.basename(table))[0]
        here = self.folder.path
        starts = [here, os.path.join(here, stem), os.path.join(here, "images"), os.getcwd()]
        files: list[File] = [os.path.join(here, name) for name in written]
        count = 0
        starts = starts[:1] if self.options.images else starts
        sample = written[:: 1 + len(written) // 100]
        if any(os.path.isfile(resolve(name, starts)) for name in sample):
            files = [resolve(name, starts) for name in written]
            count = sum(os.path.isfile(str(file)) for file in files)
        if count > len(written) / 2:
            return files, count
        names = [name.replace("\\", "/").removeprefix("./") for name in written]
        for spell in (str, _loosely):
            for tails in _without_shared_folders(list(map(spell, names))):
                found = self._search(set(tails), spell, table, split)
                if (hits := sum(tail in found for tail in tails)) > count:
                    return [found.get(tail, file) for tail, file in zip(tails, files)], hits
        return files, count

    def existing(self, written: list[str], table: str, split: str) -> list[File | None]:
        """As `find`, with None for each picture that is not there."""
        files = self.find(written, table, split)[0]
        return [None if isinstance(f, str) and not os.path.isfile(f) else f for f in files]

    def _search(
        self, names: set[str], spell: Callable[[str], str], table: str, split: str
    ) -> dict[str, File]:
        """Take the folders that have the most of `names`, with or without a suffix."""
        by_folder: dict[str, dict[str, File]] = defaultdict(dict)
        for path, file in self.pictures.items():
            parts = path.split("/")
            for cut in range(len(parts)):
                tail = spell("/".join(parts[cut:]))
                for name in names.intersection((tail, without_suffix(tail))):
                    by_folder["/".join(parts[:cut])][name] = file
        # Pictures are often numbered anew in each split, and masks are named as their pictures.
        possible = [f for f in by_folder if not is_for_masks(f.rpartition("/")[2])]
        table_split = split_named(os.path.basename(table))
        folders = (
            [f for f in possible if split_named(f) == split]
            or [f for f in possible if not split_named(f)]
            or [f for f in possible if split_named(f) == table_split]
            or possible
            or list(by_folder)
        )
        found: dict[str, File] = {}
        folders.sort(key=lambda folder: -len(by_folder[folder]))
        for folder in folders:
            files, best = by_folder[folder], folders[0]
            if found.keys().isdisjoint(files):
                found |= files
            elif best and (len(files) == len(by_folder[best]) or files.keys() - found.keys()):
                readings = {f"--set images={f}": f"those in {f}" for f in (best, folder)}
                self.options.refuse_doubt(f"{table} names pictures in two folders", readings)
        for folder in () if table_split else possible:  # one table may serve all the splits
            if found.keys().isdisjoint(by_folder[folder]):
                found |= by_folder[folder]
        return found


def without_absent(written: list[str], found: list[File | None], source: File) -> list[File]:
    if absent := [name for name, file in zip(written, found) if not file]:
        what = f"{len(absent):,} of the {len(written):,} images of {source}"
        leave_out(what, f"they are not there:{listed(absent, 3)}")
    return [file for file in found if file]


def places_of(written: str, starts: list[str], here: str) -> list[str]:
    """Where a path in a file that lies `here` may lead, the likeliest first.

    It may be another machine's, so its ends are tried too, but none that drops a split's name.
    """
    written = written.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    places = [os.path.join(start, os.path.expanduser(written)) for start in starts]
    if written.startswith("../"):  # Roboflow writes ../train/images for train/images
        places.insert(0, os.path.join(here, *parts))
    respelt = [{"val": "valid", "valid": "val"}.get(part, part) for part in parts]
    for end in (some[cut:] for some in (parts, respelt) for cut in range(len(parts))):
        if any(map(split_named, end)) or not any(map(split_named, parts[-2:])):
            places.append(os.path.join(here, *end))
    return list(dict.fromkeys(map(os.path.normpath, places)))


def id_of(path: str) -> str:
    """A picture's name, without its folders."""
    return _loosely(path.replace("\\", "/").rpartition("/")[2])


def _loosely(path: str) -> str:
    """Without what systems and spreadsheets change: case, accents' form, suffix, leading zeros."""
    plain = unicodedata.normalize("NFC", without_suffix(path)).casefold()
    return (plain.lstrip("0") or "0") if plain.isdecimal() else plain


def _without_shared_folders(paths: list[str]) -> Iterator[list[str]]:
    """The paths, then without the first folder that all share, as from another computer."""
    yield paths
    shared = os.path.commonprefix(paths)
    for end in (place + 1 for place, letter in enumerate(shared) if letter == "/"):
        yield [path[end:] for path in paths]


def _folder_named(name: str, start: Folder) -> Folder:
    inside = os.path.normpath(os.path.join(start.path, os.path.expanduser(name).replace("\\", "/")))
    if isinstance(start, ArchiveFolder):
        for folder in walk(start):
            if folder.path == inside:
                return folder
    for path in (inside, os.path.abspath(name)):
        if os.path.isdir(path):
            return Folder(path)
    raise DarkpyError(f"images={name}: there is no such folder in {start.path} or in {os.getcwd()}")
