"""predict, export and inspect: putting a model to use."""

import os
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import Any

import click

import darkpy
from darkpy.cli import options
from darkpy.errors import DarkpyError, counted, log
from darkpy.terminal.messages import printable


def read_thresholds(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> list[tuple[str | None, float]]:
    pairs = (text.rpartition("=")[::2] for text in texts)
    return [(label or None, click.FloatRange(0, 1)(click.FLOAT(p))) for label, p in pairs]


@click.command()
@click.argument("paths", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@options.model
@options.weights
@options.file("--names", help="The classes' names, one on each line, as in Darknet's coco.names.")
@options.whole("--top", "Show the N likeliest classes.")
@click.option(
    "--threshold",
    metavar="[CLASS=]P",
    multiple=True,
    callback=read_thresholds,
    help="Answer CLASS if its probability reaches P. P alone holds for all boxes or labels, "
    "or for the second of two classes. May be repeated.",
)
@click.option("--classes", metavar="A,B", multiple=True, help="Find only these classes.")
@options.whole("--every", "Take every Nth frame.", default=1)
@click.option("--track", is_flag=True, help="Number the objects in a video, and count them.")
@options.settings(help="Use another input size, as in width=640, or windows, as in tile=640.")
@options.invert
@options.folder("--explain", help="Write a picture for each image that shows where the net looked.")
@options.folder("--draw", help="Write each picture or video with its answer drawn on it.")
@options.folder("--labels", help="Write the boxes or masks as labels, to correct and train on.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@options.as_json
@options.running
def predict(paths: tuple[str, ...], **given: Any) -> None:
    """Give a model's answers for pictures, folders and videos.

    SOURCE may also be `-`, for a video on standard input, or a camera's RTSP or HTTP address.

    \b
    darkpy predict 7.png
    darkpy predict photos/ --model weights/small --csv > labels.csv
    darkpy predict street.mp4 --model weights/detect --track --draw drawn/
    """
    from darkpy.data.label_files import LabelFiles
    from darkpy.data.pictures.video import check_video_support, is_video
    from darkpy.data.source import list_images
    from darkpy.files import read_names
    from darkpy.model.answers import Answers
    from darkpy.model.loading import load_model
    from darkpy.terminal import predictions

    flags = Flags(**given)
    explain, draw, labels, track = flags.explain, flags.draw, flags.labels, flags.track
    if flags.as_csv and flags.as_json:
        raise click.UsageError("choose one of --csv and --json")
    videos = [path for path in paths if is_video(path) and not os.path.isdir(path)]
    if videos and (explain or labels):
        raise click.UsageError(f"--{'explain' if explain else 'labels'} takes no videos")
    for path in videos:
        check_video_support(path)
    names = read_names(flags.names) if flags.names else None
    how = {key: given[key] for key in ("model", "weights", "overrides", "threads", "plain")}
    net = load_model(**how, names=names)
    if flags.names and net.labels != names:
        count = counted(net.outputs, "name")
        raise DarkpyError(f"{flags.names} must have {count}, one on each line")
    if explain and not net.task.can_explain:
        raise DarkpyError("--explain cannot explain this model's answers\nhelp: try --draw")
    top, classes = min(flags.top or (5 if flags.as_json else 1), net.outputs), flags.classes or None
    answers = Answers(net, top, flags.threshold, flags.invert, classes, flags.every, track)

    sources, named = list(list_images(paths)), set(paths)
    explanations = predictions.PictureFolder(explain, "explanations") if explain else None
    drawings, files = predictions.PictureFolder(draw) if draw else None, None
    for folder in filter(None, (explanations, drawings)):
        # What darkpy made earlier gets no answer, unless it is named.
        sources = [path for path in sources if path in named or not folder.holds(path)]

    if labels:
        files = LabelFiles.of_answers(labels, net.task.targets, net.labels, sources, paths)
        sources = [path for path in sources if path in files.places]
    printer = predictions.JsonPrinter() if flags.as_json else predictions.Printer(net.labels)
    if flags.as_csv:
        columns = net.task.csv_columns(top) + ["track"] * track
        printer = predictions.CsvPrinter(columns, bool(videos))
    summary = predictions.VideoSummary(flags.every) if videos or track else None
    outputs = printer, summary, files, explanations, drawings
    unreadable = predictions.put_out(answers.of(sources), net, *outputs)
    if not sources:
        help = "\nhelp: a video is read only if it is named itself"
        raise DarkpyError(f"there are no images in {', '.join(paths)}{help}")
    click.get_current_context().exit(1 if unreadable else 0)


@click.command()
@click.argument("model", required=False, shell_complete=options.complete_cfg)
@options.file("--out", required=True, help="NAME.onnx, or NAME.weights for that file and NAME.cfg.")
@click.option(
    "--for",
    "program",
    type=click.Choice(["darknet", "opencv"], case_sensitive=False),
    metavar="PROGRAM",
    help="What is to read a .weights export: darknet (the default) or opencv.",
)
@click.option("--int8", is_flag=True, help="Make the ONNX file smaller, with 8-bit numbers.")
@options.data_option(help="The pictures that --int8 measures on. Default: the run's data.")
@options.weights
@options.force
@options.layers
def export(**given: Any) -> None:
    """Write a model for ONNX Runtime, OpenCV or Darknet.

    MODEL is a run folder or a cfg, by default the latest run.

    \b
    darkpy export --out model.onnx
    darkpy export weights/small --out small.weights
    """
    for path in darkpy.export(**given):
        click.echo(printable(str(path)))


@click.command()
@click.argument("image", type=options.PATH)
@options.model
@options.weights
@click.option("--untrained", is_flag=True, help="Take the cfg MODEL as training would start it.")
@options.file("--out", help="A new .png file for the feature maps. Default: NAME-maps.png.")
@options.invert
@options.as_json
@options.running
def inspect(
    image: str, untrained: bool, out: Path | None, invert: bool, as_json: bool, **how: Any
) -> None:
    """Show and draw what each layer makes of an image.

    A unit is dead, for this image, where its activation is flat and so passes no gradient.

    \b
    darkpy inspect 7.png
    darkpy inspect 7.png --model lenet --untrained
    """
    from darkpy.data.pictures import images
    from darkpy.files import free_path, write_atomically
    from darkpy.model.inspection import look_inside
    from darkpy.model.loading import load_model
    from darkpy.report.drawing import draw_feature_maps
    from darkpy.terminal.tables import look_table

    if untrained and (how["weights"] or not how["model"]):
        raise click.UsageError("--untrained needs a cfg as --model, and no --weights")
    if out and out.suffix.lower() != ".png":
        raise click.BadParameter("expected a name that ends in .png", param_hint="--out")
    net = load_model(**how, trained=not untrained)
    if untrained and net.run and not net.config.net.start.pretrained:
        raise DarkpyError(f"{net.run.path} is a trained run\nhelp: with --untrained, name a cfg")
    pixels = images.preprocess(image, images.View.for_answers(net.config.net))
    invert = invert and not net.config.net.input.prepare
    looks = list(look_inside(net, images.invert(pixels) if invert else pixels))

    out = out or Path(f"{Path(image).stem}-maps.png")
    out.parent.mkdir(parents=True, exist_ok=True)
    out = free_path(out.parent, out.stem, out.suffix)
    with write_atomically(out) as file:
        draw_feature_maps(looks).save(file, "PNG")
    if as_json:
        keys = ("index", "kind", "mean", "std", "dead")
        rows = [{key: getattr(x, key) for key in keys} | {"shape": x.maps.shape} for x in looks]
        options.print_json({"input": rows[0], "layers": rows[1:], "picture": str(out)})
    else:
        click.echo(look_table(looks))
        log.info("the feature maps are in %s", out)
