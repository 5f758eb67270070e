"""Augmentation: a batch goes through the kernels that the cfg asks for, and through no others."""

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.options import AugmentationOptions, HeadOptions, InputOptions
from darkpy.data.augmentation.tiles import TILES, tile_type
from darkpy.data.augmentation.variations import PLAN, crop_range, mixes, recolours, warps
from darkpy.data.pictures.images import View


def describe_augmentation(net: NetOptions) -> list[str]:
    """The kinds of augmentation that are on, in words."""
    options, width, colour = net.augmentation, net.input.width, net.input.channels == 3
    low, high = (size / width for size in crop_range(options, width))
    head = net.head or HeadOptions(jitter=0, resize=1, random=0, max_boxes=0)
    phrases = [
        (head.random, f"input size {_both_ways(head.random or 1)}"),
        (head.jitter, f"edges moved by up to {head.jitter:g} of a side"),
        (head.resize != 1, f"zoom {_both_ways(head.resize) if head.resize > 1 else 'out'}"),
        (
            options.min_crop or options.max_crop,
            f"random crops, at a zoom of {low:.3g} to {high:.3g}",
        ),
        (options.aspect != 1, f"aspect {_both_ways(options.aspect)}"),
        (options.angle, f"rotation up to {options.angle:g} degrees"),
        (options.flip, "mirror"),
        (options.flip_vertical, "upside down"),
        (options.shift, f"shift up to {options.shift} pixels"),
        (colour and options.hue, f"hue up to {options.hue:g} of a turn"),
        (colour and options.saturation != 1, f"saturation {_both_ways(options.saturation)}"),
        (options.exposure != 1, f"exposure {_both_ways(options.exposure)}"),
        (options.blur, "blur"),
        (options.cutout, f"cutout of {options.cutout} pixels"),
    ]
    return [phrase for is_on, phrase in phrases if is_on] + mixes(options)


def _both_ways(factor: float) -> str:
    return f"x{min(factor, 1 / factor):.3g} to x{max(factor, 1 / factor):.3g}"


class Augmenter:
    """Records the kernels once; `run` replays them on each batch's plan."""

    def __init__(self, net: NetOptions, source: np.ndarray, grey: np.ndarray, threads: int) -> None:
        """`source` (n, H, W, C) has the stored images; `grey` (C,), in 0..1, fills a cutout."""
        from darkpy.data.augmentation import kernels
        from darkpy.engine.runtime.replay import record
        from darkpy.engine.runtime.tape import parallel_slices

        options, batch = net.augmentation, net.optimiser.batch
        height, width, channels = View.of(net).shape
        self.plan = plan = np.zeros(batch, PLAN)
        white = int(np.iinfo(source.dtype).max)
        source = source.reshape(*source.shape[:2], -1)  # kernels take (n, H, W * C)
        shape = (batch, height, width * channels)
        warped, varied, mixed = (np.zeros(shape, source.dtype) for _ in range(3))
        in_order, opaque = np.arange(batch), np.ones(batch, np.float32)
        filling = np.tile(np.rint(grey * white).astype(source.dtype), (1, height, width))
        moves = options.shift or options.flip or options.flip_vertical

        with record(threads) as self.tape:
            for part in parallel_slices(batch):
                plans, out = plan[part], varied[part]
                images, chosen = source, plans["row"]
                if warps(options):
                    target = warped[part] if moves else out
                    scratch = np.empty((8, width), np.int32)
                    kernels.warp(images, chosen, plans["warp"], target, scratch, channels=channels)
                    images, chosen = warped, in_order[part]
                if moves or not warps(options):
                    kernels.shift(images, chosen, plans["shift"], out, channels=channels)
                if recolours(options, channels):
                    flat = out.reshape(len(out), -1)
                    kernels.recolour(flat, plans["colour"], white, channels=channels)
                if options.blur:
                    _record_blur(options, out, plans["blur"], channels)
                if options.cutout:
                    kernels.paste(filling, plans["cutout"], opaque, out, channels=channels)
            if mixes(options):  # a stage of its own, because samples now read each other
                still = np.zeros((batch, 3), np.int32)
                for part in parallel_slices(batch):
                    plans, out = plan[part], mixed[part]
                    kernels.shift(varied, in_order[part], still, out, channels=channels)
                    kernels.paste(
                        varied, plans["patches"], plans["opacity"], out, channels=channels
                    )
        self.images = (mixed if mixes(options) else varied).reshape(*shape[:2], width, channels)

    def run(self, plan: np.ndarray) -> np.ndarray:
        """The batch for `plan`, in a buffer that the next call overwrites."""
        self.plan.view(np.uint8)[:] = plan.view(np.uint8)
        self.tape.run()
        return self.images


