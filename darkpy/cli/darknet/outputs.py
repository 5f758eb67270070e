"""What `detector` prints and writes. Scripts parse it, so it is AlexeyAB's to the last space."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace as Flags
from typing import Any

import click
import numpy as np

from darkpy.boxes import from_corners
from darkpy.cli.darknet.project import Project, answers, typed_paths
from darkpy.data.formats.darknet import listed_pictures
from darkpy.data.label_files import PREDICTED, LabelFiles
from darkpy.data.pictures.images import View
from darkpy.errors import DarkpyError, counted
from darkpy.files import make_folder
from darkpy.ledger import Ledger
from darkpy.model.model import Model
from darkpy.tasks.detect import Detect
from darkpy.tasks.detect.detections import DARKNET
from darkpy.tasks.drawing import encoded
from darkpy.tasks.evaluation import Epoch
from darkpy.terminal.messages import printable
from darkpy.terminal.progress import Display, watching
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


def use_darknets_rule(net: Model, **changes: Any) -> None:
    assert isinstance(net.task, Detect)
    net.task.rule = replace(DARKNET, **changes)


# detector test. `found` is one picture's BoxPrediction.


def test(project: Project, net: Model, flags: Flags) -> None:
    def answer(path: str) -> tuple[Any, float, bytes]:
        started = perf_counter()
        (found,) = net.predict(path, threshold=flags.thresh)
        return found, perf_counter() - started, encoded(found.draw())

    out, frames = Path(flags.out or ""), list[str]()
    here, beside_out = Ledger(Path(), "detector test"), Ledger(out.parent, "detector test")
    if not out.parent.is_dir():
        raise DarkpyError(f"cannot write {out}: there is no folder {out.parent}")
    if flags.out:
        beside_out.check(out.name, force=flags.force)
    picture = here.spare_name("predictions.jpg", flags.force)
    use_darknets_rule(net)
    net.forward_images(np.zeros((1, *View.of(net.config.net).shape), np.uint8))  # compiles it
    paths = [flags.image] if flags.image else typed_paths("Enter Image Path: ")
    try:
        for found, seconds, drawing in answers(paths, answer):
            here.write({picture: drawing}, flags.force)
            if flags.save_labels:
                save_label(net, found)
            frames.append(json_frame(len(frames) + 1, found))
            click.echo("\n".join(test_lines(net, found, seconds, flags.ext_output)))
    finally:
        if flags.out:
            beside_out.write({out.name: json_list(frames)}, flags.force)


def save_label(net: Model, found: Any) -> None:
    """Beside the picture, or in the `labels` for its `JPEGImages`, as Darknet does."""
    image = Path(found.path).absolute()
    folder = Path(*("labels" if part == "JPEGImages" else part for part in image.parent.parts))
    files = LabelFiles(folder, PREDICTED, net.task.targets, net.labels, {found.path: image.name})
    files.write(found.path, found.as_label())
    files.close(for_cvat=False)


def _shown(found: Any) -> Iterator[tuple[int, Any, list[float]]]:
    """Each detection, with its class's number and its `x, y, w, h` in fractions of the picture."""
    for number, each in zip(found.classes, found.detections):
        if not each.label.startswith(HIDDEN):
            corners = np.divide(each.box, 2 * [found.width, found.height])
            yield number, each, from_corners(corners).tolist()


def test_lines(net: Model, found: Any, seconds: float, with_boxes: bool) -> Iterator[str]:
    for layer in net.heads.layers:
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


# detector valid


def valid(project: Project, net: Model, flags: Flags) -> None:
    """Write the detections as VOC's or COCO's scoring programs read them. It needs no labels."""
    data, listed, is_coco = flags.data, project.listed, project.listed.eval == "coco"
    if "validation" not in listed.lists:
        raise DarkpyError(f"{data} has no `valid` list\nhelp: add a line like `valid=valid.txt`")
    if listed.eval not in ("voc", "coco"):
        raise DarkpyError(f"{data} has eval={listed.eval}\nhelp: darkpy writes `voc` or `coco`")
    names = [f"{flags.out or 'coco_results'}.json"] if is_coco else voc_names(flags.out, net.labels)
    images, ledger = listed_pictures(data, "validation"), Ledger(listed.results, "detector valid")
    make_folder(listed.results)
    ledger.check(*names, force=flags.force)

    use_darknets_rule(net, overlap=0.6, clips=True)
    rows: list[list[str]] = [[] for _ in names]  # COCO has one file, and VOC one for each class.
    with watching() as watcher:
        for done, (_, _, found) in enumerate(net.stream(images, threshold=0.001)):
            if isinstance(found, DarkpyError):
                raise found
            watcher.progress("predicting", done, len(images))
            for number, (_, score, box) in zip(found.classes, found.detections):
                row = (coco_row if is_coco else voc_row)(found, number, score, box)
                rows[0 if is_coco else number].append(row)
    texts = [json_list(each) if is_coco else "".join(each).encode() for each in rows]
    paths = ledger.write(dict(zip(names, texts)), flags.force)
    written = paths[0] if is_coco else f"{counted(len(paths), 'file')} in {listed.results}"
    click.echo(printable(f"Wrote the detections in {counted(len(images), 'image')} to {written}"))


def voc_names(prefix: str | None, classes: list[str]) -> list[str]:
    """A file for each class. Names lose what no file's name may hold, and stay distinct."""
    names = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name) for name in classes]
    folded = [name.casefold() for name in names]
    return [
        f"{prefix or 'comp4_det_test_'}{name}{f'-{i}' * (folded.index(folded[i]) < i)}.txt"
        for i, name in enumerate(names)
    ]


def voc_row(found: Any, number: int, score: float, box: tuple[float, ...]) -> str:
    left, top, right, bottom = (side + 1 for side in box)  # VOC counts pixels from 1.
    values = score, left, top, min(right, found.width), min(bottom, found.height)
    return " ".join([Path(found.path).stem, *(f"{x:f}" for x in values)]) + "\n"


def coco_row(found: Any, number: int, score: float, box: tuple[float, ...]) -> str:
    """An image's id is the number that ends its name, or else that name."""
    stem, (left, top, right, bottom) = Path(found.path).stem, box
    digits = re.search("(?:^|_)([0-9]+)$", stem)
    image, category = int(digits[1]) if digits else json.dumps(stem), number + 1
    for gap in COCO_GAPS:
        category += gap <= category
    place = f"[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}]"
    return f'{{"image_id":{image}, "category_id":{category}, "bbox":{place}, "score":{score:f}}}'


# detector map


def mean_precision(project: Project, net: Model, flags: Flags) -> None:
    use_darknets_rule(net, ious=(flags.iou_thresh,), points=flags.points)
    click.echo("\n".join(map_lines(project.score(net), flags.thresh)))


def map_lines(result: Any, threshold: float) -> Iterator[str]:
    """`result` is a BoxEvaluation."""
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
