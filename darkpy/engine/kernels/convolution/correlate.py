"""One loop serves every fast convolution, forward and backward. It goes strip by strip:

    read a strip of the source, with its padding, into scratch    (a pending activation runs here)
    multiply it by the same strip of `partner`, for the gradient of the weights
    multiply it by the weights, and hand the result to the sink   (statistics, pooling, gradients)

A strip is small enough to stay in cache through all of this, so each map crosses memory once.
The loop runs in Python only while the tape is recorded.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from darkpy.engine.kernels import maps
from darkpy.engine.kernels.convolution.choice import CACHED_FLOATS, choose_methods, choose_teams
from darkpy.engine.kernels.convolution.filters import (
    ChannelShare,
    Filters,
    Subconvolution,
    backward_subconvolutions,
    forward_subconvolutions,
    length,
)
from darkpy.engine.kernels.convolution.packing import PackedWeights, find_balance
from darkpy.engine.kernels.maps import ALL, BENDS, Epilogue, Part, Sink, Source, size_of
from darkpy.engine.kernels.moves import clear, clear_border, copy
from darkpy.engine.kernels.tile import prefetching
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, scratch_maps
from darkpy.engine.runtime.target import LANES, round_up, whole_vectors

# A strip's input, output and workspace together. CPUs with the widest vectors have larger caches.
WORKING_FLOATS = 1 << (16 if LANES == 16 else 15)
MIN_ROWS = 8  # in a strip of a chain, where rows that two strips share are computed twice
# In a strip, so that weights from beyond the cache are worth fetching.
MIN_TILES, MIN_PIXELS = 64, 192


@dataclass
class _Team:
    """The threads that have the same output channels."""

    channels: ChannelShare
    members: int
    packed: dict[Subconvolution, PackedWeights]
    on_the_fly: bool  # the weights outweigh the maps, so these are one strip; see packing.py

    def pack(self, member: int) -> None:
        for packed in self.packed.values():
            packed.pack(member, self.members)


@dataclass
class Correlation:
    source: Source
    filters: Filters
    subconvs: list[Subconvolution]
    shape: tuple[int, ...]  # of the output
    sink: Sink | None = None  # takes the output; without it, only the gradient is found
    out: Floats | None = None  # where to keep the output, if anywhere
    partner: Source | None = None  # like the output; the gradient is that of sum(output * partner)
    epilogue: Epilogue | None = None  # applied to `out`

    def __post_init__(self) -> None:
        images, height, width, _ = self.shape
        self.training = tape.current().setup is None  # then weights are packed anew in each step
        self.rows = self.subconvs[0].down.count(height)  # the first subconv has the most outputs
        self.columns = self.subconvs[0].across.count(width)
        active = [subconv for subconv in self.subconvs if not subconv.is_empty]
        size = images, self.rows, self.columns
        self.methods = dict(zip(active, choose_methods(active, self.filters, size, self.training)))
        # Subconvolutions differ only in their taps. The one with the most sets the sizes for all.
        self.method = max(self.methods.values(), key=lambda method: method.rows * method.columns)
        steps = (other.row_step for other in (self.sink, self.partner) if other)
        self.step = math.lcm(self.method.tile, *steps)
        self.units = images * -(-self.rows // self.step)  # of `step` rows, for threads to share

    def record(self) -> None:
        threads, pixels = tape.free_workers(), self.step * self.columns
        shares = choose_teams(self.method, self.filters, self.units, pixels, threads, self.training)
        if Chained in map(type, (self.source, self.partner)):  # it computes whole pixels
            shares = [self.filters.share(self.filters.vectors)]
        balance = find_balance(self.filters, self.method) if self.sink else None
        members = min(threads // len(shares), self.units)
        teams = [self._make_team(channels, members, balance) for channels in shares]
        with tape.onto(tape.current().setup):
            for team, member in () if self.training else _each_member(teams):
                team.pack(member)
        for team, member in _each_member(teams):
            if self.training:  # each member has its own copy, so it waits for no other
                team.pack(member)
            strips = self._strips(team, member)
            for strip, following in zip_longest(strips, strips[1:]):
                with prefetching(list(self._memory_of(*following)) if following else []):
                    self._run_strip(team, member, *strip)
            for packed in team.packed.values():
                packed.unpack(member)
        if self.partner:
            _add_up(teams)

    def _make_team(self, channels: ChannelShare, members: int, balance: Floats | None) -> _Team:
        tiles = self.units * self.step * self.columns / self.method.tile**2
        few_pixels = self._is_heavy(channels) and tiles <= length(channels.outputs)
        on_the_fly = self.training and members == 1 and few_pixels
        team = _Team(channels, members, {}, on_the_fly)
        for subconv, method in self.methods.items():
            packed = team.packed[subconv] = PackedWeights(
                self.filters, subconv, method, channels, on_the_fly, balance
            )
            if self.sink:
                packed.make_room_for_weights(members, self.training)
            if self.partner:
                packed.make_room_for_gradients(members)
        return team

    def _is_heavy(self, channels: ChannelShare) -> bool:
        return self.method.packed_size * channels.weights > CACHED_FLOATS // 2

    def _strips(self, team: _Team, member: int) -> list[tuple[slice, slice]]:
        if team.on_the_fly:
            return [(slice(0, self.shape[0]), slice(0, self.rows))]
        method, channels = self.method, team.channels
        inputs, outputs = length(channels.inputs), length(channels.outputs)
        floats = inputs * method.stride_y * method.stride_x + outputs
        pixels = int(WORKING_FLOATS / (floats + method.workspace(inputs, outputs)))
        if self._is_heavy(team.channels):
            pixels = max(
                pixels,
                MIN_TILES * method.tile**2,
                MIN_PIXELS if self.partner or isinstance(self.source, Chained) else 0,
            )
        rows = pixels // round_up(self.columns, method.tile)
        if isinstance(self.source, Chained) and method.rows * self.source.method.rows > 1:
            rows = max(rows, MIN_ROWS // (method.stride_y * self.source.method.stride_y))
        units = tape.share(range(self.units), member, team.members)
        return list(maps.cut_strips(units, self.rows, self.step, rows))

    def _memory_of(self, images: slice, rows: slice) -> Iterator[Floats]:
        """Roughly what a strip will read and write."""
        arrays = [x for user in (self.source, self.partner, self.sink) if user for x in user.arrays]
        for array in (*arrays, self.epilogue.plus if self.epilogue else None, self.out):
            if array is not None:
                top, bottom = (y * array.shape[1] // self.rows for y in (rows.start, rows.stop))
                yield array[images, top : bottom + 1]

    def _run_strip(self, team: _Team, member: int, images: slice, rows: slice) -> None:
        parts = dict(self._parts(images, rows, team.channels.outputs))
        inputs = self._read(parts, images, rows.start, team.channels.inputs)
        for subconv, part in parts.items():
            if subconv.is_empty:
                clear(values := scratch_maps("out", *size_of(part, self.shape)))
            else:
                packed = team.packed[subconv]
                loaded = packed.method.load(inputs[subconv])
                if self.partner:
                    partner = self._read_partner(self.partner, part)
                    add = member in packed.started
                    packed.method.accumulate(loaded, partner, packed.gradient(member), add)
                if self.sink:
                    values = self._multiply(packed, member, loaded, part)
            if self.sink:
                self.sink.take(part, values)

    def _parts(
        self, images: slice, rows: slice, outputs: slice
    ) -> Iterator[tuple[Subconvolution, Part]]:
        """Each subconvolution's outputs in a strip."""
        for subconv in self.subconvs:
            height = min(rows.stop, subconv.down.count(self.shape[1])) - rows.start
            width = subconv.across.count(self.shape[2])
            if height > 0 and width > 0:
                ys, xs = subconv.down.outputs(rows.start, height), subconv.across.outputs(0, width)
                yield subconv, (images, ys, xs, outputs)

    def _read(
        self, parts: dict[Subconvolution, Part], images: slice, row: int, channels: slice
    ) -> dict[Subconvolution, Floats]:
        """Read one padded strip that covers all subconvolutions, and give each its view of it."""
        needs = {p: self._inputs_of(p, row, part) for p, part in parts.items() if not p.is_empty}
        if not needs:
            return {}
        ys, xs = map(_covering, zip(*needs.values()))
        strip = maps.read_padded(self.source, images, ys, xs, channels)
        return {p: strip[:, _within(ys, y), _within(xs, x)] for p, (y, x) in needs.items()}

    def _read_partner(self, partner: Source, part: Part) -> Floats:
        """A method with tiles transforms them into its own scratch, so it needs no copy."""
        size, (_, rows, columns, _) = self._in_whole_tiles(part), size_of(part, self.shape)
        if (rows, columns) != size[1:3]:
            clear_border(scratch_maps("corner", *size), 0, rows, 0, columns)
        elif self.method.tile > 1:
            return partner.read(part, "corner")
        partner.write(part, (out := scratch_maps("corner", *size))[:, :rows, :columns])
        return out

    def _in_whole_tiles(self, part: Part) -> tuple[int, int, int, int]:
        images, rows, columns, channels = size_of(part, self.shape)
        tile = self.method.tile
        return images, round_up(rows, tile), round_up(columns, tile), channels

    def _inputs_of(self, subconv: Subconvolution, row: int, part: Part) -> tuple[range, range]:
        rows, columns = self.methods[subconv].reach(*self._in_whole_tiles(part)[1:3])
        top, left = row * subconv.down.stride - subconv.down.pad, -subconv.across.pad
        return range(top, top + rows), range(left, left + columns)

    def _multiply(self, packed: PackedWeights, member: int, loaded: Floats, part: Part) -> Floats:
        size, kept = self._in_whole_tiles(part), None if self.out is None else self.out[part]
        target = kept if kept is not None and kept.shape == size else scratch_maps("out", *size)
        epilogue = self.epilogue and self.epilogue.of(part)
        in_kernel = packed.method.has_epilogue
        packed.method.multiply(
            loaded, packed.weights(member), target, epilogue if in_kernel else None
        )
        _, rows, columns, _ = size_of(part, self.shape)
        values = target[:, :rows, :columns]
        if kept is not None and epilogue and not in_kernel:
            maps.apply_epilogue(values, epilogue, kept)
        elif kept is not None and kept is not target:
            copy(values, kept)
        return values


