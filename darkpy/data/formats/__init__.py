"""Reading a data set as its plan says."""

from collections.abc import Collection

from darkpy.data.discover import Source
from darkpy.data.plan import Plan
from darkpy.data.progress import Progress, silent
from darkpy.data.sources.listing import Listing
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import read_source


def read(
    source: Source, plan: Plan, progress: Progress = silent, only: Collection[str] = ()
) -> dict[str, Listing]:
    """Each split's pictures and targets, or those of the splits in `only`."""
    options = ReadOptions(plan.label, plan.images, plan.task, tuple(plan.classes), True)
    readers = read_source(source.name or source.arrays, progress, options)
    return {split: one() for split, one in readers.items() if split in (only or readers)}
