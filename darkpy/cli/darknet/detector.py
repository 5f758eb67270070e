"""detector: Darknet's spelling and outputs, over the same code as train, predict and test."""

from __future__ import annotations

import io
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from darkpy.cli import darknet, options
from darkpy.errors import DarkpyError, counted
from darkpy.files import make_folder
from darkpy.terminal.messages import printable, say

if TYPE_CHECKING:
    from darkpy.data.formats.darknet import DataFile
    from darkpy.model.model import Model

ACTIONS = ("train", "test", "valid", "map", "calc_anchors")
SHARE, COUNT = click.FloatRange(0, 1), click.IntRange(1, 65_536)
NO_EFFECT: dict[str, Any] = {"expose_value": False, "hidden": True}


@click.command()
@click.argument("action", type=click.Choice(ACTIONS), metavar="|".join(ACTIONS))
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cfg", required=False, shell_complete=options.complete_cfg)
@click.argument("weights", required=False, shell_complete=options.complete_path)
@click.argument("image", required=False, shell_complete=options.complete_path)
@click.option("-clear", is_flag=True, help="train: start the schedule from zero.")
@click.option("-map", "shows_map", is_flag=True, help="train: print the mAP after each epoch.")
@options.number(
    "-thresh",
    type=SHARE,
    metavar="P",
    default=0.25,
    help="test, map: the least score. Default: 0.25.",
)
@click.option("-ext_output", is_flag=True, help="test: print the boxes' places too.")
@click.option(
    "-out", metavar="FILE", help="test: a JSON file to write. valid: the start of its files' names."
)
@click.option("-save_labels", is_flag=True, help="test: label the images that have no labels.")
@click.option("-letter_box", is_flag=True, help="Pad the pictures, and do not stretch them.")
@options.number(
    "-iou_thresh",
    type=SHARE,
    metavar="P",
    default=0.5,
    help="map: the least IoU of a hit. Default: 0.5.",
)
@options.number(
    "-points",
    type=click.IntRange(0, 10_001),
    default=0,
    metavar="N",
    help="map: recall points, as 11 or 101. Default: 0, the whole area.",
)
@options.number(
    "-num_of_clusters",
    type=click.IntRange(1, 100),
    default=5,
    metavar="N",
    help="calc_anchors: how many anchors. Default: 5.",
)
@options.number("-width", type=COUNT, metavar="N", help="calc_anchors: the input's width.")
@options.number("-height", type=COUNT, metavar="N", help="calc_anchors: the input's height.")
@click.option("-dont_show", "-nogpu", "-show", "-show_imgs", is_flag=True, **NO_EFFECT)
@click.option("-gpus", "-i", "-mAP_epochs", "-mjpeg_port", "-chart", "-hier", **NO_EFFECT)
@options.force
@options.settings
@options.seed
@options.threads
@options.plain
@options.layers
def detector(
    action: str, data: Path, cfg: str | None, weights: str | None, image: str | None, **given: Any
) -> None:
    """Darknet's detector commands, on a .data file.

    Darknet's flags for GPUs, windows and charts are accepted, and have no effect.

    \b
    darkpy detector train obj.data yolo.cfg yolo.conv.29 -map
    darkpy detector test obj.data yolo.cfg backup/yolo_best.weights dog.jpg -ext_output
    darkpy detector map obj.data yolo.cfg backup/yolo_best.weights
    darkpy detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416

    In the place of `demo`, `darkpy predict` takes videos.
    """
    if image and action != "test":
        raise click.UsageError(f"only `test` takes an IMAGE, but `{image}` was given")
    if math.isnan(given["thresh"] + given["iou_thresh"]):
        raise click.UsageError("-thresh and -iou_thresh must be numbers from 0 to 1")
    if given["points"] == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    if action == "calc_anchors":
        if not (given["width"] and given["height"]):
            raise click.UsageError("`calc_anchors` needs the input's size, as -width and -height")
        size = given["width"], given["height"]
        return calc_anchors(data, given["num_of_clusters"], size, given["seed"], given["force"])
    if not cfg:
        raise click.UsageError(f"`{action}` needs a CFG after DATA")
    settings = given["settings"]
    if given["letter_box"] and settings.setdefault("resize", "letterbox") != "letterbox":
        raise click.UsageError("-letter_box means --set resize=letterbox; give only one of them")
    listed, config = darknet.open_project(action, data, cfg, settings, "detect")
    how = given["threads"], given["plain"]
    if action == "train":
        from darkpy.cli.darknet.outputs import TrainingLog

        display = TrainingLog(given["shows_map"])
        start = weights, listed.backup, given["clear"], given["seed"]
        darknet.train(data, config, *start, *how, display)
        return None
    net, classes = darknet.load(data, listed, config, weights, *how)
    if action == "test":
        flags = (given[key] for key in ("thresh", "ext_output", "out", "save_labels", "force"))
        return test(net, image, *flags)
    if action == "valid":
        return valid(net, data, listed, given["out"], given["force"])

    from darkpy.cli.darknet.outputs import map_lines

    use_darknets_rule(net, ious=(given["iou_thresh"],), points=given["points"])
    result = darknet.score(net, data, listed, classes)
    return click.echo("\n".join(map_lines(result, given["thresh"])))


