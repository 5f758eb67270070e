"""Reading a table that is given as the data, or the tables that a folder holds."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from darkpy.data.sources import text_tables
from darkpy.data.sources.columns import LABEL_HEADINGS, find_targets, plain
from darkpy.data.sources.image_files import File, without_suffix
from darkpy.data.sources.listing import Listing, leave_out
from darkpy.data.sources.locating import Locator
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.parquet import open_shards
from darkpy.data.sources.table import Table
from darkpy.data.sources.tree import Folder
from darkpy.data.sources.words import SPLITS, split_named
from darkpy.errors import DarkpyError, listed, log

SUFFIXES = (*text_tables.SUFFIXES, ".parquet")
MOST_TABLES = 20  # a folder with more text files has one for each picture, or the like


def read_table(path: Path, options: ReadOptions) -> dict[str, Listing]:
    if path.suffix.lower() == ".parquet":
        return open_shards([str(path)]).listings(options)
    locator = Locator(Folder(str(path.parent)), options)
    table = text_tables.open_text_table(str(path), locator)
    if table is None:
        raise DarkpyError(
            f"{path} has neither pixels nor labelled names of pictures near it\n"
            "help: each row needs a path and a label (cat/1.jpg,cat), or a label and pixels "
            "(7,0,0,...); if the pictures are elsewhere, add --set images=FOLDER"
        )
    if not len(table.images) and not table.locate(locator, split_named(path.name) or "train"):
        if options.images:
            raise DarkpyError(f"images={options.images}: no picture of {path} is in that folder")
        log.warning(f"the pictures of {path} are not near it; images=FOLDER says where they are")
    return table.listings(options)


class FolderTables:
    """The tables in some folders that hold pictures or name them, by the split that each is for."""

    def __init__(self, folders: list[Folder], top: Folder, options: ReadOptions) -> None:
        """A table looks for its pictures in its own folder if that has any, or else in `top`."""
        self.by_split: dict[str, list[Table]] = defaultdict(list)
        self.faults: list[DarkpyError] = []  # of files that may or may not be meant as tables
        self.label = ""  # the heading of the training table's target, if that is one column
        shards: dict[str, list[File]] = defaultdict(list)
        for folder in folders:
            locator = Locator(folder if folder.image_count and not options.images else top, options)
            for name, file in _possible_tables(folder).items():
                named = split_named(name) or (folder is not top and split_named(folder.name))
                split = named or "train"
                if name.lower().endswith(".parquet"):
                    shards[split].append(file)
                    continue
                try:
                    table = text_tables.open_text_table(file, locator)
                    if table and (len(table.images) or table.locate(locator, split)):
                        if not named and isinstance(table.images, list):
                            table.divide_by_folders(top.path)
                        self.by_split[split].append(table)
                except DarkpyError as fault:
                    self.faults.append(fault)
        for split, files in shards.items():
            try:
                self.by_split[split].append(open_shards(files))
            except DarkpyError as fault:
                self.faults.append(fault)

    def read(self, split: str, options: ReadOptions) -> dict[str, Listing]:
        """The listings of the split's table. A validation or test table may well lack labels."""
        tables = self.by_split.get(split, [])
        if len(tables) > 1:
            tables = [t for t in tables if split_named(os.path.basename(t.path))] or tables
        if len(tables) > 1:
            raise DarkpyError(
                f"several tables could hold the {split} labels:{listed([t.path for t in tables])}\n"
                "help: give the right one as the data"
            )
        if not tables:
            return {}
        (table,) = tables
        try:
            if split != "train" and self.label and not options.label:
                options = replace(options, label=self._label_in(table, options))
            listings = table.listings(options, split)
        except DarkpyError as error:
            if split == "train" or set(self.by_split) == {split}:
                raise
            leave_out(table.path, str(error).splitlines()[0])
            return {}
        if split == "train" and len(targets := find_targets(table.columns, options, "")) == 1:
            self.label = targets[0].heading
        return listings

    def _label_in(self, table: Table, options: ReadOptions) -> str:
        """A contest's test table lacks the target, and its other numbers must not pass for it."""
        if any(column.heading == self.label for column in table.columns):
            return self.label
        found = find_targets(table.columns, options, table.path)[0]
        is_plain = plain(found.heading) in LABEL_HEADINGS or found.heading.startswith("column ")
        if not is_plain and not (set(found.values) <= set(options.classes) and not found.numbers):
            raise DarkpyError(f"it has no column `{self.label}`")
        return ""

    def read_all(self, options: ReadOptions) -> dict[str, Listing]:
        """The first table decides the task of the others."""
        listings: dict[str, Listing] = {}
        for split in SPLITS:
            if split not in listings:
                listings = self.read(split, options) | listings
            for first in list(listings.values())[:1]:
                options = replace(options, task=first.task, classes=tuple(first.classes))
        return listings


def _possible_tables(folder: Folder) -> dict[str, File]:
    """A contest's sample submission has made-up labels, and so is never one."""
    pictures = set(map(without_suffix, folder.images))
    files = {
        name: file
        for name, file in folder.files.items()
        if name.lower().endswith(SUFFIXES)
        and "submission" not in name.lower()
        and name.rpartition(".")[0] not in pictures
    }
    if len(files) > MOST_TABLES:
        return {name: file for name, file in files.items() if not name.lower().endswith(".txt")}
    return files
