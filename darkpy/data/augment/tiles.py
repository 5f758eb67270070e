"""The random side of augmentation: which pictures a sample shows, where, and in what colours.

A sample is painted in tiles. The first covers all of it, unless it is a mosaic, and the others
belong to the pictures that are mixed in. Each tile's picture gets one warp, which its pixels and
its targets both follow. The draws are Darknet's.

Points and sizes here have x and y as their first axis, and are in the sample's pixels.
"""

import numpy as np
from numpy.random import Generator

from darkpy.boxes import place_in_input
from darkpy.config import NetOptions
from darkpy.config.options import AugmentationOptions, FramingOptions
from darkpy.data.pictures.images import View

BLUR_CHANCE = 0.25
LEAST_WINDOW = 0.02  # of a picture's side
IS_LATER = np.array([[[0, 1, 0, 1]], [[0, 0, 1, 1]]], bool)  # a mosaic's tile is right; is below


def tile_type(channels: int) -> np.dtype:
    """Rectangles are left, top, right and bottom, in the sample's pixels."""
    return np.dtype(
        [
            ("index", np.int64),  # which of the split's pictures
            ("row", np.int64),  # where its stored image is
            ("area", np.int32, 4),  # the rectangle that the tile covers; empty if it is not used
            ("opacity", np.float32),
            # The picture's left, top, width and height before it is turned, as fractions of the
            # sample. A negative width or height means a flip.
            ("place", np.float32, 4),
            ("warp", np.float32, (2, 3)),  # the stored image's (x, y) = warp @ (x, y, 1)
            ("shift", np.int32, 2),  # the last step of the warp, which leaves a gap at the edge
            ("fill", np.int32, (channels,)),  # the colour around the picture
            ("colour", np.float32, 3),  # added to the hue; factors for saturation and exposure
            ("blur", np.int32),
            ("cutout", np.int32, 4),
        ],
        align=True,
    )


def zooms(options: AugmentationOptions) -> bool:
    """Whether [net] has samples zoomed, stretched or turned."""
    return bool(options.min_crop or options.max_crop or options.angle or options.aspect != 1)


def jitters(framing: FramingOptions) -> bool:
    return bool(framing.jitter or framing.resize != 1)


def recolours(options: AugmentationOptions, channels: int) -> bool:
    changes_colour = options.hue > 0 or options.saturation != 1
    return options.exposure != 1 or (channels == 3 and changes_colour)


def mixes(options: AugmentationOptions) -> list[str]:
    """The ways of mixing pictures that are on."""
    return [name for name in ("mixup", "cutmix", "mosaic") if getattr(options, name)]


def tiles_per_sample(options: AugmentationOptions) -> int:
    return 4 if options.mosaic else 2 if mixes(options) else 1


def crop_range(options: AugmentationOptions, width: int) -> tuple[int, int]:
    """The least and greatest size to which a picture is scaled before `width` is cut from it."""
    low = options.min_crop or min(width, options.max_crop or width)
    return low, options.max_crop or max(low, width)


