"""What the Tab key offers for an argument. click completes commands and options by itself."""

import glob
from collections.abc import Iterable

import click
from click.shell_completion import CompletionItem


def path(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return _paths_or((), typed)


def cfg(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from darkpy.config import cfg_names

    return _paths_or(cfg_names(), typed)


def data(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from darkpy.data.downloads import NAMES

    return _paths_or(NAMES, typed)


def _paths_or(names: Iterable[str], typed: str) -> list[CompletionItem]:
    """A shell offers either paths or words, so names are offered only where no path fits."""
    words = [CompletionItem(name) for name in sorted(names) if name.startswith(typed)]
    if words and not glob.glob(f"{glob.escape(typed)}*"):
        return words
    return [CompletionItem(typed, type="file")]
