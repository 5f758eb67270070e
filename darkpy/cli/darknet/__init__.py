"""Darknet's spelling of the commands. This file has what `classifier` and `detector` share."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from darkpy.cli.training import print_outcome
from darkpy.errors import DarkpyError, log
from darkpy.terminal.messages import printable

if TYPE_CHECKING:
    from darkpy.config import Config
    from darkpy.data.sources.darknet import DataFile
    from darkpy.model.loading import FoundModel as Choice
    from darkpy.model.model import Model
    from darkpy.terminal.progress import Display


class Command(NamedTuple):
    name: str
    purpose: str
    resizing: dict[str, object]  # the cfg keys that resize pictures as this command does in Darknet


COMMANDS = {
    "classify": Command("classifier", "one class an image", {"resize": "crop", "antialias": 0}),
    "detect": Command("detector", "boxes", {"antialias": 0}),
}


def check_task(config: Config, wanted: str) -> None:
    from darkpy.tasks import task_of

    if (task := task_of(config).name) != wanted:
        name, purpose, _ = COMMANDS[wanted]
        other = f"`darkpy {COMMANDS[task].name}`, or " if task in COMMANDS else ""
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
    from darkpy.model.run import latest_run_of
    from darkpy.model.weights import find_weights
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
    """Darknet's way to bring a picture to size, as far as the cfg names no other."""
    from darkpy.tasks import task_of

    keys = dict(COMMANDS[task_of(config).name].resizing)
    if config.net.input.interpolation != "bilinear":  # Darknet's resizing can do no other.
        del keys["antialias"]
    return config.with_net(**{key: x for key, x in keys.items() if key not in config.net_section})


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
    from darkpy.model.run import LAST
    from darkpy.terminal.progress import watching
    from darkpy.training.loop import train_network
    from darkpy.training.starting import NothingToTrain, Start, new_session

    base = (backup or Path("backup")) / (config.path.name.partition(".")[0] or "net")
    config = resizing_as_darknet(config)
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
    from darkpy.model.testing import evaluate, held_out_of, unseen_images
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
