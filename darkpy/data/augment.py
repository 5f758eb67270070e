"""Augmentation: a batch goes through the kernels that the cfg asks for, and through no others."""

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.variations import PLAN, crop_range, mixes, recolours, warps


def describe_augmentation(net: NetOptions) -> list[str]:
    """What is on, in words."""
    low, high = (size / net.width for size in crop_range(net))
    colour = net.channels == 3
    phrases = [
        (net.min_crop or net.max_crop, f"random crops, at a zoom of {low:.3g} to {high:.3g}"),
        (net.aspect != 1, f"aspect {_both_ways(net.aspect)}"),
        (net.angle, f"rotation up to {net.angle:g} degrees"),
        (net.flip, "mirror"),
        (net.shift, f"shift up to {net.shift} pixels"),
        (colour and net.hue, f"hue up to {net.hue:g} of a turn"),
        (colour and net.saturation != 1, f"saturation {_both_ways(net.saturation)}"),
        (net.exposure != 1, f"exposure {_both_ways(net.exposure)}"),
        (net.blur, "blur"),
        (net.cutout, f"cutout of {net.cutout} pixels"),
    ]
    return [phrase for is_on, phrase in phrases if is_on] + mixes(net)


def _both_ways(factor: float) -> str:
    return f"x{min(factor, 1 / factor):.3g} to x{max(factor, 1 / factor):.3g}"


class Augmenter:
    """Records the kernels once; `run` replays them on each batch's plan."""

    def __init__(self, net: NetOptions, source: np.ndarray, grey: np.ndarray, threads: int) -> None:
        """`source` (n, H, W, C) has the stored images; `grey` (C,), in 0..1, fills a cutout."""
        from darkpy.data import augment_kernels as kernels
        from darkpy.kernels.tape import parallel_slices, record

        self.plan = plan = np.zeros(net.batch, PLAN)
        channels, white = net.channels, int(np.iinfo(source.dtype).max)
        source = source.reshape(*source.shape[:2], -1)  # kernels take (n, H, W * C)
        shape = (net.batch, net.height, net.width * channels)
        warped, varied, mixed = (np.zeros(shape, source.dtype) for _ in range(3))
        in_order, opaque = np.arange(net.batch), np.ones(net.batch, np.float32)
        filling = np.tile(np.rint(grey * white).astype(source.dtype), (1, net.height, net.width))
        taps = _gaussian(net)

        with record(threads) as self.tape:
            for part in parallel_slices(net.batch):
                mine, out = plan[part], varied[part]
                images, chosen = source, mine["row"]
                if warps(net):
                    target = warped[part] if net.shift or net.flip else out
                    scratch = np.empty((8, net.width), np.int32)
                    kernels.warp(images, chosen, mine["warp"], target, scratch, channels=channels)
                    images, chosen = warped, in_order[part]
                if net.shift or net.flip or not warps(net):
                    kernels.shift(images, chosen, mine["shift"], out, channels=channels)
                if recolours(net):
                    change = kernels.recolour if channels == 3 else kernels.expose
                    change(out.reshape(len(out), -1), mine["colour"], white)
                if net.blur:
                    padded = np.empty((net.height, (net.width + len(taps)) * channels), np.float32)
                    line = np.empty(net.width * channels, np.float32)
                    kernels.blur(out, mine["blur"], taps, padded, line, channels=channels)
                if net.cutout:
                    kernels.paste(filling, mine["cutout"], opaque, out, channels=channels)
            if mixes(net):  # a stage of its own, because samples now read each other
                still = np.zeros((net.batch, 3), np.int32)
                for part in parallel_slices(net.batch):
                    mine, out = plan[part], mixed[part]
                    kernels.shift(varied, in_order[part], still, out, channels=channels)
                    kernels.paste(varied, mine["patches"], mine["opacity"], out, channels=channels)
        self.images = (mixed if mixes(net) else varied).reshape(*shape[:2], net.width, channels)

    def run(self, plan: np.ndarray) -> np.ndarray:
        """The batch for `plan`, in a buffer that the next call overwrites."""
        self.plan.view(np.uint8)[:] = plan.view(np.uint8)
        self.tape.run()
        return self.images


def mixed_targets(
    net: NetOptions, plan: np.ndarray, labels: np.ndarray, classes: int
) -> np.ndarray:
    """(batch, classes): each class's share of each sample, by area."""
    source, left, top, right, bottom = plan["patches"].transpose(2, 0, 1)  # each (batch, 3)
    shares = (right - left) * (bottom - top) * plan["opacity"][:, None] / (net.width * net.height)
    samples = np.arange(len(plan))
    targets = np.zeros((len(plan), classes), np.float32)
    targets[samples, labels] = 1 - shares.sum(axis=1)
    for patch in range(shares.shape[1]):
        targets[samples, labels[source[:, patch]]] += shares[:, patch]
    return targets


def _gaussian(net: NetOptions) -> np.ndarray:
    """Darknet's blur=1 means 15 pixels. The spread for a size is that of OpenCV, which it calls."""
    radius = min((15 if net.blur == 1 else net.blur) // 2, max(net.width, net.height))
    sigma = 0.3 * (radius - 1) + 0.8
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)
