"""A folder of pictures, laid out as its maker chose.

Folders that only wrap others are passed through, and those named as splits are splits. In each,
the classes come from class folders, or else from a table, or else from the files' names.
"""

import os
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from darkpy.data.sources.columns import candidates
from darkpy.data.sources.file_names import classes_in_names
from darkpy.data.sources.image_files import File
from darkpy.data.sources.listing import Listing, make_listing, sorted_classes
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.strays import images_in, is_darkpys_own, masks_in, report_unused
from darkpy.data.sources.tables import FolderTables
from darkpy.data.sources.tree import Folder, walk
from darkpy.data.sources.words import PLAIN_SPLIT_NAMES, SPLITS, split_named
from darkpy.errors import DarkpyError

Classes = dict[str, list[Folder]]  # each class's folders

LEVELS = ("folder", "subfolder")  # the values of the `label` key that choose class folders


def list_images(paths: Iterable[str | Path]) -> Iterator[str]:
    """Files as they are given, and the images in and below folders, in sorted order."""
    for path in map(str, paths):
        if os.path.isdir(path):
            yield from (str(file) for _, file in images_in(Folder(path), set()))
        else:
            yield path


def read_folders(root: Folder, options: ReadOptions) -> dict[str, Listing]:
    layout = _Layout(root, options)
    listings = layout.read()
    report_unused(layout.wrappers, layout.skipped, listings)
    return listings


