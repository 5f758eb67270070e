"""What the user gives as DATA: its files, listed once, and the one way to find a named file.

A path here has `/` in it and starts at the source's folder. That is the folder or archive that was
given, or the one in which the given file lies.
"""

import difflib
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, wraps
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from darkpy.data.downloads import NAMES
from darkpy.data.files import (
    ARCHIVES,
    IMAGE_SUFFIXES,
    File,
    Member,
    open_archive,
    open_file,
    open_image,
    without_suffix,
)
from darkpy.data.listing import leave_out
from darkpy.data.words import is_for_labels, split_named
from darkpy.errors import DarkpyError, listed, log

Data = str | Path | tuple[Any, Any]  # a name, a path, or arrays of images and labels
Item = TypeVar("Item")
Function = TypeVar("Function", bound=Callable[..., Any])

FOR_CVAT = "labels-for-cvat.zip"  # darkpy writes it beside YOLO's label files, as a copy of them.
CLUTTER = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "thumbs.db",
    "desktop.ini",
    FOR_CVAT,
}
LABEL_SUFFIXES = (
    *(".txt", ".list", ".csv", ".tsv", ".xml", ".json", ".jsonl", ".geojson", ".ndjson", ".pts"),
    *(".parquet", ".xlsx", ".xls", ".ods", ".mat", ".npy", ".lst", ".cls", ".labels", ".manifest"),
)
RUN_FILES = {"model.cfg", "args.yaml"}  # These mark the output of darkpy and of Ultralytics.
NEAR, DEEPEST = 5, 1000  # levels of folders: those near a given file, and all


