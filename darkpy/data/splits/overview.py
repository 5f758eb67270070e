"""How a data set is read, as plain values: the result of `darkpy data`."""

import logging
import os
from typing import Any

from darkpy.config import NetOptions
from darkpy.data.progress import Progress
from darkpy.data.sources.named import NAMES
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.dataset import open_own_splits
from darkpy.data.splits.split import Split
from darkpy.errors import log


def survey(source: Source, net: NetOptions, progress: Progress) -> dict[str, Any]:
    """The data's own splits. Every image is decoded, so that the unreadable ones are known."""
    left_out = []

    def collect(record: logging.LogRecord) -> bool:
        if hasattr(record, "left_out") and record.left_out not in left_out:
            left_out.append(record.left_out)
        return not hasattr(record, "left_out")

    log.addFilter(collect)
    try:
        readers = read_source(source, progress, ReadOptions.for_new_model(net.dataset))
        listings = {name: read() for name, read in readers.items()}
        splits = open_own_splits(listings, net, os.cpu_count() or 1, progress, source in NAMES)
    finally:
        log.removeFilter(collect)
    listing = next(iter(splits.values())).pixels.listing
    return {
        "task": listing.task,
        "classes": listing.classes,
        "splits": {name: _describe(split) for name, split in splits.items()},
        "left_out": left_out,
    }


def _describe(split: Split) -> dict[str, Any]:
    listing = split.pixels.listing
    counts = dict(zip(listing.classes, split.class_sizes.tolist()))
    facts = {"images": len(split), "counts": counts, "read_as": listing.how}
    if listing.task == "regress":
        ranges = zip(split.labels.min(axis=0).tolist(), split.labels.max(axis=0).tolist())
        facts["ranges"] = dict(zip(listing.classes, ranges))
    if listing.task == "detect":
        facts["backgrounds"] = sum(not len(boxes) for boxes in split.labels)
    return facts
