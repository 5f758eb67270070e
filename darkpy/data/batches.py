"""Training batches. Each depends on the seed and its iteration alone, so a run can resume."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.schedule import size_at
from darkpy.data.augment import Augmenter, describe_augmentation
from darkpy.data.augment.tiles import draw_tiles, mixes, tiles_per_sample, to_picture
from darkpy.data.pictures.images import BARS, View
from darkpy.data.splits.look_alikes import rows_by_value
from darkpy.data.splits.split import Split
from darkpy.errors import log

SHUFFLE, AUGMENT, TARGETS = 0, 1, 2  # streams of random numbers
WHOLE = slice(None)
DRAWN_AT_ONCE = 4096  # samples; one batch at a time, numpy's overhead would outweigh the kernels


@dataclass(slots=True)
class Samples:
    """One process's part of a batch, as Targets.moved gets it. The pixels are images[rows]."""

    _batches: "Batches"
    iteration: int
    images: np.ndarray
    rows: np.ndarray
    indices: np.ndarray  # (n,): each sample's own picture, by its place in the split
    tiles: np.ndarray  # (n, tiles) of tile_type

    @property
    def net(self) -> NetOptions:
        return self._batches.net

    @property
    def can_mix(self) -> bool:
        return self.tiles.shape[1] > 1

    def warn_once(self, message: str) -> None:
        if not self._batches.has_warned:
            self._batches.has_warned = True
            log.warning(message)

    def shares(self) -> np.ndarray:
        """(n, tiles): how much of its sample each tile's picture makes up."""
        (left, top, right, bottom), (_, height, width, _) = self.tiles["area"].T, self.images.shape
        shares = ((right - left) * (bottom - top)).T * self.tiles["opacity"] / (width * height)
        shares[:, 0] = 1 - shares[:, 1:].sum(axis=1)  # The others lie over the first.
        return shares

    def to_picture(self) -> np.ndarray:
        """(n, tiles, 2, 3): from a sample's (x, y, 1) to fractions of each tile's whole picture."""
        sizes = self._batches.split.summaries("size", self.tiles["index"])
        return to_picture(self.tiles["warp"], sizes, self._batches.split.pixels.view)

    def generator(self, sample: int) -> np.random.Generator:
        """Random numbers for one sample, whichever process it is given to."""
        place = range(self.net.optimiser.batch)[self._batches.part][sample]
        return np.random.default_rng([TARGETS, self.iteration, place, self._batches.seed])


