"""classifier and partial: Darknet's own spelling, over the same code as the other commands."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darkpy.cli import completion, options
from darkpy.cli.training import print_outcome
from darkpy.errors import DarkpyError, log
from darkpy.terminal.messages import printable, say

if TYPE_CHECKING:
    from darkpy.config import Config
    from darkpy.data.sources.darknet import DataFile
    from darkpy.inference.loading import Choice
    from darkpy.inference.model import Model
    from darkpy.terminal.progress import Display

AS_DARKNET = {"resize": "crop", "antialias": 0}  # how it brings a picture to size
COMMANDS = {"classify": ("classifier", "one class an image"), "detect": ("detector", "boxes")}


@click.command()
@click.argument(
    "action", type=click.Choice(["train", "valid", "predict"]), metavar="train|valid|predict"
)
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cfg", shell_complete=completion.cfg)
@click.argument("weights", required=False, shell_complete=completion.path)
@click.argument("image", required=False, shell_complete=completion.path)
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
    from darkpy.config import load_config
    from darkpy.data.sources.darknet import read_data_file
    from darkpy.layers import build_layers

    if image and action != "predict":
        raise click.UsageError(f"only `predict` takes an IMAGE, but `{image}` was given")
    if action == "train":
        from darkpy.training.launching import as_one_team

        click.get_current_context().with_resource(as_one_team())
    listed, config = read_data_file(data), load_config(cfg, settings)
    check_task(config, "classify")
    build_layers(config, len(listed.classes))  # refuses a net with another number of outputs
    if action == "train":
        config = resizing_as_darknet(config)
        weights = train(data, config, weights, listed.backup, clear, seed, threads, plain)
        if not topk:
            return
    choice, net, classes = load(data, listed, config, weights, threads, plain)
    top = min(top or listed.top, net.outputs)
    if action == "predict":
        return predict(net, image, top)
    result = score(choice, net, data, listed, classes)
    click.echo(result.headline)
    click.echo(
        f"{result.images - 1}: top 1: {result.accuracy:f}, top {top}: {result.top_accuracy(top):f}"
    )


def check_task(config: Config, wanted: str) -> None:
    from darkpy.tasks import task_of

    if (task := task_of(config).name) != wanted:
        name, purpose = COMMANDS[wanted]
        other = f"`darkpy {COMMANDS[task][0]}`, or " if task in COMMANDS else ""
        raise DarkpyError(
            f"`{name}` is for {purpose}, but this model has task={task}\n"
            f"help: use {other}`darkpy train`, `darkpy test` and `darkpy predict`"
        )


def load(
    data: Path,
    listed: DataFile,
    config: Config,
    weights: str | None,
    threads: int | None,
    plain: bool,
) -> tuple[Choice, Model, list[str]]:
    """The trained net, and the .data file's classes in the order of its outputs."""
    from darkpy.inference import loading
    from darkpy.inference.weights_source import find_weights
    from darkpy.runs.finding import latest_run_of
    from darkpy.tasks import task_of

    if not (origin := weights or latest_run_of(config.path)):
        raise loading.untrained(config.path)
    choice = loading.choose_with_cfg(config, find_weights(origin))
    check_task(choice.config, task_of(config).name)
    choice = replace(choice, config=resizing_as_darknet(choice.config))
    classes = in_output_order(listed.classes, choice, data)
    net = loading.build_model(replace(choice, classes=classes), threads=threads, plain=plain)
    shown = dict(zip(listed.classes, listed.names))
    net.labels = listed.names if classes == listed.classes else [shown[name] for name in classes]
    return choice, net, classes


def in_output_order(listed: list[str], choice: Choice, data: Path) -> list[str]:
    """A .data file's labels count by their names if the weights know them, else by their order."""
    from darkpy.data.names import moves_a_class

    namings = [choice.classes] if choice.description and choice.classes else []
    namings += [choice.trained_on.classes] if choice.trained_on else []
    if listed in namings:
        return listed
    for names in namings:
        if sorted(names) == sorted(listed):
            return names
    if any(len(names) != len(listed) or moves_a_class(names, listed) for names in namings):
        raise DarkpyError(f"{choice.weights} was trained on other labels than those of {data}")
    return listed


def resizing_as_darknet(config: Config) -> Config:
    unsaid = {key: value for key, value in AS_DARKNET.items() if key not in config.net_section}
    if config.net.head:  # Darknet stretches a detector's pictures, as darkpy does
        unsaid.pop("resize", None)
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
    display: Display | None = None,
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
        with watching(display=display) as watcher, new_session(start, watcher.progress) as session:
            run = train_network(session, watcher)
    except NothingToTrain as reason:
        log.warning("%s, so nothing is trained; -clear starts the schedule again", reason)
        return weights
    print_outcome(run)
    assert session.checkpoints.backup
    click.echo(printable(f"The final weights are also in {session.checkpoints.backup.final}"))
    return str(run.path / LAST)


def score(choice: Choice, net: Model, data: Path, listed: DataFile, classes: list[str]) -> Any:
    """Score the `valid` list, else the images that training held out, else the `train` list."""
    from darkpy.data.sources.readers import locate
    from darkpy.inference.evaluation import evaluate
    from darkpy.inference.testing import held_out_of, unseen_images
    from darkpy.terminal.progress import watching

    source, trained = locate(data), choice.trained_on
    lists = {split: line.value for split, line in listed.lists.items()}
    with watching() as watcher:
        held_out, progress = held_out_of(net, source, trained, classes), watcher.progress
        split = "validation"
        if not held_out and "train" in lists and lists.get(split, lists["train"]) == lists["train"]:
            log.info("no images are known to be held out, so the `train` list is scored")
            split = "train"
        images = unseen_images(net, source, trained, classes, held_out, split, progress)
        return evaluate(net, images, progress=progress)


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
@options.force
@options.layers
def partial(cfg: str, source: str, out: str, layers: int, force: bool) -> None:
    """Keep the first N layers of a weights file, to fine-tune from.

    \b
    darkpy partial cfg/darknet19.cfg darknet19.weights darknet19.conv.23 23
    """
    from darkpy.config import load_config
    from darkpy.inference.weights_source import find_weights
    from darkpy.network.weights import write_partial
    from darkpy.runs.description import Description, check_room_beside, read_description
    from darkpy.runs.finding import refuse_to_lose_weights

    config, found, target = load_config(cfg), find_weights(source), Path(out)
    refuse_to_lose_weights(target, found.path)
    check_room_beside(target)
    described = found.description.applied_to(config) if found.description else config
    cut = Description.of(replace(described, layers=config.layers[:layers]), None, found.description)
    cut = replace(cut, is_partial=True)
    if target.exists():
        if target.samefile(config.path):
            raise DarkpyError(f"writing {out} would lose the cfg\nhelp: choose another name")
        earlier = None if force else read_description(target)
        if not (force or (earlier and earlier.is_partial and earlier.has_layers_of(cut))):
            raise DarkpyError(f"{out} already exists\nhelp: choose another name, or add --force")
    write_partial(config, found.path, target, layers)
    cut.save_beside(target, target.read_bytes())
    click.echo(printable(f"Wrote layers 0 to {layers - 1} to {out}"))
