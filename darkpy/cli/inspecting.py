"""inspect: following one image through the layers."""

from pathlib import Path

import click

from darkpy.cli import completion, options
from darkpy.errors import DarkpyError, log


@click.command()
@click.argument("image", shell_complete=completion.path)
@options.model
@options.weights
@click.option("--untrained", is_flag=True, help="Take the cfg MODEL as training would start it.")
@click.option(
    "--out",
    metavar="FILE.png",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to draw the feature maps. Default: NAME-maps.png. No file is replaced.",
)
@options.invert
@options.threads
@options.plain
@options.as_json
@options.layers
def inspect(
    image: str,
    model: str | None,
    weights: str | None,
    untrained: bool,
    out: Path | None,
    invert: bool,
    threads: int | None,
    plain: bool,
    as_json: bool,
) -> None:
    """Show and draw what each layer makes of an image.

    A unit is dead, for this image, where its activation is flat and so passes no gradient.

    \b
    darkpy inspect 7.png
    darkpy inspect 7.png --model lenet --untrained
    """
    from darkpy.data.pictures import images
    from darkpy.files import free_path, write_atomically
    from darkpy.inference.inspecting import look_inside
    from darkpy.inference.loading import build_model, choose
    from darkpy.report.feature_maps import draw_feature_maps
    from darkpy.terminal.tables import look_table

    if untrained and (weights or not model):
        raise click.UsageError("--untrained needs a cfg as --model, and no --weights")
    if out and out.suffix.lower() != ".png":
        raise click.BadParameter("expected a name that ends in .png", param_hint="--out")
    choice = choose(model, weights, trained=not untrained)
    if untrained and choice.is_best_of_run:
        raise DarkpyError(f"{model} is a trained run\nhelp: with --untrained, name a cfg")
    net = build_model(choice, threads=threads, plain=plain)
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
