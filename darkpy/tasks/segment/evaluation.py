"""How well masks are matched: each class's IoU and Dice, over the pixels of the original masks."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from darkpy.boxes import place_in_input
from darkpy.config import NetOptions
from darkpy.config.options import InputOptions
from darkpy.tasks.evaluation import Dispute, Evaluation, Mark, Score, Table, highest
from darkpy.tasks.masks import IGNORED, Mask
from darkpy.tasks.sizing import STEP, windows_to_try, zoom_of_windows

MIOU = Score("miou", "mean IoU")
TRUTH_COLOUR, ANSWER_COLOUR = "#ffd500", "#00e5ff"
THIN = 4  # input pixels; the usual net scores cells of this size
GRID = 96  # cells along a picture, in which a disputed region must be three thick
MEASURED_MASKS = 32  # for how thick each class is


@dataclass(frozen=True)
class MaskClassResult:
    name: str
    pixels: int  # true ones
    iou: float | None  # None if the class is neither true nor answered anywhere
    dice: float | None


def compare(truth: Mask, answer: Mask, classes: int) -> np.ndarray:
    """(3, classes): of the counted pixels, each class's hits, true ones and answered ones."""
    ends = np.sort(np.concatenate([truth.runs[:, 0], answer.runs[:, 0]]))
    true, answered = truth.at(ends - 1), answer.at(ends - 1)
    lengths = np.diff(ends, prepend=0) * (true != IGNORED)
    parts = (true, lengths * (true == answered)), (true, lengths), (answered, lengths)
    return np.array([np.bincount(*part, classes)[:classes] for part in parts], np.int64)


