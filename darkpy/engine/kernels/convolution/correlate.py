"""One loop serves every fast convolution, forward and backward. It goes strip by strip:

    read a strip of the source, with its padding, into scratch    (a pending activation runs here)
    multiply it by the same strip of `partner`, for the gradient of the weights
    multiply it by the weights, and hand the result to `emit`     (statistics, pooling, gradients)

A strip is small enough to stay in cache through all of this, so each map crosses memory once.
The loop runs in Python only while the tape is recorded.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from darkpy.engine.kernels.convolution.blocks import Blocks
from darkpy.engine.kernels.convolution.choice import CACHED_FLOATS, choose_methods, choose_teams
from darkpy.engine.kernels.convolution.filters import Filters, Sector, length
from darkpy.engine.kernels.convolution.phases import Phase
from darkpy.engine.kernels.lookahead import wish_for
from darkpy.engine.kernels.moves import clear, copy
from darkpy.engine.kernels.strips import Part, Source, cut_strips, read_padded, size_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, scratch_maps
from darkpy.engine.runtime.target import round_up

WORKING_FLOATS = 1 << 15  # a strip's input, output and workspace together
MIN_TILES = 64  # in a strip, so that weights from beyond the cache are worth fetching


@dataclass
class _Team:
    """The threads that have the same output channels."""

    sector: Sector
    members: int
    blocks: dict[Phase, Blocks]
    fleeting: bool  # the weights outweigh the maps, so these are one strip; see blocks.py


@dataclass
class Correlation:
    source: Source
    filters: Filters
    phases: list[Phase]
    shape: tuple[int, ...]  # of the output
    training: bool
    emit: Callable[[Part, Floats], None] | None = None  # without it, only the gradient is found
    out: Floats | None = None  # where to keep the output, if anywhere
    partner: Source | None = None  # like the output; the gradient is that of sum(output * partner)
    row_step: int = 1  # emit needs strips that start at multiples of this
    touched: list[Floats | None] = field(default_factory=list)  # what else emit reads or writes

    def __post_init__(self) -> None:
        images, height, width, _ = self.shape
        self.rows = self.phases[0].down.count(height)  # the first phase has the most outputs
        self.columns = self.phases[0].across.count(width)
        active = [phase for phase in self.phases if not phase.is_empty]
        size = images, self.rows, self.columns
        self.methods = dict(zip(active, choose_methods(active, self.filters, size, self.training)))
        # Phases differ only in their taps. The one with the most sets the sizes for all.
        self.method = max(self.methods.values(), key=lambda method: method.rows * method.columns)
        partner_step = self.partner.row_step if self.partner else 1
        self.step = math.lcm(self.method.tile, self.row_step, partner_step)
        self.units = images * -(-self.rows // self.step)  # of `step` rows, for threads to share

    def record(self) -> str:
        """Record the whole correlation, and return the name of its method."""
        threads, pixels = tape.free_lanes(), self.step * self.columns
        sectors = choose_teams(
            self.method, self.filters, self.units, pixels, threads, self.training
        )
        members = min(threads // len(sectors), self.units)
        teams = [self._make_team(sector, members) for sector in sectors]
        with tape.onto(tape.current().setup):
            for team, member in _each_member(teams):
                for blocks in team.blocks.values():
                    blocks.pack(member, team.members)
        for team, member in _each_member(teams):
            strips = self._strips(team, member)
            for strip, following in zip_longest(strips, strips[1:]):
                if following:
                    wish_for(list(self._memory_of(*following)))
                self._run_strip(team, member, *strip)
            for blocks in team.blocks.values():
                blocks.unpack(member)
        if self.partner:
            for team, member in _each_member(teams):
                for blocks in team.blocks.values():
                    blocks.add_up(member, team.members)
        return self.method.name

    def _make_team(self, sector: Sector, members: int) -> _Team:
        tiles = self.units * self.step * self.columns / self.method.tile**2
        few_pixels = self._is_heavy(sector) and tiles <= length(sector.outputs)
        fleeting = self.training and members == 1 and few_pixels
        team = _Team(sector, members, {}, fleeting)
        for phase, method in self.methods.items():
            blocks = team.blocks[phase] = Blocks(self.filters, phase, method, sector, fleeting)
            if self.emit:
                blocks.make_room_for_weights(members, self.training)
            if self.partner:
                blocks.make_room_for_gradients(members)
        return team

    def _is_heavy(self, sector: Sector) -> bool:
        return self.method.swelling * sector.weights > CACHED_FLOATS // 2

    def _strips(self, team: _Team, member: int) -> list[tuple[slice, slice]]:
        if team.fleeting:
            return [(slice(0, self.shape[0]), slice(0, self.rows))]
        method, sector = self.method, team.sector
        inputs, outputs = length(sector.inputs), length(sector.outputs)
        floats = inputs * method.stride_y * method.stride_x + outputs
        pixels = int(WORKING_FLOATS / (floats + method.workspace(inputs, outputs)))
        if self._is_heavy(team.sector):
            pixels = max(pixels, MIN_TILES * method.tile**2)
        rows = max(1, pixels // round_up(self.columns, method.tile))
        units = tape.share(range(self.units), member, team.members)
        return list(cut_strips(units, self.rows, self.step, rows))

    def _memory_of(self, images: slice, rows: slice) -> Iterator[Floats]:
        """Roughly what a strip will read and write."""
        arrays = [*self.source.arrays(), *(self.partner.arrays() if self.partner else [])]
        for maps in (*arrays, *self.touched, self.out):
            if maps is not None:
                top, bottom = (y * maps.shape[1] // self.rows for y in (rows.start, rows.stop))
                yield maps[images, top : bottom + 1]

    def _run_strip(self, team: _Team, member: int, images: slice, rows: slice) -> None:
        parts = dict(self._parts(images, rows, team.sector.outputs))
        inputs = self._read(parts, images, rows.start, team.sector.inputs)
        for phase, part in parts.items():
            if phase.is_empty:
                clear(values := scratch_maps("out", *size_of(part, self.shape)))
            else:
                blocks = team.blocks[phase]
                loaded = blocks.method.load(inputs[phase])
                if self.partner:
                    partner = self._read_partner(self.partner, part)
                    add = member in blocks.started
                    blocks.method.accumulate(loaded, partner, blocks.gradient(member), add)
                if self.emit:
                    values = self._multiply(blocks, member, loaded, part)
            if self.emit:
                self.emit(part, values)

    def _parts(self, images: slice, rows: slice, outputs: slice) -> Iterator[tuple[Phase, Part]]:
        """Each phase's outputs in a strip."""
        for phase in self.phases:
            height = min(rows.stop, phase.down.count(self.shape[1])) - rows.start
            width = phase.across.count(self.shape[2])
            if height > 0 and width > 0:
                ys, xs = phase.down.outputs(rows.start, height), phase.across.outputs(0, width)
                yield phase, (images, ys, xs, outputs)

    def _read(
        self, parts: dict[Phase, Part], images: slice, row: int, channels: slice
    ) -> dict[Phase, Floats]:
        """Read one padded strip that covers all phases, and give each its view of it."""
        needs = {p: self._inputs_of(p, row, part) for p, part in parts.items() if not p.is_empty}
        if not needs:
            return {}
        ys, xs = map(_covering, zip(*needs.values()))
        strip = read_padded(self.source, images, ys, xs, channels)
        return {p: strip[:, _within(ys, y), _within(xs, x)] for p, (y, x) in needs.items()}

    def _read_partner(self, partner: Source, part: Part) -> Floats:
        """A method with tiles transforms them into its own scratch, so it needs no copy."""
        size = self._in_whole_tiles(part)
        if self.method.tile > 1 and size == size_of(part, self.shape):
            return partner.read(part, "corner")
        return partner.read_into_corner(part, size)

    def _in_whole_tiles(self, part: Part) -> tuple[int, int, int, int]:
        images, rows, columns, channels = size_of(part, self.shape)
        return (
            images,
            round_up(rows, self.method.tile),
            round_up(columns, self.method.tile),
            channels,
        )

    def _inputs_of(self, phase: Phase, row: int, part: Part) -> tuple[range, range]:
        rows, columns = self.methods[phase].reach(*self._in_whole_tiles(part)[1:3])
        top, left = row * phase.down.stride - phase.down.pad, -phase.across.pad
        return range(top, top + rows), range(left, left + columns)

    def _multiply(self, blocks: Blocks, member: int, loaded: Floats, part: Part) -> Floats:
        size, kept = self._in_whole_tiles(part), None if self.out is None else self.out[part]
        target = kept if kept is not None and kept.shape == size else scratch_maps("out", *size)
        blocks.method.multiply(loaded, blocks.weights(member), target)
        _, rows, columns, _ = size_of(part, self.shape)
        values = target[:, :rows, :columns]
        if kept is not None and kept is not target:
            copy(values, kept)
        return values


def _covering(ranges: tuple[range, ...]) -> range:
    return range(min(r.start for r in ranges), max(r.stop for r in ranges))


def _within(whole: range, part: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def _each_member(teams: list[_Team]) -> Iterator[tuple[_Team, int]]:
    """Record one stage, in which each thread that has work is a member of a team."""
    for lane in tape.each_lane():
        member, team = divmod(lane, len(teams))
        if member < teams[team].members:
            yield teams[team], member
