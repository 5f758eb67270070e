"""Options that several commands share, how they are read, and what the Tab key offers for them."""

import glob
import json
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

import darkpy
from darkpy import shell


def refuse_repeats(context: click.Context, arguments: list[str]) -> None:
    """Refuse a second value for an option that takes one, since click would drop the first."""
    *_, given = context.command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(given).items():
        is_valued = isinstance(option, click.Option) and option.expose_value and not option.is_flag
        if count > 1 and is_valued and not option.multiple:
            message = f"{option.opts[0]} takes one value, but is given {count} times"
            raise click.UsageError(message, context)


def read_settings(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for setting in given:
        key, equals, value = setting.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"expected KEY=VALUE, as in epochs=3, not `{key}{equals}`")
        key = key.strip().lower()
        if settings.setdefault(key, value) != value:
            raise click.BadParameter(f"`{key}` is set to both {settings[key]} and {value}")
    return settings


def load_layers(context: click.Context, _: click.Parameter, files: tuple[str, ...]) -> None:
    for file in () if context.resilient_parsing else files:  # the Tab key runs no code
        darkpy.load_layers(file)
    shell.layer_files[:] = files


# What the Tab key offers for an argument. click completes commands and options by itself.


PATH = click.Path(readable=False)  # A command words the faults of its files by itself.


def complete_cfg(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from darkpy.config import cfg_names

    return _paths_or(cfg_names(), typed)


def complete_data(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from darkpy.data.downloads import NAMES

    return _paths_or(NAMES, typed)


def _paths_or(names: Iterable[str], typed: str) -> list[CompletionItem]:
    """A shell offers either paths or words, so names are offered only where no path fits."""
    words = [CompletionItem(name) for name in sorted(names) if name.startswith(typed)]
    if words and not glob.glob(f"{glob.escape(typed)}*"):
        return words
    return [CompletionItem(typed, type="file")]


class Number(click.Option):
    """An option whose limits show in its errors, but do not crowd its help."""

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        return {} if self.default is None else {"default": str(self.default)}


def number(name: str, help: str, kind: Any, metavar: str, default: float | None = None) -> Any:
    return click.option(name, cls=Number, type=kind, metavar=metavar, default=default, help=help)


def whole(name: str, help: str, low: int = 1, high: int | None = None, **default: int) -> Any:
    return number(name, help, click.IntRange(low, high), "N", **default)


def share(name: str, help: str, default: float) -> Any:
    return number(name, help, click.FloatRange(0, 1), "P", default)


file = partial(click.option, metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
folder = partial(click.option, metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
settings = partial(
    click.option, "--set", "overrides", metavar="KEY=VALUE", multiple=True, callback=read_settings
)
data_option = partial(click.option, "--data", metavar="DATA", shell_complete=complete_data)

# An option that Python's functions have too takes the name of their argument, and is passed on.

overrides = settings(
    help="Override a key of the cfg, as in epochs=3, or 0.filters=8 for layer 0. May be repeated."
)
data = data_option(
    help="A folder, archive, table, .npz or .data file; or mnist, fashion-mnist or cifar10."
)
model = click.option(
    "--model",
    metavar="MODEL",
    shell_complete=complete_cfg,
    help="A run folder or a cfg. Default: the latest run.",
)
weights = click.option(
    "--weights",
    metavar="WEIGHTS",
    type=PATH,
    help="A .weights or .safetensors file, a run folder, or hf:OWNER/NAME.",
)
layers = click.option(
    "--layers",
    "layer_files",
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=load_layers,
    type=PATH,
    help="A Python file with your own layer types.",
)
seed = whole("--seed", "Decides all that is random.", low=0, default=0)
invert = click.option("--invert", is_flag=True, help="Swap dark and light in the picture first.")
force = click.option("--force", is_flag=True, help="Replace a file that is there.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def running(command: Any) -> Any:
    """The options of every command that runs a net."""
    threads = whole("--threads", "How many threads to use. Default: one a core.")
    plain = click.option("--plain", is_flag=True, help="Run the layers as Python, for a debugger.")
    return threads(plain(layers(command)))


def print_json(value: object) -> None:
    click.echo(json.dumps(value))
