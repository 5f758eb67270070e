"""classifier and partial: Darknet's own spelling, over the same code as the other commands."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from darkpy.cli import completion, options
from darkpy.cli.training import print_outcome
from darkpy.errors import DarkpyError, log
from darkpy.terminal.messages import printable, say

if TYPE_CHECKING:
    from darkpy.config import Config
    from darkpy.inference.model import Model

AS_DARKNET = {"resize": "crop", "antialias": 0}  # how it brings a picture to size


@click.command()
@click.argument(
    "action", type=click.Choice(["train", "valid", "predict"]), metavar="train|valid|predict"
)
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cfg", shell_complete=completion.cfg)
@click.argument("weights", required=False, shell_complete=completion.path)
@click.argument("image", required=False, shell_complete=completion.path)
@click.option("-clear", is_flag=True, help="Start the schedule from zero, not where WEIGHTS ended.")
@click.option("-t", "top", type=click.IntRange(min=1), metavar="K", help="Override DATA's `top`.")
@click.option("-topk", is_flag=True, help="After training, print top-1 and top-k accuracy.")
@click.option("-dont_show", "-nogpu", is_flag=True, expose_value=False, help="Accepted; no effect.")
@click.option("-gpus", "-i", metavar="N", expose_value=False, help="Accepted; no effect.")
@options.settings
@options.seed
@options.threads
@options.plain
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

    \b
    darkpy classifier train cfg/pets.data cfg/pets.cfg
    darkpy classifier valid cfg/pets.data cfg/pets.cfg backup/pets_final.weights
    darkpy classifier predict cfg/pets.data cfg/pets.cfg backup/pets_final.weights cat.jpg
    """
    from darkpy.config import load_config
    from darkpy.data.names import moves_a_class
    from darkpy.data.sources.darknet import read_data_file
    from darkpy.inference import loading
    from darkpy.layers import build_layers

    if image and action != "predict":
        raise click.UsageError(f"only `predict` takes an IMAGE, but `{image}` was given")
    if action == "train":
        from darkpy.training.launching import as_one_team

        click.get_current_context().with_resource(as_one_team())
    listed, config = read_data_file(data), load_config(cfg, settings)
    build_layers(config, len(listed.classes))  # refuses a net with another number of outputs
    if action == "train":
        config = resizing_as_darknet(config)
        weights = train(data, config, weights, listed.backup, clear, seed, threads, plain)
        if not topk:
            return
    file, run = loading.find_weights(weights or loading.trained_run_of(config.path))
    config = resizing_as_darknet(loading.with_input_as_trained(config, file))
    net = loading.build_model(loading.Choice(config, file, run), data, threads=threads, plain=plain)
    if run and run.has_state and moves_a_class(run.record.labels, listed.classes):
        raise DarkpyError(f"{run.path} was trained on other labels than those of {data}")
    net.labels, top = listed.names, min(top or listed.top, net.outputs)
    if action == "predict":
        predict(net, image, top)
    else:
        valid(net, data, listed.classes, "validation" in listed.lists, top)


def resizing_as_darknet(config: Config) -> Config:
    unsaid = {key: value for key, value in AS_DARKNET.items() if key not in config.net_section}
    if config.net.input.interpolation != "bilinear":  # which is all that Darknet's resizing can do
        unsaid.pop("antialias", None)
    return config.with_net(**unsaid)


def train(
    data: Path,
    config: Config,
    weights: str | None,
    backup: Path | None,
    clear: bool,
    seed: int,
    threads: int | None,
    plain: bool,
) -> str | None:
    """Returns the final weights."""
    from darkpy.runs.folder import LAST
    from darkpy.terminal.progress import watching
    from darkpy.training.loop import train_network
    from darkpy.training.starting import NothingToTrain, Start, new_session

    base = (backup or Path("backup")) / (config.path.name.partition(".")[0] or "net")
    start = Start(
        config, data, weights, None, seed, threads, plain, keep_seen=not clear, backup=base
    )
    try:
        with watching() as watcher, new_session(start, watcher.progress) as session:
            run = train_network(session, watcher)
    except NothingToTrain as reason:
        log.warning("%s, so nothing is trained; -clear starts the schedule again", reason)
        return weights
    print_outcome(run)
    assert session.backup
    click.echo(printable(f"The final weights are also in {session.backup.final}"))
    return str(run.path / LAST)


def valid(net: Model, data: Path, classes: list[str], has_list: bool, top: int) -> None:
    from darkpy.data.splits.dataset import open_dataset, open_split
    from darkpy.inference.evaluation import evaluate
    from darkpy.terminal.progress import watching

    with watching() as watcher:
        options, progress = net.config.net, watcher.progress
        held_out = [] if has_list else open_dataset(data, options, net.threads, progress).held_out
        images = open_split(data, options, classes, held_out, "validation", net.threads, progress)
        result = evaluate(net, images, progress=progress)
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
            (result,) = net.predict([path], top)
        except DarkpyError as error:
            say(f"error: {error}")
            failed = True
            continue
        for label, probability in result.top:
            click.echo(f"{100 * probability:5.2f}%: {printable(label)}")
    click.get_current_context().exit(int(failed))


@click.command()
@click.argument("cfg", shell_complete=completion.cfg)
@click.argument("source", metavar="IN", shell_complete=completion.path)
@click.argument("out", type=click.Path(dir_okay=False))
@click.argument("layers", metavar="N", type=click.IntRange(min=1))
def partial(cfg: str, source: str, out: str, layers: int) -> None:
    """Keep the first N layers of a weights file, to fine-tune from.

    \b
    darkpy partial cfg/darknet19.cfg darknet19.weights darknet19.conv.23 23
    """
    from darkpy.config import load_config
    from darkpy.inference.loading import find_weights
    from darkpy.network.weights import write_partial
    from darkpy.runs.finding import refuse_to_lose_weights

    file = find_weights(source)[0]
    refuse_to_lose_weights(Path(out), file)
    write_partial(load_config(cfg), file, out, layers)
    click.echo(printable(f"Wrote layers 0 to {layers - 1} to {out}"))
