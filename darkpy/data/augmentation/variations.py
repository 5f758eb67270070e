"""The random side of augmentation: what the cfg asks for, and what each sample gets.

The draws follow Darknet's. They are made here in numpy, as a plan, which augment.py carries out.
"""

from dataclasses import replace

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.options import AugmentationOptions
from darkpy.data.pictures.images import View
from darkpy.data.sources.image_files import open_image
from darkpy.data.sources.listing import Listing
from darkpy.data.sources.tree import open_file

BLUR_CHANCE = 0.25
PLAN = np.dtype(
    [
        ("row", np.int64),  # which image
        ("warp", np.float32, (2, 3)),  # the source's (x, y) = warp @ (x, y, 1)
        ("shift", np.int32, 3),  # x, y, and the sum of 1 to mirror and 2 to turn upside down
        ("colour", np.float32, 3),  # added to hue; factors for saturation and exposure
        ("blur", np.int32),
        ("cutout", np.int32, (1, 5)),  # patches, each: source image, left, top, right, bottom
        ("patches", np.int32, (3, 5)),  # from other samples of the batch
        ("opacity", np.float32),  # of those patches
    ],
    align=True,
)


def warps(options: AugmentationOptions) -> bool:
    """Whether samples are zoomed, stretched or rotated."""
    return bool(options.min_crop or options.max_crop or options.angle or options.aspect != 1)


def recolours(options: AugmentationOptions, channels: int) -> bool:
    changes_colour = options.hue > 0 or options.saturation != 1
    return options.exposure != 1 or (channels == 3 and changes_colour)


def mixes(options: AugmentationOptions) -> list[str]:
    """The ways of mixing samples that are on."""
    return [name for name in ("mixup", "cutmix", "mosaic") if getattr(options, name)]


def crop_range(options: AugmentationOptions, width: int) -> tuple[int, int]:
    """The least and greatest size to which a picture is scaled before `width` is cut from it."""
    low = options.min_crop or min(width, options.max_crop or width)
    return low, options.max_crop or max(low, width)


def stored_view(net: NetOptions, listing: Listing) -> View:
    """How to keep training images, so that zooming in finds detail and cropping finds the sides."""
    view = View.of(net)
    zoom = crop_range(net.augmentation, view.width)[1] / view.width
    if net.head:
        zoom = max(zoom, net.head.resize, net.head.random)
    if zoom == 1 and not warps(net.augmentation):
        return view
    keep_sides = view.resize == "crop"
    wanted = max(zoom, 4 / 3 if keep_sides else 1) / view.crop_fraction
    scale = max(1, min(wanted, _longest_side(listing) / min(view.width, view.height)))
    width, height = round(view.width * scale), round(view.height * scale)
    rule = "stretch" if keep_sides else view.resize
    return replace(view, width=width, height=height, resize=rule, crop_fraction=1)


