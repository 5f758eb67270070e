"""predict and export: putting a trained model to use."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

import darkpy
from darkpy.cli import completion, options
from darkpy.errors import DarkpyError, log
from darkpy.terminal import predictions
from darkpy.terminal.messages import printable, say

REMARKS_SHOWN = 5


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
    "--top", type=click.IntRange(min=1), metavar="K", help="Show the K likeliest classes."
)
@click.option(
    "--threshold",
    metavar="[CLASS=]P",
    callback=read_threshold,
    help="Answer CLASS (of two: the second; of labels: each) if its probability reaches P.",
)
@options.invert
@click.option(
    "--explain",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a picture for each image that shows where the net looked.",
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
    top: int | None,
    threshold: float | tuple[str, float] | None,
    invert: bool,
    explain: Path | None,
    as_csv: bool,
    as_json: bool,
    threads: int | None,
    plain: bool,
) -> None:
    """Answer for image files, and for the images in folders.

    \b
    darkpy predict 7.png
    darkpy predict photos/ --model weights/small --csv > labels.csv
    """
    from darkpy.data.sources.folders import list_images
    from darkpy.inference.explaining import ExplanationFolder, draw_explanation
    from darkpy.inference.loading import build_model, choose

    if as_csv and as_json:
        raise click.UsageError("choose one of --csv and --json")
    net = build_model(choose(model, weights), threads=threads, plain=plain)
    top = min(top or (5 if as_json else 1), net.outputs)
    images = list_images(paths)
    explanations = ExplanationFolder(explain) if explain else None
    if explanations:  # earlier explanations are not classified, unless they are named
        named = set(paths)
        images = iter([path for path in images if path in named or not explanations.holds(path)])
    counts = Counter[str]()

    def entries() -> Iterator[predictions.Entry]:
        for path, pixels, result in net.stream(images, top, threshold, invert):
            counts["images"] += 1
            if isinstance(result, DarkpyError):
                counts["unreadable"] += 1
                say(f"error: {result}")
                yield predictions.Entry(path, None, {"error": result.reason})
                continue
            more = {}
            if result.remark:
                counts["unlike"] += 1
                more["remark"] = result.remark
                if counts["unlike"] <= REMARKS_SHOWN:
                    log.warning("%s is %s", path, result.remark)
            if explanations and pixels is not None:
                picture = draw_explanation(net, path, pixels, result.output)
                more["explanation"] = str(explanations.save(picture, Path(path).stem))
            yield predictions.Entry(path, result, more)

    if as_json:
        predictions.print_json(entries())
    elif as_csv:
        predictions.print_csv(entries(), net.task, top)
    else:
        predictions.print_table(entries(), net.task)
    if counts["unlike"] > REMARKS_SHOWN:
        log.warning("in all, %d images are unlike the training data", counts["unlike"])
    if not counts["images"]:
        raise DarkpyError(f"there are no images in {', '.join(paths)}")
    if explain:
        log.info("the explanations are in %s", explain)
    click.get_current_context().exit(1 if counts["unreadable"] else 0)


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
    help="The program that is to read a .weights export. Default: darknet.",
)
@click.option("--int8", is_flag=True, help="Quantise an ONNX file, on pictures of the run's data.")
@options.data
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
