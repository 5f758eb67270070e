"""Augmentation. tiles.py draws what each sample shows, and the Augmenter paints it.

A batch goes through the kernels that the cfg asks for, and through no others.
"""

from dataclasses import replace

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.augment.tiles import (
    crop_range,
    jitters,
    mixes,
    recolours,
    tile_type,
    tiles_per_sample,
    zooms,
)
from darkpy.data.listing import Listing
from darkpy.data.pictures.images import View
from darkpy.errors import counted


class Augmenter:
    """Records the kernels once, and replays them on each batch's tiles."""

    def __init__(
        self,
        net: NetOptions,
        view: View,
        stored: View,
        source: np.ndarray,
        grey: np.ndarray,
        repeats_edges: bool,
        threads: int,
    ) -> None:
        """Samples have `view`, and are painted from the images `source`, which have `stored`.

        grey           (C,) in 0..1: the colour of a cutout
        repeats_edges  whether the edge fills the gap that a shift leaves, or the tile's `fill` does
        """
        from darkpy.data.augment import kernels
        from darkpy.engine.runtime.replay import record
        from darkpy.engine.runtime.tape import parallel_slices

        options, batch, channels = net.augmentation, net.optimiser.batch, view.channels
        white, length = int(np.iinfo(source.dtype).max), view.width * channels
        self.images = np.zeros((batch, *view.shape), source.dtype)
        all_tiles = np.zeros((batch, tiles_per_sample(options)), tile_type(channels))
        self._tiles = all_tiles.view(np.uint8)  # numpy would copy tiles field by field
        source = source.reshape(*source.shape[:2], -1)  # Kernels take (n, H, W * C).
        grey = np.rint(grey * white).astype(source.dtype)
        constants = {"channels": channels, "repeats_edges": int(repeats_edges)}

        def paint(tiles: np.ndarray, out: np.ndarray) -> None:
            """Record the painting of one tile of each sample."""
            area = tiles["area"]
            where = kernels.Tiles(*(tiles[name] for name in kernels.Tiles._fields))
            taps = np.empty((8, view.width), np.int32)
            if options.angle:
                kernels.turn(source, where, out, taps, **constants)
            elif zooms(options) or jitters(net.framing) or view != stored:
                line = np.empty(source.shape[2] + channels, np.int32)
                kernels.scale(source, where, out, taps, line, **constants)
            else:
                kernels.move(source, where, out, **constants)
            if recolours(options, channels):
                flat = out.reshape(len(out), -1)
                kernels.recolour(flat, area, tiles["colour"], view.width, white, channels=channels)
            if options.blur:
                weights = _gaussian(options.blur, max(view.width, view.height))
                padded = np.empty((view.height, length + len(weights) * channels), np.float32)
                line = np.empty(length, np.float32)
                kernels.blur(out, area, tiles["blur"], weights, padded, line, channels=channels)
            if options.cutout:
                kernels.fill(out, tiles["cutout"], grey, channels=channels)

        with record(threads) as self.tape:
            for part in parallel_slices(batch):
                out = self.images[part].reshape(-1, view.height, length)
                for number, tiles in enumerate(all_tiles[part].T):
                    is_faint = options.mixup and number == 1  # Then it is painted apart first.
                    paint(tiles, layer := np.zeros_like(out) if is_faint else out)
                    if is_faint:
                        kernels.blend(
                            layer, tiles["area"], tiles["opacity"], out, channels=channels
                        )

    def run(self, tiles: np.ndarray) -> np.ndarray:
        """(batch, H, W, C): the samples, in a buffer that the next call overwrites."""
        self._tiles[:] = tiles.view(np.uint8)
        self.tape.run()
        return self.images


def _gaussian(size: int, longest_side: int) -> np.ndarray:
    """The blur's weights. As in Darknet, blur=1 means 15 pixels, and the spread is OpenCV's."""
    radius = min((15 if size == 1 else size) // 2, longest_side)
    sigma = 0.3 * (radius - 1) + 0.8
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def describe_augmentation(net: NetOptions) -> list[str]:
    """The kinds of augmentation that are on, in words."""
    options, width, colour = net.augmentation, net.input.width, net.input.channels == 3
    low, high = (size / width for size in crop_range(options, width))
    framing = net.framing
    phrases = [
        (framing.random, f"input size {_both_ways(framing.random or 1)}"),
        (framing.jitter, f"edges moved by up to {framing.jitter:g} of a side"),
        (
            framing.resize != 1,
            f"zoom {_both_ways(framing.resize) if framing.resize > 1 else 'out'}",
        ),
        (
            options.min_crop or options.max_crop,
            f"random crops, at a zoom of {low:.3g} to {high:.3g}",
        ),
        (options.aspect != 1, f"aspect {_both_ways(options.aspect)}"),
        (options.angle, f"rotation up to {options.angle:g} degrees"),
        (options.flip, "mirror"),
        (options.flip_vertical, "upside down"),
        (options.shift, f"shift up to {counted(options.shift, 'pixel')}"),
        (colour and options.hue, f"hue up to {options.hue:g} of a turn"),
        (colour and options.saturation != 1, f"saturation {_both_ways(options.saturation)}"),
        (options.exposure != 1, f"exposure {_both_ways(options.exposure)}"),
        (options.blur, "blur"),
        (options.cutout, f"cutout of {counted(options.cutout, 'pixel')}"),
    ]
    return [phrase for is_on, phrase in phrases if is_on] + mixes(options)


def _both_ways(factor: float) -> str:
    return f"x{min(factor, 1 / factor):.3g} to x{max(factor, 1 / factor):.3g}"


def stored_view(net: NetOptions, listing: Listing) -> View:
    """How to keep training images, so that zooming in finds detail and cropping finds the sides."""
    view = View.of(net)
    zoom = crop_range(net.augmentation, view.width)[1] / view.width
    zoom = max(zoom, net.framing.resize, net.framing.random)
    if zoom == 1 and not zooms(net.augmentation):
        return view
    keep_sides = view.resize == "crop"
    wanted = max(zoom, 4 / 3 if keep_sides else 1) / view.crop_fraction
    longest = listing.some_sizes[1].max(initial=0)  # Storing them larger would add nothing.
    scale = max(1, min(wanted, longest / min(view.width, view.height)))
    width, height = round(view.width * scale), round(view.height * scale)
    rule = "stretch" if keep_sides else view.resize
    return replace(view, width=width, height=height, resize=rule, crop_fraction=1)