class Source:
    def __init__(self, name: str, arrays: Any = None) -> None:
        """`name` is a data set's name, an absolute path, or "" for arrays."""
        self.name, self.arrays, self.is_named = name, arrays, name in NAMES
        is_file = os.path.isabs(name) and not os.path.isdir(name)
        self.is_archive = is_file and name.lower().endswith(ARCHIVES)
        is_alone = is_file and not self.is_archive
        self.folder, self.given = os.path.split(name) if is_alone else (name, "")
        self._start = os.path.join(self.folder, "")
        self.remembered: dict[tuple, Any] = {}
        self._entries: dict[str, dict[str, bool]] = {}

    def place(self, path: str) -> str:
        """The path as the user's system writes it."""
        if ":" in path or path[:1] in "/\\":  # It may be absolute. For the others, join is slow.
            return os.path.normpath(os.path.join(self.folder, path))
        return os.path.normpath(self._start + path)

    def path_to(self, place: str) -> str:
        """The inverse of `place`."""
        if place.startswith(self._start):
            place = place.removeprefix(self._start)
        elif os.path.splitdrive(place)[0] == os.path.splitdrive(self.folder)[0]:
            place = os.path.relpath(place, self.folder)
        return "" if place == "." else place.replace(os.sep, "/")

    def file(self, path: str) -> File:
        return (self.is_archive and self._members.get(path)) or self.place(path)

    def is_file(self, path: str) -> bool:
        return path in self._members if self.is_archive else os.path.isfile(self.place(path))

    def has(self, path: str) -> bool:
        if self.is_archive:
            return path in self._members or bool(self.entries(path))
        return os.path.exists(self.place(path))

    def entries(self, folder: str) -> dict[str, bool]:
        """What lies in a folder, sorted and without clutter, and whether each is a folder."""
        if self.is_archive:
            return self._archive_entries.get(folder, {})
        if folder not in self._entries:
            self._entries[folder] = self._scan(folder)
        return self._entries[folder]

    def walk(self, folder: str, depth: int = 0) -> list[str]:
        """The files in and below a folder, without the output of training runs."""
        files = []
        for path, is_folder in self.entries(folder).items():
            if not is_folder:
                files.append(path)
            elif depth and not any(f"{path}/{name}" in self.entries(path) for name in RUN_FILES):
                files += self.walk(path, depth - 1)
        return files

    def pictures_in(self, folder: str, depth: int = 0) -> list[str]:
        """A file is judged by its suffix, so that a damaged picture is reported; or by content."""
        paths = self.walk(folder, depth)
        return [x for x in paths if x.lower().endswith(IMAGE_SUFFIXES) or self._is_picture(x)]

    @cached_property
    def pictures(self) -> list[str]:
        """A plan must account for these and for `files`. If a file is given, there are none."""
        return self.pictures_in("", DEEPEST) if os.path.isabs(self.name) and not self.given else []

    @cached_property
    def files(self) -> list[str]:
        """Those that are no pictures; or the one that is given."""
        if self.given or not os.path.isabs(self.name):
            return [self.given] if self.given else []
        pictures = set(self.pictures)
        return [path for path in self.walk("", DEEPEST) if path not in pictures]

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """Each folder that has pictures, with them."""
        return grouped(self.pictures, folder_of)

    @cached_property
    def pictures_by_id(self) -> dict[str, list[str]]:
        """A file that is given has those near it, and may itself lie in an annotations/."""
        start = ".." if is_for_labels(os.path.basename(self.folder)) else ""
        return grouped(self.pictures_in(start, NEAR) if self.given else self.pictures, id_of)

    @cached_property
    def wrapper(self) -> str:
        """The deepest folder that has all the pictures. Its name tells them apart in no way."""
        return posixpath.commonpath([*self.folders]) if self.folders else ""

    def split_folder(self, folder: str) -> str:
        """The folder at or above this one that names its split, or "" if none does.

        It is the highest one that has another split beside it, or else simply the highest.
        """
        above = ancestors(folder)[len(ancestors(self.wrapper)) * folder.startswith(self.wrapper) :]
        named = [one for one in above if split_named(name_of(one))]
        return next((one for one in named if _has_splits(self, folder_of(one))), "".join(named[:1]))

    def split_of(self, path: str) -> str | None:
        """The split that a folder's path, or a label file's name or else its folder, names."""
        if path.lower().endswith(LABEL_SUFFIXES):
            return split_named(name_of(path)) or self.split_of(folder_of(path))
        return split_named(name_of(self.split_folder(path)))

    def find(
        self,
        names: list[str],
        named_in: str,
        split: str | None = None,
        images: str = "",
        among: Callable[[], dict[str, list[str]]] | None = None,
    ) -> list[str | None]:
        """The path of each picture that the file `named_in` names, or None where there is none.

        Names are first taken as paths. If most lead nowhere, they may be ids or another machine's
        paths, and are matched with the ends of the pictures' paths, or of those `among` gives.
        """
        names = [name.strip('"').replace("\\", "/") for name in names]
        starts = self._starts(named_in, images)
        found: list[str | None] = [None] * len(names)
        if any(self._as_written(name, starts, among) for name in names[:: 1 + len(names) // 100]):
            found = [self._as_written(name, starts, among) for name in names]
        if found.count(None) < len(names) / 2:
            return found

        if among or not images:
            by_id = among() if among else self.pictures_by_id
        else:
            by_id = grouped(self.pictures_in(starts[0], NEAR), id_of)
        for attempt in self._by_ends(names, by_id, named_in, split):
            found = min(found, attempt, key=lambda paths: paths.count(None))
            if None not in found:
                break
        return found

    def _starts(self, named_in: str, images: str) -> list[str]:
        """The folders at which a path in the file `named_in` may start, the likeliest first."""
        if images:
            if not (folder := self.find_folder(images, folder_of(named_in))):
                raise DarkpyError(f"images={images}: there is no such folder in {self.folder}")
            return [folder[:-1]]
        starts = [folder_of(named_in), ""]
        if not self.is_archive:
            # Darknet starts at the working directory, whatever lies beside its lists.
            starts.insert(0 if self.given.endswith(".data") else 2, self.path_to(os.getcwd()))
            starts.append("..")
        return list(dict.fromkeys(starts))

    def _as_written(self, name: str, starts: list[str], allows_folders: object) -> str | None:
        places = [os.path.join(self.folder, start, os.path.expanduser(name)) for start in starts]
        if name.startswith("../"):  # Roboflow writes ../train/images for train/images.
            places.insert(0, os.path.join(self.folder, starts[0], name[3:]))
        for place in map(os.path.normpath, places if name else ()):
            path = self.path_to(place)
            if self.has(path) if allows_folders else self.is_file(path):
                return path
        return None

    def _by_ends(
        self, names: list[str], by_id: dict[str, list[str]], named_in: str, split: str | None
    ) -> Iterator[list[str | None]]:
        """Ever looser matches: without more and more of the names' folders, then spelt alike."""
        candidates = [path for key in set(map(id_of, names)) for path in by_id.get(key, ())]
        shared = posixpath.commonprefix([name.split("/")[:-1] for name in names])
        for spell in (str, _loosely) if candidates else ():
            for cut in range(len(shared) + 1):
                ends = [spell(name.split("/", cut)[-1]) for name in names]
                is_bound = any(map(split_named, shared[:cut][-2:]))
                by_start = _by_start(set(ends), candidates, spell)
                yield list(map(self._nearest(by_start, named_in, split, is_bound).get, ends))

    def _nearest(
        self, by_start: dict[str, dict[str, str]], named_in: str, split: str | None, is_bound: bool
    ) -> dict[str, str]:
        """Each end's path in the nearest folder. With `is_bound`, none of another split will do."""
        own_split = self.split_of(named_in)

        def distance(start: str) -> tuple[bool, bool, int, bool]:
            """Pictures are often numbered anew in each split, and masks are named as pictures."""
            own, wanted = self.split_of(start), split or "train"
            is_far = not f"{start}/".startswith(folder_of(named_in))
            nearness = 0 if own == wanted else 1 if not own else 2 if own == own_split else 3
            return is_for_labels(name_of(start)), nearness > 1, nearness, is_far

        found: dict[str, str] = {}
        starts = sorted(by_start, key=lambda start: (distance(start), -len(by_start[start])))
        for start in starts:
            paths, best = by_start[start], starts[0]
            if split and distance(start)[1] and (is_bound or not distance(best)[1]):
                continue
            if found.keys().isdisjoint(paths):
                found |= paths
            elif distance(start) == distance(best) and (
                len(paths) == len(by_start[best]) or paths.keys() - found.keys()
            ):
                choices = [f"--set images={one or '.'}" for one in (best, start)]
                raise DarkpyError(
                    f"{self.place(named_in)} names files that lie in two folders\n"
                    f"help: choose one:{listed(choices)}"
                )
        return found

    def find_folder(self, images: str, start: str = "") -> str | None:
        """The folder that the key `images` names, with `/` at its end."""
        starts = [start, "", self.path_to(os.getcwd()), ".."]
        path = self._as_written(images.replace("\\", "/"), starts, True) if images else None
        return None if path is None else f"{path}/"

    def _is_picture(self, path: str) -> bool:
        is_other = path.lower().endswith(LABEL_SUFFIXES) or (self.given and "." in name_of(path))
        if is_other or not self.is_file(path):
            return False
        try:
            with open_file(self.file(path)) as stream:
                open_image(stream)
        except Exception:  # Whatever Pillow makes of it, it is no picture.
            return False
        return True

    @cached_property
    def _members(self) -> dict[str, Member]:
        return open_archive(self.name)

    @cached_property
    def _archive_entries(self) -> dict[str, dict[str, bool]]:
        entries: dict[str, dict[str, bool]] = defaultdict(dict)
        for parts in sorted(path.split("/") for path in self._members):
            for end in range(0 if any(map(_is_clutter, parts)) else len(parts)):
                entries["/".join(parts[:end])]["/".join(parts[: end + 1])] = end + 1 < len(parts)
        return dict(entries)

    def _scan(self, folder: str) -> dict[str, bool]:
        place, start = self.place(folder), f"{folder}/" if folder else ""
        try:
            with os.scandir(place) as scan:
                found = sorted(scan, key=attrgetter("name"))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            leave_out(place, f"it cannot be read: {error.strerror}")
            return {}
        entries = {}
        for entry in found:
            if _is_clutter(entry.name):
                continue
            if not entry.is_symlink():
                entries[start + entry.name] = entry.is_dir()
            elif os.path.isdir(entry) and _leads_back(Path(entry)):
                leave_out(entry.path, "it is a link to a folder above it")
            else:
                entries[start + entry.name] = os.path.isdir(entry)
        if folder.startswith(".."):  # It leads back into the source, and a file has only one path.
            return {self.path_to(self.place(path)): entries[path] for path in entries}
        return entries


def open_source(data: Data, base: Path = Path()) -> Source:
    """A relative path starts at `base`. A data set's name wins over a folder of that name."""
    if not isinstance(data, str | os.PathLike):
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise DarkpyError("data is a name, a path, or a pair of arrays: (images, labels)")
        return Source("", data)
    if isinstance(data, str) and data.lower() in NAMES:
        if (base / data).exists():
            log.info(f"`{data}` means darkpy's own data set; for the one here, write ./{data}")
        return Source(data.lower())
    for spelling in (str(data), str(data).replace("\\", "/")):
        if spelling and os.path.exists(path := base / os.path.expanduser(spelling)):
            if not os.access(path, os.R_OK):
                raise DarkpyError(f"cannot read {path}: Permission denied")
            return Source(os.path.abspath(path))
    nearest = difflib.get_close_matches(str(data), NAMES, 1)
    advice = f"give a folder, an archive, a file of labels, or one of {', '.join(NAMES)}"
    advice = "if it has moved, give its new place with --data" if os.path.isabs(data) else advice
    advice = f"did you mean `{nearest[0]}`?" if nearest else advice
    raise DarkpyError(f"there is no data at {base / data}\nhelp: {advice}")


def list_images(paths: Iterable[str | Path]) -> Iterator[str]:
    """Files as they are given, and the pictures in and below folders, in sorted order."""
    for path in map(str, paths):
        if os.path.isdir(path):
            pictures = Source(os.path.abspath(path)).pictures
            yield from (os.path.join(path, *picture.split("/")) for picture in pictures)
        else:
            yield path


def once(function: Function) -> Function:
    """Keep a function's results with its first argument, a Source, to read no file twice."""

    @wraps(function)
    def remembering(source: Source, *arguments: Any) -> Any:
        if (key := (function, *arguments)) not in source.remembered:
            source.remembered[key] = function(source, *arguments)
        return source.remembered[key]

    return remembering  # type: ignore[return-value]


def _by_start(
    ends: set[str], paths: list[str], spell: Callable[[str], str]
) -> dict[str, dict[str, str]]:
    """For each folder, those of the `ends` that lead from it to one of the `paths`, with that."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        parts = path.split("/")
        for cut in range(len(parts)):
            end = spell("/".join(parts[cut:]))
            for match in ends.intersection((end, without_suffix(end))):
                found["/".join(parts[:cut])][match] = path
    return found


@once
def _has_splits(source: Source, folder: str) -> bool:
    inside = [name_of(path) for path, is_folder in source.entries(folder).items() if is_folder]
    return len(set(map(split_named, inside)) - {None}) > 1


def ancestors(folder: str) -> list[str]:
    """For a/b, they are a and a/b."""
    return list(accumulate(folder.split("/"), "{}/{}".format)) if folder else []


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def below(folder: str, path: str) -> str:
    """The path from `folder` on, or all of it if it lies elsewhere."""
    return "" if path == folder else path.removeprefix(f"{folder}/")


def id_of(path: str) -> str:
    """A picture's name, without its folders."""
    return _loosely(name_of(path.replace("\\", "/")))


def stem_of(path: str) -> str:
    """The same for a.jpg, a.txt and a.jpg.txt, and however a system spells its accents."""
    name = path.rpartition("/")[2]
    stem = name.rpartition(".")[0] or name
    return unicodedata.normalize("NFC", without_suffix(stem) if "." in stem else stem)


def grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _loosely(path: str) -> str:
    """Without what systems and spreadsheets change: case, accents' form, suffix, leading zeros."""
    plain = unicodedata.normalize("NFC", without_suffix(path)).casefold()
    return (plain.lstrip("0") or "0") if plain.isdecimal() else plain


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def _leads_back(link: Path) -> bool:
    return any(folder.resolve().is_relative_to(link.resolve()) for folder in link.parents)
