"""The windows in which a net with a `tile` sees a picture, in training and afterwards alike.

A window is `left, top, right, bottom`, in pixels of the upright picture. Neighbours overlap, so an
object on a seam is whole in one of them, unless it is larger than the overlap. For such objects
there are wider windows, each shrunk to the net's input, up to one that is the whole picture.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

OVERLAP = 1 / 4  # These three are shares of a window's side.
MARGIN = 1 / 32  # A box that comes so near to a seam may have been cut by it.
LEAST = 1 / 24  # A wider window leaves shorter objects to the narrower ones.
# Each level's windows are this much wider than the last, or 4 times if that is the whole picture.
# LEAST * 4 < OVERLAP - 2 * MARGIN, so no size of object falls between two levels.
GROWTH = 3
REPEATS = 2  # About so many windows show each place.


def windows_of(size: Sequence[int], tile: int, with_wider: bool) -> np.ndarray:
    """(windows, 4) for a picture of this width and height, row by row, the narrowest first."""
    sides, longest = [tile], max(size)
    while with_wider and sides[-1] < longest:
        sides.append(GROWTH * sides[-1] if (GROWTH + 1) * sides[-1] < longest else longest)
    return np.array(
        [
            (left, top, right, bottom)
            for side in sides
            for top, bottom in spans(size[1], side)
            for left, right in spans(size[0], side)
        ]
    )


def spans(length: int, side: int) -> list[tuple[int, int]]:
    """The fewest that cover `length` with enough overlap, evenly spread."""
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - OVERLAP)))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [(start, start + side) for start in starts]


def cores_of(size: Sequence[int], tile: int) -> np.ndarray:
    """(windows, 4): each narrow window up to the middle of its overlaps. They cover all, once."""

    def cores(length: int) -> list[tuple[int, int]]:
        pairs = itertools.pairwise(spans(length, tile))
        middles = [(end + start) // 2 for (_, end), (start, _) in pairs]
        return list(itertools.pairwise([0, *middles, length]))

    return np.array([(x0, y0, x1, y1) for y0, y1 in cores(size[1]) for x0, x1 in cores(size[0])])


def place_of(window: np.ndarray, size: Sequence[int] | np.ndarray) -> np.ndarray:
    """The window's left, top, width and height, as fractions of the picture."""
    return np.concatenate([window[:2], window[2:] - window[:2]]) / np.tile(size, 2)


def is_too_small(boxes: np.ndarray, window: np.ndarray, tile: int) -> np.ndarray:
    """Whether each of (k, 4) boxes, in fractions of this window, is left to narrower windows."""
    is_wider = (window[2:] - window[:2]).max() > tile
    return is_wider & (boxes[:, 2:].max(axis=1) < LEAST)
