"""Feature maps as the kernels see them, and the cheap steps that wait until a strip is read.

Maps are (images, height, width, channels): a vector holds neighbouring channels of one pixel. The
channels are padded to whole vectors, with finite numbers that nobody uses and a gradient of zero.

A step such as y = activation(z * scale + shift) is cheap beside a trip to memory. So only z is
stored, and the step runs on each strip that a later operation reads.

Work on maps goes in strips: a few whole images, or a few rows of one, that fit in cache.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from darkpy.engine.kernels.moves import clear, clear_border, copy
from darkpy.engine.kernels.normalisation import SCALE, SHIFT
from darkpy.engine.kernels.pointwise import activate
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, borrow, scratch_maps
from darkpy.engine.runtime.simd import Int, Vec, View, at_least, at_most, fma
from darkpy.engine.runtime.target import LANES, round_up

Part = tuple[slice, slice, slice, slice]  # images, rows, columns, channels
ALL = slice(None)
STRIP_FLOATS = 1 << 14
SERIAL_FLOATS = 1 << 12  # so few that a second thread costs more than it saves


def size_of(part: Part, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(len(range(*some.indices(length))) for some, length in zip(part, shape))


class Sink(NamedTuple):
    """Takes maps strip by strip, while each is in cache."""

    take: Callable[[Part, Floats], None]
    arrays: Sequence[Floats] = ()  # the maps in memory that `take` reads or writes
    row_step: int = 1  # strips must start at multiples of this row


class Source:
    """Maps of (images, height, width, channels) that may be computed only as they are read."""

    shape: tuple[int, ...]
    arrays: Sequence[Floats] = ()  # the maps in memory that `write` reads
    row_step = 1  # parts must start and stop at multiples of this, or at the last row

    def stored(self) -> Floats | None:
        """The values, if they are in memory as they are."""
        return None

    def write(self, part: Part, out: Floats) -> None:
        """Record the calls that put a part's values into `out`."""
        raise NotImplementedError

    def read(self, part: Part, space: str = "read") -> Floats:
        """A part's values, where they lie or else in the scratch of that name."""
        if (values := self.stored()) is not None:
            return values[part]
        self.write(part, out := scratch_maps(space, *size_of(part, self.shape)))
        return out

    def send_to(self, sink: Sink) -> None:
        """Record one stage that hands all strips to the sink."""
        for part in parallel_strips(self.shape, self.row_step):
            sink.take(part, self.read(part))

    def values(self) -> Floats:
        """All the values, in one contiguous array."""
        values = self.stored()
        if values is None or not values.flags.c_contiguous:
            values = borrow(*self.shape)
            for part in parallel_strips(self.shape, self.row_step):
                self.write(part, values[part])
        return values


def cleared(*shape: int) -> Floats:
    """Borrowed maps, which each run of the tape sets to zero."""
    maps = borrow(*shape)
    for part in parallel_strips(shape):
        clear(maps[part])
    return maps


def copy_channels(source: Source, channels: slice, target: Floats) -> None:
    """Record a stage that copies some channels of each pixel, which need not be whole vectors."""
    for part in parallel_strips(source.shape, whole_pixels=True):
        copy(source.read(part)[..., channels], target[part[:3]])


def per_image(part: Part) -> Part:
    """The same images and channels, with all the pixels of some maps."""
    return part[0], ALL, ALL, part[3]


