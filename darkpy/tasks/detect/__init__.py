"""Finding objects. The answer for an image is a list of boxes, each with a class and a score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darkpy import boxes
from darkpy.config import Config
from darkpy.errors import DarkpyError, log
from darkpy.files import read_names
from darkpy.tasks.detect import sizing
from darkpy.tasks.detect.detections import (
    MOST_ANSWERS,
    Rule,
    candidates,
    likeliest,
    match,
    suppress,
)
from darkpy.tasks.detect.evaluation import MAP, MAP50, USUAL_THRESHOLD, BoxEvaluation
from darkpy.tasks.detect.tracking import BoxTracker
from darkpy.tasks.evaluation import Mark
from darkpy.tasks.targets import Shapes
from darkpy.tasks.task import Outputs, Prediction, Task
from darkpy.tasks.thresholds import THRESHOLDS, Threshold, read_thresholds
from darkpy.tasks.windows import MARGIN, is_too_small, place_of

GREEDY_BETA = 0.6  # Darknet's `greedynms` is `diounms` with this `beta_nms`


class Detection(NamedTuple):
    label: str
    probability: float
    box: tuple[float, float, float, float]  # left, top, right, bottom, in the upright picture


@dataclass(frozen=True)
class BoxPrediction(Prediction):
    detections: list[Detection]  # those that reach the threshold, the likeliest first
    best: Detection | None  # if none does, the one that came nearest
    width: int  # of the upright picture
    height: int
    classes: list[int] = field(repr=False)  # the number of each detection's class
    # With tracking, each detection's object: a number from 1, or None until it is confirmed.
    tracks: list[int | None] | None = field(default=None, repr=False)

    def fields(self) -> dict[str, Any]:
        def entry(detection: Detection) -> dict[str, Any]:
            return detection._asdict() | {"box": list(detection.box)}

        best = {"best": entry(self.best)} if self.best else {}
        found = list(map(entry, self.detections))
        for each, track in zip(found, self.tracks or ()):
            each["track"] = track
        return {"width": self.width, "height": self.height, "detections": found, **best}

    def lines(self, name: str, width: int = 0) -> list[str]:
        if best := self.best:
            return [f"nothing in {name}  (the best score is {best.label} {best.probability:.1%})"]
        form = "{:{width}}  {:6.1%}  ({:4.0f}, {:4.0f}) to ({:4.0f}, {:4.0f})  {name}"
        width += len(" #999") * bool(self.tracks)
        return [
            form.format(title, probability, *box, width=width, name=name)
            for title, (_, probability, box) in zip(self._titles(), self.detections)
        ]

    def rows(self) -> list[list[str]]:
        rows = [
            [label, f"{probability:.6f}", *(f"{edge:.1f}" for edge in box)]
            for label, probability, box in self.detections
        ]
        for row, track in zip(rows, self.tracks or ()):
            row.append(str(track or ""))
        return rows

    def marks(self) -> Iterator[Mark]:
        for found, title, number in reversed([*zip(self.detections, self._titles(), self.classes)]):
            box = np.divide(found.box, 2 * [self.width, self.height]).tolist()
            yield Mark(f"{title} {found.probability:.0%}", box, number)

    def as_label(self) -> np.ndarray:
        """A box gets only its likeliest class, and ends at the picture's edges, as a label must."""
        classes = {each.box: x for each, x in reversed([*zip(self.detections, self.classes)])}
        corners = np.reshape([*classes], (-1, 4)) / (2 * [self.width, self.height])
        rows = np.c_[[*classes.values()], boxes.from_corners(corners.clip(0, 1))][::-1]
        rows = rows[(rows[:, 3:] * (self.width, self.height) >= 1).all(axis=1)]
        return np.c_[rows, np.full(len(rows), boxes.ORDINARY)]

    def found(self) -> list[str]:
        return [each.label for each in self.detections]

    def _titles(self) -> list[str]:
        pairs = zip_longest(self.found(), self.tracks or ())
        return [f"{label} #{track}" if track else label for label, track in pairs]