@dataclass(frozen=True, repr=False)
class MaskEvaluation(Evaluation):
    """`labels` holds the true Masks."""

    usual_gap = 0.15
    on_mistakes = "The true outlines are yellow, and the net's are blue."

    answers: np.ndarray  # of Masks that are no larger than the net's input
    pixels: np.ndarray  # (images, 3, classes), from `compare`
    input: InputOptions

    @property
    def classes(self) -> list[MaskClassResult]:
        def result(name: str, hits: int, true: int, answered: int) -> MaskClassResult:
            if not (both := true + answered):
                return MaskClassResult(name, 0, None, None)
            return MaskClassResult(name, true, hits / (both - hits), 2 * hits / both)

        return list(map(result, self.names, *self.pixels.sum(axis=0).tolist()))

    @property
    def miou(self) -> float:
        """The mean over the classes that are true or answered somewhere, with the background."""
        return float(np.mean([x.iou for x in self.classes if x.iou is not None] or 0))

    @property
    def loss(self) -> None:
        """The net's loss cannot be told from masks."""

    def _errors(self) -> np.ndarray:
        """(images, classes): each image's part in how far each class's IoU falls short of 1."""
        hits, true, answered = self.pixels.transpose(1, 0, 2)
        return (true + answered - 2 * hits) / (true + answered - hits).sum(axis=0).clip(1)

    def losses(self) -> np.ndarray:
        return self._errors().mean(axis=1)

    def figures(self) -> tuple[str, str]:
        hits, true, _ = self.pixels.sum(axis=(0, 2))
        return f"{self.miou:.2%} mean IoU", f"{hits / max(true, 1):.2%} of the pixels are right"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"miou": self.miou, "classes": list(map(asdict, self.classes))}

    def tables(self) -> list[Table]:
        rows = [(x.name, f"{x.pixels:,}", *map(MIOU.format, (x.iou, x.dice))) for x in self.classes]
        return [Table(("class", "pixels", "IoU", "Dice"), rows)]

    def mistakes(self, count: int) -> dict[int, dict[str, Any]]:
        def facts(image: int, worst: int) -> dict[str, Any]:
            hits, true, answered = self.pixels[image, :, worst]
            return {f"IoU of {self.names[worst]}": f"{hits / (true + answered - hits):.0%}"}

        losses, worst = self.losses(), self._errors().argmax(axis=1)
        return {i: facts(i, worst[i]) for i in highest(losses, count, losses > 0)}

    def disputes(self, image: int) -> Iterator[Dispute]:
        """For each class, the share of it that is in dispute. Slivers along its outline are not."""
        size = np.ceil(np.divide(self.answers[image].size, max(self.answers[image].size)) * GRID)
        true, found = (x[image].resized(*size.astype(int)) for x in (self.labels, self.answers))
        differs = Image.fromarray(np.uint8((true != found) & (true != IGNORED)))
        is_wrong = np.asarray(differs.filter(ImageFilter.MinFilter(3)), bool)
        was, now, background = true[is_wrong], found[is_wrong], self._usual_shares.argmax()
        for label in np.setdiff1d([was, now], background).tolist():
            lacking, extra = np.count_nonzero(now == label), np.count_nonzero(was == label)
            whole = np.count_nonzero((true == label) | (found == label))
            share = (lacking + extra) / (whole + self._usual_shares[label] * true.size / 2)
            y, x = np.median(
                np.argwhere(is_wrong & ((found if lacking else true) == label)), axis=0
            )
            place = (np.array([x, y]) + 0.5) / size * self.labels[image].size
            what = "the {} at ({:.0f}, {:.0f})".format(self.names[label], *place)
            other = np.bincount(np.r_[was[now == label], now[was == label]]).argmax()
            if other != background and lacking:
                reason = f"misnamed: {what} is labelled {self.names[other]}"
            elif other != background:
                reason = f"misnamed: {what} looks like {self.names[other]}"
            elif 3 * extra > lacking:
                reason = f"misplaced: {what} and its mask do not cover each other"
            else:
                reason = f"missing: {what} has no mask"
            yield Dispute(math.sqrt(share), reason)

    @cached_property
    def _usual_shares(self) -> np.ndarray:
        """(classes,): how much of a picture each takes, in the pictures that have it."""
        true = self.pixels[:, 1] / self.pixels[:, 1].sum(axis=1, keepdims=True).clip(1)
        return true.sum(axis=0) / np.count_nonzero(true, axis=0).clip(1)

    def marks(self, image: int) -> Iterator[Mark]:
        truth, answer = self.labels[image], self.answers[image]
        frame = self.input.width, self.input.height, place_in_input(truth.size, self.input)
        yield Mark("", colour=TRUTH_COLOUR, mask=truth.resized(*frame))
        yield Mark("", colour=ANSWER_COLOUR, mask=answer.resized(*frame))

    def failure(self) -> str | None:
        _, true, answered = self.pixels.sum(axis=0)
        usual = answered.argmax()
        if answered.sum() - answered[usual] < 0.02 * (true.sum() - true[usual]):
            return f"It says only background: it calls next to every pixel `{self.names[usual]}`."
        return None

    def remarks(self, net: NetOptions) -> Iterator[str]:
        width, height = self.input.width, self.input.height
        widths = thickness(self.labels, len(self.names)) * math.sqrt(width * height)
        sizes = np.array([mask.size for mask in self.labels])
        widths *= zoom_of_windows(sizes, self.input)
        thin = [
            f"`{result.name}` {pixels:.1f}"
            for result, pixels in zip(self.classes, widths)
            if pixels < THIN and (result.iou or 0) < 0.7
        ]
        if thin:
            wider, higher = (STEP * math.ceil(1.5 * side / STEP) for side in (width, height))
            yield (
                f"Some structures are too thin for the input, where those under {THIN} pixels wide "
                f"are often missed. At {width}x{height} the mean width is {', '.join(thin[:5])}. "
                f"Try width={wider} and height={higher}{windows_to_try(sizes, self.input)}."
            )

    def augmentation_to_try(self, net: NetOptions) -> str:
        return "or more augmentation" if net.augmentation.angle else "or angle=20"


def thickness(masks: np.ndarray, classes: int) -> np.ndarray:
    """(classes,): twice the area over the outline's length, as a share of the pictures' `side`.

    That is a line's width, and a disc's radius. It is inf for a class without an outline.
    """
    areas, outlines = np.zeros((2, classes))
    for mask in masks[:: len(masks) // MEASURED_MASKS + 1]:
        pixels = mask.array()
        areas += mask.counts(classes) / pixels.size
        for rows in pixels, pixels.T:
            differs = rows[1:] != rows[:-1]
            sides = np.concatenate([rows[1:][differs], rows[:-1][differs]])
            outlines += np.bincount(sides, minlength=classes)[:classes] / math.sqrt(pixels.size)
    return np.divide(2 * areas, outlines, out=np.full(classes, np.inf), where=outlines > 0)