def use_darknets_rule(net: Model, **changes: Any) -> None:
    from darkpy.tasks.detect import Detect
    from darkpy.tasks.detect.detections import DARKNET

    assert isinstance(net.task, Detect)
    net.task.rule = replace(DARKNET, **changes)


def test(
    net: Model,
    image: str | None,
    threshold: float,
    with_boxes: bool,
    out: str | None,
    save_labels: bool,
    force: bool,
) -> None:
    import numpy as np

    from darkpy.cli.darknet import outputs
    from darkpy.data.pictures.images import View
    from darkpy.ledger import Ledger

    use_darknets_rule(net)
    here, beside_out = (Ledger(x, "detector test") for x in (Path(), Path(out or "").parent))
    if not beside_out.folder.is_dir():
        raise DarkpyError(f"cannot write {out}: there is no folder {beside_out.folder}")
    if out:
        beside_out.check(Path(out).name, force=force)
    picture, failed = here.spare_name("predictions.jpg", force), False
    frames: list[str] = []
    net.forward_images(np.zeros((1, *View.of(net.config.net).shape), np.uint8))  # compiles it
    try:
        for path in [image] if image else prompted_paths():
            started = perf_counter()
            try:
                found = darknet.predict(net, path, threshold=threshold)
                seconds = perf_counter() - started
                jpeg = io.BytesIO()
                found.draw().save(jpeg, "JPEG", quality=90)
            except DarkpyError as error:
                say(f"error: {error}")
                failed = True
                continue
            here.write({picture: jpeg.getvalue()}, force)
            if save_labels:
                save_label(net, path, found)
            frames.append(outputs.json_frame(len(frames) + 1, found))
            lines = outputs.test_lines(net.heads.layers, found, seconds, with_boxes)
            click.echo("\n".join(lines))
    finally:
        if out:
            beside_out.write({Path(out).name: outputs.json_list(frames)}, force)
    click.get_current_context().exit(int(failed))


def prompted_paths() -> Iterator[str]:
    """Scripts split Darknet's output at its prompt, so that goes to standard output here too."""
    click.echo("Enter Image Path: ", nl=False)
    for path in filter(None, (line.lstrip("\ufeff").strip().strip('"') for line in sys.stdin)):
        yield path
        click.echo("Enter Image Path: ", nl=False)
    click.echo()


