"""The random side of augmentation: what the cfg asks for, and what each sample gets.

The draws follow Darknet's. They are made here in numpy, as a plan, which augment.py carries out.
"""

import numpy as np
from PIL import Image

from darkpy.config import NetOptions
from darkpy.data.pictures.images import FORMATS, View
from darkpy.data.sources.listing import Listing

PLAN = np.dtype(
    [
        ("row", np.int64),  # which image
        ("warp", np.float32, (2, 3)),  # the source's (x, y) = warp @ (x, y, 1)
        ("shift", np.int32, 3),  # x, y, and whether to mirror
        ("colour", np.float32, 3),  # added to hue; factors for saturation and exposure
        ("blur", np.int32),
        ("cutout", np.int32, (1, 5)),  # patches, each: source image, left, top, right, bottom
        ("patches", np.int32, (3, 5)),  # from other samples of the batch
        ("opacity", np.float32),  # of those
    ],
    align=True,
)


def warps(net: NetOptions) -> bool:
    return bool(
        net.augmentation.min_crop
        or net.augmentation.max_crop
        or net.augmentation.angle
        or net.augmentation.aspect != 1
    )


def recolours(net: NetOptions) -> bool:
    return net.augmentation.exposure != 1 or (
        net.input.channels == 3 and (net.augmentation.hue > 0 or net.augmentation.saturation != 1)
    )


def mixes(net: NetOptions) -> list[str]:
    return [name for name in ("mixup", "cutmix", "mosaic") if getattr(net.augmentation, name)]


def crop_range(net: NetOptions) -> tuple[int, int]:
    """Despite Darknet's names, these are the sizes that a picture has before it is cropped."""
    low = net.augmentation.min_crop or min(
        net.input.width, net.augmentation.max_crop or net.input.width
    )
    return low, net.augmentation.max_crop or max(low, net.input.width)


def stored_view(net: NetOptions, listing: Listing) -> View:
    """How to keep training images, so that zooming in finds detail and cropping finds the sides."""
    if not warps(net):
        return View.of(net)
    whole = net.input.resize == "crop"
    wanted = (
        max(crop_range(net)[1] / net.input.width, 4 / 3 if whole else 1)
        / View.of(net).crop_fraction
    )
    scale = max(1, min(wanted, _longest_side(listing) / min(net.input.width, net.input.height)))
    width, height = round(net.input.width * scale), round(net.input.height * scale)
    rule = "stretch" if whole else net.input.resize
    return View(
        width,
        height,
        net.input.channels,
        rule,
        net.input.interpolation,
        antialias=net.input.antialias,
    )


