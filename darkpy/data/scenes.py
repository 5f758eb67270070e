"""A detector's training batches: augmented pictures, with their boxes moved alike."""

import numpy as np

from darkpy.boxes import CROWD, place_in_input
from darkpy.config import NetOptions
from darkpy.data.augmentation.augment import TileAugmenter, describe_augmentation
from darkpy.data.augmentation.tiles import TILES, draw_tiles, move_boxes, pixel_maps, tile_type
from darkpy.data.augmentation.variations import BLUR_CHANCE, draw_colours
from darkpy.data.pictures.images import View
from darkpy.data.splits.split import Split
from darkpy.errors import listed, log

GREY = 128 / 255  # of a letterbox's bars


class Scenes:
    def __init__(self, split: Split, net: NetOptions, threads: int, part: slice) -> None:
        """`part` chooses this process's samples of each batch."""
        assert net.head
        self.pixels, self.net, self.threads, self.part = split.pixels, net, threads, part
        self.max_boxes = net.head.max_boxes
        self.in_order = np.arange(len(range(net.optimiser.batch)[part]))
        self.augments = bool(describe_augmentation(net))
        self.source = held = self.pixels.held
        if not self.pixels.complete:  # then each batch's pictures are decoded into this
            pictures = len(self.in_order) * (TILES if net.augmentation.mosaic else 1)
            self.source = np.empty((pictures, *self.pixels.view.shape), held.dtype)
        self._augmenter: TileAugmenter | None = None
        self._has_warned = False
        counts = np.array([np.sum(labels[:, 5] != CROWD) for labels in split.labels])
        if crowded := [split.names[i] for i in np.flatnonzero(counts > self.max_boxes)]:
            subject = f"{len(crowded):,} training images have"
            self._warn(subject, counts.max(), f":{listed(crowded, 3)}")

    def make(
        self, rows: np.ndarray, partners: np.ndarray | None, view: View, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(images, rows, labels) for the pictures in `rows`. Mosaics draw on `partners`, if any.

        Labels are float32 (batch, max_boxes, 5): rows of `class, x, y, w, h` as fractions of the
        sample, and then rows of zeros. All is drawn for the whole batch, whatever the part.
        """
        options, n, frame = self.net.augmentation, len(rows), np.array([view.width, view.height])
        tiles, is_mosaic = np.zeros((n, TILES), tile_type(view.channels)), np.zeros(n, bool)
        tiles["row"] = rows[:, None]
        if options.mosaic and partners is not None:
            is_mosaic = rng.random(n) < options.mix_chance
            tiles["row"][is_mosaic, 1:] = rng.choice(partners, (is_mosaic.sum(), TILES - 1))
        fitted = self._places(tiles["row"], view)
        places, tiles["area"] = draw_tiles(self.net, fitted, frame, is_mosaic, rng)
        tiles["colour"] = draw_colours(options, tiles.size, rng).reshape(n, TILES, 3)
        tiles["blur"] = rng.random((n, 1)) < BLUR_CHANCE
        labels = self._labels(tiles, places, is_mosaic, frame, rng)[self.part]

        tiles, places, stored = tiles[self.part], places[self.part], self.pixels.view
        if self.augments:
            stored_frame = np.array([stored.width, stored.height])
            tiles["map"] = pixel_maps(
                places, frame, self._places(tiles["row"], stored), stored_frame
            )
            mean = self.pixels.summaries["mean"][tiles["row"]]
            fill = GREY if view.resize == "letterbox" else mean
            tiles["fill"] = np.rint(fill * np.iinfo(self.source.dtype).max)
        if not self.pixels.complete:
            wanted, where = np.unique(tiles["row"], return_inverse=True)
            self.source[: len(wanted)] = self.pixels.take(wanted)
            tiles["row"] = where.reshape(tiles.shape)
        if not self.augments:
            return self.source, tiles["row"][:, 0], labels
        if not self._augmenter or self._augmenter.images.shape[1:] != view.shape:
            mine = self.net.with_batch(len(tiles))
            self._augmenter = TileAugmenter(mine, self.source, view, self.threads)
        return self._augmenter.run(tiles), self.in_order, labels

    def _places(self, rows: np.ndarray, view: View) -> np.ndarray:
        """(n, 4, 4): where these pictures lie when they are fitted to `view`."""
        sizes = self.pixels.summaries["size"][rows.ravel()].tolist()
        return np.reshape([place_in_input(size, view) for size in sizes], (*rows.shape, 4))

    def _labels(
        self,
        tiles: np.ndarray,
        places: np.ndarray,
        is_mosaic: np.ndarray,
        frame: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        shown = np.nonzero((np.arange(TILES) == 0) | is_mosaic[:, None])
        of_tiles = self.pixels.listing.labels[tiles["row"][shown]]
        originals = np.concatenate(list(of_tiles))  # (k, 6)
        sample, tile = np.repeat(shown, [len(each) for each in of_tiles], axis=1)  # each (k,)
        moved, is_kept = move_boxes(
            originals[:, 1:5],
            places[sample, tile],
            tiles["area"][sample, tile],
            frame,
            self.net.augmentation.min_visible,
        )
        # As in Darknet, the order is random, so chance decides which boxes a full sample lacks.
        kept = rng.permutation(np.flatnonzero(is_kept & (originals[:, 5] != CROWD)))
        labels = np.zeros((len(tiles), self.max_boxes, 5), np.float32)
        for number, rows in enumerate(labels):
            mine = kept[sample[kept] == number]
            if len(mine) > len(rows):
                self._warn("some mosaics have", len(mine))
                mine = mine[: len(rows)]
            rows[: len(mine), 0], rows[: len(mine), 1:] = originals[mine, 0], moved[mine]
        return labels

    def _warn(self, subject: str, most: int, names: str = "") -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{subject} more boxes than max={self.max_boxes}, and the others are learnt as "
                f"background; raise `max` in the last [yolo] to {most:,} or more{names}"
            )
