"""YOLO's text labels: a file for each picture, with a line `class x y w h` for each box."""

import re
from collections.abc import Iterator, Sequence

from darkpy.data.sources.boxes.annotations import Annotation, Box
from darkpy.data.sources.image_files import File
from darkpy.data.sources.listing import MAX_CLASSES
from darkpy.data.sources.tree import read_text
from darkpy.errors import DarkpyError

SEPARATORS = re.compile(r"\s*[,;]\s*|\s+")


def read_yolo(file: File, names: Sequence[str] = (), has_keypoints: bool = False) -> Annotation:
    annotation = Annotation(str(file))
    try:
        text = read_text(file)
    except DarkpyError as error:
        return Annotation(str(file), faults=[str(error)], is_damaged=True)
    for number, line in _lines(text):
        fields = _fields(line)
        try:
            corners = _corners(fields[1:5] if has_keypoints else fields[1:])
            annotation.boxes.append(Box(number, _label(fields[0], names), corners))
        except ValueError as fault:
            annotation.add_fault(number, f"`{line[:60]}` {fault}")
    return annotation


def is_yolo(file: File) -> bool | None:
    """Whether some line is a class and four numbers or more. An empty file tells nothing."""
    lines = [_fields(line) for _, line in _lines(read_text(file))]
    if not lines:
        return None
    return any(len(fields) >= 5 and all(map(_is_number, fields[1:])) for fields in lines)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.partition("#")[0].strip():
            yield number, content


def _fields(line: str) -> list[str]:
    """A comma is a decimal one if the line has enough fields without it."""
    if "," not in line and ";" not in line:
        return line.split()
    fields = [field.strip(",") for field in line.replace(";", " ").split()]
    if len(fields) >= 5:
        return [field.replace(",", ".") for field in fields]
    return SEPARATORS.split(line.rstrip(",;"))


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _corners(fields: list[str]) -> tuple[float, ...]:
    """Of a box; or the bounds of a polygon, which is three points or more."""
    try:
        numbers = list(map(float, fields))
    except ValueError:
        raise ValueError("is not `class x y w h`") from None
    if len(numbers) == 4:
        x, y, w, h = numbers
        return x - w / 2, y - h / 2, x + w / 2, y + h / 2
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"has {len(numbers) + 1} values, but `class x y w h` are 5")
    return bounds(numbers)


def bounds(points: Sequence[float]) -> tuple[float, ...]:
    """The corners around x1, y1, x2, y2 and so on."""
    xs, ys = points[::2], points[1::2]
    nothing = 0 * sum(points)  # or NaN if a point is, which min and max might pass over
    return min(xs) + nothing, min(ys), max(xs), max(ys)


def _label(field: str, names: Sequence[str]) -> str | int:
    if not _is_number(field):
        if names and field not in names:
            raise ValueError("does not start with a class")
        return field
    number = float(field)
    if not (number.is_integer() and 0 <= number < MAX_CLASSES):
        raise ValueError("does not start with a class's number, which is whole and from 0")
    return names[int(number)] if number < len(names) else int(number)
