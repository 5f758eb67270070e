"""Semantic segmentation. The answer for an image is a mask, with a class for each of its pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.boxes import letterbox_place, place_in_input
from darkpy.config import Config, NetOptions
from darkpy.config.options import InputOptions
from darkpy.config.yolo import check_keys_for_places
from darkpy.layers import build_layers
from darkpy.layers.layer import heads_of
from darkpy.tasks.evaluation import (
    Confusions,
    Dispute,
    Evaluation,
    Mark,
    Score,
    Table,
    against_the_usual,
    where_known,
)
from darkpy.tasks.mask_kernels import choose_classes
from darkpy.tasks.masks import BACKGROUND, IGNORED, Mask, Masks
from darkpy.tasks.sizing import STEP, Budget, windows_to_try, zoom_of_windows
from darkpy.tasks.task import Outputs, Prediction, Task
from darkpy.tasks.windows import cores_of

MIOU, IOU, DICE = Score("miou", "mean IoU"), Score("iou", "IoU"), Score("dice", "Dice")
PIXELS = Score("pixels", "pixels", "{:,}".format)  # true ones
TRUTH_COLOUR, ANSWER_COLOUR = "#ffd500", "#00e5ff"
THIN = 4  # input pixels; the usual net scores cells of this size
GRID = 192  # the most cells along a picture, in which a disputed region must be three thick
SPECK = 0.01  # of a picture; so little is no large share, even if it is all that a class has


@dataclass(frozen=True)
class MaskPrediction(Prediction):
    areas: dict[str, int]  # each class's pixels, in the upright picture
    width: int
    height: int
    names: list[str] = field(repr=False)  # of the classes, by their numbers
    encoded: Mask = field(repr=False, compare=False)

    @cached_property
    def mask(self) -> np.ndarray:
        """(height, width) uint8: each pixel's class, by its place in `names`."""
        return self.encoded.array()

    def fields(self) -> dict[str, Any]:
        return {"width": self.width, "height": self.height, "areas": self.areas}

    def lines(self, name: str, width: int = 0) -> list[str]:
        areas, whole = {x: self.areas[x] for x in self.found()}, self.width * self.height
        lines = [f"{x:{width}}  {n / whole:6.1%}  {n:10,} pixels  {name}" for x, n in areas.items()]
        return lines or [f"nothing in {name}"]

    def rows(self) -> list[list[str]]:
        return [[label, str(area)] for label, area in self.areas.items()]

    def marks(self) -> Iterator[Mark]:
        return Masks(self.names, np.empty(0)).marks(self.encoded)

    def as_label(self) -> Mask:
        return self.encoded

    def found(self) -> list[str]:
        return [label for label, area in self.areas.items() if area and label != BACKGROUND]


