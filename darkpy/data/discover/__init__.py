"""Finding out how a data set is to be read."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darkpy.config.options import DatasetOptions
from darkpy.data.plan import Keys, Plan
from darkpy.data.sources.named import CLASSES, NAMES
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import locate, read_source

Data = str | Path | tuple[Any, Any]  # a name, a path, or arrays of images and labels


@dataclass(frozen=True, eq=False)
class Source:
    """The data, located."""

    name: str  # a data set's name, or an absolute path; "" for arrays
    arrays: Any = None

    @property
    def is_named(self) -> bool:
        return self.name in NAMES


def open_source(data: Data, base: Path = Path()) -> Source:
    """A relative path starts at `base`."""
    return Source(locate(data, base)) if isinstance(data, str | os.PathLike) else Source("", data)


def find_plan(
    source: Source,
    keys: Keys | DatasetOptions,
    like: Plan | None = None,
    tasks: Collection[str] = (),
    is_own: bool = False,
) -> Plan:
    """The one way to read `source`. `tasks` are those that the cfg can learn; by default, all."""
    said = like or keys
    answers: dict[str, Any] = {"label": said.label, "images": said.images}
    if source.is_named and said.task in ("", "classify"):
        splits = {"train": [source.name], "test": [source.name]}
        return Plan("named", "classify", splits, classes=CLASSES[source.name])
    known = tuple(like.classes) if like else ()
    no_boxes = bool(tasks) and "detect" not in tasks
    options = ReadOptions(said.label, said.images, said.task, known, bool(like), no_boxes)
    readers = read_source(source.name or source.arrays, options=options)
    first = next(iter(readers.values()))()
    splits = {split: [] for split in readers}
    return Plan("files", first.task, splits, classes=first.classes, **answers)
