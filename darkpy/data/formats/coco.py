"""Shapes in JSON: COCO's one file for all pictures, and LabelMe's file for each."""

import json
import math
from contextlib import suppress
from typing import Any

import numpy as np

from darkpy.boxes import CROWD, ORDINARY
from darkpy.data.formats.shapes import UNKNOWN, Annotation, Catalogue, Shape, polygon, rotated
from darkpy.data.names import sorted_classes, tidy
from darkpy.errors import DarkpyError

WRONG_TYPES = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


def read_labelme(text: str, path: str) -> Annotation:
    content = _parse(text, path)
    try:
        size = float(content.get("imageWidth") or 0), float(content.get("imageHeight") or 0)
        annotation, entries = Annotation(path, size), list(content["shapes"])
    except WRONG_TYPES:
        raise DarkpyError(f"{path} is not LabelMe's JSON, which has `shapes`") from None
    for index, entry in enumerate(entries):
        place = f"shapes[{index}]"
        try:
            label, kind = tidy(entry["label"]), tidy(entry.get("shape_type")).lower() or "polygon"
            points = entry["points"]
            if kind == "circle":  # It has its centre, and a point on it.
                angles, radius = np.linspace(0, 2 * np.pi, 32, False), math.dist(*points)
                points = points[0] + radius * np.column_stack([np.cos(angles), np.sin(angles)])
            shape = polygon(place, label, points)
        except WRONG_TYPES:
            annotation.add_fault(place, "it lacks a `label` or `points`")
            continue
        if not label:
            annotation.add_fault(place, "it has no class")
        elif kind in ("rectangle", "mask"):  # These have opposite corners, in any order.
            annotation.shapes.append(shape._replace(polygons=()))
        elif kind in ("polygon", "rotation", "circle"):
            annotation.shapes.append(shape)
        else:
            annotation.add_fault(place, f"this {kind} is neither a box nor a polygon")
    return annotation


def read_coco(text: str, path: str) -> Catalogue:
    """JSON of another kind has no pictures."""
    content = _parse(text, path)
    entries = content.get("annotations") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not any(
        isinstance(entry, dict) and entry.keys() & {"bbox", "segmentation"} for entry in entries
    ):
        return [], {}
    try:
        names = _categories(content["categories"], entries)
        # Label Studio declares the size as stored, although it shows pictures upright.
        trusts_sizes = "Label Studio" not in str(content.get("info"))
        by_id, by_name = _images(content["images"], path, trusts_sizes)
    except WRONG_TYPES as error:
        fault = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else error
        raise DarkpyError(
            f"{path} is not COCO's JSON: {fault}\nhelp: each of its `images` needs an `id` and a "
            "`file_name`, and each of its `categories` an `id` and a `name`"
        ) from None
    first = next(iter(by_id.values()), Annotation(""))
    for index, entry in enumerate(entries):
        place = f"annotations[{index}]"  # Such a file is often one line.
        annotation = first  # It takes the faults of shapes that have no picture.
        try:
            place += f", id {entry['id']}" if "id" in entry else ""
            annotation = _look_up(by_id, entry, "image_id")
            annotation.shapes.append(_shape(entry, place, _look_up(names, entry, "category_id")))
        except DarkpyError as fault:
            annotation.add_fault(place, str(fault))
        except WRONG_TYPES:
            annotation.add_fault(place, "it has no `bbox` of four numbers")
    return list(dict.fromkeys(names.values())), by_name


def _shape(entry: dict[str, Any], place: str, label: str) -> Shape:
    flag = CROWD if entry.get("iscrowd") in (1, "1") else ORDINARY
    outlines = entry.get("polygons", ())
    if not entry.get("bbox"):
        return polygon(place, label, *outlines, flag=flag)
    left, top, width, height = map(float, entry["bbox"])
    box = Shape(
        place, label, (left, top, left + width, top + height), flag, outlines, entry.get("rle")
    )
    attributes = entry.get("attributes")  # CVAT gives a box as it was before it was turned.
    return (
        rotated(box, float(attributes.get("rotation") or 0))
        if isinstance(attributes, dict)
        else box
    )


def _parse(text: str, path: str) -> Any:
    try:
        return json.loads(text, object_hook=_with_packed_outlines)
    except (ValueError, RecursionError) as error:
        line, fault = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise DarkpyError(f"{path}:{line}: the JSON is damaged: {fault}") from None


def _with_packed_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """As lists of Python's floats, the outlines would be most of a large file's memory."""
    if outlines := entry.get("segmentation"):
        entry["segmentation"], entry["rle"] = None, outlines if isinstance(outlines, dict) else None
        with suppress(*WRONG_TYPES):  # A run-length code has no outline.
            entry["polygons"] = tuple(np.array(x, np.float32).reshape(-1, 2) for x in outlines)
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


def _images(
    images: list[Any], path: str, trusts_sizes: bool
) -> tuple[dict[str, Annotation], dict[str, Annotation]]:
    """Empty annotations, by id and by the picture's name."""
    by_id: dict[str, Annotation] = {}
    by_name: dict[str, Annotation] = {}
    for image in images:
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        size = size if trusts_sizes else UNKNOWN
        annotation = by_name.setdefault(str(image["file_name"]), Annotation(path, size))
        if by_id.setdefault(_id(image["id"]), annotation) is not annotation:
            raise ValueError(f"two images have the id {image['id']}")
    return by_id, by_name