def draw_tiles(
    net: NetOptions, view: View, stored: View, sizes: np.ndarray, mixed: np.ndarray, rng: Generator
) -> np.ndarray:
    """(n, tiles) for n samples of `view`. The caller says in `index` and `row` what they show.

    sizes  (n, tiles, 2): the width and height of each tile's original picture
    mixed  (n,): whether the sample mixes pictures
    """
    options, frame = net.augmentation, _frame(view)
    tiles = np.zeros(sizes.shape[:2], tile_type(view.channels))
    pairs = (2, *tiles.shape)

    # A picture that was stored whole so that any part can be cropped is zoomed back into shape.
    is_cropped = view.resize != stored.resize
    start, extent = _fitted(sizes, view)
    proportions = sizes.transpose(2, 0, 1) if is_cropped else extent
    if jitters(net.framing):
        start, extent = _jittered(net.framing, start / frame, extent / frame, pairs, rng)
        start, extent = start * frame, extent * frame
    if zooms(options):  # The sample is anywhere within the enlarged frame, or that within it.
        stretch = np.stack([_draw_factors(options.aspect, tiles.shape, rng), np.ones(tiles.shape)])
        low, high = crop_range(options, net.input.width)
        zoom = rng.integers(low, high + 1, tiles.shape) / net.input.width / stretch
        if is_cropped:
            cover = (frame / (proportions * stretch)).max(axis=0) / view.crop_fraction
            zoom *= cover * proportions / frame
        start, extent = start * zoom + frame * (1 - zoom) * rng.random(pairs), extent * zoom

    most = min(options.shift, frame.max())
    shift = rng.integers(-most, most + 1, pairs, np.int32)
    tiles["area"][:, 0, 2], tiles["area"][:, 0, 3], tiles["opacity"] = view.width, view.height, 1
    if mixes(options):
        kinds = np.where(mixed, rng.choice(mixes(options), len(tiles)), "")
        _overlay(tiles, kinds, frame[:, 0, 0], rng)
        if options.mosaic:
            shift += _mosaic(tiles, kinds == "mosaic", start + shift, extent, frame, rng)
    start = start + shift

    stored_start, stored_extent = _fitted(sizes, stored)
    for axis, may_flip in enumerate((options.flip, options.flip_vertical)):
        first, length = start[axis], extent[axis]
        if may_flip:
            flips = rng.integers(0, 2, tiles.shape, bool)
            first, length = first + length * flips, length * (1 - 2 * flips)
        scale = stored_extent[axis] / length
        tiles["shift"][..., axis] = shift[axis]
        tiles["place"][..., axis] = first / frame[axis]
        tiles["place"][..., axis + 2] = length / frame[axis]
        tiles["warp"][..., axis, axis] = scale
        # Pixel 0 has its centre at a half, here and there.
        tiles["warp"][..., axis, 2] = (0.5 - first) * scale + (stored_start[axis] - 0.5)
    if options.angle:
        centre = stored_start + (stored_extent - 1) / 2
        angles = np.radians(rng.uniform(-options.angle, options.angle, tiles.shape))
        _turn(tiles["warp"], angles, centre, stored_extent / proportions)
    _draw_effects(tiles, options, view, rng)
    return tiles


def to_picture(warps: np.ndarray, sizes: np.ndarray, stored: View) -> np.ndarray:
    """Tiles' warps, continued from the `stored` images to fractions of their pictures."""
    start, extent = (np.moveaxis(x, 0, -1)[..., None] for x in _fitted(sizes, stored))
    return (warps + (0.5 - start) * (0, 0, 1)) / extent


def _frame(view: View) -> np.ndarray:
    return np.reshape([view.width, view.height], (2, 1, 1))


def _fitted(sizes: np.ndarray, view: View) -> tuple[np.ndarray, np.ndarray]:
    """The top left corner and the size of pictures that are resized to `view`, and no more."""
    frame = _frame(view).astype(np.float32)
    if view.resize != "letterbox":
        return 0 * frame, frame
    distinct, which = np.unique(sizes.astype(np.int32).view("V8"), return_inverse=True)
    places = [
        place_in_input(size, view) for size in distinct.view(np.int32).reshape(-1, 2).tolist()
    ]
    start, extent = np.transpose(places)[:, which].reshape(2, 2, *sizes.shape[:2])
    return np.rint(start * frame), np.rint(extent * frame)


