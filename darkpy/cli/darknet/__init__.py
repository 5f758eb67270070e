"""classifier, detector and partial: Darknet's spelling of darkpy's own commands."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import Any

import click

from darkpy.cli import options
from darkpy.errors import DarkpyError, counted
from darkpy.terminal.messages import printable

DETECTOR_ACTIONS = ("train", "test", "valid", "map", "calc_anchors")
NO_EFFECT: dict[str, Any] = {"expose_value": False, "hidden": True}


@click.command()
@click.argument(
    "action", type=click.Choice(["train", "valid", "predict"]), metavar="train|valid|predict"
)
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cfg", shell_complete=options.complete_cfg)
@click.argument("weights", required=False, type=options.PATH)
@click.argument("image", required=False, type=options.PATH)
@click.option("-clear", is_flag=True, help="Start the schedule from zero, not where WEIGHTS ended.")
@options.whole("-t", "Show N classes, in the place of DATA's `top`.")
@click.option("-topk", is_flag=True, help="After training, print top-1 and top-k accuracy.")
@click.option("-dont_show", "-nogpu", is_flag=True, **NO_EFFECT)
@click.option("-gpus", "-i", **NO_EFFECT)
@options.overrides
@options.seed
@options.running
def classifier(action: str, weights: str | None, image: str | None, **given: Any) -> None:
    """Darknet's classifier commands, on a .data file.

    Darknet's flags for GPUs and windows are accepted, and have no effect.

    \b
    darkpy classifier train cfg/pets.data cfg/pets.cfg
    darkpy classifier valid cfg/pets.data cfg/pets.cfg backup/pets_final.weights
    darkpy classifier predict cfg/pets.data cfg/pets.cfg backup/pets_final.weights cat.jpg
    """
    from darkpy.cli.darknet.project import Project, answers, typed_paths

    if image and action != "predict":
        raise click.UsageError(f"only `predict` takes an IMAGE, but `{image}` was given")
    project = Project("classify", action, flags := Flags(**given))
    if action == "train":
        weights = project.train(weights)
        if not flags.topk:
            return
    net = project.load(weights)
    top = min(flags.t or project.listed.top, net.outputs)
    if action == "predict":
        for result in answers(
            [image] if image else typed_paths(), lambda x: net.predict(x, top)[0]
        ):
            for label, probability in result.top:
                click.echo(f"{100 * probability:5.2f}%: {printable(label)}")
        return
    result = project.score(net)
    accuracies = f"top 1: {result.accuracy:f}, top {top}: {result.top_accuracy(top):f}"
    click.echo(f"{result.headline}\n{result.images - 1}: {accuracies}")


@click.command()
@click.argument("action", type=click.Choice(DETECTOR_ACTIONS), metavar="|".join(DETECTOR_ACTIONS))
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cfg", required=False, shell_complete=options.complete_cfg)
@click.argument("weights", required=False, type=options.PATH)
@click.argument("image", required=False, type=options.PATH)
@click.option("-clear", is_flag=True, help="train: start the schedule from zero.")
@click.option("-map", is_flag=True, help="train: print the mAP after each epoch.")
@options.share("-thresh", "test, map: the least score.", default=0.25)
@click.option("-ext_output", is_flag=True, help="test: print the boxes' places too.")
@click.option(
    "-out", metavar="FILE", help="test: a JSON file to write. valid: the start of its files' names."
)
@click.option("-save_labels", is_flag=True, help="test: label the images that have no labels.")
@click.option("-letter_box", is_flag=True, help="Pad the pictures, and do not stretch them.")
@options.share("-iou_thresh", "map: the least IoU of a hit.", default=0.5)
@options.whole("-points", "map: 11 or 101 recall points, or 0 for the area.", 0, 10_001, default=0)
@options.whole("-num_of_clusters", "calc_anchors: how many anchors.", 1, 100, default=5)
@options.whole("-width", "calc_anchors: the input's width.", 1, 65_536)
@options.whole("-height", "calc_anchors: the input's height.", 1, 65_536)
@click.option("-dont_show", "-nogpu", "-show", "-show_imgs", is_flag=True, **NO_EFFECT)
@click.option("-gpus", "-i", "-mAP_epochs", "-mjpeg_port", "-chart", "-hier", **NO_EFFECT)
@options.force
@options.overrides
@options.seed
@options.running
def detector(action: str, weights: str | None, **given: Any) -> None:
    """Darknet's detector commands, on a .data file.

    Darknet's flags for GPUs, windows and charts are accepted, and have no effect.

    \b
    darkpy detector train obj.data yolo.cfg yolo.conv.29 -map
    darkpy detector test obj.data yolo.cfg backup/yolo_best.weights dog.jpg -ext_output
    darkpy detector map obj.data yolo.cfg backup/yolo_best.weights
    darkpy detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416

    In the place of `demo`, `darkpy predict` takes videos.
    """
    flags = Flags(**given)
    if flags.image and action != "test":
        raise click.UsageError(f"only `test` takes an IMAGE, but `{flags.image}` was given")
    if math.isnan(flags.thresh + flags.iou_thresh):
        raise click.UsageError("-thresh and -iou_thresh must be numbers from 0 to 1")
    if flags.points == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    if action == "calc_anchors":
        return calc_anchors(flags)
    if not flags.cfg:
        raise click.UsageError(f"`{action}` needs a CFG after DATA")
    if flags.letter_box and flags.overrides.setdefault("resize", "letterbox") != "letterbox":
        raise click.UsageError("-letter_box means --set resize=letterbox; give only one of them")
    from darkpy.cli.darknet import outputs
    from darkpy.cli.darknet.project import Project

    project = Project("detect", action, flags)
    if action == "train":
        project.train(weights, outputs.TrainingLog(flags.map))
    else:
        put_out = {"test": outputs.test, "valid": outputs.valid, "map": outputs.mean_precision}
        put_out[action](project, project.load(weights), flags)


def calc_anchors(flags: Flags) -> None:
    import numpy as np

    from darkpy import boxes
    from darkpy.data.discover import find_plan, open_source
    from darkpy.data.formats import read
    from darkpy.data.plan import Keys
    from darkpy.ledger import Ledger

    if not (flags.width and flags.height):
        raise click.UsageError("`calc_anchors` needs the input's size, as -width and -height")
    source, count = open_source(flags.data), flags.num_of_clusters
    plan = find_plan(source, Keys(task="detect", unlabelled="skip"))
    if "train" not in plan.splits:
        raise DarkpyError(f"{flags.data} has no training images")
    listing = read(source, plan, only=["train"])["train"]
    rows = np.concatenate(list(listing.labels))
    rows = rows[rows[:, 5] != boxes.CROWD]
    if len(rows) < count:
        found, wanted = counted(len(rows), "training box"), counted(count, "anchor")
        raise DarkpyError(f"{flags.data} has {found}, too few for {wanted}")
    sizes = rows[:, 3:5] * (flags.width, flags.height)
    anchors = boxes.k_means_anchors(sizes, count, flags.seed)
    as_text = ", ".join(f"{w:3.0f},{h:3.0f}" for w, h in anchors.clip(min=1))
    counters = np.bincount(rows[:, 0].astype(int), minlength=len(listing.classes))
    ledger = Ledger(Path(), "calc_anchors")
    name = ledger.spare_name("anchors.txt", flags.force)
    ledger.write({name: as_text.encode()}, flags.force)
    click.echo(
        f" num_of_clusters = {count}, width = {flags.width}, height = {flags.height} \n"
        f" read labels from {len(listing)} images \n\n"
        f"counters_per_class = {', '.join(map(str, counters))}\n\n"
        f" avg IoU = {100 * boxes.anchor_fit(sizes, anchors):2.2f} % \n\n"
        f"Saving anchors to the file: {name} \n"
        f"anchors = {as_text}"
    )


@click.command()
@click.argument("cfg", shell_complete=options.complete_cfg)
@click.argument("source", metavar="IN", type=options.PATH)
@click.argument("out", type=click.Path(dir_okay=False))
@click.argument("layers", metavar="N", type=click.IntRange(min=1))
@options.force
@options.layers
def partial(cfg: str, source: str, out: str, layers: int, force: bool) -> None:
    """Keep the first N layers of a weights file, to fine-tune from.

    \b
    darkpy partial cfg/darknet19.cfg darknet19.weights darknet19.conv.23 23
    """
    from darkpy.config import load_config
    from darkpy.ledger import Ledger
    from darkpy.model.description import Description
    from darkpy.model.run import refuse_to_lose_weights
    from darkpy.model.weights import find_weights
    from darkpy.network.weights import partial_weights

    config, found, target = load_config(cfg), find_weights(source), Path(out)
    refuse_to_lose_weights(target, found.path)
    if target.exists() and target.samefile(config.path):
        raise DarkpyError(f"writing {out} would lose the cfg\nhelp: choose another name")
    described = found.description.applied_to(config) if found.description else config
    cut = Description.of(replace(described, layers=config.layers[:layers]), None, found.description)
    files = cut.files(target.name, partial_weights(config, found.path, layers))
    Ledger(target.parent, f"partial {config.name} {layers}").write(files, force)
    click.echo(printable(f"Wrote layers 0 to {layers - 1} to {out}"))
