"""Drawing polygons, and COCO's run-length codes, into a mask."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from darkpy.data.pictures.colour import TURNS
from darkpy.tasks.masks import Mask

Region = Sequence[np.ndarray] | Mapping[str, Any]  # one object's outlines, or its run-length code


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
