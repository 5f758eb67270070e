"""What `classifier` and `detector` share: training, loading and scoring, from a .data file."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import Any

import click

from darkpy.cli.training import as_one_team, print_outcome
from darkpy.config import Config, load_config
from darkpy.data.formats.darknet import read_data_file
from darkpy.data.names import match_classes
from darkpy.data.pictures.video import is_video, name_of
from darkpy.errors import DarkpyError, log
from darkpy.layers import build_layers
from darkpy.model.loading import as_described, model_of, untrained
from darkpy.model.model import Model
from darkpy.model.run import LAST, latest_run_of
from darkpy.model.testing import NoSuchSplit, evaluate, images_to_test
from darkpy.model.weights import find_weights
from darkpy.tasks import task_of
from darkpy.terminal.messages import printable, say

COMMANDS = {"classify": "classifier", "detect": "detector"}  # by task


class Project:
    """A .data file and a cfg that suit each other, and the command of this task."""

    def __init__(self, task: str, action: str, flags: Flags) -> None:
        if action == "train":
            click.get_current_context().with_resource(as_one_team())
        self.task, self.flags, self.listed = task, flags, read_data_file(flags.data)
        self.config = load_config(flags.cfg, flags.overrides)
        self.classes = self.listed.classes  # `load` puts them in the order of the net's outputs.
        self._check_task(self.config)
        build_layers(self.config, len(self.classes))  # This refuses another number of classes.

    def _check_task(self, config: Config) -> None:
        if (task := task_of(config).name) != self.task:
            purpose = "boxes" if self.task == "detect" else "one class an image"
            other = f"`darkpy {COMMANDS[task]}`, or " if task in COMMANDS else ""
            raise DarkpyError(
                f"`{COMMANDS[self.task]}` is for {purpose}, but this model has task={task}\n"
                f"help: use {other}`darkpy train`, `darkpy test` and `darkpy predict`"
            )

    def _resized(self) -> Config:
        """The cfg with Darknet's way to bring a picture to size, as far as it names no other."""
        config = self.config
        if self.task == "classify" and "resize" not in config.net_section:
            config = config.with_net(resize="crop")
        if "antialias" not in config.net_section and config.net.input.interpolation == "bilinear":
            config = config.with_net(antialias=0)
        return config

    def train(self, weights: str | None, display: Any = None) -> str | None:
        """Returns the final weights."""
        from darkpy.terminal.progress import watching
        from darkpy.training import pipeline
        from darkpy.training.checks import NothingToTrain

        flags, name = self.flags, self.config.path.name.partition(".")[0] or "net"
        base = (self.listed.backup or Path("backup")) / name
        request = pipeline.Request(
            self._resized(), flags.data, weights, seed=flags.seed,
            threads=flags.threads, plain=flags.plain, keep_seen=not flags.clear, backup=base,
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

    def load(self, weights: str | None) -> Model:
        """The trained net, with the .data file's names."""
        listed, flags = self.listed, self.flags
        if not (origin := weights or latest_run_of(self.config.path)):
            raise untrained(self.config.path)
        found = find_weights(origin)
        config = as_described(self.config if found.description else self._resized(), found)
        net = model_of(config, found, names=self.classes, threads=flags.threads, plain=flags.plain)
        self._check_task(net.config)
        namings, net.labels = found.description.namings if found.description else [], listed.names
        if namings and listed.classes not in namings:  # They count by name, or else by their order.
            outputs = match_classes(listed.classes, *namings, by_place_from=0)
            if None in outputs:
                message = f"{found.path} was trained on other labels than those of {flags.data}"
                raise DarkpyError(message)
            order = [outputs.index(output) for output in range(len(outputs))]
            self.classes = [listed.classes[place] for place in order]
            net.labels = [listed.names[place] for place in order]
        return net

    def score(self, net: Model) -> Any:
        """Score the `valid` list, else the images that training held out, else the `train` list."""
        from darkpy.terminal.progress import watching

        def scored(split: str) -> Any:
            with watching() as watcher:
                images, _ = images_to_test(net, data, split, watcher.progress, self.classes)
                return evaluate(net, images, progress=watcher.progress)

        data, lists = self.flags.data, {x: line.value for x, line in self.listed.lists.items()}
        if "train" not in lists or lists.get("validation", lists["train"]) != lists["train"]:
            return scored("validation")
        if net.description and net.description.division and net.description.division.held_out:
            with suppress(NoSuchSplit):
                return scored("validation")
        log.info("no images are known to be held out, so the `train` list is scored")
        return scored("train")


def typed_paths(prompt: str = "") -> Iterator[str]:
    """Without an image, Darknet reads paths from standard input. Scripts split at its prompt."""
    if sys.stdin.isatty() and not prompt:
        log.info("enter an image's path on each line")
    click.echo(prompt, nl=False)
    for path in filter(None, (line.lstrip("\ufeff").strip().strip('"') for line in sys.stdin)):
        yield path
        click.echo(prompt, nl=False)
    click.echo(nl=bool(prompt))


def answers(paths: Iterable[str], answer: Callable[[str], Any]) -> Iterator[Any]:
    """One for each picture. A fault is reported at once, and gives status 1 at the end."""
    failed = False
    for path in paths:
        try:
            if os.path.isdir(path) or is_video(path):
                kind = "folder" if os.path.isdir(path) else "video"
                help = "`darkpy predict` takes folders and videos"
                raise DarkpyError(f"{name_of(path)} is a {kind}\nhelp: {help}")
            yield answer(path)
        except DarkpyError as error:
            say(f"error: {error}")
            failed = True
    click.get_current_context().exit(int(failed))
