"""What all formats of boxes are read into, and the one place where boxes are checked."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from darkpy.boxes import ORDINARY, from_corners
from darkpy.data.sources.boxes.frames import UNREADABLE, Frame, frame_of
from darkpy.data.sources.image_files import File
from darkpy.data.sources.listing import (
    Listing,
    Listings,
    Shapes,
    check_class_names,
    leave_out,
    sorted_classes,
)
from darkpy.data.sources.words import SPLIT_WORDS, SPLITS
from darkpy.errors import DarkpyError, counted, listed, log

NAME_LISTS = {"classes.txt", "labels.txt", "names.txt", "class_names.txt", "classes.list"}
THINNEST = 1e-6  # of the picture's side; float32 cannot tell the edges of a thinner box apart
SMALL_EXCESS = 0.02  # of the picture's side; a box that is no further out is clipped unnamed


class Box(NamedTuple):
    place: int | str  # its line, or what else finds it in its file
    label: str | int  # the class's name, or a number that has none
    corners: tuple[float, ...]  # left, top, right, bottom
    flag: int = ORDINARY


@dataclass(slots=True)
class Annotation:
    """One picture's boxes, as a file has them."""

    path: str
    size: tuple[float, float] | None = None  # as declared; None if the corners are fractions
    boxes: list[Box] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # of what could not be read as a box
    is_damaged: bool = False  # then nothing is known about the picture

    def spell(self, place: int | str, remark: str) -> str:
        return f"{self.path}:{place if isinstance(place, int) else f' {place}'}: {remark}"

    def add_fault(self, place: int | str, remark: str) -> None:
        self.faults.append(self.spell(place, remark))


@dataclass
class BoxData:
    """Pictures with their labels, which may still be unread."""

    top: str  # the folder where the pictures' names start
    how: str
    labels: dict[File, Callable[[], Annotation]]  # a picture that is not here shows nothing
    classes: list[str] = field(default_factory=list)  # empty if no file lists them
    unnamed: int = 0  # how many of the classes are known only by their numbers
    splits: dict[str, list[File]] = field(default_factory=dict)
    left_out: list[tuple[str, str]] = field(default_factory=list)  # what and why
    is_plainly_boxes: bool = False  # whether the layout is one that only data for detection has

    def labels_most(self, pictures: list[File]) -> bool:
        return len(self.labels) > len(pictures) / 2

    def note_orphans(self, files: set[File]) -> None:
        """`files` lie among the labels, and no picture has taken them."""
        names = {str(file): os.path.basename(str(file)).lower() for file in files}
        if orphans := sorted(p for p, n in names.items() if not _is_no_label(n)):
            why = "their pictures are not there, are in no split, or have other labels:"
            self.left_out.append((counted(len(orphans), "label file"), why + listed(orphans, 3)))

    def listings(self) -> Listings:
        for what, why in self.left_out:
            leave_out(what, why)
        if not self.classes:
            self._find_classes()
        check_class_names(self.classes, self.top)
        return {s: cache(partial(self._listing, s)) for s in SPLITS if self.splits.get(s)}

    def _find_classes(self) -> None:
        """Numbers keep their places, even if some are unused. Names follow in sorted order."""
        read = {p: self.labels[p]() for s in self.splits.values() for p in s if p in self.labels}
        self.labels = {picture: partial(read.__getitem__, picture) for picture in read}
        found = {box.label for annotation in read.values() for box in annotation.boxes}
        self.unnamed = max((label + 1 for label in found if isinstance(label, int)), default=0)
        self.classes = [str(number) for number in range(self.unnamed)]
        self.classes += sorted_classes(label for label in found if isinstance(label, str))
        spellings = Counter(name.casefold() for name in self.classes)
        if alike := [name for name in self.classes if spellings[name.casefold()] > 1]:
            log.warning(f"these are different classes, though only in their case:{listed(alike)}")

    def _listing(self, split: str) -> Listing:
        origin = f"{self.top} ({split})" if len(self.splits) > 1 else self.top
        checker, pictures, labels = _Checker(self.classes, self.unnamed), [], []
        for picture in self.splits[split]:
            annotation = self.labels[picture]() if picture in self.labels else Annotation("")
            rows = checker.rows_of(annotation, picture)
            if not annotation.is_damaged:
                pictures.append(picture)
                labels.append(rows)
        start = os.path.join(self.top, "")
        names = [str(picture).removeprefix(start).replace(os.sep, "/") for picture in pictures]
        boxes = np.fromiter(labels, object, len(labels))
        checker.report(origin, Shapes(self.classes, boxes).counts())
        if bare := [name for name, p in zip(names, pictures) if p not in self.labels]:
            log.warning(
                f"{len(bare):,} of the {len(names):,} images of {origin} have no label file, and "
                f"count as showing nothing:{listed(bare, 3)}"
            )
        return Listing(origin, pictures, names, Shapes(self.classes, boxes), self.how)


