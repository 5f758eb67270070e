"""The geometry of a detector's training samples: where each picture lies, and so its boxes.

A sample has four tiles, each an area that shows part of one picture. Unless the sample is a mosaic,
the first tile covers all of it. Pixels and boxes both follow from the picture's place: its left,
top, width and height as fractions of the sample. A negative width or height means a flip.
"""

import numpy as np

from darkpy import boxes
from darkpy.config import NetOptions
from darkpy.config.options import AugmentationOptions, HeadOptions
from darkpy.data.augmentation.variations import crop_range, draw_factors

TILES = 4
IS_LATER = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)  # whether a tile is right, and below
LEAST_WINDOW = 0.02  # of a picture's side


def tile_type(channels: int) -> np.dtype:
    """What the kernels need to paint a tile."""
    return np.dtype(
        [
            ("row", np.int64),  # which image
            ("area", np.int32, (2, 2)),  # in the sample's pixels: left, top; right, bottom
            ("map", np.float32, (2, 2)),  # for x and y: the source's = map[0] * it + map[1]
            ("fill", np.int32, (channels,)),  # the colour around the picture
            ("colour", np.float32, 3),  # added to hue; factors for saturation and exposure
            ("blur", np.int32),  # the first tile's holds for the sample
        ],
        align=True,
    )


def draw_tiles(
    net: NetOptions,
    fitted: np.ndarray,
    frame: np.ndarray,
    is_mosaic: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The places (n, 4, 4) and areas (n, 4, 2, 2) of n samples of `frame` pixels.

    `fitted` (n, 4, 4) has the places that the pictures would take without augmentation.
    """
    assert net.head
    options, n = net.augmentation, len(fitted)
    start, extent = _jitter(net.head, fitted[..., :2], fitted[..., 2:], rng)

    # Zoom, to a random place. The sample is then within the enlarged frame, or that within it.
    zoom = _draw_zooms(options, net.input.width, n * TILES, rng).reshape(start.shape)
    start, extent = start * zoom + (1 - zoom) * rng.random(start.shape), extent * zoom
    start += (
        np.rint(rng.uniform(-options.shift, options.shift, start.shape)).clip(-frame, frame) / frame
    )

    # A mosaic's pictures meet at one point, each with the corner of it that is in its frame.
    point = np.where(is_mosaic[:, None], np.rint(rng.uniform(0.2, 0.8, (n, 2)) * frame), frame)
    point = point[:, None]  # (n, 1, 2)
    corner = np.where(IS_LATER, start, start + extent).clip(0, 1)
    start += (point / frame - corner) * is_mosaic[:, None, None]
    areas = np.stack([np.where(IS_LATER, point, 0), np.where(IS_LATER, frame, point)], axis=2)

    flips = rng.random(start.shape) < np.array([options.flip, options.flip_vertical]) / 2
    places = np.concatenate([start + extent * flips, np.where(flips, -extent, extent)], axis=-1)
    return places, areas


def _jitter(
    head: HeadOptions, start: np.ndarray, extent: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Darknet's way: move each edge of the window on the picture, and stretch it to the sample."""
    shape = (2, *start.shape)  # left and top, then right and bottom
    factor = max(head.resize, 1 / head.resize)
    most = (1 - 1 / factor) / 2 if head.resize > 1 else 0
    inward = rng.uniform(-head.jitter, head.jitter, shape)  # in sides of the picture
    inward += rng.uniform((1 - factor) / 2, most, (*shape[:-1], 1))
    is_sound = (1 - inward.sum(axis=0) > LEAST_WINDOW) & (inward.max(axis=0) < 1)
    inward *= extent * is_sound.all(axis=-1, keepdims=True)
    window = 1 - inward.sum(axis=0)
    return (start - inward[0]) / window, extent / window


def _draw_zooms(
    options: AugmentationOptions, width: int, n: int, rng: np.random.Generator
) -> np.ndarray:
    """(n, 2): across and down."""
    low, high = crop_range(options, width)
    aspect = np.stack([draw_factors(options.aspect, n, rng), np.ones(n)], axis=1)
    return rng.uniform(low, high, (n, 1)) / width * aspect


def pixel_maps(
    places: np.ndarray, frame: np.ndarray, stored: np.ndarray, stored_frame: np.ndarray
) -> np.ndarray:
    """The `map` of tiles whose pictures have the places `stored` in the stored images."""
    scale = stored[..., 2:] / places[..., 2:]  # from fractions of the sample to those of the image
    first = stored[..., :2] + (0.5 / frame - places[..., :2]) * scale  # the centre of pixel 0
    return np.stack([scale * stored_frame / frame, first * stored_frame - 0.5], axis=-1)


def move_boxes(
    originals: np.ndarray, places: np.ndarray, areas: np.ndarray, frame: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """(k, 4) boxes, each moved to its picture's place and cut to its tile; and which to keep.

    Of a box that is kept, a pixel or more each way and at least the share `least` are visible.
    """
    moved = boxes.to_input(originals, places)
    moved[:, 2:] = np.abs(moved[:, 2:])
    bounds = np.tile(areas / frame, 2)  # (k, 2, 4): the least and the greatest corners
    cut = boxes.from_corners(boxes.to_corners(moved).clip(bounds[:, 0], bounds[:, 1]))
    slack = 1 - 1e-6  # for rounding
    is_large = (cut[:, 2:] * frame >= slack).all(axis=1)
    return cut, is_large & (boxes.area(cut) >= slack * least * boxes.area(moved))
