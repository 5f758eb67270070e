"""classifier and partial, as Darknet spells them."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from darkpy.cli import darknet, options
from darkpy.errors import DarkpyError, log
from darkpy.terminal.messages import printable, say

if TYPE_CHECKING:
    from darkpy.model.model import Model


@click.command()
@click.argument(
    "action", type=click.Choice(["train", "valid", "predict"]), metavar="train|valid|predict"
)
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cfg", shell_complete=options.complete_cfg)
@click.argument("weights", required=False, shell_complete=options.complete_path)
@click.argument("image", required=False, shell_complete=options.complete_path)
@click.option("-clear", is_flag=True, help="Start the schedule from zero, not where WEIGHTS ended.")
@options.number(
    "-t",
    "top",
    type=click.IntRange(min=1),
    metavar="K",
    help="Show K classes, in the place of DATA's `top`.",
)
@click.option("-topk", is_flag=True, help="After training, print top-1 and top-k accuracy.")
@click.option("-dont_show", "-nogpu", is_flag=True, expose_value=False, hidden=True)
@click.option("-gpus", "-i", metavar="N", expose_value=False, hidden=True)
@options.settings
@options.seed
@options.threads
@options.plain
@options.layers
def classifier(
    action: str,
    data: Path,
    cfg: str,
    weights: str | None,
    image: str | None,
    clear: bool,
    top: int | None,
    topk: bool,
    settings: dict[str, str],
    seed: int,
    threads: int | None,
    plain: bool,
) -> None:
    """Darknet's classifier commands, on a .data file.

    Darknet's flags for GPUs and windows are accepted, and have no effect.

    \b
    darkpy classifier train cfg/pets.data cfg/pets.cfg
    darkpy classifier valid cfg/pets.data cfg/pets.cfg backup/pets_final.weights
    darkpy classifier predict cfg/pets.data cfg/pets.cfg backup/pets_final.weights cat.jpg
    """
    if image and action != "predict":
        raise click.UsageError(f"only `predict` takes an IMAGE, but `{image}` was given")
    listed, config = darknet.open_project(action, data, cfg, settings, "classify")
    if action == "train":
        weights = darknet.train(data, config, weights, listed.backup, clear, seed, threads, plain)
        if not topk:
            return
    net, classes = darknet.load(data, listed, config, weights, threads, plain)
    top = min(top or listed.top, net.outputs)
    if action == "predict":
        return predict(net, image, top)
    result = darknet.score(net, data, listed, classes)
    click.echo(result.headline)
    click.echo(
        f"{result.images - 1}: top 1: {result.accuracy:f}, top {top}: {result.top_accuracy(top):f}"
    )


def predict(net: Model, image: str | None, top: int) -> None:
    """Without an image, read paths from standard input, as Darknet does."""
    if image is None and sys.stdin.isatty():
        log.info("enter an image's path on each line")
    failed = False
    for path in [image] if image else filter(None, map(str.strip, sys.stdin)):
        try:
            result = darknet.predict(net, path, top=top)
        except DarkpyError as error:
            say(f"error: {error}")
            failed = True
            continue
        for label, probability in result.top:
            click.echo(f"{100 * probability:5.2f}%: {printable(label)}")
    click.get_current_context().exit(int(failed))


@click.command()
@click.argument("cfg", shell_complete=options.complete_cfg)
@click.argument("source", metavar="IN", shell_complete=options.complete_path)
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
