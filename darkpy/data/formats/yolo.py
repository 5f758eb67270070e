"""YOLO's text labels, a file for each picture, and the files that name their classes and splits."""

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from darkpy.data.files import lines_of, read_text
from darkpy.data.formats.darknet import open_data_file
from darkpy.data.formats.shapes import Annotation, Shape, polygon
from darkpy.data.names import MAX_CLASSES, tidy
from darkpy.data.source import Source, folder_of, once
from darkpy.data.words import PICTURE_WORDS, PLAIN_SPLIT_NAMES
from darkpy.errors import DarkpyError

YAML_SUFFIXES = (".yaml", ".yml")
LIST_SUFFIXES = (".txt", ".list", ".names", ".labels")
LARGEST_YAML = 1_000_000  # characters
SEPARATORS = re.compile(r"\s*[,;]\s*|\s+")


class Description(NamedTuple):
    """What a data.yaml, a .data file or a plain list of names says."""

    names: list[str]
    entries: dict[str, list[str]]  # by split: folders of pictures, or lists of them, as written
    has_keypoints: bool = False


def read_yolo(text: str, path: str, values: int | None = None) -> Annotation:
    """A line is `class x y w h`, perhaps with a score after it, or a class and a polygon."""
    annotation = Annotation(path)
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.partition("#")[0].strip():
            label, *fields = _fields(line)[:values]
            try:
                annotation.shapes.append(_shape(number, _label(label), fields))
            except ValueError as fault:
                annotation.add_fault(number, f"`{line[:60]}` {fault}")
    return annotation


read_yolo_boxes = partial(read_yolo, values=5)  # without the keypoints or track after each box


def _fields(line: str) -> list[str]:
    """A comma is a decimal one if the line has enough fields without it."""
    if "," not in line and ";" not in line:
        return line.split()
    fields = [field.strip(",") for field in line.replace(";", " ").split()]
    if len(fields) >= 5:
        return [field.replace(",", ".") for field in fields]
    return SEPARATORS.split(line.rstrip(",;"))


def _shape(line: int, label: str | int, fields: list[str]) -> Shape:
    try:
        numbers = list(map(float, fields))
    except ValueError:
        raise ValueError("is not `class x y w h`") from None
    if len(numbers) == 4 or (len(numbers) == 5 and 0 <= numbers[4] <= 1):
        x, y, w, h = numbers[:4]
        return Shape(line, label, (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"has {len(numbers) + 1} values, but `class x y w h` are 5")
    return polygon(line, label, numbers)


def _label(field: str) -> str | int:
    try:
        number = float(field)
    except ValueError:
        return field
    if not (number.is_integer() and 0 <= number < MAX_CLASSES):
        raise ValueError("does not start with a class's number, which is whole and from 0")
    return int(number)


def usual_places(folder: str) -> Iterator[str]:
    """The folders that may have the labels of the pictures in `folder`, starting with itself."""
    yield folder
    parts = folder.split(os.sep)
    for i in reversed(range(len(parts))):
        if parts[i].lower() in PICTURE_WORDS:
            for name in ("labels", "Labels", "Annotations", "annotations"):
                yield os.sep.join([*parts[:i], name, *parts[i + 1 :]])
    yield os.path.join(folder, "labels")


@once
def open_description(source: Source, path: str) -> Description | None:
    """None for YAML of another kind. Only text, lists and maps are made of it, so no code runs."""
    import yaml

    file = source.file(path)
    if path.lower().endswith(LIST_SUFFIXES) and path != source.given:
        return Description(_without_numbers(lines_of(file)), {})
    if not path.lower().endswith(YAML_SUFFIXES):
        data = open_data_file(source, path)
        lists = {split: [line.value] for split, line in data.lists.items()}
        return Description(_without_numbers(data.names), lists)
    if len(text := read_text(file)) > LARGEST_YAML:
        raise DarkpyError(f"{file} is over the limit of {LARGEST_YAML:,} characters")
    try:
        content = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, fault = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = mark.line + 1 if mark else 1
        raise DarkpyError(f"{file}:{line}: the YAML is damaged: {fault}") from None
    if not isinstance(content, dict) or not content.keys() & {"names", "nc"}:
        return None

    def texts(key: str) -> list[str]:
        value = content.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            raise DarkpyError(f"{file}: `{key}` must be text, or a list of texts")
        return [] if value in ("", "null", "~", "None") else [item.strip() for item in values]

    written: Any = content.get("names")  # a list, a map from numbers, or the path of a file
    if isinstance(written, dict):
        if lacking := [n for n in map(str, range(len(written))) if n not in written]:
            raise DarkpyError(f"{file}: `names` must count from 0, but lacks {lacking[0]}")
        content["names"] = [written[str(number)] for number in range(len(written))]
    names, count = texts("names"), "".join(texts("nc"))
    if isinstance(written, str) and names:
        other = f"{folder_of(path)}/{written}".lstrip("/")
        names = lines_of(source.file(other)) if source.has(other) else written.split(",")
    if not names and count.isdecimal() and len(count) < 7:
        names = [str(number) for number in range(int(count))]
    if count and count != str(len(names)):
        raise DarkpyError(f"{file}: `nc` is {count}, but there are {len(names)} `names`")
    base = texts("path")[:1]
    entries = {
        split: [os.path.join(*base, entry) for entry in texts(key)]
        for key, split in PLAIN_SPLIT_NAMES.items()
        if texts(key)
    }
    return Description(list(map(tidy, names)), entries, "kpt_shape" in content)


def _without_numbers(lines: list[str]) -> list[str]:
    """Some lists have each class's own number before its name."""
    matches = [re.fullmatch(rf"{i}[\s:,]+(.+)", line) for i, line in enumerate(lines)]
    names = [match[1] for match in matches if match]
    return list(map(tidy, names if len(names) == len(lines) else lines))
