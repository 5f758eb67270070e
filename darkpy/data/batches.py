"""Training batches. Each depends on the seed and its iteration alone, so a run can resume."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from darkpy.config import NetOptions
from darkpy.config.schedule import size_at
from darkpy.data.augmentation.augment import Augmenter, describe_augmentation, mixed_targets
from darkpy.data.augmentation.variations import draw_plan, mixes
from darkpy.data.pictures.images import View
from darkpy.data.scenes import Scenes
from darkpy.data.splits.copies import rows_by_value
from darkpy.data.splits.split import Split

SHUFFLE, AUGMENT = 0, 1  # two streams of random numbers
WHOLE = slice(None)
PLANNED_AT_ONCE = 4096  # images; one batch at a time, numpy's overhead would outweigh the kernels


class Batches:
    def __init__(
        self,
        split: Split,
        net: NetOptions,
        classes: int,
        seed: int,
        threads: int = 1,
        part: slice = WHOLE,
    ) -> None:
        """`part` chooses this process's samples of each batch. It does not change any sample."""
        self.split, self.net, self.classes, self.seed = split, net, classes, seed % 2**64
        batch = net.optimiser.batch
        self.per_epoch = -(-len(split) // batch)  # the last batch is filled up from the first
        self._per_block = max(1, PLANNED_AT_ONCE // batch)
        self._epoch = lru_cache(maxsize=1)(self._draw_epoch)
        self._block = lru_cache(maxsize=1)(self._draw_block)
        self._scenes = Scenes(split, net, threads, part) if net.head else None
        if self._scenes:
            return
        self._mixes = bool(mixes(net.augmentation))
        # A mixed sample may need any other sample, so then the whole batch is made and then cut.
        self._made, self._kept = (WHOLE, part) if self._mixes else (part, WHOLE)
        made = net.with_batch(len(range(batch)[self._made]))
        self._in_order = np.arange(made.optimiser.batch)

        pixels = split.pixels
        self._decodes_each_batch = not pixels.complete
        self._source = pixels.held
        if self._decodes_each_batch:
            self._source = np.empty((made.optimiser.batch, *pixels.view.shape), pixels.held.dtype)
        self._augmenter = None
        if describe_augmentation(net):
            self._augmenter = Augmenter(made, self._source, split.mean_and_std()[0], threads)

    def get(self, iteration: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(images, rows, labels) of an iteration, counted from 1. The batch is images[rows].

        Labels have the form that Listing describes. Where samples are mixed, they are floats of
        shape (batch, classes), mixed by area. A detector's are as Scenes.make gives them.
        The next call may overwrite the images.
        """
        epoch, step = divmod(iteration - 1, self.per_epoch)
        all_rows, all_labels = self._epoch(epoch)
        if self._scenes:
            rng = np.random.default_rng([AUGMENT, iteration, self.seed])
            partners = all_rows.ravel() if self._may_mix(iteration) else None
            width, height = size_at(self.net, iteration, self._last_iteration, self.seed)
            view = replace(View.of(self.net), width=width, height=height)
            return self._scenes.make(all_rows[step], partners, view, rng)
        rows, labels = all_rows[step, self._made], all_labels[step, self._made]
        if self._decodes_each_batch:
            self._source[:] = self.split.pixels.take(rows)
            rows = self._in_order
        if self._augmenter is None:
            return self._source, rows, labels
        block, place = divmod(step, self._per_block)
        plan = self._block(epoch, block)[place, self._made]
        if self._mixes:
            if not self._may_mix(iteration):
                plan["patches"] = 0
            labels = mixed_targets(self.net.input, plan, labels, self.classes)
        return self._augmenter.run(plan), self._in_order[self._kept], labels[self._kept]

    def names(self, iteration: int) -> list[str]:
        """The names of the images in an iteration's whole batch."""
        epoch, step = divmod(iteration - 1, self.per_epoch)
        return [self.split.pixels.listing.names[row] for row in self._epoch(epoch)[0][step]]

    @property
    def _last_iteration(self) -> int:
        """0 if the run has no set length."""
        return self.net.schedule.epochs * self.per_epoch or self.net.schedule.max_batches

    def _may_mix(self, iteration: int) -> bool:
        until, last = self.net.augmentation.mix_until, self._last_iteration
        return until == 1 or not last or iteration <= until * last

    def _draw_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows and labels, whose first two axes are (per_epoch, batch)."""
        rng = np.random.default_rng([SHUFFLE, epoch, self.seed])
        order = np.arange(len(self.split))
        if self.net.dataset.balance:  # a small class repeats, and a large one is seen in part
            classes = rows_by_value(self.split.strata)
            share = -(-len(order) // len(classes))
            order = np.concatenate([np.resize(rng.permutation(rows), share) for rows in classes])
        order = np.resize(rng.permutation(order), (self.per_epoch, self.net.optimiser.batch))
        return self.split.rows[order], self.split.labels[order]

    def _draw_block(self, epoch: int, block: int) -> np.ndarray:
        """The plans of several iterations, as (iterations, batch)."""
        rows = self._epoch(epoch)[0][block * self._per_block : (block + 1) * self._per_block]
        pixels, rng = self.split.pixels, np.random.default_rng([AUGMENT, epoch, block, self.seed])
        plan = draw_plan(self.net, pixels.summaries["size"][rows.ravel()], pixels.view, rng)
        plan = plan.reshape(rows.shape)
        plan["row"][:, self._made] = (
            self._in_order if self._decodes_each_batch else rows[:, self._made]
        )
        return plan