def tidy(name: object) -> str:
    """A class's name, without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def is_a_list_of_names(name: str) -> bool:
    return name.endswith((".names", ".labels")) or name in NAME_LISTS


def _is_no_label(name: str) -> bool:
    is_list = name.rpartition(".")[0] in SPLIT_WORDS
    return is_list or is_a_list_of_names(name) or name.startswith(("readme", "license"))


class _Checker:
    """Turns annotations into rows, and keeps what there is to say of the odd ones."""

    def __init__(self, classes: list[str], unnamed: int) -> None:
        self.classes = classes
        self.numbers: dict[str | int, int] = {name: i for i, name in enumerate(classes)}
        self.numbers |= {number: number for number in range(unnamed)}
        self.bad: list[str] = []
        self.damaged: list[str] = []
        self.clipped: list[str] = []
        self.other_sizes: list[str] = []
        self.one_too_high = ""  # the first box whose class's number is the count of classes

    def rows_of(self, annotation: Annotation, picture: File) -> np.ndarray:
        """(k, 6), as Listing describes."""
        (self.damaged if annotation.is_damaged else self.bad).extend(annotation.faults)
        frame = Frame(1, 1)
        if annotation.size is not None and annotation.boxes:
            reach = [max(box.corners[side] for box in annotation.boxes) for side in (2, 3)]
            frame = frame_of(picture, annotation.size, reach)
            if frame.remark:
                self.other_sizes.append(f"{annotation.path}: {frame.remark}")
        rows = []
        for box in annotation.boxes if frame is not UNREADABLE else ():
            try:
                rows.append((self._class_of(box, annotation), *self._clip(box, frame, annotation)))
            except ValueError as fault:
                self.bad.append(annotation.spell(box.place, str(fault)))
        table = np.array(rows, np.float64).reshape(-1, 6)
        table[:, 1:5] = frame.turn_upright(from_corners(table[:, 1:5]))
        return table.astype(np.float32)

    def _class_of(self, box: Box, annotation: Annotation) -> int:
        if box.label in self.numbers:
            return self.numbers[box.label]
        fault = f"there is no class {box.label}; the classes are 0 to {len(self.classes) - 1}"
        if box.label == len(self.classes):
            self.one_too_high = self.one_too_high or annotation.spell(box.place, fault)
        raise ValueError(fault)

    def _clip(self, box: Box, frame: Frame, annotation: Annotation) -> tuple[float, ...]:
        """The corners as fractions within the picture, and the flag."""
        left, top, right, bottom = box.corners
        if not math.isfinite(left + top + right + bottom):
            raise ValueError("the box has a number that is not finite")
        if right <= left or bottom <= top:
            raise ValueError(f"the box has no area: it is {right - left:g} by {bottom - top:g}")
        if annotation.size and max(right, bottom) <= 1:
            raise ValueError("the box lies in the first pixel; its numbers must count pixels")
        left, right = left / frame.width, right / frame.width
        top, bottom = top / frame.height, bottom / frame.height
        excess = max(-left, -top, right - 1, bottom - 1)
        if excess > 0:
            whole = (right - left) * (bottom - top)
            left, top, right, bottom = (min(max(v, 0), 1) for v in (left, top, right, bottom))
            inside = (right - left) * (bottom - top)
            if not inside or (excess > SMALL_EXCESS and inside < whole / 2):
                fractions = "its numbers must be fractions of the picture's sides"
                size = f"it is {frame.width:g}x{frame.height:g}"
                reason = size if annotation.size else fractions
                raise ValueError(f"most of the box lies outside the picture; {reason}")
            if excess > SMALL_EXCESS:
                share = f"{1 - inside / whole:.0%} of the box is outside"
                self.clipped.append(annotation.spell(box.place, share))
        if min(right - left, bottom - top) < THINNEST:
            raise ValueError("the box has next to no area")
        return left, top, right, bottom, box.flag

    def report(self, origin: str, counts: np.ndarray) -> None:
        """A few bad boxes are slips. If most are bad, the others are probably misread too."""
        if len(faults := self.damaged + self.bad) > counts.sum():
            raise DarkpyError(
                f"most labels of {origin} cannot be used:{listed(faults)}\n"
                "help: a line of YOLO's is `class x y w h`: the class's number from 0, then the "
                "box's centre and size as fractions of the picture. VOC and COCO count in pixels"
            )
        if self.one_too_high and not counts[0]:
            raise DarkpyError(
                f"{self.one_too_high}\nhelp: no box has class 0, so they seem to count from 1; "
                "renumber them, or put a spare name first among the classes"
            )
        if self.damaged:
            why = f"their labels cannot be read:{listed(self.damaged, limit=None)}"
            leave_out(f"{counted(len(self.damaged), 'image')} of {origin}", why)
        if self.bad:
            why = f"they are faulty:{listed(self.bad, limit=None)}"
            leave_out(
                f"{len(self.bad):,} of the {len(self.bad) + counts.sum():,} boxes of {origin}", why
            )
        if self.clipped:
            log.warning(f"these boxes are clipped to their pictures:{listed(self.clipped)}")
        if self.other_sizes:
            log.warning(f"these labels declare another size:{listed(self.other_sizes)}")