def _longest_side(listing: Listing) -> int:
    """Among a sample of the pictures. Storing them any larger would add nothing."""
    if isinstance(listing.images, np.ndarray):
        return max(listing.images.shape[1:3]) if listing.images.ndim == 4 else 0
    longest = 0
    for path in listing.images[:: -(-len(listing) // 50)]:
        try:
            with Image.open(path, formats=FORMATS) as image:
                longest = max(longest, *image.size)
        except Exception:  # decoding will report it
            continue
    return longest


def draw_plan(
    net: NetOptions, sizes: np.ndarray, stored: View, rng: np.random.Generator
) -> np.ndarray:
    """A plan for whole batches of pictures whose originals have `sizes` (n, 2)."""
    n = len(sizes)
    plan = np.zeros(n, PLAN)
    if warps(net):
        plan["warp"] = _draw_warps(net, sizes, stored, rng)
    if net.augmentation.shift:
        most = min(net.augmentation.shift, max(net.input.width, net.input.height))
        plan["shift"][:, :2] = rng.integers(-most, most + 1, (n, 2))
    if net.augmentation.flip:
        plan["shift"][:, 2] = rng.integers(0, 2, n)
    if recolours(net):
        plan["colour"][:, 0] = rng.uniform(-net.augmentation.hue, net.augmentation.hue, n)
        plan["colour"][:, 1] = _draw_factors(net.augmentation.saturation, n, rng)
        plan["colour"][:, 2] = _draw_factors(net.augmentation.exposure, n, rng)
    if net.augmentation.blur:
        plan["blur"] = rng.random(n) < 0.25
    if net.augmentation.cutout:  # its centre is anywhere, so it may hang over the edge
        side = min(net.augmentation.cutout, 2 * max(net.input.width, net.input.height))
        corner = rng.integers(0, (net.input.width, net.input.height), (n, 2)) - side // 2
        box = np.hstack([corner, corner + side])
        plan["cutout"][:, 0, 1:] = box.clip(0, (net.input.width, net.input.height) * 2)
    if mixes(net):
        plan["patches"], plan["opacity"] = _draw_patches(net, n, rng)
    return plan


def _draw_factors(limit: float, n: int, rng: np.random.Generator) -> np.ndarray:
    """Between 1 and `limit`, or with equal chance the reciprocal of that."""
    factors = 1 + (limit - 1) * rng.random(n)
    return np.where(rng.random(n) < 0.5, factors, 1 / factors)


def _draw_warps(
    net: NetOptions, sizes: np.ndarray, stored: View, rng: np.random.Generator
) -> np.ndarray:
    """(n, 2, 3): for each sample, the map from its pixels to those of the stored picture."""
    n, frame = len(sizes), np.array([net.input.width, net.input.height])
    # Stretching and letterboxing have already given the picture the frame's shape.
    picture = sizes if net.input.resize == "crop" else np.tile(frame, (n, 1))  # (n, 2)
    low, high = crop_range(net)
    aspect = np.stack([_draw_factors(net.augmentation.aspect, n, rng), np.ones(n)], axis=1)
    cover = (frame / (picture * aspect)).max(axis=1, keepdims=True) / View.of(net).crop_fraction
    zoom = cover * rng.integers(low, high + 1, (n, 1)) / net.input.width / aspect  # (n, 2)
    slack = ((picture * zoom - frame) / 2).clip(min=0)
    offset = rng.uniform(-1, 1, (n, 2)) * slack
    angle = np.radians(rng.uniform(-net.augmentation.angle, net.augmentation.angle, n))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    # From the frame's centre: move, undo the zoom, turn, and scale to the stored size.
    size = np.array([stored.width, stored.height])
    linear = (size / picture)[:, :, None] * turn.transpose(2, 0, 1) / zoom[:, None, :]
    start = (size - 1) / 2 + np.einsum("nij,nj->ni", linear, offset - (frame - 1) / 2)
    return np.concatenate([linear, start[:, :, None]], axis=2)


def _draw_patches(
    net: NetOptions, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Half of the samples take parts of others in their batch, by one of the mixes that are on."""
    frame = np.array([net.input.width, net.input.height])
    kind = np.where(rng.random(n) < 0.5, rng.choice(mixes(net), n), "")
    patches = np.zeros((n, 3, 5), np.int32)
    others = np.arange(n)[:, None] + rng.integers(1, max(2, net.optimiser.batch), (n, 3))
    patches[:, :, 0] = others % net.optimiser.batch
    boxes = patches[:, :, 1:]

    boxes[kind == "mixup", 0] = 0, 0, *frame

    size = np.rint(rng.uniform(0.3, 0.8, (n, 2)) * frame).astype(int)
    corner = rng.integers(0, frame - size + 1)
    boxes[kind == "cutmix", 0] = np.hstack([corner, corner + size])[kind == "cutmix"]

    x, y = np.rint(rng.uniform(0.2, 0.8, (n, 2)) * frame).astype(int).T
    zero, right, bottom = 0 * x, 0 * x + net.input.width, 0 * y + net.input.height
    quadrants = np.array([[x, zero, right, y], [zero, y, x, bottom], [x, y, right, bottom]])
    boxes[kind == "mosaic"] = quadrants.transpose(2, 0, 1)[kind == "mosaic"]
    return patches, np.where(kind == "mixup", 0.5, 1)
