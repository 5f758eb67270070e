"""Hugging Face's parquet shards. Labels are read at once, and pictures as they are decoded."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any

from darkpy.data.files import File, Member, open_file
from darkpy.data.formats.columns import Column, cells_of
from darkpy.errors import DarkpyError

BATCH = 64  # pictures that are taken from a shard at a time


def open_shards(files: list[File]) -> tuple[Column, list[File], list[Column]]:
    """Of the rows of all `files`: the pictures' names, the pictures, and the other columns."""
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise DarkpyError(f"{files[0]} needs pyarrow\nhelp: pip install pyarrow") from None
    values: dict[str, list[Any]] = {}
    images: list[File] = []
    names = []
    for file in files:
        try:
            shard = _open(file)
            schema, rows = shard.schema_arrow, shard.metadata.num_rows
            pictures = [f.name for f in schema if "binary" in str(f.type)]
            if not pictures:
                raise ValueError("it has no column of pictures")
            others = [name for name in schema.names if name not in pictures]
            if values and others != list(values):
                raise ValueError(f"its columns are not those of {files[0]}")
            for name, column in shard.read(others).to_pydict().items():
                values.setdefault(name, []).extend(column)
        except Exception as error:  # on damaged files, pyarrow raises many kinds
            raise DarkpyError(f"cannot read {file}: {error}") from None
        if file is files[0]:
            stream = _Stream(pictures[0])
        version = file.version if isinstance(file, Member) else _version(file)
        images += [
            Member(f"{file}#{i}", version, partial(stream.read, file, i)) for i in range(rows)
        ]
        names += [f"{os.path.basename(str(file))}#{i}" for i in range(rows)]
    if not images:
        raise DarkpyError(f"{files[0]} has no rows")
    columns = [_column(name, cells, schema) for name, cells in values.items()]
    return Column(pictures[0], names), images, columns


class _Stream:
    """Reads on through a shard. Only to go back, or far ahead, does it start a row group anew."""

    def __init__(self, column: str) -> None:
        self.column = column
        self.file: File | None = None
        self.batches: Iterator[Any] = iter(())
        self.held: list[Any] = []  # the pictures from row `first` on
        self.first = self.group_end = 0

    def read(self, file: File, row: int) -> bytes:
        if file != self.file:
            self.shard, self.file, self.group_end = _open(file), file, 0
            facts = self.shard.metadata
            sizes = (facts.row_group(group).num_rows for group in range(facts.num_row_groups))
            self.starts = list(accumulate(sizes, initial=0))
        if not self.first <= row < self.group_end:
            group = bisect_right(self.starts, row) - 1
            self.first, self.group_end, self.held = self.starts[group], self.starts[group + 1], []
            self.batches = self.shard.iter_batches(BATCH, [group], [self.column], use_threads=False)
        while row >= self.first + len(self.held):
            self.first += len(self.held)
            self.held = next(self.batches).column(0).to_pylist()
        picture = self.held[row - self.first]
        return (picture["bytes"] if isinstance(picture, dict) else picture) or b""


def _open(file: File) -> Any:
    from pyarrow.parquet import ParquetFile

    source = open_file(file) if isinstance(file, Member) else file
    return ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)


def _version(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _column(heading: str, values: list[Any], schema: Any) -> Column:
    """With names in the place of a ClassLabel's numbers, of which -1 means no label."""
    with suppress(TypeError, KeyError, ValueError, AttributeError):  # it is no ClassLabel
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][heading]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        names = dict(enumerate(map(str, feature["names"])))
        named = [[names[i] for i in v] if isinstance(v, list) else names.get(v) for v in values]
        return Column(heading, cells_of(named), list(dict.fromkeys(names.values())))
    return Column(heading, cells_of(values))
