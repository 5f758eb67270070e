"""Augmentation: a batch goes through the kernels that the cfg asks for, and through no others."""

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.augmentation.variations import PLAN, crop_range, mixes, recolours, warps


def describe_augmentation(net: NetOptions) -> list[str]:
    """What is on, in words."""
    low, high = (size / net.input.width for size in crop_range(net))
    colour = net.input.channels == 3
    phrases = [
        (
            net.augmentation.min_crop or net.augmentation.max_crop,
            f"random crops, at a zoom of {low:.3g} to {high:.3g}",
        ),
        (net.augmentation.aspect != 1, f"aspect {_both_ways(net.augmentation.aspect)}"),
        (net.augmentation.angle, f"rotation up to {net.augmentation.angle:g} degrees"),
        (net.augmentation.flip, "mirror"),
        (net.augmentation.shift, f"shift up to {net.augmentation.shift} pixels"),
        (colour and net.augmentation.hue, f"hue up to {net.augmentation.hue:g} of a turn"),
        (
            colour and net.augmentation.saturation != 1,
            f"saturation {_both_ways(net.augmentation.saturation)}",
        ),
        (net.augmentation.exposure != 1, f"exposure {_both_ways(net.augmentation.exposure)}"),
        (net.augmentation.blur, "blur"),
        (net.augmentation.cutout, f"cutout of {net.augmentation.cutout} pixels"),
    ]
    return [phrase for is_on, phrase in phrases if is_on] + mixes(net)


def _both_ways(factor: float) -> str:
    return f"x{min(factor, 1 / factor):.3g} to x{max(factor, 1 / factor):.3g}"


class Augmenter:
    """Records the kernels once; `run` replays them on each batch's plan."""

    def __init__(self, net: NetOptions, source: np.ndarray, grey: np.ndarray, threads: int) -> None:
        """`source` (n, H, W, C) has the stored images; `grey` (C,), in 0..1, fills a cutout."""
        from darkpy.data.augmentation import kernels
        from darkpy.engine.runtime.tape import parallel_slices, record

        self.plan = plan = np.zeros(net.optimiser.batch, PLAN)
        channels, white = net.input.channels, int(np.iinfo(source.dtype).max)
        source = source.reshape(*source.shape[:2], -1)  # kernels take (n, H, W * C)
        shape = (net.optimiser.batch, net.input.height, net.input.width * channels)
        warped, varied, mixed = (np.zeros(shape, source.dtype) for _ in range(3))
        in_order, opaque = np.arange(net.optimiser.batch), np.ones(net.optimiser.batch, np.float32)
        filling = np.tile(
            np.rint(grey * white).astype(source.dtype), (1, net.input.height, net.input.width)
        )
        taps = _gaussian(net)

        with record(threads) as self.tape:
            for part in parallel_slices(net.optimiser.batch):
                mine, out = plan[part], varied[part]
                images, chosen = source, mine["row"]
                if warps(net):
                    target = (
                        warped[part] if net.augmentation.shift or net.augmentation.flip else out
                    )
                    scratch = np.empty((8, net.input.width), np.int32)
                    kernels.warp(images, chosen, mine["warp"], target, scratch, channels=channels)
                    images, chosen = warped, in_order[part]
                if net.augmentation.shift or net.augmentation.flip or not warps(net):
                    kernels.shift(images, chosen, mine["shift"], out, channels=channels)
                if recolours(net):
                    change = kernels.recolour if channels == 3 else kernels.expose
                    change(out.reshape(len(out), -1), mine["colour"], white)
                if net.augmentation.blur:
                    padded = np.empty(
                        (net.input.height, (net.input.width + len(taps)) * channels), np.float32
                    )
                    line = np.empty(net.input.width * channels, np.float32)
                    kernels.blur(out, mine["blur"], taps, padded, line, channels=channels)
                if net.augmentation.cutout:
                    kernels.paste(filling, mine["cutout"], opaque, out, channels=channels)
            if mixes(net):  # a stage of its own, because samples now read each other
                still = np.zeros((net.optimiser.batch, 3), np.int32)
                for part in parallel_slices(net.optimiser.batch):
                    mine, out = plan[part], mixed[part]
                    kernels.shift(varied, in_order[part], still, out, channels=channels)
                    kernels.paste(varied, mine["patches"], mine["opacity"], out, channels=channels)
        self.images = (mixed if mixes(net) else varied).reshape(
            *shape[:2], net.input.width, channels
        )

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
    shares = (
        (right - left)
        * (bottom - top)
        * plan["opacity"][:, None]
        / (net.input.width * net.input.height)
    )
    samples = np.arange(len(plan))
    targets = np.zeros((len(plan), classes), np.float32)
    targets[samples, labels] = 1 - shares.sum(axis=1)
    for patch in range(shares.shape[1]):
        targets[samples, labels[source[:, patch]]] += shares[:, patch]
    return targets


def _gaussian(net: NetOptions) -> np.ndarray:
    """Darknet's blur=1 means 15 pixels. The spread for a size is that of OpenCV, which it calls."""
    radius = min(
        (15 if net.augmentation.blur == 1 else net.augmentation.blur) // 2,
        max(net.input.width, net.input.height),
    )
    sigma = 0.3 * (radius - 1) + 0.8
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)
