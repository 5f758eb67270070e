"""A table whose pictures have been found, and how it becomes a listing for each split."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from darkpy.data.sources.columns import find_splits, find_targets
from darkpy.data.sources.image_files import File, without_suffix
from darkpy.data.sources.listing import Listing, Numbered, leave_out, targets_for
from darkpy.data.sources.locating import Locator
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.targets import Column, Targets, no_flags, read_targets
from darkpy.data.sources.words import SPLITS, split_named
from darkpy.errors import DarkpyError, counted, listed


@dataclass
class Table:
    path: str
    lines: Sequence[int]  # the line number of each row
    columns: list[Column]  # without those of the pictures and of the split
    names: Sequence[str]  # of the pictures
    images: list[File] | np.ndarray
    how: str  # in words, where the pictures and the splits come from
    splits: list[str] | None = None  # of each row, if a column tells

    def __post_init__(self) -> None:
        if found := find_splits(self.columns, self.place):
            dividing, self.splits = found
            self.columns = [column for column in self.columns if column not in dividing]
            self.how += f"; splits from {_spell(dividing)}"

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"

    def rows_by_split(self, default: str) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, split in enumerate(self.splits or [default] * len(self.lines)):
            rows[split].append(row)
        return rows

    def locate(self, locator: Locator, default_split: str) -> int:
        """Find the files that `names` stands for, and return how many of them are there."""
        images: list[File] = list(self.names)
        total = 0
        for split, rows in self.rows_by_split(default_split).items():
            files, count = locator.find([self.names[row] for row in rows], self.path, split)
            total += count
            for row, file in zip(rows, files):
                images[row] = file
        self.images = images
        if total:
            self._leave_out_notes()
        if self.splits and not self.columns:  # the table only divides class folders
            parents = [os.path.basename(os.path.dirname(str(file))) for file in self.images]
            self.columns = [Column("the folders' names", parents)]
        if total:
            folders = {os.path.dirname(str(file)) for file in self.images}
            self.how = self.how.replace("pictures", f"pictures in {os.path.commonpath(folders)}", 1)
        return total

    def divide_by_folders(self, top: str) -> None:
        """Take the splits from the folders below `top`, if every picture lies in one of several."""
        folders = [os.path.dirname(str(file)).removeprefix(top) for file in self.images]
        splits = [split_named(folder) or "" for folder in folders]
        if not self.splits and all(splits) and len(set(splits)) > 1:
            self.splits, self.how = splits, f"{self.how}; splits from the pictures' folders"

    def _leave_out_notes(self) -> None:
        """Drop the rows, such as a total, whose name is neither a file's nor like a picture's."""
        is_note = [
            isinstance(file, str) and file == without_suffix(file) and not os.path.isfile(file)
            for file in self.images
        ]
        if not any(is_note):
            return
        notes = [f"{self.place(row)}: {self.names[row]}" for row, x in enumerate(is_note) if x]
        leave_out(counted(len(notes), "row"), f"no picture has such a name:{listed(notes)}")
        kept = [row for row, skip in enumerate(is_note) if not skip]
        self.columns = [column.select(kept) for column in self.columns]
        self.lines = [self.lines[row] for row in kept]
        self.names = [self.names[row] for row in kept]
        self.images = [self.images[row] for row in kept]
        self.splits = self.splits and [self.splits[row] for row in kept]

    def listings(self, options: ReadOptions, default_split: str = "train") -> dict[str, Listing]:
        columns = find_targets(self.columns, options, self.path)
        splits = self._labelled_rows(columns, default_split)
        rows = sorted(row for some in splits.values() for row in some)
        if not rows:
            raise DarkpyError(f"{self.path} has no labels\nhelp: it needs a column headed `label`")
        chosen = [column.select(rows) for column in columns]
        targets = read_targets(chosen, options, lambda index: self.place(rows[index]))
        gathers = self._has_labels_on_several_rows(rows, targets, options)

        how = f"{os.path.basename(self.path)}: targets from {_spell(columns)}; {self.how}"
        if unused := [column for column in self.columns if column.values and column not in columns]:
            how += f"; not used: {_spell(unused)}"
        listings = {}
        for split, some in splits.items():
            part = replace(targets, labels=targets.labels[np.searchsorted(rows, some)])
            if gathers:
                some, part = self._gathered(some, part)
            listing = self._listing(some, part, f"{self.path} ({split})", how)
            if part.task != "regress":
                listing = listing.numbered_as(listing.targets.used_classes(), "")
            listings[split] = listing
        used = {name for listing in listings.values() for name in listing.classes}
        if empty := [name for name in targets.classes if name not in used]:
            leave_out(f"the classes {', '.join(empty[:10])} of {self.path}", "no image has them")
        return listings

    def _labelled_rows(self, columns: list[Column], default_split: str) -> dict[str, list[int]]:
        splits = {}
        for split, rows in self.rows_by_split(default_split).items():
            has_labels = any(column.select(rows).values not in ([], ["-1"]) for column in columns)
            if split in SPLITS and (has_labels or split == "train"):
                splits[split] = rows
            else:
                leave_out(f"{counted(len(rows), 'row')} of {self.path}", "they have no labels")
        return splits

    def _has_labels_on_several_rows(
        self, rows: list[int], targets: Targets, options: ReadOptions
    ) -> bool:
        """Whether the rows that name one picture are to be gathered, each giving it a label."""
        if isinstance(self.images, np.ndarray) or targets.task == "regress":
            return False
        if options.task or targets.task == "multilabel":
            return targets.task == "multilabel"
        pairs = set(zip((self.images[row] for row in rows), targets.labels.tolist()))
        labels_of = Counter(image for image, _ in pairs)
        several = sorted(str(image) for image, count in labels_of.items() if count > 1)
        if 0 < len(several) < len(labels_of) / 10:
            options.refuse_doubt(
                f"{self.path} has more than one label for {counted(len(several), 'picture')}, "
                f"such as {several[0]}",
                {
                    "--set task=classify": "a few slips, to be trained on as they stand",
                    "--set task=multilabel": "several labels an image",
                },
            )
        return bool(several)

    def _gathered(self, rows: list[int], targets: Targets) -> tuple[list[int], Targets]:
        """The first row of each picture, and the labels of all its rows."""
        first: dict[File, int] = {}
        owners = [first.setdefault(self.images[row], row) for row in rows]
        kept = list(first.values())
        flags, places = no_flags(len(kept), len(targets.classes)), np.searchsorted(kept, owners)
        labelled, labels = (
            np.nonzero(targets.labels) if targets.labels.ndim == 2 else (..., targets.labels)
        )
        flags[places[labelled], labels] = True
        return kept, Targets("multilabel", targets.classes, flags)

    def _listing(self, rows: list[int], targets: Targets, origin: str, how: str) -> Listing:
        if isinstance(self.images, np.ndarray):
            return Listing(
                origin, self.images[rows], Numbered(len(rows)), targets_for(**vars(targets)), how
            )
        images = [self.images[row] for row in rows]
        names = [self.names[row].replace("\\", "/") for row in rows]
        return Listing(origin, images, names, targets_for(**vars(targets)), how)


def _spell(columns: list[Column]) -> str:
    return ", ".join(f"`{column.heading}`" for column in columns[:8]) + ", ..." * (len(columns) > 8)