def save_label(net: Model, image: str, found: Any) -> None:
    """Beside the picture, or in the `labels` for its `JPEGImages`, as Darknet does."""
    from darkpy.data.label_files import PREDICTED, LabelFiles

    parts = Path(image).absolute().parent.parts
    folder = Path(*("labels" if part == "JPEGImages" else part for part in parts))
    files = LabelFiles(folder, PREDICTED, net.task.targets, net.labels, {image: Path(image).name})
    files.write(image, found.as_label())
    files.close()


def valid(net: Model, data: Path, listed: DataFile, name: str | None, force: bool) -> None:
    """Write the detections as VOC's or COCO's scoring programs read them. It needs no labels."""
    from darkpy.cli.darknet import outputs
    from darkpy.data.formats.darknet import listed_pictures
    from darkpy.ledger import Ledger
    from darkpy.terminal.progress import watching

    if "validation" not in listed.lists:
        raise DarkpyError(f"{data} has no `valid` list\nhelp: add a line like `valid=valid.txt`")
    if listed.eval not in ("voc", "coco"):
        raise DarkpyError(f"{data} has eval={listed.eval}\nhelp: darkpy writes `voc` or `coco`")
    is_coco = listed.eval == "coco"
    names = [f"{name or 'coco_results'}.json"] if is_coco else outputs.voc_names(name, net.labels)
    paths = [listed.results / each for each in names]
    images = listed_pictures(data, "validation")
    ledger = Ledger(listed.results, "detector valid")
    make_folder(listed.results)
    ledger.check(*names, force=force)

    use_darknets_rule(net, overlap=0.6, clips=True)
    rows: list[list[str]] = [[] for _ in paths]
    with watching() as watcher:
        for start in range(0, len(images), net.chunk):
            watcher.progress("predicting", start, len(images))
            for found in net.predict(images[start : start + net.chunk], threshold=0.001):
                for number, row in (outputs.coco_rows if is_coco else outputs.voc_rows)(found):
                    rows[number].append(row)
    texts = [outputs.json_list(each) if is_coco else "".join(each).encode() for each in rows]
    ledger.write(dict(zip(names, texts)), force)
    written = paths[0] if is_coco else f"{counted(len(paths), 'file')} in {listed.results}"
    click.echo(printable(f"Wrote the detections in {counted(len(images), 'image')} to {written}"))


def calc_anchors(data: Path, count: int, size: tuple[int, int], seed: int, force: bool) -> None:
    import numpy as np

    from darkpy import boxes
    from darkpy.data.discover import find_plan, open_source
    from darkpy.data.formats import read
    from darkpy.data.plan import Keys
    from darkpy.ledger import Ledger

    source = open_source(data)
    plan = find_plan(source, Keys(task="detect", unlabelled="skip"))
    if "train" not in plan.splits:
        raise DarkpyError(f"{data} has no training images")
    listing = read(source, plan, only=["train"])["train"]
    rows = np.concatenate(list(listing.labels))
    rows = rows[rows[:, 5] != boxes.CROWD]
    if len(rows) < count:
        found, wanted = counted(len(rows), "training box"), counted(count, "anchor")
        raise DarkpyError(f"{data} has {found}, too few for {wanted}")
    sizes = rows[:, 3:5] * size
    anchors = boxes.k_means_anchors(sizes, count, seed)
    as_text = ", ".join(f"{w:3.0f},{h:3.0f}" for w, h in anchors.clip(min=1))
    counters = np.bincount(rows[:, 0].astype(int), minlength=len(listing.classes))
    ledger = Ledger(Path(), "calc_anchors")
    (path,) = ledger.write({ledger.spare_name("anchors.txt", force): as_text.encode()}, force)
    click.echo(
        f" num_of_clusters = {count}, width = {size[0]}, height = {size[1]} \n"
        f" read labels from {len(listing)} images \n\n"
        f"counters_per_class = {', '.join(map(str, counters))}\n\n"
        f" avg IoU = {100 * boxes.anchor_fit(sizes, anchors):2.2f} % \n\n"
        f"Saving anchors to the file: {path} \n"
        f"anchors = {as_text}"
    )