class Detect(Task):
    name, meaning, targets = "detect", "boxes around objects", Shapes
    scores, merit = (MAP50, MAP), MAP50
    default_cfg, scratch_cfg, output_name = "detect", "", "detections"
    can_explain, finds_several = False, True

    def __init__(self, config: Config, outputs: int) -> None:
        super().__init__(config, outputs)
        # COCO's limit of 100 is meant for pictures that need no windows.
        self.rule = Rule(most=MOST_ANSWERS) if config.net.input.tile else Rule()

    @classmethod
    def fit(
        cls, config: Config, classes: int, labels: np.ndarray, sizes: np.ndarray
    ) -> tuple[Config, list[str]]:
        notes = []
        if not config.has_open_classes and (old := sizing.heads_of(config)[-1].classes) != classes:
            notes.append(
                f"the cfg has classes={old}, but the data has {classes}: `classes` and the heads' "
                "`filters` follow the data, so use these weights with the run's model.cfg"
            )
        box_sizes = sizing.input_sizes(labels, sizes, config.net.input)
        if not len(box_sizes):
            raise DarkpyError("the training images have no boxes to learn from, apart from crowds")
        config, on_anchors = sizing.with_anchors(sizing.with_classes(config, classes), box_sizes)
        notes += on_anchors
        if not config.net.input.tile:  # Windows have slivers of boxes, which would be counted.
            notes += sizing.on_small_boxes(labels, sizes, config.net.input)
        return config, notes

    def check_layers(self) -> None:
        if (last := self.config.layers[-1]).kind != "yolo":
            raise last.error(f"a detector ends in [yolo], not in [{last.kind}]")

    def load_calibration(self, calibration: dict[str, Any], weights: str) -> None:
        for layer in self.config.layers:
            if layer.values().get("anchors") == "auto":
                message = f"{weights} has no description, so nothing tells what `auto` came to"
                help = "name the run folder as the model, or write its model.cfg's numbers here"
                raise layer.error(message, "anchors", help)
        self.calibration = calibration

    def names_near(self, *files: Path) -> list[str] | None:
        """Darknet's detectors are passed on with a .names file, which has a class on each line."""
        fitting = {}
        for path in sorted({x for file in files for x in file.parent.glob("*.names")}):
            if path.is_file() and len(names := read_names(path)) == self.outputs:
                fitting[tuple(names)] = path
        if len(fitting) != 1:
            log.info("the classes are numbered; `predict --names FILE` names them")
            return None
        ((names_found, path),) = fitting.items()
        log.info("the classes' names are from %s", path)
        return list(names_found)

    @property
    def threshold(self) -> float:
        return self.calibration.get("threshold") or USUAL_THRESHOLD

    def thresholds(self, given: Threshold) -> np.ndarray:
        return read_thresholds(given, self.names, self.threshold)

    @cached_property
    def _nms(self) -> tuple[str, float]:
        """The last head's `nms_kind`, and the `beta` for `suppress` that it means."""
        head = sizing.heads_of(self.config, self.outputs)[-1]
        beta = {"greedynms": GREEDY_BETA, "diounms": head.beta_nms}.get(head.nms_kind, 0.0)
        return head.nms_kind, beta

    def metadata(self) -> dict[str, Any]:
        kind, beta = self._nms
        nms = {"nms_overlap": self.rule.overlap, "nms_kind": kind, "beta_nms": beta}
        return {"threshold": self.threshold, **nms}

    # From slots to detections

    def _detect(
        self, slots: np.ndarray, size: list[int], threshold: float, for_ap: bool = False
    ) -> np.ndarray:
        """One image's detections (k, 6), in fractions of the original picture of this size.

        They are those that reach the threshold, and `for_ap` also the fainter ones that AP counts.
        """
        least, most = (self.rule.least, self.rule.most) if for_ap else (threshold, 0)
        found = self._in_original(candidates(slots, least), size)
        return suppress(found, self.rule.overlap, self._nms[1], most, threshold)

    def _in_original(self, found: np.ndarray, size: list[int]) -> np.ndarray:
        if self.config.net.input.resize != "stretch":  # which leaves fractions as they are
            found[:, 1:5] = boxes.to_original(found[:, 1:5], self._place(size))
        return found

    def _place(self, size: Sequence[int]) -> np.ndarray:
        place = boxes.place_in_input(size, self.config.net.input)
        if self.rule.centres:
            place[:2] = (1 - place[2:]) / 2
        return place

    def joined(self, windows: Outputs, size: tuple[int, int]) -> np.ndarray:
        """The slots of all windows, as if the net had seen the whole picture at once.

        A box that reaches a seam is dropped, since another window has all of its object. What
        several windows have found whole, NMS then keeps once.
        """
        parts, tile = [], self.config.net.input.tile
        for window, output in windows:
            slots = output.reshape(-1, 5 + self.outputs)
            slots = slots[slots[:, 4] >= min(self.rule.least, slots[:, 4].max())]
            found = boxes.to_original(slots[:, :4], self._place((window[2:] - window[:2]).tolist()))
            is_near = np.abs(boxes.to_corners(found).clip(0, 1) - (0, 0, 1, 1)) < MARGIN
            is_cut = (is_near & (window != (0, 0, *size))).any(axis=1)
            slots[is_cut | is_too_small(found, window, tile), 4] = 0
            found = boxes.to_input(found, place_of(window, size))
            slots[:, :4] = boxes.to_input(found, self._place(size))
            parts.append(slots)
        return np.concatenate(parts).ravel()

    def _corners(self, found: np.ndarray) -> np.ndarray:
        corners = boxes.to_corners(found[:, 1:5])
        return corners.clip(0, 1) if self.rule.clips else corners

    def evaluate(
        self, split: str, outputs: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> BoxEvaluation:
        rule, detections, picks = self.rule, *np.empty((2, len(labels)), object)
        outputs = outputs.reshape(len(outputs), -1, 5 + self.outputs)
        for i, (slots, size) in enumerate(zip(outputs, sizes.tolist())):
            detections[i] = found = self._detect(slots, size, THRESHOLDS[0], for_ap=True)
            found[:, 1:5] = boxes.from_corners(self._corners(found))
            picks[i] = match(found, labels[i], rule)
        how = rule, self.threshold, self.config.net.input, self._nms[0]
        return BoxEvaluation(split, self.names, labels, detections, picks, sizes, *how)

    def answers(
        self, outputs: np.ndarray, sizes: np.ndarray, top: int, thresholds: np.ndarray
    ) -> Iterator[Prediction]:
        outputs = outputs.reshape(len(outputs), -1, 5 + self.outputs)
        if (is_left_out := np.isinf(thresholds)).any():  # Such a class is not even the `best`.
            outputs = np.where(np.pad(is_left_out, (5, 0)), np.float32(-1), outputs)
        for slots, size in zip(outputs, sizes.tolist()):
            found, best = self._detect(slots, size, float(thresholds.min())), None
            found = found[found[:, 5] >= thresholds[found[:, 0].astype(int)]]
            if not len(found):
                (best,) = self._named(self._in_original(likeliest(slots), size), size)
            classes = found[:, 0].astype(int).tolist()
            yield BoxPrediction(self._named(found, size), best, size[0], size[1], classes)

    def _named(self, found: np.ndarray, size: list[int]) -> list[Detection]:
        pairs = zip(found.tolist(), (self._corners(found) * (size + size)).tolist())
        return [Detection(self.names[int(row[0])], row[5], tuple(box)) for row, box in pairs]

    def tracker(self, threshold: Threshold) -> BoxTracker:
        return BoxTracker(self.names, self.thresholds(threshold))

    def csv_columns(self, top: int) -> list[str]:
        return ["label", "probability", "left", "top", "right", "bottom"]
