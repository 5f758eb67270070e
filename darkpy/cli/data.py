"""data: seeing how a data set is read, without training."""

from __future__ import annotations

import logging
import os
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darkpy.cli import options
from darkpy.errors import DarkpyError, log

if TYPE_CHECKING:
    from darkpy.config import NetOptions
    from darkpy.data.listing import Listing
    from darkpy.errors import Progress

# The size matters only to the search for copies, and to tables of pixels that are not square.
NET = {"width": 32, "height": 32, "channels": 3}


@click.command()
@click.argument("source", metavar="DATA", shell_complete=options.complete_data)
@options.settings(help="Say how to read it, by the key task, label, images, unlabelled or ignore.")
@options.folder("--draw", help="Write each picture with its label drawn on it.")
@options.folder("--labels", help="Write the boxes as YOLO's files, or the masks as PNG files.")
@options.as_json
def data(
    source: str, overrides: dict[str, str], draw: Path | None, labels: Path | None, as_json: bool
) -> None:
    """Show how a data set is read, and what is left out.

    DATA is anything that `train --data` takes.

    \b
    darkpy data photos.zip
    darkpy data table.csv --set label=breed
    darkpy data coco-export/ --draw drawn/
    """
    from darkpy.config import parse_config
    from darkpy.terminal.progress import watching
    from darkpy.terminal.tables import long_summary

    net = parse_config("[net]\n[softmax]", "data", NET | overrides).net
    with watching() as watcher:
        overview, listings = survey(source, net, watcher.progress)
        for split, listing in listings.items():
            if labels:
                write_labels(listing, labels / split, watcher.progress)
            if draw:
                draw_labels(listing, draw / split, net, watcher.progress)
    if as_json:
        options.print_json(overview)
    else:
        click.echo(long_summary(overview))


def survey(
    data: str, net: NetOptions, progress: Progress
) -> tuple[dict[str, Any], dict[str, Listing]]:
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
    return overview | {"plan": plan.to_dict()}, listings


def short_names(listing: Listing) -> list[str]:
    """The pictures' paths below the folder that they share. None leads out of that folder."""
    paths = [[x for x in re.split(r"[/\\:]", name) if x.strip(".")] for name in listing.names]
    shared = len(os.path.commonprefix([parts[:-1] for parts in paths]))
    return ["/".join(parts[shared:]) for parts in paths]


def write_labels(listing: Listing, folder: Path, progress: Progress) -> None:
    from darkpy.data.label_files import LabelFiles

    paths = list(map(str, listing.images if isinstance(listing.images, list) else listing.names))
    pictures = dict(zip(paths, short_names(listing)))
    files = LabelFiles(folder, "data --labels", type(listing.targets), listing.classes, pictures)
    for row, path in enumerate(paths):
        if path in files.places:
            files.write(path, listing.labels[row])
        progress("writing labels", row + 1, len(listing))
    files.close()


def draw_labels(listing: Listing, folder: Path, net: NetOptions, progress: Progress) -> None:
    from darkpy.data.files import Member
    from darkpy.data.pictures.cache import unflatten
    from darkpy.data.pictures.images import FileContent, in_full
    from darkpy.tasks.drawing import draw_marks, encoded
    from darkpy.terminal.predictions import PictureFolder

    drawings, pictures = cache(PictureFolder), listing.images
    if getattr(pictures, "ndim", 0) == 2:
        pictures = unflatten(listing, net.input.width, net.input.height)
    for row, (name, picture) in enumerate(zip(map(Path, short_names(listing)), pictures)):
        try:
            is_packed = isinstance(picture, Member)
            image = in_full(FileContent(str(name), picture.read()) if is_packed else picture)
        except DarkpyError as error:
            log.warning("%s is not drawn: %s", name, error)
            continue
        drawn = encoded(draw_marks(image, listing.targets.marks(listing.labels[row])))
        drawings(folder / name.parent).save(drawn, name.stem, ".jpg")
        progress("drawing", row + 1, len(listing))
    log.info("the drawings are in %s", folder)
