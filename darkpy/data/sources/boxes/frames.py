"""Which pixels a label's numbers count, where its declared size is not the upright picture's."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from darkpy.data.sources.image_files import File, open_image
from darkpy.data.sources.tree import open_file

# The EXIF orientations that swap the sides, and whether each then mirrors x and y.
QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


@dataclass(frozen=True, slots=True)
class Frame:
    width: float
    height: float
    orientation: int = 1  # of the pixels that were labelled
    remark: str = ""

    def turn_upright(self, boxes: np.ndarray) -> np.ndarray:
        """(k, 4) fractions of this frame, as fractions of the upright picture."""
        if self.orientation not in QUARTER_TURNS:
            return boxes
        swapped = boxes[:, [1, 0, 3, 2]]
        return np.where([*QUARTER_TURNS[self.orientation], False, False], 1 - swapped, swapped)


UNREADABLE = Frame(1, 1)  # for a picture of unknown size, which decoding will report


def frame_of(picture: File, declared: tuple[float, float], reach: Sequence[float]) -> Frame:
    """`declared` may be zeros. `reach` is the furthest that a box goes rightwards and down."""
    try:
        stored, orientation = _header(picture)
    except Exception:  # on damaged files, Pillow raises many kinds
        return Frame(*declared) if min(declared) > 0 else UNREADABLE
    width, height = stored[::-1] if orientation in QUARTER_TURNS else stored
    if declared == (width, height) or not min(declared) > 0:
        return Frame(width, height)
    sizes = f"{declared[0]:g}x{declared[1]:g} for {width}x{height}"
    if all(far <= side + 1 for far, side in zip(reach, declared)):
        if _same_shape(declared, (width, height)):
            return Frame(*declared, remark=f"{sizes}, so the boxes are scaled with the picture")
        if _same_shape(declared, stored):  # the labelling program did not obey the EXIF tag
            return Frame(*declared, orientation, f"{sizes}, so the boxes are turned upright too")
        if reach[0] > width + 1 or reach[1] > height + 1:
            return Frame(*declared, remark=f"{sizes}, so the boxes are stretched with the picture")
    return Frame(width, height, remark=f"{sizes}; the boxes are taken in the picture's own pixels")


def _same_shape(a: Sequence[float], b: Sequence[float]) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)


def _header(picture: File) -> tuple[tuple[int, int], int]:
    """The size as stored, and the EXIF orientation."""
    with open_file(picture) as file, open_image(file) as image:
        orientation = 1
        with suppress(Exception):  # viewers ignore damaged tags, and so does decoding
            # PNG's own getexif decodes all pixels, in case the tag comes after them.
            orientation = int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
        is_swapped = image.format == "TIFF" and orientation in QUARTER_TURNS  # by Pillow already
        return (image.height, image.width) if is_swapped else image.size, orientation
