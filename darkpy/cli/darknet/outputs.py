"""What `detector` prints and writes. Scripts parse it, so it is AlexeyAB's to the last space."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import numpy as np

from darkpy.boxes import from_corners
from darkpy.errors import counted
from darkpy.layers import Layer
from darkpy.tasks.evaluation import Epoch
from darkpy.terminal.messages import printable
from darkpy.terminal.progress import Display
from darkpy.training.session import Session

YOLO_TYPE = 28  # Darknet's number for [yolo]
HIDDEN = "dont_show"  # `test` leaves out the classes whose names begin so
COCO_GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # the category ids that COCO does not use


class TrainingLog(Display):
    """A line for each iteration, in the place of the bar."""

    def __init__(self, shows_map: bool) -> None:
        super().__init__()
        self.shows_map = shows_map

    def started(self, session: Session) -> None:
        super().started(session)
        self.average: float | None = None
        self.began = self.latest = perf_counter()

    def stepped(self, iteration: int, loss: float) -> None:
        net, now, last = self.session.net, perf_counter(), self.session.record.last_iteration
        self.average = loss if self.average is None else 0.9 * self.average + 0.1 * loss
        self.steps += 1
        hours = max(last - iteration, 0) * (now - self.began) / self.steps / 3600
        click.echo(
            f" {iteration}: {loss:f}, {self.average:f} avg loss, {net.trainer.rate:f} rate, "
            f"{now - self.latest:f} seconds, {net.seen} images, {hours:f} hours left"
        )
        self.latest = now

    def ended_epoch(self, epoch: Epoch) -> None:
        if self.shows_map and (value := self.session.net.task.merit.of(epoch)) is not None:
            click.echo(f" mean_average_precision (mAP@0.50) = {value:f} ")
        self.latest = perf_counter()


# detector test. `found` is one picture's BoxPrediction.


def _shown(found: Any) -> Iterator[tuple[int, Any, list[float]]]:
    """Each detection, with its class's number and its `x, y, w, h` in fractions of the picture."""
    for number, each in zip(found.classes, found.detections):
        if not each.label.startswith(HIDDEN):
            corners = np.divide(each.box, 2 * [found.width, found.height])
            yield number, each, from_corners(corners).tolist()


def test_lines(heads: list[Layer], found: Any, seconds: float, with_boxes: bool) -> Iterator[str]:
    for layer in heads:
        yield f" Detection layer: {layer.index} - type = {YOLO_TYPE} "
    yield f"{printable(found.path)}: Predicted in {1000 * seconds:f} milli-seconds."
    for _, (label, probability, box), _ in sorted(_shown(found), key=lambda x: x[1].box[0]):
        left, top, right, bottom = box
        place = (
            f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   "
            f"width: {right - left:4.0f}   height: {bottom - top:4.0f})"
        )
        yield f"{printable(label)}: {100 * probability:.0f}%{place * with_boxes}"


def json_frame(frame: int, found: Any) -> str:
    objects = ", \n".join(
        f'  {{"class_id":{number}, "name":{json.dumps(each.label)}, "relative_coordinates":'
        f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{w:f}, "height":{h:f}}}, '
        f'"confidence":{each.probability:f}}}'
        for number, each, (x, y, w, h) in _shown(found)
    )
    heading = f'"frame_id":{frame}, \n "filename":{json.dumps(found.path)}'
    return f'{{\n {heading}, \n "objects": [ \n{objects}\n ] \n}}'


def json_list(entries: list[str]) -> bytes:
    return ("[\n" + ",\n".join(entries) + "\n]\n").encode()


# detector valid. Each row comes with the number of the file that it belongs in.


def voc_names(prefix: str | None, classes: list[str]) -> list[str]:
    """A file for each class. Names lose what no file's name may hold, and stay distinct."""
    names = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name) for name in classes]
    folded = [name.casefold() for name in names]
    return [
        f"{prefix or 'comp4_det_test_'}{name}{f'-{i}' * (folded.index(folded[i]) < i)}.txt"
        for i, name in enumerate(names)
    ]


def voc_rows(found: Any) -> Iterator[tuple[int, str]]:
    """VOC counts pixels from 1."""
    stem = Path(found.path).stem
    for number, (_, score, (left, top, right, bottom)) in zip(found.classes, found.detections):
        corners = left + 1, top + 1, min(right + 1, found.width), min(bottom + 1, found.height)
        yield number, " ".join([stem, *(f"{x:f}" for x in (score, *corners))]) + "\n"


def coco_rows(found: Any) -> Iterator[tuple[int, str]]:
    """An image's id is the number that ends its name, or else that name."""
    stem = Path(found.path).stem
    digits = re.search("(?:^|_)([0-9]+)$", stem)
    image = int(digits[1]) if digits else json.dumps(stem)
    for number, (_, score, (left, top, right, bottom)) in zip(found.classes, found.detections):
        category = number + 1
        for gap in COCO_GAPS:
            category += gap <= category
        box = f"[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}]"
        yield (
            0,
            f'{{"image_id":{image}, "category_id":{category}, "bbox":{box}, "score":{score:f}}}',
        )


# detector map. `result` is a BoxEvaluation.


def map_lines(result: Any, threshold: float) -> Iterator[str]:
    counts, (iou,), points = result.counts(threshold), result.rule.ious, result.rule.points
    hits, false, missed = overall = counts.total()
    detections, truths = sum(map(len, result.detections)), hits + missed
    yield f" detections_count = {detections}, unique_truth_count = {truths}  "
    for number, each in enumerate(result.classes):
        yield (
            f"class_id = {number}, name = {printable(each.name)}, ap = {each.ap50 or 0:.2%}   \t "
            f"(TP = {counts.hits[number]}, FP = {counts.false[number]}) "
        )
    yield (
        f"\n for conf_thresh = {threshold:.2f}, precision = {overall.precision:.2f}, "
        f"recall = {overall.recall:.2f}, F1-score = {overall.f1:.2f} \n"
        f" for conf_thresh = {threshold:.2f}, TP = {hits}, FP = {false}, FN = {missed}, "
        f"average IoU = {100 * result.iou_of_hits(threshold).sum() / max(hits + false, 1):.2f} % \n"
    )
    kind = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    mean, total = result.map50, len(result.classes)
    yield f" IoU threshold = {100 * iou:2.0f} %, used {kind} "
    yield f" mean average precision (mAP@{iou:.2f}) = {mean:f}, or {100 * mean:.2f} % "
    if absent := sum(each.ap50 is None for each in result.classes):
        yield (
            f"\nThe mean leaves out {counted(absent, 'class')} without boxes here, of {total}. "
            f"Darknet counts such a class as 0, which gives {mean * (total - absent) / total:.2%}."
        )