def read_padded(
    source: Source, images: slice, rows: range, columns: range, channels: slice,
    space: str = "padded",
) -> Floats:  # fmt: skip
    """Rows and columns of a source, which may reach beyond its borders: there they are 0."""
    _, height, width, _ = source.shape
    first = min(max(rows.start, 0), height) // source.row_step * source.row_step
    stop = max(first, min(round_up(rows.stop, source.row_step), height))
    part = (images, slice(first, stop), ALL, channels)
    top, left = min(rows.start, first), min(columns.start, 0)
    bottom, right = max(rows.stop, stop), max(columns.stop, width)
    if (top, bottom, left, right) == (first, stop, 0, width):
        padded = source.read(part, space)
    else:
        count, _, _, depth = size_of(part, source.shape)
        padded = scratch_maps(space, count, bottom - top, right - left, depth)
        clear_border(padded, first - top, stop - top, -left, width - left)
        if first < stop:
            source.write(part, padded[:, first - top : stop - top, -left : width - left])
    return padded[:, rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


def cut_strips(units: range, height: int, step: int, rows: int) -> Iterator[tuple[slice, slice]]:
    """Cut a thread's share into strips, each (images, rows) with about `rows` rows in all.

    A unit is `step` rows of an image, or what is left of it; they are counted through the batch.
    """
    per_image, per_strip = -(-height // step), max(1, rows // step)
    at = units.start
    while at < units.stop:
        image, row = divmod(at, per_image)
        whole_images = (units.stop - at) // per_image if row == 0 and per_strip >= per_image else 0
        if whole_images:
            for some in _even_pieces(range(image, image + whole_images), per_strip // per_image):
                yield slice(some.start, some.stop), slice(0, height)
            at += whole_images * per_image
        else:
            rest = range(row, min(per_image, row + units.stop - at))
            for some in _even_pieces(rest, per_strip):
                stop = min(some.stop * step, height)
                yield slice(image, image + 1), slice(some.start * step, stop)
            at += len(rest)


def _even_pieces(items: range, most: int) -> list[range]:
    count = -(-len(items) // most)
    return [tape.share(items, i, count) for i in range(count)]


def parallel_strips(
    shape: tuple[int, ...], step: int = 1, whole_images: bool = False, whole_pixels: bool = False
) -> Iterator[Part]:
    """Record one stage over maps of that shape. Where rows are too few, threads share channels.

    With `whole_images`, all rows of an image go to one thread; with `whole_pixels`, all channels.
    """
    images, height, width, channels = shape
    threads = tape.free_workers() if math.prod(shape) > SERIAL_FLOATS else 1
    vectors = range(0, channels, LANES)
    per_image = -(-height // step)
    turn = per_image if whole_images else 1
    members = min(threads, images * per_image // turn)
    teams = 1 if whole_pixels else min(threads // members, len(vectors))
    for worker in tape.each_worker():
        member, team = divmod(worker, teams)
        if member >= members:
            continue
        mine = tape.share(vectors, team, teams)
        rows = STRIP_FLOATS // (width * len(mine) * LANES)
        turns = tape.share(range(0, images * per_image, turn), member, members)
        units = range(turns.start, turns.stop)
        for strip in cut_strips(units, height, step, rows):
            yield (*strip, ALL, slice(mine.start, min(mine.stop, channels)))


def channels_of(rows: Floats | None, part: Part) -> Floats | None:
    """A part's columns, in rows that have a number for each channel."""
    return None if rows is None else rows[..., part[3]]


@dataclass(eq=False)
class Maps(Source):
    """activation(z * scale + shift)."""

    z: Floats
    affine: Floats | None = None  # (rows, channels), with the scale and shift: see normalisation.py
    activation: str = "linear"

    def __post_init__(self) -> None:
        self.shape, self.arrays = self.z.shape, [self.z]

    def stored(self) -> Floats | None:
        return self.z if self.affine is None and self.activation == "linear" else None

    def view(self, part: Part) -> "Maps":
        return Maps(self.z[part], channels_of(self.affine, part), self.activation)

    def write(self, part: Part, out: Floats, plus: Floats | None = None) -> None:
        if self.shape[3] % LANES:  # the image itself, whose few channels are not padded
            copy(self.z[part], out)
        else:
            activate(self.z[part], channels_of(self.affine, part), self.activation, out, plus)


@dataclass(eq=False)
class Computed(Source):
    """Maps that `fill` works out whenever a part of them is read."""

    shape: tuple[int, ...]
    fill: Callable[[Part, Floats], None]
    arrays: Sequence[Floats] = ()
    row_step: int = 1
    whole_pixels: bool = False  # it can give only all the channels at once

    def write(self, part: Part, out: Floats) -> None:
        if self.whole_pixels and out.shape[3] < self.shape[3]:
            copy(self.read((*part[:3], ALL), "whole pixels")[..., part[3]], out)
        else:
            self.fill(part, out)


# An epilogue: the steps that follow a convolution can also run on its sums, before they are stored.
# One kernel serves all activations of the form min(max(x, slope * x), top). These are (slope, top).
BENDS = {
    "linear": (1.0, math.inf),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "leaky": (0.1, math.inf),
    "revleaky": (0.1, math.inf),
    "relie": (0.01, math.inf),
}


class Epilogue(NamedTuple):
    """y = activation(z * scale + shift), with other maps added before or after the activation."""

    affine: Floats
    activation: str
    plus: Floats | None = None
    plus_first: bool = False

    def of(self, part: Part) -> "Epilogue":
        plus = None if self.plus is None else self.plus[part]
        return self._replace(affine=self.affine[:, part[3]], plus=plus)


def write_epilogue(
    z: Vec, affine: View, c: Int | int, slope: Vec, top: Vec,
    plus: Vec | None = None, plus_first: bool = False,
) -> Vec:  # fmt: skip
    y = fma(z, affine[SCALE, c], affine[SHIFT, c])
    if plus and plus_first:
        y += plus
    y = at_most(at_least(y, y * slope), top)
    return y + plus if plus and not plus_first else y


def apply_epilogue(z: Floats, epilogue: Epilogue, y: Floats) -> None:
    """For methods whose own kernels cannot: a pass over a strip that is still in cache."""
    affine, name, plus, plus_first = epilogue
    activate(z, affine, "linear" if plus_first else name, y, plus)
    if plus_first:
        activate(y, None, name, y)