def _longest_side(listing: Listing) -> int:
    """The longest side among a sample of the pictures. Storing them larger would add nothing."""
    if isinstance(listing.images, np.ndarray):
        return max(listing.images.shape[1:3]) if listing.images.ndim == 4 else 0
    longest = 0
    for path in listing.images[:: -(-len(listing) // 50)]:
        try:
            with open_file(path) as file, open_image(file) as image:
                longest = max(longest, *image.size)
        except Exception:  # decoding will report it
            continue
    return longest


def draw_plan(
    net: NetOptions, sizes: np.ndarray, stored: View, rng: np.random.Generator
) -> np.ndarray:
    """A plan for whole batches of pictures whose originals have `sizes` (n, 2)."""
    options, frame, n = net.augmentation, (net.input.width, net.input.height), len(sizes)
    plan = np.zeros(n, PLAN)
    if warps(options):
        plan["warp"] = _draw_warps(options, View.of(net), stored, sizes, rng)
    if options.shift:
        most = min(options.shift, max(frame))
        plan["shift"][:, :2] = rng.integers(-most, most + 1, (n, 2))
    if options.flip:
        plan["shift"][:, 2] = rng.integers(0, 2, n)
    if options.flip_vertical:
        plan["shift"][:, 2] += 2 * rng.integers(0, 2, n)
    if recolours(options, net.input.channels):
        plan["colour"] = draw_colours(options, n, rng)
    if options.blur:
        plan["blur"] = rng.random(n) < BLUR_CHANCE
    if options.cutout:  # its centre is anywhere, so it may hang over the edge
        side = min(options.cutout, 2 * max(frame))
        corner = rng.integers(0, frame, (n, 2)) - side // 2
        plan["cutout"][:, 0, 1:] = np.hstack([corner, corner + side]).clip(0, frame * 2)
    if mixes(options):
        plan["patches"], plan["opacity"] = _draw_patches(
            options, np.array(frame), net.optimiser.batch, n, rng
        )
    return plan


def draw_colours(options: AugmentationOptions, n: int, rng: np.random.Generator) -> np.ndarray:
    """(n, 3): what to add to the hue, and the factors for saturation and exposure."""
    turns = rng.uniform(-options.hue, options.hue, n)
    factors = [draw_factors(limit, n, rng) for limit in (options.saturation, options.exposure)]
    return np.stack([turns, *factors], axis=1)


def draw_factors(limit: float, n: int, rng: np.random.Generator) -> np.ndarray:
    """Factors between 1 and `limit`, each replaced by its reciprocal with a chance of a half."""
    factors = 1 + (limit - 1) * rng.random(n)
    return np.where(rng.random(n) < 0.5, factors, 1 / factors)


def _draw_warps(
    options: AugmentationOptions,
    view: View,
    stored: View,
    sizes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n, 2, 3): for each sample, the map from its pixels to those of the stored picture."""
    n, frame = len(sizes), np.array([view.width, view.height])
    # Stretching and letterboxing have already given the picture the frame's shape.
    picture = sizes if view.resize == "crop" else np.tile(frame, (n, 1))  # (n, 2)
    low, high = crop_range(options, view.width)
    aspect = np.stack([draw_factors(options.aspect, n, rng), np.ones(n)], axis=1)
    cover = (frame / (picture * aspect)).max(axis=1, keepdims=True) / view.crop_fraction
    zoom = cover * rng.integers(low, high + 1, (n, 1)) / view.width / aspect  # (n, 2)
    slack = ((picture * zoom - frame) / 2).clip(min=0)
    offset = rng.uniform(-1, 1, (n, 2)) * slack
    angle = np.radians(rng.uniform(-options.angle, options.angle, n))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    # From the frame's centre: move, undo the zoom, turn, and scale to the stored size.
    size = np.array([stored.width, stored.height])
    linear = (size / picture)[:, :, None] * turn.transpose(2, 0, 1) / zoom[:, None, :]
    start = (size - 1) / 2 + np.einsum("nij,nj->ni", linear, offset - (frame - 1) / 2)
    return np.concatenate([linear, start[:, :, None]], axis=2)


def _draw_patches(
    options: AugmentationOptions, frame: np.ndarray, batch: int, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some samples take parts of others in their batch, by one of the mixes that are on."""
    kind = np.where(rng.random(n) < options.mix_chance, rng.choice(mixes(options), n), "")
    patches = np.zeros((n, 3, 5), np.int32)
    others = np.arange(n)[:, None] + rng.integers(1, max(2, batch), (n, 3))
    patches[:, :, 0] = others % batch
    boxes = patches[:, :, 1:]

    boxes[kind == "mixup", 0] = 0, 0, *frame

    size = np.rint(rng.uniform(0.3, 0.8, (n, 2)) * frame).astype(int)
    corner = rng.integers(0, frame - size + 1)
    boxes[kind == "cutmix", 0] = np.hstack([corner, corner + size])[kind == "cutmix"]

    x, y = np.rint(rng.uniform(0.2, 0.8, (n, 2)) * frame).astype(int).T
    zero, right, bottom = 0 * x, 0 * x + frame[0], 0 * y + frame[1]
    quadrants = np.array([[x, zero, right, y], [zero, y, x, bottom], [x, y, right, bottom]])
    boxes[kind == "mosaic"] = quadrants.transpose(2, 0, 1)[kind == "mosaic"]
    return patches, np.where(kind == "mixup", 0.5, 1)
