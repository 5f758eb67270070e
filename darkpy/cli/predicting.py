"""predict and export: putting a trained model to use."""

from dataclasses import replace
from pathlib import Path

import click

import darkpy
from darkpy.cli import completion, options
from darkpy.errors import DarkpyError, log
from darkpy.terminal import predictions
from darkpy.terminal.messages import printable


def read_threshold(
    _: click.Context, __: click.Parameter, text: str | None
) -> float | tuple[str, float] | None:
    if text is None:
        return None
    label, _equals, number = text.rpartition("=")
    least = click.FloatRange(0, 1)(click.FLOAT(number))
    return (label, least) if label else least


@click.command()
@click.argument(
    "paths", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True, shell_complete=completion.path
)
@options.model
@options.weights
@click.option(
    "--names",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The classes' names, one on each line, as in Darknet's coco.names.",
)
@options.number(
    "--top", type=click.IntRange(min=1), metavar="K", help="Show the K likeliest classes."
)
@click.option(
    "--threshold",
    metavar="[CLASS=]P",
    callback=read_threshold,
    help="Answer CLASS if its probability reaches P. P alone holds for all boxes or labels, "
    "or for the second of two classes.",
)
@options.invert
@click.option(
    "--explain",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a picture for each image that shows where the net looked.",
)
@click.option(
    "--draw",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each picture or video with its boxes, or its answer, drawn on it.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@options.as_json
@options.threads
@options.plain
@options.layers
def predict(
    paths: tuple[str, ...],
    model: str | None,
    weights: str | None,
    names: Path | None,
    top: int | None,
    threshold: float | tuple[str, float] | None,
    invert: bool,
    explain: Path | None,
    draw: Path | None,
    as_csv: bool,
    as_json: bool,
    threads: int | None,
    plain: bool,
) -> None:
    """Give a model's answers for pictures, folders and videos.

    \b
    darkpy predict 7.png
    darkpy predict photos/ --model weights/small --csv > labels.csv
    darkpy predict street.mp4 --model weights/detect --draw drawn/
    """
    from darkpy.cli.answering import Answering
    from darkpy.data.pictures.video import check_video_support, is_video
    from darkpy.data.sources.folders import list_images
    from darkpy.files import read_names
    from darkpy.inference.loading import build_model, choose
    from darkpy.inference.picture_folder import PictureFolder

    if as_csv and as_json:
        raise click.UsageError("choose one of --csv and --json")
    videos = [path for path in paths if is_video(path) and not Path(path).is_dir()]
    if videos and explain:
        raise click.UsageError("--explain takes no videos")
    for path in videos[:1]:
        check_video_support(path)
    choice = choose(model, weights)
    if names:
        choice = replace(choice, classes=read_names(names))
    net = build_model(choice, threads=threads, plain=plain)
    if names and net.labels != choice.classes:
        raise DarkpyError(f"{names} must have {net.outputs} names, one on each line")
    if explain and not net.task.can_explain:
        raise DarkpyError("--explain cannot explain this model's answers\nhelp: try --draw")
    top = min(top or (5 if as_json else 1), net.outputs)
    images = list_images(paths)
    explanations, drawings = (PictureFolder(x) if x else None for x in (explain, draw))
    for folder in filter(None, (explanations, drawings)):
        named = set(paths)  # what darkpy made earlier gets no answer, unless it is named
        images = iter([path for path in images if path in named or not folder.holds(path)])

    answering = Answering(net, (top, threshold, invert), explanations, drawings)
    if as_json:
        predictions.print_json(answering.entries(images))
    elif as_csv:
        predictions.print_csv(answering.entries(images), net.task, top, bool(videos))
    else:
        predictions.print_table(answering.entries(images), net.task)
    if not answering.counts["images"]:
        help = "\nhelp: a video is read only if it is named itself"
        raise DarkpyError(f"there are no images in {', '.join(paths)}{help}")
    for what, where in {"explanations": explain, "drawings": draw}.items():
        if where and answering.counts["images"] > answering.counts["unreadable"]:
            log.info("the %s are in %s", what, where)
    click.get_current_context().exit(1 if answering.counts["unreadable"] else 0)


@click.command()
@click.argument("model", required=False, shell_complete=completion.cfg)
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="NAME.onnx, or NAME.weights for that file and NAME.cfg.",
)
@click.option(
    "--for",
    "program",
    type=click.Choice(["darknet", "opencv"], case_sensitive=False),
    metavar="PROGRAM",
    help="What is to read a .weights export: darknet (the default) or opencv.",
)
@click.option("--int8", is_flag=True, help="Make the ONNX file smaller, with 8-bit numbers.")
@click.option(
    "--data",
    metavar="DATA",
    shell_complete=completion.data,
    help="The pictures that --int8 measures on. Default: the run's data.",
)
@options.weights
@options.force
@options.layers
def export(
    model: str | None,
    out: Path,
    program: str | None,
    int8: bool,
    data: str | None,
    weights: str | None,
    force: bool,
) -> None:
    """Write a model for ONNX Runtime, OpenCV or Darknet.

    MODEL is a run folder or a cfg, by default the latest run.

    \b
    darkpy export --out model.onnx
    darkpy export weights/small --out small.weights
    """
    for path in darkpy.export(
        model, out, weights=weights, program=program, force=force, int8=int8, data=data
    ):
        click.echo(printable(str(path)))
