"""Following a plan of masks: from files of their own, or drawn from outlines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from darkpy.data.formats.boxes import check_shapes, label_files_of
from darkpy.data.formats.folders import listing_of
from darkpy.data.formats.mask_values import decode_masks, to_targets
from darkpy.data.formats.shapes import IGNORE, Checked, header_of
from darkpy.data.listing import Listing, leave_out
from darkpy.data.pictures.colour import TURNS
from darkpy.data.plan import Plan
from darkpy.data.source import Source
from darkpy.errors import DarkpyError, counted, listed
from darkpy.tasks.masks import BACKGROUND, IGNORED, Mask, Masks

Region = Sequence[np.ndarray] | Mapping[str, Any]  # one object's outlines, or its run-length code

AROUND_A_BOX = [[0, 1], [2, 1], [2, 3], [0, 3]]  # each corner's x and y, among the four sides


def read_masks(source: Source, plan: Plan, split: str) -> Listing:
    files = label_files_of(source, plan, split)
    masks = decode_masks(source, {picture: file for picture, file in files.items() if file})
    for picture in files if plan.unlabelled == "background" else ():
        if not files[picture] and (header := header_of(source, picture)):
            masks[picture] = draw_mask(header[1], [])
    return listing_of(source, plan, split, masks, to_targets(masks, plan.legend))


def draw_masks(source: Source, plan: Plan, split: str) -> Listing:
    checker, pictures = check_shapes(source, replace(plan, classes=plan.classes[1:]), split)
    classes = with_background(checker.classes)
    if len(classes) >= IGNORED:
        raise DarkpyError(f"{source.name} has {len(classes):,} classes; masks hold {IGNORED - 1}")
    numbers = [classes.index(x) if x in classes else _special(x) or 0 for x in checker.classes]
    drawn, unreadable, counts = [], [], np.zeros(len(numbers), int)

    def draw(picture: str, checked: Checked) -> Mask:
        """A plain box does not say which pixels are the object, so those do not count."""
        if not (header := header_of(source, picture)):
            raise ValueError("the picture cannot be read")
        size = header[0] if checked.orientation != 1 else header[1]
        regions: list[tuple[int, Region]] = []
        for (number, *_), shape in checked.shapes.items():
            counts[number] += 1
            outlines = shape.polygons or [np.take(shape.corners, AROUND_A_BOX)]
            region = shape.rle or [points * np.divide(size, checked.frame) for points in outlines]
            if shape.polygons or shape.rle or plan.format == "labelme":
                regions.append((numbers[number], region))
            else:
                regions.insert(0, (IGNORED, region))
        return draw_mask(size, regions, checked.orientation)

    def masks() -> Iterator[Mask]:
        for picture, checked in pictures:
            try:
                yield draw(picture, checked)
                drawn.append(picture)
            except ValueError as fault:
                unreadable.append(f"{picture}: {fault}")

    listing = listing_of(source, plan, split, drawn, Masks.of(classes, masks()))
    checker.report(listing.origin, counts)
    if unreadable:
        leave_out(counted(len(unreadable), "image"), f"no mask can be drawn:{listed(unreadable)}")
    return listing


def with_background(classes: list[str]) -> list[str]:
    return [BACKGROUND, *(name for name in classes if _special(name) is None)]


def _special(name: str) -> int | None:
    """The number of a name that is no class of objects, as LabelMe has them."""
    return IGNORED if name == IGNORE else 0 if name.strip("_").lower() == BACKGROUND else None


def draw_mask(
    size: tuple[int, int], regions: Iterable[tuple[int, Region]], orientation: int = 1
) -> Mask:
    """Each region, with its class's number, covers the earlier ones. The rest is class 0.

    Regions are in the pixels of a frame of this size, which the EXIF `orientation` then turns.
    """
    pixels = np.zeros(size[::-1], np.uint8)
    for number, region in regions:
        if isinstance(region, Mapping):
            pixels[_decoded(region, size)] = number
        elif len(region):
            points = np.concatenate(region)
            low, high = (x.clip(0, size).astype(int) for x in (points.min(0), points.max(0) + 1))
            inside = _inside([outline - low for outline in region], *(high - low))
            pixels[low[1] : high[1], low[0] : high[0]][inside] = number
    if orientation in TURNS:
        pixels = np.asarray(Image.fromarray(pixels).transpose(TURNS[orientation]))
    return Mask.of(pixels)


def _inside(outlines: list[np.ndarray], width: int, height: int) -> np.ndarray:
    """(height, width) booleans. The parts of an object add up, but one within another is a hole."""
    whole = np.zeros((height, width), bool)
    for outline in sorted(outlines, key=lambda points: -np.ptp(points, axis=0).prod()):
        part = _filled(outline, width, height)
        is_hole = whole[part].all() and not np.array_equal(whole, part)
        whole[part] = not is_hole
    return whole


def _filled(outline: np.ndarray, width: int, height: int) -> np.ndarray:
    """A pixel is inside if an odd number of edges cross its row to the left of its centre."""
    (x0, y0), (x1, y1) = outline.T, np.roll(outline, 1, axis=0).T
    centres = np.arange(height) + 0.5
    rows, edges = np.nonzero((y0 <= centres[:, None]) != (y1 <= centres[:, None]))
    x = x0[edges] + (centres[rows] - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    crossings = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(x - 0.5).clip(0, width).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :width]


def _decoded(code: Mapping[str, Any], size: tuple[int, int]) -> np.ndarray:
    """(H, W) booleans. The runs go down the columns, and the first is outside."""
    counts = code.get("counts")
    lengths = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.float64)
    if code.get("size") != [size[1], size[0]]:
        raise ValueError("its run-length code is not for a picture of {}x{}".format(*size))
    if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum() != size[0] * size[1]:
        raise ValueError("its run-length code is damaged")
    return (np.arange(len(lengths)) % 2 == 1).repeat(lengths.astype(int)).reshape(size).T


def _unpacked(text: str) -> list[int]:
    """A letter holds five bits of a signed number, the lowest first, and a sixth if more follow.

    From the fourth on, a number is the difference from the length before the last.
    """
    lengths: list[int] = []
    number = shift = 0
    for letter in text:
        bits = ord(letter) - 48
        number, shift = number | (bits & 31) << min(shift, 60), shift + 5
        if not bits & 32:
            number -= (bits & 16) << min(shift - 4, 61)
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            number = shift = 0
    return lengths