class TileAugmenter:
    """The same for a detector, whose plans tiles.py draws."""

    def __init__(self, net: NetOptions, source: np.ndarray, view: View, threads: int) -> None:
        """`view` has the size of the samples, which under `random` is not the cfg's."""
        from darkpy.data.augmentation import kernels
        from darkpy.engine.runtime.replay import record
        from darkpy.engine.runtime.tape import parallel_slices

        options, batch, channels = net.augmentation, net.optimiser.batch, view.channels
        self.tiles = np.zeros((batch, TILES), tile_type(channels))
        self.images = np.zeros((batch, *view.shape), source.dtype)
        white = int(np.iinfo(source.dtype).max)
        source = source.reshape(*source.shape[:2], -1)
        constants = {"channels": channels, "recoloured": int(recolours(options, channels))}

        with record(threads) as self.tape:
            for part in parallel_slices(batch):
                tiles = self.tiles[part]
                out = self.images[part].reshape(len(tiles), view.height, -1)
                fields = [tiles[name] for name in ("row", "area", "map", "fill", "colour")]
                taps = np.empty((3, view.width), np.int32)
                line = np.empty(source.shape[2] + channels, np.int32)
                kernels.lay_tiles(source, *fields, out, taps, line, white, **constants)
                if options.blur:
                    _record_blur(options, out, tiles["blur"][:, 0], channels)

    def run(self, tiles: np.ndarray) -> np.ndarray:
        self.tiles[:] = tiles
        self.tape.run()
        return self.images


def mixed_targets(
    size: InputOptions, plan: np.ndarray, labels: np.ndarray, classes: int
) -> np.ndarray:
    """(batch, classes): each sample's targets, mixed by area. A class becomes a share."""
    source, left, top, right, bottom = plan["patches"].transpose(2, 0, 1)  # each (batch, 3)
    shares = (right - left) * (bottom - top) * plan["opacity"][:, None] / (size.width * size.height)
    if labels.ndim == 2:  # several labels, or numbers
        own = labels * (1 - shares.sum(axis=1, keepdims=True))
        mixed = own + (labels[source] * shares[..., None]).sum(axis=1)
        return mixed.astype(np.result_type(labels, np.float32))
    samples = np.arange(len(plan))
    targets = np.zeros((len(plan), classes), np.float32)
    targets[samples, labels] = 1 - shares.sum(axis=1)
    for patch in range(shares.shape[1]):
        targets[samples, labels[source[:, patch]]] += shares[:, patch]
    return targets


def _record_blur(
    options: AugmentationOptions, images: np.ndarray, chosen: np.ndarray, channels: int
) -> None:
    from darkpy.data.augmentation import kernels

    _, height, length = images.shape
    taps = _gaussian(options, max(length // channels, height))
    padded = np.empty((height, length + len(taps) * channels), np.float32)
    kernels.blur(images, chosen, taps, padded, np.empty(length, np.float32), channels=channels)


def _gaussian(options: AugmentationOptions, longest_side: int) -> np.ndarray:
    """The blur's weights. As in Darknet, blur=1 means 15 pixels, and the spread is OpenCV's."""
    radius = min((15 if options.blur == 1 else options.blur) // 2, longest_side)
    sigma = 0.3 * (radius - 1) + 0.8
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)
