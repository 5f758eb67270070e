"""What every format of shapes is read into, and the one place that checks, turns and clips them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darkpy.boxes import ORDINARY, from_corners
from darkpy.data.files import read_header
from darkpy.data.listing import leave_out
from darkpy.data.source import Source, once
from darkpy.errors import DarkpyError, counted, listed, log

Size = tuple[float, float]  # width, height

UNKNOWN: Size = (0, 0)
IGNORE = "__ignore__"  # LabelMe's label for a region that is not to be learnt
THINNEST = 1e-6  # of the picture's side; float32 cannot tell the edges of a thinner box apart
SMALL_EXCESS = 0.02  # of the picture's side; a box that is no further out is clipped unnamed
# For each EXIF orientation: whether it swaps x and y, and whether it then mirrors x, and y.
TURNS = {
    **{2: (False, True, False), 3: (False, True, True), 4: (False, False, True)},
    **{5: (True, False, False), 6: (True, True, False), 7: (True, True, True)},
    **{8: (True, False, True)},
}


class Shape(NamedTuple):
    """An object, in the units of its file."""

    place: int | str  # its line, or what else finds it in its file
    label: str | int  # the class's name, or its number in a list of classes
    corners: tuple[float, ...]  # left, top, right, bottom
    flag: int = ORDINARY
    polygons: tuple[np.ndarray, ...] = ()  # each (points, 2); none for a plain box
    rle: dict | None = None  # COCO's run-length code, which it may have in the place of polygons


@dataclass(slots=True)
class Annotation:
    """One picture's shapes, as a file has them."""

    path: str
    size: Size | None = None  # as declared, or UNKNOWN; None if the shapes are in fractions
    shapes: list[Shape] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # of what could not be read as a shape
    is_damaged: bool = False  # Then nothing is known about the picture.

    def format(self, place: int | str, remark: str) -> str:
        return f"{self.path}:{place if isinstance(place, int) else f' {place}'}: {remark}"

    def add_fault(self, place: int | str, remark: str) -> None:
        self.faults.append(self.format(place, remark))

    def fits(self, size: Sequence[float]) -> bool:
        return all(s.corners[2] <= size[0] + 1 and s.corners[3] <= size[1] + 1 for s in self.shapes)


Catalogue = tuple[list[str], dict[str, Annotation]]  # the classes, and each picture by its name


def polygon(place: int | str, label: str | int, *parts: Sequence, flag: int = ORDINARY) -> Shape:
    """Each of `parts` is an outline, as x, y, x, y and so on, or as pairs."""
    outlines = tuple(np.array(part, np.float64).reshape(-1, 2) for part in parts)
    points = np.concatenate(outlines)
    corners = (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
    return Shape(place, label, corners, flag, outlines)


def rotated(box: Shape, degrees: float) -> Shape:
    """The polygon of a box that is turned clockwise about its centre."""
    if not degrees:
        return box
    left, top, right, bottom = box.corners
    points = np.array([left, right, right, left]) + 1j * np.array([top, top, bottom, bottom])
    points = points.mean() + (points - points.mean()) * np.exp(1j * math.radians(degrees))
    return polygon(box.place, box.label, [(z.real, z.imag) for z in points], flag=box.flag)


@once
def header_of(source: Source, picture: str) -> tuple[tuple[int, int], tuple[int, int], int] | None:
    return read_header(source.file(picture))


def same_shape(a: Size, b: Size) -> bool:
    return min(a) > 0 and math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)


class Checked(NamedTuple):
    """A picture's sound shapes."""

    shapes: dict[tuple, Shape]  # by their class's number, corners in fractions, and flag
    frame: Size  # the size that the shapes' own numbers count in
    orientation: int  # the EXIF turn that they have yet to make

    def boxes(self) -> np.ndarray:
        """(k, 6), as Shapes describes."""
        table = np.array(list(self.shapes), np.float64).reshape(-1, 6)
        table[:, 1:5] = from_corners(table[:, 1:5])
        if self.orientation in TURNS:
            swaps, *mirrors = TURNS[self.orientation]
            turned = table[:, [2, 1, 4, 3] if swaps else [1, 2, 3, 4]]
            table[:, 1:5] = np.where([*mirrors, False, False], 1 - turned, turned)
        return table.astype(np.float32)


