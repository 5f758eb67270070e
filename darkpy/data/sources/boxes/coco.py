"""COCO's JSON: one file with `images`, `categories` and `annotations`."""

import json
from typing import Any

from darkpy.boxes import CROWD, ORDINARY
from darkpy.data.sources.boxes.annotations import Annotation, Box, tidy
from darkpy.data.sources.boxes.yolo import bounds
from darkpy.data.sources.image_files import File
from darkpy.data.sources.listing import sorted_classes
from darkpy.data.sources.tree import read_text
from darkpy.errors import DarkpyError

WRONG_TYPES = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


def read_coco(file: File) -> tuple[list[str], dict[str, Annotation]]:
    """The classes, and the annotation of each picture. JSON of another kind gives none."""
    try:
        content = json.loads(read_text(file), object_hook=_without_outline)
    except (ValueError, RecursionError) as error:
        place, fault = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise DarkpyError(f"{file}:{place}: the JSON is damaged: {fault}") from None
    entries = content.get("annotations") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not any(
        isinstance(e, dict) and "bbox" in e for e in entries
    ):
        return [], {}
    try:
        names = _categories(content["categories"], entries)
        by_id, by_name = _images(content["images"], str(file))
    except WRONG_TYPES as error:
        fault = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else error
        raise DarkpyError(
            f"{file} is not COCO's JSON: {fault}\nhelp: each of its `images` needs an `id` and a "
            "`file_name`, and each of its `categories` an `id` and a `name`"
        ) from None
    first = next(iter(by_id.values()), Annotation(""))
    for index, entry in enumerate(entries):
        place = f"annotations[{index}]"  # such a file is often one line
        annotation = first  # it takes the faults of boxes that have no picture
        try:
            place += f", id {entry['id']}" if "id" in entry else ""
            annotation = _look_up(by_id, entry, "image_id")
            left, top, width, height = map(float, entry["bbox"])
            corners = left, top, left + width, top + height
            flag = CROWD if entry.get("iscrowd") in (1, "1") else ORDINARY
            annotation.boxes.append(
                Box(place, _look_up(names, entry, "category_id"), corners, flag)
            )
        except DarkpyError as fault:
            annotation.add_fault(place, str(fault))
        except WRONG_TYPES:
            annotation.add_fault(place, "it has no `bbox` of four numbers")
    return list(dict.fromkeys(names.values())), by_name


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file's memory. One is needed only where there is no box."""
    outline = entry.pop("segmentation", None)
    if outline and not entry.get("bbox"):
        try:
            left, top, right, bottom = bounds([value for part in outline for value in part])
        except WRONG_TYPES:
            return entry
        entry["bbox"] = left, top, right - left, bottom - top
    return entry


def _id(value: object) -> str:
    """Converters write one id as 7, "7" and 7.0."""
    return str(value).removesuffix(".0")


def _look_up(table: dict[str, Any], entry: dict[str, Any], key: str) -> Any:
    if (found := table.get(_id(entry.get(key)))) is None:
        raise DarkpyError(f"its `{key}`, {entry.get(key)}, is not listed")
    return found


def _categories(categories: list[Any], entries: list[Any]) -> dict[str, str]:
    """Names in the order of their ids. Roboflow's category 0 only heads the others."""
    names = {_id(category["id"]): tidy(category["name"]) for category in categories}
    headings = {tidy(c.get("supercategory")) for c in categories if _id(c["id"]) != "0"}
    used = {_id(entry.get("category_id")) for entry in entries if isinstance(entry, dict)}
    if names.get("0") in headings and "0" not in used:
        del names["0"]
    return {number: names[number] for number in sorted_classes(names)}


def _images(images: list[Any], path: str) -> tuple[dict[str, Annotation], dict[str, Annotation]]:
    """Empty annotations, by id and by the picture's name."""
    by_id: dict[str, Annotation] = {}
    by_name: dict[str, Annotation] = {}
    for image in images:
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        annotation = by_name.setdefault(str(image["file_name"]), Annotation(path, size))
        if by_id.setdefault(_id(image["id"]), annotation) is not annotation:
            raise ValueError(f"two images have the id {image['id']}")
    return by_id, by_name
