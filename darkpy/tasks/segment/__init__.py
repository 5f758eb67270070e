"""Semantic segmentation. The answer for an image is a mask, with a class for each of its pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from darkpy.boxes import letterbox_place, place_in_input
from darkpy.config import Config
from darkpy.config.yolo import check_keys_for_places
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers
from darkpy.layers.layer import heads_of
from darkpy.tasks import task_of_head
from darkpy.tasks.evaluation import Mark
from darkpy.tasks.mask_kernels import choose_classes
from darkpy.tasks.masks import BACKGROUND, IGNORED, Mask, Masks, filled
from darkpy.tasks.segment.evaluation import MIOU, MaskEvaluation, compare, thickness
from darkpy.tasks.sizing import Budget
from darkpy.tasks.targets import Targets
from darkpy.tasks.task import Decoder, Outputs, Prediction, Task, name_width
from darkpy.tasks.thresholds import Threshold
from darkpy.tasks.windows import cores_of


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

    def lines(self, name: str) -> list[str]:
        column, whole = name_width(list(self.areas)), self.width * self.height
        form = "{:{column}}  {:6.1%}  {:10,} pixels  {}"
        areas = [(label, self.areas[label]) for label in self.found()]
        lines = [form.format(x, area / whole, area, name, column=column) for x, area in areas]
        return lines or [f"nothing in {name}"]

    def rows(self) -> list[list[str]]:
        return [[label, str(area)] for label, area in self.areas.items()]

    def marks(self) -> Iterator[Mark]:
        return filled(self.encoded.array(), self.names)

    def as_label(self) -> Mask:
        return self.encoded

    def found(self) -> list[str]:
        return [label for label, area in self.areas.items() if area and label != BACKGROUND]


class Segment(Task):
    name, meaning, targets = "segment", "a class for each pixel", Masks
    scores, merit = (MIOU,), MIOU
    default_cfg, scratch_cfg, output_name = "segment", "", "probabilities"
    can_explain, picture_side = False, 320
    budget = Budget(most_pixels=2.4e6, fewest_steps=200, may_enlarge=False)

    @classmethod
    def adapt(cls, config: Config) -> tuple[Config, list[str]]:
        if task_of_head(config) != cls.name:
            raise DarkpyError(
                f"{config.path.name} has no [softmax] with spatial=1, so it cannot learn masks\n"
                "help: name no cfg, as in `darkpy train --data DATA`, for the bundled `segment`"
            )
        check_keys_for_places(config.net_section, "a net for masks")
        return config, []

    @classmethod
    def detail(cls, targets: Targets, sizes: np.ndarray) -> float | None:
        """The thinnest class decides, as mean IoU counts each alike. For a disc, its diameter."""
        thinnest = float(thickness(targets.labels, len(targets.classes)).min())
        return 2 * thinnest if math.isfinite(thinnest) else None

    @cached_property
    def _heads(self) -> Any:
        return heads_of(build_layers(self.config, self.outputs))

    def check_layers(self) -> None:
        if len(self._heads.shape) == 1:
            message = "with spatial=1 it needs maps, but they have shrunk to one pixel"
            raise self.config.layers[-1].error(message, help="for a classifier, remove `spatial`")
        if self.outputs > IGNORED:
            raise self.config.layers[-1].error(f"a mask can have at most {IGNORED} classes")

    # Training

    def labels_of(self, images: np.ndarray, rows: Any, labels: np.ndarray) -> np.ndarray:
        """A net whose maps are smaller than its input learns the pixels at their centres."""
        _, height, width = self._heads.shape
        if labels.ndim == 1 or labels.shape[1:] == (height, width):
            return labels
        return np.array([Mask.of(label).resized(width, height) for label in labels])

    def caption(self, label: np.ndarray) -> str:
        pixels = Mask.of(label).counts(self.outputs)
        largest = [c for c in np.argsort(-pixels)[:4] if pixels[c]]
        return ", ".join(f"{self.names[c]} {pixels[c] / pixels.sum():.0%}" for c in largest)

    def marks(self, label: np.ndarray) -> Iterator[Mark]:
        return filled(label, self.names)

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
    ) -> MaskEvaluation:
        input, kept, pixels = self.config.net.input, np.empty(len(labels), object), []
        for i, (output, truth) in enumerate(zip(outputs, labels)):
            answer = self._mask(output, truth.size)
            pixels.append(compare(truth, answer, self.outputs))
            small = letterbox_place(answer.size, (input.width, input.height))[2:]
            kept[i] = Mask.of(answer.resized(*small)) if small[0] < answer.size[0] else answer
        return MaskEvaluation(split, self.names, labels, kept, np.array(pixels), input)

    def decoder(self, top: int, threshold: Threshold) -> Decoder:
        if threshold not in (None, [], {}):
            raise DarkpyError("this model gives each pixel its likeliest class, with no threshold")

        def answer(output: np.ndarray, size: list[int]) -> Prediction:
            mask = self._mask(output, (size[0], size[1]))
            areas = dict(zip(self.names, mask.counts(self.outputs).tolist()))
            return MaskPrediction(areas, *mask.size, self.names, mask)

        return lambda outputs, sizes: list(map(answer, outputs, sizes.tolist()))

    def only(self, decode: Decoder, is_kept: np.ndarray) -> Decoder:
        """The pixels of the other classes are not counted, rather than given to the kept ones."""
        numbers = np.where(is_kept, np.arange(self.outputs), IGNORED).astype(np.uint8)

        def narrowed(whole: Any) -> Prediction:
            mask = replace(whole.encoded, values=numbers[whole.encoded.values])
            areas = {name: area for (name, area), kept in zip(whole.areas.items(), is_kept) if kept}
            return replace(whole, areas=areas, encoded=mask)

        return lambda outputs, sizes: list(map(narrowed, decode(outputs, sizes)))

    def csv_columns(self, top: int) -> list[str]:
        return ["label", "pixels"]