class _Layout:
    """One reading of a folder. Each `_doubt_` method refuses a layout that has two readings."""

    def __init__(self, root: Folder, options: ReadOptions) -> None:
        self.root, self.options = root, options
        self.skipped: dict[Folder, str] = {}  # and why
        self.wrappers = self._down_from(root, at_top=True)
        self.top = self.wrappers[-1]  # the images' names start here

    def read(self) -> dict[str, Listing]:
        if listings := self._splits_inside_classes():
            return listings
        splits = self._split_folders() or {"train": [self.top]}
        first = next((split for split in SPLITS if split in splits), "train")
        classes = self._class_folders(splits.get(first, [self.top])[0])
        tables = FolderTables(self._table_folders(splits), self.top, self.options)
        if tables.by_split and not self._folders_win(classes, tables):
            if "train" not in tables.by_split and tables.faults:
                raise tables.faults[0]
            if listings := tables.read_all(self.options):
                return listings
        if tables.faults and len(classes) < 2:
            raise tables.faults[0]
        for split in filter(splits.__contains__, SPLITS):
            listing = self._read_split(split, splits[split], tables, is_first=not listings)
            if listing is not None:
                listings[split] = listing
                self.options = replace(self.options, classes=tuple(listings[first].classes))
        return listings

    def _content(self, folder: Folder) -> list[Folder]:
        """The subfolders that could be classes or splits. An empty one is an empty class."""
        inside = [f for f in folder.folders if f.image_count or not f.entries]
        inside = [f for f in inside if not is_darkpys_own(f)]
        names = {f.name for f in inside}
        for inner in inside:
            repeated = {f.name for f in inner.folders} & (names - {inner.name})
            if len(repeated) > 1 and len(repeated) > len(inner.folders) / 2:
                self.skipped[inner] = "that folder repeats the folders beside it"
        self.skipped |= dict.fromkeys(masks_in(folder), "they are masks")
        return [f for f in inside if f not in self.skipped]

    def _down_from(self, folder: Folder, at_top: bool = False) -> list[Folder]:
        """`folder`, then each folder that is all that the one before it holds."""
        inside = [f for f in self._content(folder) if f.image_count]
        if at_top and self.options.label != "folder" and not _are_splits(inside):
            whole = [f for f in inside if _is_a_data_set(f)]
            if len(whole) == 1 and not any(_branches(f) for f in inside if f not in whole):
                why = f"the splits are in {whole[0].name}"
                self.skipped |= {f: why for f in inside if f not in whole}
                inside = whole
        if not folder.image_count:  # the pictures may be in tables
            inside = [] if at_top and split_named(folder.name) else folder.folders
        if len(inside) != 1 or len(folder.images) > inside[0].image_count:
            return [folder]
        (only,) = inside
        is_class = only.name in self.options.classes or len(self._content(folder)) > 1
        is_split = (
            at_top and only.name.lower() in PLAIN_SPLIT_NAMES and not _are_splits(only.folders)
        )
        return [folder] if is_class or is_split else [folder, *self._down_from(only, at_top)]

    def _split_folders(self) -> dict[str, list[Folder]]:
        """The folders of each split. A `train` beside `car` and `ship` is a class."""
        folders = self._content(self.top)
        splits: dict[str, list[Folder]] = defaultdict(list)
        for folder in sorted(folders, key=lambda f: f.name.lower() not in PLAIN_SPLIT_NAMES):
            if split := split_named(folder.name):
                splits[split].append(folder)
        named = [folder for some in splits.values() for folder in some]
        if self.options.label == "folder" and not _are_splits(folders):
            return {}
        if not (_are_splits(folders) or (len(named) == len(folders) == 1 and named[0].folders)):
            if not self.options.label:
                self._doubt_a_wrapper(splits.get("train", []), folders)
                self._doubt_a_lone_test(folders)
            return {}
        for folder in folders:
            if split_named(folder.name) not in SPLITS:
                self.skipped[folder] = "that is no folder for training, validation or testing"
        return splits

    def _doubt_a_wrapper(self, trains: list[Folder], folders: list[Folder]) -> None:
        """One folder may hold the classes, if it is called train or has nearly all pictures."""
        largest = [
            f for f in folders if f.image_count > 0.8 * self.top.image_count and not f.images
        ]
        wrappers = trains or largest
        others = [folder for folder in folders if folder not in wrappers]
        inner = self._content(self._down_from(wrappers[0])[-1]) if len(wrappers) == 1 else []
        is_alone = not any(map(self._content, others)) or (trains and len(others) == 1)
        if len(inner) > 1 and others and is_alone:
            self.options.refuse_doubt(
                f"cannot tell whether the folders in {self.top.path} are classes or splits",
                {
                    "--set label=folder": f"the classes are {_spell(folders)}",
                    f"give {wrappers[0].path} as the data": f"the classes are {_spell(inner)}",
                },
            )

    def _doubt_a_lone_test(self, folders: list[Folder]) -> None:
        tests = [
            folder for folder in folders if PLAIN_SPLIT_NAMES.get(folder.name.lower()) == "test"
        ]
        if tests and len(folders) > 2:
            self.options.refuse_doubt(
                f"cannot tell whether {tests[0].path} is a class",
                {"--set label=folder": "it is", "move it elsewhere": "it holds images to test on"},
            )

    def _splits_inside_classes(self) -> dict[str, Listing]:
        """For cat/train, cat/test, dog/train and dog/test."""
        folders = self._content(self.top)
        insides = [self._content(folder) for folder in folders]
        if len(folders) < 2 or _are_splits(folders) or not all(map(_are_splits, insides)):
            return {}
        if not self.options.label and self._repeated_subfolders([some[0] for some in insides]):
            self.options.refuse_doubt(
                f"each folder in {self.top.path} has splits, and the same folders in those",
                {
                    "--set label=folder": f"the classes are {_spell(folders)}",
                    f"give one, such as {folders[0].path}, as the data": "each is a data set",
                },
            )
        splits: dict[str | None, Classes] = defaultdict(lambda: defaultdict(list))
        for folder, inside in zip(folders, insides):
            for inner in inside:
                splits[split_named(inner.name)][folder.name].append(inner)
        return {s: self._list(splits[s], f"{self.top.path} ({s})") for s in SPLITS if s in splits}

    def _class_folders(self, split_folder: Folder) -> Classes:
        """The first level at which there are several folders, or one that is a known class."""
        folder = self._down_from(split_folder)[-1]
        folders = self._content(folder)
        if len(folders) == 1 and len(folder.images) > folders[0].image_count:
            return {}
        if self.options.label != "subfolder":
            if not self.options.label and len(folders) > 1:
                self._doubt_repeated_subfolders(folder, folders)
                self._doubt_batches(folder, folders)
            return {inner.name: [inner] for inner in folders}
        classes: Classes = defaultdict(list)
        for outer in folders:
            below = self._down_from(outer)
            for inner in self._content(below[-1]) or below[1:][-1:]:  # it may have one class only
                classes[inner.name].append(inner)
        return classes

    def _repeated_subfolders(self, folders: list[Folder]) -> list[str]:
        """In 2019/cat and 2020/cat the classes are below. In ill/p7 and well/p7 they are not."""
        counts = Counter(x.name for one in folders for x in self._content(self._down_from(one)[-1]))
        repeated = sorted(name for name, count in counts.items() if count > len(folders) / 2)
        stems = {name.rstrip(string.digits) for name in repeated}
        are_numbered = len(stems) == 1 and stems != {""} and not stems & {"c", "class", "class_"}
        return repeated if len(repeated) > max(1, len(counts) / 2) and not are_numbered else []

    def _doubt_repeated_subfolders(self, parent: Folder, folders: list[Folder]) -> None:
        are_known = {folder.name for folder in folders} <= set(self.options.classes)
        if not are_known and (repeated := self._repeated_subfolders(folders)):
            self.options.refuse_doubt(
                f"the folders in {parent.path} hold the same subfolders",
                {
                    "--set label=folder": f"the classes are {_spell(folders)}",
                    "--set label=subfolder": f"the classes are {', '.join(repeated[:5])}",
                },
            )

    def _doubt_batches(self, parent: Folder, folders: list[Folder]) -> None:
        """In part1/cat.0.jpg, part1/dog.0.jpg, part2/cat.1.jpg and so on, the names may tell."""
        if len({folder.name.rstrip(string.digits) for folder in folders}) > 1:
            return
        first, last = (set(classes_in_names(list(folders[i].images), "", ())) for i in (0, -1))
        if len(shared := sorted(first & last - {""})) > 1:
            self.options.refuse_doubt(
                f"the folders in {parent.path} hold files of the same names",
                {
                    "--set label=folder": f"the classes are {_spell(folders)}",
                    "--set label=name": f"the classes are {', '.join(shared[:5])}",
                },
            )

    def _table_folders(self, splits: dict[str, list[Folder]]) -> list[Folder]:
        """Tables lie at the top, in a split's folder, or in a folder without pictures."""
        in_splits = [f for some in splits.values() for one in some for f in self._down_from(one)]
        beside = [inner for wrapper in self.wrappers for inner in wrapper.folders]
        bare = [f for one in beside if not one.image_count for f in walk(one, depth=1)]
        folders = dict.fromkeys([*self.wrappers, *in_splits, *bare])
        return [folder for folder in folders if not is_darkpys_own(folder)]

    def _folders_win(self, classes: Classes, tables: FolderTables) -> bool:
        """Whether the classes are read from folders, although there are tables."""
        if self.options.label or self.options.images:
            return self.options.label in LEVELS
        if len(classes) < 2:
            return False
        class_of = {
            file: name
            for name, folders in classes.items()
            for folder in folders
            for _, file in images_in(folder, set())
        }
        for table in tables.by_split.get("train", []):
            files = table.images if isinstance(table.images, list) else []
            rows = {row: class_of[file] for row, file in enumerate(files) if file in class_of}
            columns, count = candidates(table.columns), len(set(rows.values()))
            agreeing = [c for c in columns if len({(rows[r], c.cells[r]) for r in rows}) == count]
            divides = table.splits or len(tables.by_split) > 1
            has_more_splits = divides and not _are_splits(self._content(self.top))
            if rows and (has_more_splits or (columns and not agreeing)):
                column = agreeing[-1].heading.removeprefix("column ") if agreeing else "COLUMN"
                self.options.refuse_doubt(
                    f"both the folders and {table.path} could label the pictures",
                    {
                        "--set label=folder": f"the classes are {', '.join(list(classes)[:5])}",
                        f"--set label={column}": "the tables give the labels, and any splits",
                    },
                )
        return True

    def _read_split(
        self, split: str, folders: list[Folder], tables: FolderTables, is_first: bool
    ) -> Listing | None:
        """The first split must have classes. A later one without them is left out."""
        known, found = set(self.options.classes), {}
        for folder in folders:
            listing = self._read_classes(folder)
            # Unlabelled test images are often put in a folder such as `unknown`.
            may_be_unlabelled = not is_first and (split == "test" or len(self._content(folder)) < 2)
            if listing is None or (may_be_unlabelled and known.isdisjoint(listing.classes)):
                self.skipped[folder] = "they have none of the training images' classes"
            else:
                found[folder] = listing
        plainly_named = [folder for folder in found if folder.name.lower() in PLAIN_SPLIT_NAMES]
        chosen = plainly_named or list(found)
        if len(chosen) > 1:
            raise DarkpyError(
                f"{chosen[0].path} and {chosen[1].path} are both the {split} split\n"
                "help: keep one of them, or give one as the data"
            )
        if chosen:
            self.skipped |= dict.fromkeys(found, f"{chosen[0].name} is the {split} split")
            del self.skipped[chosen[0]]
            return found[chosen[0]]
        if is_first:
            raise self._no_classes(folders[0])
        return tables.read(split, self.options).get(split)

    def _read_classes(self, split_folder: Folder) -> Listing | None:
        pattern = "" if self.options.label in LEVELS else self.options.label
        if not pattern and (classes := self._class_folders(split_folder)):
            return self._list(classes, split_folder.path)
        folder = self._down_from(split_folder)[-1]
        images = list(images_in(folder, set(self.skipped)))
        names = [os.path.basename(path) for path, _ in images]
        labels = classes_in_names(names, pattern, self.options.classes)
        if not any(labels):
            return None
        labelled = [(*image, label) for image, label in zip(images, labels) if label]
        return self._listing(split_folder.path, labelled, None, "classes from the files' names")

    def _list(self, classes: Classes, origin: str) -> Listing:
        order, labelled = sorted_classes(classes), []
        for name in order:
            for folder in classes[name]:
                masks = {mask for inner in walk(folder) for mask in masks_in(inner)}
                self.skipped |= dict.fromkeys(masks, "they are masks")
                labelled += [(*image, name) for image in images_in(folder, masks, False)]
        example = os.path.relpath(classes[order[0]][0].path, self.root.path)
        return self._listing(origin, labelled, order, f"classes from folders, such as {example}")

    def _listing(
        self,
        origin: str,
        labelled: list[tuple[str, File, str]],
        classes: list[str] | None,
        how: str,
    ) -> Listing:
        """`labelled` has each image's path, file and class."""
        start = len(os.path.join(self.top.path, ""))
        names = [path[start:].replace(os.sep, "/") for path, _, _ in labelled]
        files, labels = [file for _, file, _ in labelled], [label for _, _, label in labelled]
        return make_listing(origin, files, labels, names, classes, how)

    def _no_classes(self, folder: Folder) -> DarkpyError:
        inner = self._down_from(folder)[-1]
        fault = f"{folder.path} has no class folders, no table of labels, and no classes in names"
        if not self.root.image_count:
            fault = f"{self.root.path} is not a data set: it has no pictures, nor a table of them"
        elif self.options.label not in ("", *LEVELS):
            fault = f"label={self.options.label} is no column, and fits no name in {folder.path}"
        elif inner is not self.root and inner.images and not split_named(inner.name):
            fault = f"{os.path.dirname(inner.path)} has only one class, {inner.name}"
        return DarkpyError(
            f"{fault}\nhelp: put each class's images in a folder of its own, or find the class in "
            r"each name with a pattern, such as --set 'label=^(\d+)_'"
        )


def _are_splits(folders: list[Folder]) -> bool:
    """Whether some name different splits, and either have classes inside or are all there is."""
    named = [folder for folder in folders if split_named(folder.name)]
    differ = len({split_named(folder.name) for folder in named}) > 1
    have_classes = (
        _branches(f) or (f.folders and f.name.lower() in PLAIN_SPLIT_NAMES) for f in named
    )
    return differ and (len(named) == len(folders) or any(have_classes))


def _branches(folder: Folder) -> list[Folder]:
    """The folders at the first level below `folder` that has several, if there is one."""
    return _branches(folder.folders[0]) if len(folder.folders) == 1 else folder.folders


def _is_a_data_set(folder: Folder) -> bool:
    """Whether it holds splits with classes in them, as no class folder does."""
    return _are_splits(inside := _branches(folder)) and any(map(_branches, inside))


def _spell(folders: list[Folder]) -> str:
    return ", ".join(folder.name for folder in folders[:5]) + ", ..." * (len(folders) > 5)
