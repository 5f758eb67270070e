"""Darknet's spelling of the commands. This file has what `classifier` and `detector` share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from darkpy.cli.training import as_one_team, print_outcome
from darkpy.errors import DarkpyError, log
from darkpy.terminal.messages import printable

if TYPE_CHECKING:
    from darkpy.config import Config
    from darkpy.data.formats.darknet import DataFile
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


def open_project(
    action: str, data: Path, cfg: str, settings: dict[str, str], task: str
) -> tuple[DataFile, Config]:
    """The .data file and the cfg, once they are known to suit the command and each other."""
    from darkpy.config import load_config
    from darkpy.data.formats.darknet import read_data_file
    from darkpy.layers import build_layers

    if action == "train":
        click.get_current_context().with_resource(as_one_team())
    listed, config = read_data_file(data), load_config(cfg, settings)
    check_task(config, task)
    build_layers(config, len(listed.classes))  # refuses a net with another number of classes
    return listed, config


def load(
    data: Path,
    listed: DataFile,
    config: Config,
    weights: str | None,
    threads: int | None,
    plain: bool,
) -> tuple[Model, list[str]]:
    """The trained net, and the .data file's classes in the order of its outputs."""
    from darkpy.data.names import match_classes
    from darkpy.model.loading import load_model
    from darkpy.tasks import task_of

    def as_darknet(described: Config) -> Config:
        check_task(described, task_of(config).name)
        return resizing_as_darknet(described)

    classes = listed.classes
    net = load_model(
        config, weights, names=classes, defaults=as_darknet, threads=threads, plain=plain
    )
    namings = net.description.namings if net.description else []
    if namings and classes not in namings:  # The labels count by name, or else by their order.
        outputs = match_classes(classes, *namings, by_place_from=0)
        if None in outputs:
            raise DarkpyError(
                f"{net.weights_path} was trained on other labels than those of {data}"
            )
        classes = [classes[outputs.index(output)] for output in range(len(classes))]
    shown = dict(zip(listed.classes, listed.names))
    net.labels = listed.names if classes == listed.classes else [shown[name] for name in classes]
    return net, classes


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
    from darkpy.training import pipeline
    from darkpy.training.checks import NothingToTrain

    base = (backup or Path("backup")) / (config.path.name.partition(".")[0] or "net")
    request = pipeline.Request(
        resizing_as_darknet(config), data, weights, seed=seed, threads=threads, plain=plain,
        keep_seen=not clear, backup=base,
    )  # fmt: skip
    try:
        with watching(display=display) as watcher:
            run = pipeline.train(request, watcher)
    except NothingToTrain as reason:
        log.warning("%s, so nothing is trained; -clear starts the schedule again", reason)
        return weights
    print_outcome(run)
    click.echo(printable(f"The final weights are also in {base}_final.weights"))
    return str(run.path / LAST)


def score(net: Model, data: Path, listed: DataFile, classes: list[str]) -> Any:
    """Score the `valid` list, else the images that training held out, else the `train` list."""
    from darkpy.model.testing import NoSuchSplit, evaluate, images_to_test
    from darkpy.terminal.progress import watching

    lists, split = {split: line.value for split, line in listed.lists.items()}, "validation"
    with watching() as watcher:
        images = None
        division = net.description and net.description.division
        is_train = "train" in lists and lists.get(split, lists["train"]) == lists["train"]
        if not is_train or (division and division.held_out):
            try:
                images = images_to_test(net, data, split, watcher.progress, classes)[0]
            except NoSuchSplit:
                if not is_train:
                    raise
        if images is None:
            log.info("no images are known to be held out, so the `train` list is scored")
            images = images_to_test(net, data, "train", watcher.progress, classes)[0]
        return evaluate(net, images, progress=watcher.progress)


def predict(net: Model, path: str, **options: Any) -> Any:
    """The answer for one picture."""
    from darkpy.data.pictures.video import is_video, name_of

    if is_video(path) or Path(path).is_dir():
        help = "`darkpy predict` takes folders and videos"
        kind = "folder" if Path(path).is_dir() else "video"
        raise DarkpyError(f"{name_of(path)} is a {kind}\nhelp: {help}")
    return net.predict([path], **options)[0]