class Checker:
    """Checks and clips shapes, and keeps what there is to say of the odd ones."""

    def __init__(self, source: Source, classes: list[str], ignores_exif: bool) -> None:
        self.source, self.classes, self.ignores_exif = source, classes, ignores_exif
        self.numbers = {name: number for number, name in enumerate(classes)}
        self.bad: list[str] = []
        self.damaged: list[str] = []
        self.repeated: list[str] = []
        self.clipped: list[str] = []
        self.other_sizes: list[str] = []
        self.one_too_high = ""  # the first box whose class's number is the count of classes

    def check(self, annotation: Annotation, picture: str, names: list[str]) -> Checked:
        """A label that is a number counts in `names`."""
        (self.damaged if annotation.is_damaged else self.bad).extend(annotation.faults)
        frame, orientation = self._frame_of(annotation, picture)
        rows: dict[tuple, Shape] = {}
        for shape in annotation.shapes if frame != UNKNOWN else ():
            try:
                number = self._class_of(shape, annotation, names)
                row = (number, *self._clip(shape, frame, annotation), shape.flag)
            except ValueError as fault:
                self.bad.append(annotation.format(shape.place, str(fault)))
                continue
            if row in rows:
                self.repeated.append(annotation.format(shape.place, "the same box again"))
            rows[row] = shape
        return Checked(rows, frame, orientation)

    def _frame_of(self, annotation: Annotation, picture: str) -> tuple[Size, int]:
        declared = annotation.size
        if declared is None or not annotation.shapes:
            return (1, 1), 1
        if not (header := header_of(self.source, picture)):  # Decoding will report it.
            return declared if min(declared) > 0 else UNKNOWN, 1
        stored, upright, orientation = header
        real, orientation = (stored, orientation) if self.ignores_exif else (upright, 1)
        if declared in (stored, upright) or not min(declared) > 0:
            return real, orientation
        is_resized = annotation.fits(declared) and (
            same_shape(declared, real) or not annotation.fits(real)
        )
        outcome = "scaled with the picture" if is_resized else "taken in the picture's own pixels"
        sizes = "{:g}x{:g} for {}x{}".format(*declared, *real)
        self.other_sizes.append(f"{annotation.path}: {sizes}, so the boxes are {outcome}")
        return declared if is_resized else real, orientation

    def _class_of(self, shape: Shape, annotation: Annotation, names: list[str]) -> int:
        label = shape.label
        name = names[label] if isinstance(label, int) and label < len(names) else label
        if name in self.numbers:
            return self.numbers[str(name)]
        fault = f"there is no class {label}; the classes are 0 to {len(names) - 1}"
        if label == len(names):
            self.one_too_high = self.one_too_high or annotation.format(shape.place, fault)
        raise ValueError(fault)

    def _clip(self, shape: Shape, frame: Size, annotation: Annotation) -> tuple[float, ...]:
        """The corners, as fractions within the picture."""
        left, top, right, bottom = shape.corners
        if not math.isfinite(left + top + right + bottom):
            raise ValueError("the box has a number that is not finite")
        if right <= left or bottom <= top:
            raise ValueError(f"the box has no area: it is {right - left:g} by {bottom - top:g}")
        if annotation.size and max(right, bottom) <= 1:
            raise ValueError("the box lies in the first pixel; its numbers must count pixels")
        width, height = frame
        left, top, right, bottom = left / width, top / height, right / width, bottom / height
        if (excess := max(-left, -top, right - 1, bottom - 1)) > 0:
            whole = (right - left) * (bottom - top)
            left, top, right, bottom = (min(max(v, 0), 1) for v in (left, top, right, bottom))
            inside = (right - left) * (bottom - top)
            if not inside or (excess > SMALL_EXCESS and inside < whole / 2):
                fractions = "its numbers must be fractions of the picture's sides"
                reason = "it is {:g}x{:g}".format(*frame) if annotation.size else fractions
                raise ValueError(f"most of the box lies outside the picture; {reason}")
            if excess > SMALL_EXCESS:
                share = f"{1 - inside / whole:.0%} of the box is outside"
                self.clipped.append(annotation.format(shape.place, share))
        if min(right - left, bottom - top) < THINNEST:
            raise ValueError("the box has next to no area")
        return left, top, right, bottom

    def report(self, origin: str, counts: np.ndarray) -> None:
        """A few odd boxes are slips. If most are odd, the others are probably misread too."""
        odd = self.damaged + self.bad + self.clipped
        if len(odd) > counts.sum() - len(self.clipped):
            raise DarkpyError(
                f"most labels of {origin} cannot be used:{listed(odd)}\n"
                "help: a line of YOLO's is `class x y w h`: the class's number from 0, then the "
                "box's centre and size as fractions of the picture. Other formats count in pixels"
            )
        if self.one_too_high and not counts[0]:
            raise DarkpyError(
                f"{self.one_too_high}\nhelp: no box has class 0, so they seem to count from 1; "
                "renumber them, or put a spare name first among the classes"
            )
        for lines, noun, why, limit in (
            (self.damaged, "image", "their labels cannot be read", None),
            (self.bad, "box", "they are faulty", None),
            (self.repeated, "box", "they repeat others", 3),
        ):
            if lines:
                what = f"{counted(len(lines), noun)} of {origin}"
                leave_out(what, f"{why}:{listed(lines, limit)}")
        if self.clipped:
            log.warning(f"these boxes are clipped to their pictures:{listed(self.clipped)}")
        if self.other_sizes:
            log.warning(f"these labels declare another size:{listed(self.other_sizes)}")