def _jittered(
    framing: FramingOptions, start: np.ndarray, extent: np.ndarray, pairs: tuple, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Move each edge of the window on the picture, and stretch it to the sample. In fractions."""
    factor = max(framing.resize, 1 / framing.resize)
    most = (1 - 1 / factor) / 2 if framing.resize > 1 else 0
    # The first axis has the left and top edges, and then the right and bottom ones.
    inward = rng.uniform(-framing.jitter, framing.jitter, (2, *pairs))  # in sides of the picture
    inward += rng.uniform((1 - factor) / 2, most, (2, 1, *pairs[1:]))
    is_sound = (1 - inward.sum(axis=0) > LEAST_WINDOW) & (inward.max(axis=0) < 1)
    inward *= extent * is_sound.all(axis=0)
    window = 1 - inward.sum(axis=0)
    return (start - inward[0]) / window, extent / window


def _overlay(tiles: np.ndarray, kinds: np.ndarray, frame: np.ndarray, rng: Generator) -> None:
    """Lay the second tile over the first: faintly over all for mixup, and in part for cutmix."""
    second, is_mixup, is_cutmix = tiles[:, 1], kinds == "mixup", kinds == "cutmix"
    second["area"][is_mixup], second["opacity"][is_mixup] = (0, 0, *frame), 0.5
    size = np.rint(rng.uniform(0.3, 0.8, (is_cutmix.sum(), 2)) * frame).astype(int)
    corner = rng.integers(0, frame - size + 1)
    second["area"][is_cutmix] = np.hstack([corner, corner + size])


def _mosaic(
    tiles: np.ndarray,
    chosen: np.ndarray,
    start: np.ndarray,
    extent: np.ndarray,
    frame: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Quarter the chosen samples at a point. Returns shifts that make the pictures meet there."""
    point = np.rint(rng.uniform(0.2, 0.8, (2, len(tiles), 1)) * frame)
    areas = np.concatenate([np.where(IS_LATER, point, 0), np.where(IS_LATER, frame, point)])
    tiles["area"][chosen] = areas.transpose(1, 2, 0)[chosen]
    corner = np.where(IS_LATER, start, start + extent).clip(0, frame)
    return np.rint(point - corner).astype(np.int32) * chosen[:, None]


def _turn(warps: np.ndarray, angles: np.ndarray, centre: np.ndarray, squeeze: np.ndarray) -> None:
    """Turn pictures about their `centre` in the stored image, which scales them by `squeeze`."""
    cos, sin, ratio = np.cos(angles), np.sin(angles), squeeze[0] / squeeze[1]
    for column in range(3):
        x0, y0 = centre * (column == 2)  # Only the last column is a point; the others are steps.
        x, y = warps[..., 0, column] - x0, warps[..., 1, column] - y0
        warps[..., 0, column] = x0 + cos * x - sin * ratio * y
        warps[..., 1, column] = y0 + sin / ratio * x + cos * y


def _draw_effects(
    tiles: np.ndarray, options: AugmentationOptions, view: View, rng: Generator
) -> None:
    """What changes the pixels where they are."""
    if recolours(options, view.channels):
        tiles["colour"][..., 0] = rng.uniform(-options.hue, options.hue, tiles.shape)
        tiles["colour"][..., 1] = _draw_factors(options.saturation, tiles.shape, rng)
        tiles["colour"][..., 2] = _draw_factors(options.exposure, tiles.shape, rng)
    if options.blur:
        tiles["blur"] = rng.random(tiles.shape) < BLUR_CHANCE
    if options.cutout:  # Its centre is anywhere, so it may hang over the edge.
        side = min(options.cutout, 2 * max(view.width, view.height))
        for axis, length in enumerate((view.width, view.height)):
            corner = rng.integers(0, length, tiles.shape) - side // 2
            low, high = tiles["area"][..., axis], tiles["area"][..., axis + 2]
            tiles["cutout"][..., axis] = corner.clip(low, high)
            tiles["cutout"][..., axis + 2] = (corner + side).clip(low, high)


def _draw_factors(limit: float, shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Factors between 1 and `limit`, each replaced by its reciprocal with a chance of a half."""
    factors = 1 + (limit - 1) * rng.random(shape)
    return np.where(rng.random(shape) < 0.5, factors, 1 / factors)
