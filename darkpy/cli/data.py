"""data: seeing how a data set is read, without training."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING, Any

import click

from darkpy.cli import options
from darkpy.errors import log

if TYPE_CHECKING:
    from darkpy.config import NetOptions
    from darkpy.errors import Progress

# The size matters only to the search for copies, and to tables of pixels that are not square.
NET = {"width": 32, "height": 32, "channels": 3}


@click.command()
@click.argument("source", metavar="DATA", shell_complete=options.complete_data)
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=options.read_settings,
    help="Say how to read it, by the cfg key task, label, images, unlabelled or ignore.",
)
@options.as_json
def data(source: str, settings: dict[str, str], as_json: bool) -> None:
    """Show how a data set is read, and what is left out.

    DATA is anything that `train --data` takes.

    \b
    darkpy data photos.zip
    darkpy data table.csv --set label=breed
    """
    from darkpy.config import parse_config
    from darkpy.terminal.progress import watching
    from darkpy.terminal.tables import long_summary

    net = parse_config("[net]\n[softmax]", "data", NET | settings).net
    with watching() as watcher:
        overview = survey(source, net, watcher.progress)
    if as_json:
        options.print_json(overview)
    else:
        click.echo(long_summary(overview))


def survey(data: str, net: NetOptions, progress: Progress) -> dict[str, Any]:
    """The plan, and what it gives. Every image is decoded, to find the unreadable ones."""
    from darkpy.data.discover import find_plan, open_source
    from darkpy.data.formats import read
    from darkpy.data.splits.dataset import open_own_splits

    left_out = []

    def collect(record: logging.LogRecord) -> bool:
        if hasattr(record, "left_out") and record.left_out not in left_out:
            left_out.append(record.left_out)
        return not hasattr(record, "left_out")

    log.addFilter(collect)
    try:
        source = open_source(data)
        plan = find_plan(source, net.dataset)
        listings = read(source, plan, progress)
        splits = open_own_splits(listings, net, os.cpu_count() or 1, progress, source.is_named)
    finally:
        log.removeFilter(collect)
    facts = {
        name: {"images": len(split), "read_as": listings[name].how} | split.targets.summary()
        for name, split in splits.items()
    }
    overview = {"task": plan.task, "classes": plan.classes, "splits": facts, "left_out": left_out}
    return overview | {"plan": plan.to_dict()}