def _covering(ranges: tuple[range, ...]) -> range:
    return range(min(r.start for r in ranges), max(r.stop for r in ranges))


def _within(whole: range, part: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def _add_up(teams: list[_Team]) -> None:
    if any(packed.needs_adding_up for team in teams for packed in team.packed.values()):
        for team, member in _each_member(teams):
            for packed in team.packed.values():
                packed.add_up(member, team.members)


def _each_member(teams: list[_Team]) -> Iterator[tuple[_Team, int]]:
    """Record one stage, in which each thread that has work is a member of a team."""
    for worker in tape.each_worker():
        member, team = divmod(worker, len(teams))
        if member < teams[team].members:
            yield teams[team], member


def convolution(
    x: Source, filters: Filters, window: Window, z: Floats | None, sink: Sink
) -> Correlation:
    """Once recorded, it fills z, if that is given, and hands each strip to the sink."""
    shape = (x.shape[0], *window.output(*x.shape[1:3]), filters.weights.shape[3])
    return Correlation(x, filters, forward_subconvolutions(window), shape, sink, z)


def convolve_backward(
    x: Source, filters: Filters, window: Window, dz: Source, sink: Sink | None
) -> None:
    """Find the gradient of the weights, and hand each strip of dx to the sink, if there is one.

    Convolving dz with the flipped weights gives dx. Seen that way round, x takes the place of the
    output's gradient, so one strip of dz, read and transformed once, serves both products.
    """
    if sink is None:
        forward = forward_subconvolutions(window)
        Correlation(x, filters, forward, dz.shape, partner=dz).record()
    else:
        flipped, backward = replace(filters, backward=True), backward_subconvolutions(window)
        Correlation(dz, flipped, backward, x.shape, sink, partner=x).record()
    if isinstance(dz, Chained):
        dz.store_gradient()


class Chained(Source):
    """A depthwise or a 1 x 1 convolution that is computed as the next convolution reads it.

    Many nets widen their maps, work on each channel, and narrow them again. Such a chain becomes
    one stage, and the wide maps stay in the cache. Each strip is finished by the epilogue, or else
    by the sink `then`. A `partner` is as for a Correlation, and needs each strip read once.
    """

    def __init__(
        self, x: Source, filters: Filters, window: Window, epilogue: Epilogue | None,
        then: Sink | None = None, partner: Floats | None = None,
    ) -> None:  # fmt: skip
        self.x, self.window, self.epilogue, self.then = x, window, epilogue, then
        self.partner, self.space = partner, "wide" if filters.depthwise else "narrow"
        self.shape = x.shape[0], *window.output(*x.shape[1:3]), whole_vectors(filters.sides[1])
        self.arrays = [*x.arrays, *(then.arrays if then else [])]
        training, workers = tape.current().setup is None, tape.current().workers
        subconvs, share = forward_subconvolutions(window), filters.share(filters.vectors)
        (self.method,) = choose_methods(subconvs, filters, self.shape[:3], training)  # type: ignore[arg-type]
        balance = find_balance(filters, self.method)
        self.packed = PackedWeights(filters, subconvs[0], self.method, share, False, balance)
        self.packed.make_room_for_weights(workers, training)
        if partner is not None:
            self.packed.make_room_for_gradients(workers)
        self.team = _Team(share, workers, {subconvs[0]: self.packed}, False)
        with tape.onto(tape.current().setup):
            for team, member in _each_member([self.team]):
                team.pack(member)

    def write(self, part: Part, out: Floats) -> None:
        (rows, columns), before = self.method.reach(*out.shape[1:3]), self.window.before
        top, member = (part[1].start or 0) * self.window.stride_y - before, tape.worker()
        under = range(top, top + rows), range(-before, columns - before), ALL
        strip = maps.read_padded(self.x, part[0], *under, self.space)
        if self.partner is not None:
            add, gradient = member in self.packed.started, self.packed.gradient(member)
            self.method.accumulate(self.method.load(strip), self.partner[part], gradient, add)
        is_whole = self.packed.filters.depthwise
        in_kernel = self.epilogue if self.epilogue and self.epilogue.activation in BENDS else None
        for piece, target in [(strip, out)] if is_whole else _as_matrices(strip, out):
            loaded = self.method.load(piece)
            self.method.multiply(loaded, self.packed.weights(member), target, in_kernel)
        if self.epilogue and not in_kernel:
            maps.apply_epilogue(out, self.epilogue, out)
        if self.then:
            self.then.take(part, out)

    def store_gradient(self) -> None:
        for _, member in _each_member([self.team]):
            self.packed.unpack(member)
        _add_up([self.team])


def _as_matrices(strip: Floats, out: Floats) -> list[tuple[Floats, Floats]]:
    """The whole strip, or else each of its rows, if `out` has a border between them."""
    images, rows, columns, _ = out.shape
    if out.strides[:2] == (rows * columns * out.strides[2], columns * out.strides[2]):
        return [(strip, out)]
    places = [(slice(n, n + 1), slice(y, y + 1)) for n in range(images) for y in range(rows)]
    return [(strip[place], out[place]) for place in places]