class Segment(Task):
    name, meaning, targets = "segment", "a class for each pixel", Masks
    scores, merit = (MIOU,), MIOU
    default_cfg, scratch_cfg, output_name = "segment", "", "probabilities"
    can_explain, finds_several = False, True
    budget = Budget(most_pixels=2.4e6, fewest_steps=200, may_enlarge=False)

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        check_keys_for_places(config.net_section, "a net for masks")
        return config, []

    @cached_property
    def _heads(self) -> Any:
        return heads_of(build_layers(self.config, self.outputs))

    def check_layers(self) -> None:
        if len(self._heads.shape) == 1:
            message = "with spatial=1 it needs maps, but they have shrunk to one pixel"
            raise self.config.layers[-1].error(message, help="for a classifier, remove `spatial`")
        if self.outputs > IGNORED:
            raise self.config.layers[-1].error(f"a mask can have at most {IGNORED} classes")

    def labels_of(self, images: np.ndarray, rows: Any, labels: np.ndarray) -> np.ndarray:
        """A net whose maps are smaller than its input learns the pixels at their centres."""
        _, height, width = self._heads.shape
        if labels.ndim == 1 or labels.shape[1:] == (height, width):
            return labels
        return np.array([Mask.of(label).resized(width, height) for label in labels])

    # From scores to masks

    def joined(self, windows: Outputs, size: tuple[int, int]) -> np.ndarray:
        """(H, W) uint8. Each pixel has its class from the window in which it lies furthest in."""
        mask, cores = np.empty(size[::-1], np.uint8), cores_of(size, self.config.net.input.tile)
        for ((left, top, right, bottom), output), (x0, y0, x1, y1) in zip(windows, cores):
            classes = self._classes(output, (right - left, bottom - top))
            mask[y0:y1, x0:x1] = classes[y0 - top : y1 - top, x0 - left : x1 - left]
        return mask

    def _mask(self, output: np.ndarray, size: tuple[int, int]) -> Mask:
        is_joined = output.dtype == np.uint8
        return Mask.of(output if is_joined else self._classes(output, size))

    def _classes(self, output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """One image's scores are enlarged to its original's size before the best is taken."""
        shape = self._heads.for_task.shape  # An exported net gives its last maps instead.
        shape = shape if math.prod(shape) == output.size else self._heads.shape
        scores = np.ascontiguousarray(output.reshape(shape).transpose(1, 2, 0), np.float32)
        place = place_in_input(size, self.config.net.input).reshape(2, 2).T
        across, down = (
            ((start + extent * (np.arange(pixels) + 0.5) / pixels) * cells - 0.5).clip(0, cells - 1)
            for (start, extent), pixels, cells in zip(place, size, scores.shape[1::-1])
        )
        mask = np.empty(size[::-1], np.uint8)
        choose_classes.run_now(scores, scores.argmax(axis=2), across, down, mask)
        return mask

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> "MaskEvaluation":
        input, kept, pixels = self.config.net.input, np.empty(len(labels), object), []
        for i, (output, truth) in enumerate(zip(outputs, labels)):
            answer = self._mask(output, truth.size)
            pixels.append(compare(truth, answer, self.outputs))
            small = letterbox_place(answer.size, (input.width, input.height))[2:]
            kept[i] = Mask.of(answer.resized(*small)) if small[0] < answer.size[0] else answer
        return MaskEvaluation(split, self.names, labels, kept, np.array(pixels), input)

    def answers(
        self, outputs: np.ndarray, sizes: np.ndarray, top: int, thresholds: np.ndarray
    ) -> Iterator[Prediction]:
        """The pixels of a class that is left out are not counted, rather than given to others."""
        numbers = np.where(np.isinf(thresholds), IGNORED, np.arange(self.outputs)).astype(np.uint8)
        for output, (width, height) in zip(outputs, sizes.tolist()):
            mask = self._mask(output, (width, height))
            pixels = mask.counts(self.outputs).tolist()
            areas = {self.names[k]: pixels[k] for k in numbers if k != IGNORED}
            mask = replace(mask, values=numbers[mask.values])
            yield MaskPrediction(areas, width, height, self.names, mask)

    def csv_columns(self, top: int) -> list[str]:
        return ["label", "pixels"]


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

    reported = "miou", "classes"
    usual_gap, has_loss = 0.15, False
    on_mistakes = "The true outlines are yellow, and the net's are blue."

    answers: np.ndarray  # of Masks that are no larger than the net's input
    pixels: np.ndarray  # (images, 3, classes), from `compare`
    input: InputOptions

    def by_class(self) -> dict[Score, Any]:
        """A class that is neither true nor answered anywhere has no scores."""
        hits, true, answered = self.pixels.sum(axis=0)
        both = true + answered
        iou, dice = hits / (both - hits).clip(1), 2 * hits / both.clip(1)
        return {PIXELS: true.tolist(), IOU: where_known(both, iou), DICE: where_known(both, dice)}

    @property
    def miou(self) -> float:
        """The mean over the classes that are true or answered somewhere, with the background."""
        return float(np.mean([x.iou for x in self.classes if x.iou is not None] or 0))

    @cached_property
    def _errors(self) -> np.ndarray:
        """(images, classes): each image's part in how far each class's IoU falls short of 1."""
        hits, true, answered = self.pixels.transpose(1, 0, 2)
        return (true + answered - 2 * hits) / (true + answered - hits).sum(axis=0).clip(1)

    def losses(self) -> np.ndarray:
        return self._errors.mean(axis=1)

    def figures(self) -> tuple[str, str]:
        hits, true, _ = self.pixels.sum(axis=(0, 2))
        return f"{self.miou:.2%} mean IoU", f"{hits / max(true, 1):.2%} of the pixels are right"

    def tables(self) -> list[Table]:
        return [self.class_table()]

    def facts(self, image: int) -> dict[str, Any]:
        worst = self._errors[image].argmax()
        hits, true, answered = self.pixels[image, :, worst]
        return {f"IoU of {self.names[worst]}": f"{hits / (true + answered - hits):.0%}"}

    def disputes(self, image: int) -> list[Dispute]:
        return self._disputes[image]

    @cached_property
    def _disputes(self) -> list[list[Dispute]]:
        _, true, answered = self.pixels.transpose(1, 0, 2)
        background = true.sum(axis=0).argmax()
        confusions = [self._confusions_in(image, background) for image in range(self.images)]
        chances = np.sign(true).T @ np.sign(answered)
        return against_the_usual(confusions, chances, least=0.03, unusual=20)

    def _confusions_in(self, image: int, background: int) -> Confusions:
        """Where the net finds one class under another's label, as a share of the smaller class."""
        truth, answer, confusions = self.labels[image], self.answers[image], Confusions()
        size = np.ceil(np.multiply(answer.size, min(GRID / max(answer.size), 1))).astype(int)
        true, found = truth.resized(*size), answer.resized(*size)
        is_wrong = (true != found) & (true != IGNORED)
        for _ in range(2):  # Slivers along an outline vanish.
            is_wrong = (is_wrong[:-2] & is_wrong[1:-1] & is_wrong[2:]).T
        y, x = np.add(np.nonzero(is_wrong), 1)
        pairs, count = true[y, x] * np.int64(len(self.names)) + found[y, x], len(self.names)
        for pair, cells in zip(*np.unique(pairs, return_counts=True)):
            was, now = divmod(int(pair), count)
            middle = np.median([x[pairs == pair], y[pairs == pair]], axis=1) + 0.5
            name = self.names[was if now == background else now]
            what = "the {} at ({:.0f}, {:.0f})".format(name, *middle / size * truth.size)
            if background not in (was, now):
                reason = f"misnamed: {what} is labelled {self.names[was]}"
            elif now == background or now * count + was in pairs:
                reason = f"misplaced: {what} and its mask do not cover each other"
            else:
                reason = f"missing: {what} has no mask"
            whole = min(np.mean(true == was), np.mean(found == now)) + SPECK
            confusions[was, now] = Dispute(cells / true.size / whole, reason)
        return confusions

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
        widths = Masks(self.names, self.labels).thickness() * math.sqrt(width * height)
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
