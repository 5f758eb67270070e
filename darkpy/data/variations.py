"""The random side of augmentation: what the cfg asks for, and what each sample gets.

The draws follow Darknet's. They are made here in numpy, as a plan, which augment.py carries out.
"""

import numpy as np
from PIL import Image

from darkpy.config import NetOptions
from darkpy.data.images import FORMATS, View
from darkpy.data.listing import Listing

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
    return bool(net.min_crop or net.max_crop or net.angle or net.aspect != 1)


def recolours(net: NetOptions) -> bool:
    return net.exposure != 1 or (net.channels == 3 and (net.hue > 0 or net.saturation != 1))


def mixes(net: NetOptions) -> list[str]:
    return [name for name in ("mixup", "cutmix", "mosaic") if getattr(net, name)]


def crop_range(net: NetOptions) -> tuple[int, int]:
    """Despite Darknet's names, these are the sizes that a picture has before it is cropped."""
    low = net.min_crop or min(net.width, net.max_crop or net.width)
    return low, net.max_crop or max(low, net.width)


def stored_view(net: NetOptions, listing: Listing) -> View:
    """How to keep training images, so that zooming in finds detail and cropping finds the sides."""
    if not warps(net):
        return View.of(net)
    whole = net.resize == "crop"
    wanted = max(crop_range(net)[1] / net.width, 4 / 3 if whole else 1) / View.of(net).crop_fraction
    scale = max(1, min(wanted, _longest_side(listing) / min(net.width, net.height)))
    width, height = round(net.width * scale), round(net.height * scale)
    rule = "stretch" if whole else net.resize
    return View(width, height, net.channels, rule, net.interpolation, antialias=net.antialias)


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
    if net.shift:
        most = min(net.shift, max(net.width, net.height))
        plan["shift"][:, :2] = rng.integers(-most, most + 1, (n, 2))
    if net.flip:
        plan["shift"][:, 2] = rng.integers(0, 2, n)
    if recolours(net):
        plan["colour"][:, 0] = rng.uniform(-net.hue, net.hue, n)
        plan["colour"][:, 1] = _draw_factors(net.saturation, n, rng)
        plan["colour"][:, 2] = _draw_factors(net.exposure, n, rng)
    if net.blur:
        plan["blur"] = rng.random(n) < 0.25
    if net.cutout:  # its centre is anywhere, so it may hang over the edge
        side = min(net.cutout, 2 * max(net.width, net.height))
        corner = rng.integers(0, (net.width, net.height), (n, 2)) - side // 2
        box = np.hstack([corner, corner + side])
        plan["cutout"][:, 0, 1:] = box.clip(0, (net.width, net.height) * 2)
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
    n, frame = len(sizes), np.array([net.width, net.height])
    # Stretching and letterboxing have already given the picture the frame's shape.
    picture = sizes if net.resize == "crop" else np.tile(frame, (n, 1))  # (n, 2)
    low, high = crop_range(net)
    aspect = np.stack([_draw_factors(net.aspect, n, rng), np.ones(n)], axis=1)
    cover = (frame / (picture * aspect)).max(axis=1, keepdims=True) / View.of(net).crop_fraction
    zoom = cover * rng.integers(low, high + 1, (n, 1)) / net.width / aspect  # (n, 2)
    slack = ((picture * zoom - frame) / 2).clip(min=0)
    offset = rng.uniform(-1, 1, (n, 2)) * slack
    angle = np.radians(rng.uniform(-net.angle, net.angle, n))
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
    frame = np.array([net.width, net.height])
    kind = np.where(rng.random(n) < 0.5, rng.choice(mixes(net), n), "")
    patches = np.zeros((n, 3, 5), np.int32)
    others = np.arange(n)[:, None] + rng.integers(1, max(2, net.batch), (n, 3))
    patches[:, :, 0] = others % net.batch
    boxes = patches[:, :, 1:]

    boxes[kind == "mixup", 0] = 0, 0, *frame

    size = np.rint(rng.uniform(0.3, 0.8, (n, 2)) * frame).astype(int)
    corner = rng.integers(0, frame - size + 1)
    boxes[kind == "cutmix", 0] = np.hstack([corner, corner + size])[kind == "cutmix"]

    x, y = np.rint(rng.uniform(0.2, 0.8, (n, 2)) * frame).astype(int).T
    zero, right, bottom = 0 * x, 0 * x + net.width, 0 * y + net.height
    quadrants = np.array([[x, zero, right, y], [zero, y, x, bottom], [x, y, right, bottom]])
    boxes[kind == "mosaic"] = quadrants.transpose(2, 0, 1)[kind == "mosaic"]
    return patches, np.where(kind == "mixup", 0.5, 1)