class Batches:
    def __init__(
        self, split: Split, net: NetOptions, seed: int, threads: int = 1, part: slice = WHOLE
    ) -> None:
        """`part` chooses this process's samples of each batch. It does not change any sample."""
        self.split, self.net, self.seed = split, net, seed % 2**64
        self.threads, self.part = threads, part
        batch, pixels = net.optimiser.batch, split.pixels
        self.per_epoch = -(-len(split) // batch)  # the last batch is filled up from the first
        self._last_iteration = net.schedule.epochs * self.per_epoch or net.schedule.max_batches
        # The samples that are drawn at once have one size.
        self._per_block = 1 if net.framing.random else max(1, DRAWN_AT_ONCE // batch)
        self._order = lru_cache(maxsize=1)(self._draw_order)
        self._block = lru_cache(maxsize=1)(self._draw_block)
        self._augmenter = lru_cache(maxsize=1)(self._new_augmenter)
        self._in_order = np.arange(len(range(batch)[part]))
        self._sizes, self._augments = split.sizes, bool(describe_augmentation(net))
        self.has_warned = False
        self._source = pixels.held
        if not pixels.complete:  # Then each batch's pictures are decoded into a buffer.
            pictures = len(self._in_order) * tiles_per_sample(net.augmentation)
            self._source = np.empty((pictures, *pixels.view.shape), pixels.held.dtype)

    def get(self, iteration: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(images, rows, labels) of an iteration, counted from 1. The batch is images[rows].

        The labels are as Targets.moved gives them. The next call may overwrite the images.
        """
        epoch, step = divmod(iteration - 1, self.per_epoch)
        block, step = divmod(step, self._per_block)
        augmenter, all_tiles = self._block(epoch, block)
        images, tiles = self._source, all_tiles[step]
        if images is not self.split.pixels.held:
            wanted, tiles = np.unique(tiles["row"]), tiles.copy()
            images[: len(wanted)] = self.split.pixels.take(wanted)
            tiles["row"] = wanted.searchsorted(tiles["row"])
        if augmenter:
            images, rows = augmenter.run(tiles), self._in_order
        else:
            rows = tiles["row"][:, 0].copy()
        samples = Samples(self, iteration, images, rows, tiles["index"][:, 0], tiles)
        return images, rows, self.split.targets.moved(samples)

    def names(self, iteration: int) -> list[str]:
        """The names of the images in an iteration's whole batch."""
        epoch, step = divmod(iteration - 1, self.per_epoch)
        return [self.split.names[index] for index in self._order(epoch)[step]]

    def _draw_order(self, epoch: int) -> np.ndarray:
        """(per_epoch, batch): places in the split."""
        rng = np.random.default_rng([SHUFFLE, epoch, self.seed])
        order = np.arange(len(self.split))
        if self.net.dataset.balance:  # a small class repeats, and a large one is seen in part
            classes = rows_by_value(self.split.strata)
            share = -(-len(order) // len(classes))
            order = np.concatenate([np.resize(rng.permutation(rows), share) for rows in classes])
        return np.resize(rng.permutation(order), (self.per_epoch, self.net.optimiser.batch))

    def _draw_block(self, epoch: int, block: int) -> tuple[Augmenter | None, np.ndarray]:
        """The augmenter for several iterations, and their (iterations, own samples, tiles)."""
        options, pixels, batch = self.net.augmentation, self.split.pixels, self.net.optimiser.batch
        order, step = self._order(epoch), block * self._per_block
        iteration = epoch * self.per_epoch + step + 1
        width, height = size_at(self.net, iteration, self._last_iteration, self.seed)
        view = replace(View.of(self.net), width=width, height=height)
        rng = np.random.default_rng([AUGMENT, epoch, block, self.seed])

        places = np.arange(step * batch, min((step + self._per_block) * batch, order.size))[:, None]
        mixed = np.zeros(len(places), bool)
        if mixes(options):  # A sample's partners are any others of its epoch.
            mixed = rng.random(len(places)) < options.mix_chance
            if options.mix_until < 1 and self._last_iteration:
                iterations = iteration + np.arange(len(places)) // batch
                mixed &= iterations <= options.mix_until * self._last_iteration
            partners = tiles_per_sample(options) - 1
            onward = rng.integers(1, max(order.size, 2), (len(places), partners))
            places = np.hstack([places, (places + onward * mixed[:, None]) % order.size])
        indices = order.take(places)
        rows, sizes = self.split.rows.take(indices), self._sizes.take(indices, axis=0)
        tiles = draw_tiles(self.net, view, pixels.view, sizes, mixed, rng)
        tiles["index"], tiles["row"] = indices, rows
        if self._augments and self.split.targets.have_places:  # Otherwise the fill is black.
            fill = BARS / 255 if view.resize == "letterbox" else pixels.summaries["mean"][rows]
            tiles["fill"] = np.rint(fill * np.iinfo(self._source.dtype).max)
        augmenter = self._augmenter(view) if self._augments else None
        return augmenter, tiles.reshape(-1, batch, tiles.shape[1])[:, self.part]

    def _new_augmenter(self, view: View) -> Augmenter:
        split, mine = self.split, self.net.with_batch(len(self._in_order))
        # A repeated edge would smear an object beyond the place that its target gives.
        looks = split.mean_and_std()[0], not split.targets.have_places
        return Augmenter(mine, view, split.pixels.view, self._source, *looks, self.threads)
