"""What a net with a `tile` learns from: windows on the training pictures, each a picture itself.

They are cut after the pictures have been divided, so none can show a validation picture.
"""

import math

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.augment import stored_view
from darkpy.data.files import Window
from darkpy.data.listing import Listing
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.decoding import pixels_of
from darkpy.data.splits.split import Split, readable_images
from darkpy.tasks.windows import windows_of

EMPTY_SHARE = 0.25  # at most so many windows without an object, for each that has one


def in_windows(split: Split, net: NetOptions, cache: Cache) -> Split:
    whole = split.pixels.listing
    listing = list_windows(whole.select(split.rows, whole.origin), split.sizes, net)
    return readable_images(split.name, cache.load(listing, stored_view(net, listing)), cache.view)


def list_windows(pictures: Listing, sizes: np.ndarray, net: NetOptions) -> Listing:
    """All windows that show an object and some of the others, always the same ones."""
    tile, targets = net.input.tile, pictures.targets
    windows = [windows_of(size, tile, targets.need_whole_objects) for size in sizes.tolist()]
    images = [
        Window(picture, *window)
        for picture, its_windows in zip(pictures.images, windows)
        for window in its_windows.tolist()
    ]
    owners = [name for name, its_windows in zip(pictures.names, windows) for _ in its_windows]
    names = [f"{name} at {x.left},{x.top}" for name, x in zip(owners, images)]
    origin = f"the windows of {tile} pixels on {pictures.origin}"
    listing = Listing(origin, images, names, targets.cut(sizes, windows, net))
    empty = np.random.default_rng(0).permutation(listing.targets.backgrounds())
    wanted = math.ceil(EMPTY_SHARE * (len(listing) - len(empty))) or len(empty)
    return listing.select(np.delete(np.arange(len(listing)), empty[wanted:]), origin)


def original_of(split: Split, index: int) -> np.ndarray:
    """One of the split's images as (H, W, C), at its own size."""
    picture = split.pixels.listing.images[split.rows[index]]
    (pixels,) = pixels_of([picture], split.view.unresized)
    return pixels
