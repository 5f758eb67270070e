"""Following a plan of masks: from files of their own, or drawn from outlines."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from darkpy.data.files import lines_of
from darkpy.data.formats.boxes import classes_of, entries_of, listing_of, names_for
from darkpy.data.formats.mask_values import colour, decode_masks, to_targets
from darkpy.data.formats.regions import draw_mask
from darkpy.data.formats.shapes import Checker, header_of, tidy
from darkpy.data.listing import Listing, check_class_names, leave_out
from darkpy.data.plan import Plan
from darkpy.data.source import Source
from darkpy.errors import DarkpyError, counted, listed
from darkpy.tasks.masks import BACKGROUND, IGNORED, Mask, Masks


def read_masks(source: Source, plan: Plan, split: str) -> Listing:
    pictures = [entry.picture for entry in entries_of(source, plan, split)]
    masks = decode_masks(source, {x: plan.mask_of[x] for x in pictures if x in plan.mask_of})
    for picture in pictures if plan.unlabelled == "background" else ():
        if picture not in plan.mask_of and (header := header_of(source, picture)):
            masks[picture] = draw_mask((int(header[1][0]), int(header[1][1])), [])
    return listing_of(source, plan, split, masks, to_targets(masks, plan.legend))


def draw_masks(source: Source, plan: Plan, split: str) -> Listing:
    """A box without an outline does not say which pixels are the object, so those do not count."""
    entries = entries_of(source, plan, split)
    own = classes_of(source, replace(plan, classes=plan.classes[1:]), entries)
    classes, checker = with_background(own), Checker(source, own, plan.ignores_exif)
    if len(classes) >= IGNORED:
        raise DarkpyError(f"{source.name} has {len(classes):,} classes; masks hold {IGNORED - 1}")
    numbers = [classes.index(name) if name in classes else 0 for name in own]
    drawn, unreadable, counts = [], [], np.zeros(len(own), int)

    def masks() -> Iterator[Mask]:
        for picture, label_file, annotation, _ in entries:
            shapes = checker.shapes_of(
                annotation, picture, names_for(source, plan, label_file) or own
            )
            if annotation.is_damaged or not (label_file or plan.unlabelled != "skip"):
                continue
            frame, orientation, _ = checker.frame_of(annotation, picture)
            regions: list = []
            try:
                if not (header := header_of(source, picture)):
                    raise ValueError("the picture cannot be read")
                size = header[0] if orientation != 1 else header[1]
                for (number, *_), shape in shapes.items():
                    counts[int(number)] += 1
                    outlines = shape.polygons or [
                        np.take(shape.corners, [[0, 1], [2, 1], [2, 3], [0, 3]])
                    ]
                    region = shape.rle or [points * np.divide(size, frame) for points in outlines]
                    if shape.polygons or shape.rle or plan.format == "labelme":
                        regions.append((numbers[int(number)], region))
                    else:
                        regions.insert(0, (IGNORED, region))
                yield draw_mask((int(size[0]), int(size[1])), regions, orientation)
                drawn.append(picture)
            except ValueError as fault:
                unreadable.append(f"{picture}: {fault}")

    targets = Masks.of(classes, masks())
    listing = listing_of(source, plan, split, drawn, targets)
    checker.report(listing.origin, counts)
    if unreadable:
        leave_out(counted(len(unreadable), "image"), f"no mask can be drawn:{listed(unreadable)}")
    return listing


def with_background(classes: list[str]) -> list[str]:
    return [BACKGROUND, *(name for name in classes if name.strip("_").lower() != BACKGROUND)]


def read_class_names(source: Source, path: str) -> list[str] | dict[int, str]:
    """A name on each line; or lines that each have a name with its value, or with its colour."""
    lines = [x for x in lines_of(source.file(path)) if x[0] != "#" and x != "__ignore__"]
    named = {}
    for line in lines:
        cells = re.split(r"\s*[,:;\t]\s*|(?<=\d) +|(?<=\S) +(?=\d+ +\d+ +\d+$)", line.strip(" :,"))
        numbers = [int(cell) for cell in cells if cell.isdecimal()]
        if numbers and (name := next((x for x in cells if x and not x.isdecimal()), "")):
            named[int(colour(*numbers[-3:])) if numbers[2:] else numbers[0]] = tidy(name)
    is_a_table = len(named) >= max(1, len(lines) - 1)  # The first line may have headings.
    names = [tidy(BACKGROUND if line == "_background_" else line) for line in lines]
    check_class_names(
        list(dict.fromkeys(named.values())) if is_a_table else names, source.place(path)
    )
    return named if is_a_table else names
