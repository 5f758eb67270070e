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

from darkpy.kernels import tape
from darkpy.kernels.convolution.blocks import Blocks
from darkpy.kernels.convolution.choice import CACHED_FLOATS, choose_methods, choose_teams
from darkpy.kernels.convolution.filters import Filters, Share, length
from darkpy.kernels.convolution.phases import Phase
from darkpy.kernels.lookahead import wish_for
from darkpy.kernels.memory import Floats, borrow, scratch_maps, zeros
from darkpy.kernels.moves import clear, copy
from darkpy.kernels.strips import Part, Source, cut_strips, read_padded, size_of
from darkpy.kernels.target import round_up

STRIP_FLOATS = 1 << 15  # of input, output and workspace together
MIN_TILES = 32  # in a strip, so that weights from beyond the cache are worth fetching


@dataclass
class _Team:
    """The threads that have the same output channels."""

    share: Share
    members: int
    blocks: dict[Phase, Blocks]
    fleeting: bool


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
    touched: list[Floats] = field(default_factory=list)  # other maps that emit reads or writes

    def __post_init__(self) -> None:
        images, height, width, _ = self.shape
        self.rows = self.phases[0].down.count(height)  # the first phase has the most outputs
        self.columns = self.phases[0].across.count(width)
        active = [phase for phase in self.phases if not phase.is_empty]
        methods = choose_methods(
            active, self.filters, (images, self.rows, self.columns), self.training
        )
        self.methods = dict(zip(active, methods))
        self.lead = max(methods, key=lambda method: method.rows * method.columns)
        self.step = math.lcm(
            self.lead.tile, self.row_step, self.partner.row_step if self.partner else 1
        )
        self.units = images * -(-self.rows // self.step)  # of `step` rows, for threads to share

    def record(self) -> str:
        """Record the whole correlation, and return the name of its method."""
        threads, pixels = tape.free_lanes(), self.step * self.columns
        shares = choose_teams(self.lead, self.filters, self.units, pixels, threads, self.training)
        teams = [
            self._make_team(share, min(threads // len(shares), self.units)) for share in shares
        ]
        with tape.onto(tape.current().setup):
            for team, member in _each_member(teams):
                for blocks in team.blocks.values():
                    blocks.pack(member, team.members)
        for team, member in _each_member(teams):
            strips = self._strips(team, member)
            for strip, following in zip_longest(strips, strips[1:]):
                if following:
                    wish_for(self._memory_of(*following))
                self._run_strip(team, member, *strip)
        if self.partner:
            for team, member in _each_member(teams):
                for blocks in team.blocks.values():
                    blocks.unpack(member, team.members)
        return self.lead.name

    def _make_team(self, share: Share, members: int) -> _Team:
        tiles = self.units * self.step * self.columns / self.lead.tile**2
        fleeting = (
            self.training
            and members == 1
            and self._is_heavy(share)
            and tiles <= length(share.outputs)
        )
        team = _Team(share, members, {}, fleeting)
        for phase, method in self.methods.items():
            blocks = team.blocks[phase] = Blocks(self.filters, phase, method, share, fleeting)
            if self.emit and not fleeting:
                blocks.packed = list(blocks.allocate(borrow if self.training else zeros))
            if self.partner and not fleeting:
                blocks.sums = [list(blocks.allocate(borrow)) for _ in range(members)]
        return team

    def _is_heavy(self, share: Share) -> bool:
        return math.prod(self.lead.layout) * share.weights > CACHED_FLOATS // 2

    def _strips(self, team: _Team, member: int) -> list[tuple[slice, slice]]:
        if team.fleeting:
            return [(slice(0, self.shape[0]), slice(0, self.rows))]
        method, inputs, outputs = self.lead, length(team.share.inputs), length(team.share.outputs)
        floats = (
            inputs * method.stride_y * method.stride_x + outputs + method.workspace(inputs, outputs)
        )
        pixels = max(
            int(STRIP_FLOATS / floats), MIN_TILES * method.tile**2 * self._is_heavy(team.share)
        )
        rows = max(1, pixels // round_up(self.columns, method.tile))
        units = tape.share(range(self.units), member, team.members)
        return list(cut_strips(units, self.rows, self.step, rows))

    def _memory_of(self, images: slice, rows: slice) -> list[Floats]:
        """Roughly what a strip will read and write."""
        arrays = [*self.source.arrays(), *(self.partner.arrays() if self.partner else [])]
        return [
            maps[
                images,
                rows.start * maps.shape[1] // self.rows : rows.stop * maps.shape[1] // self.rows
                + 1,
            ]
            for maps in (*arrays, *self.touched, self.out)
            if maps is not None and maps.flags.c_contiguous
        ]

    def _run_strip(self, team: _Team, member: int, images: slice, rows: slice) -> None:
        parts = dict(self._parts(images, rows, team.share.outputs))
        needs = {
            phase: self._inputs_of(phase, rows.start, part)
            for phase, part in parts.items()
            if not phase.is_empty
        }
        if needs:
            ys, xs = (
                range(min(r.start for r in axis), max(r.stop for r in axis))
                for axis in zip(*needs.values())
            )
            strip = read_padded(self.source, images, ys, xs, team.share.inputs)

        for phase, part in parts.items():
            size = self._in_whole_tiles(part)
            if phase.is_empty:
                clear(values := scratch_maps("out", *size_of(part, self.shape)))
            else:
                blocks, (y, x) = team.blocks[phase], needs[phase]
                mine = strip[
                    :,
                    y.start - ys.start : y.stop - ys.start,
                    x.start - xs.start : x.stop - xs.start,
                ]
                loaded = blocks.method.load(mine)
                if self.partner:
                    partner, add = (
                        self.partner.read_into_corner(part, size),
                        member in blocks.started,
                    )
                    blocks.method.accumulate(loaded, partner, blocks.gradient(member), add)
                if self.emit:
                    values = self._multiply(blocks, loaded, part)
            if self.emit:
                self.emit(part, values)

    def _parts(self, images: slice, rows: slice, outputs: slice) -> Iterator[tuple[Phase, Part]]:
        """Each phase's outputs in a strip."""
        for phase in self.phases:
            height = min(rows.stop, phase.down.count(self.shape[1])) - rows.start
            width = phase.across.count(self.shape[2])
            if height > 0 and width > 0:
                yield (
                    phase,
                    (
                        images,
                        phase.down.outputs(rows.start, height),
                        phase.across.outputs(0, width),
                        outputs,
                    ),
                )

    def _in_whole_tiles(self, part: Part) -> tuple[int, int, int, int]:
        images, rows, columns, channels = size_of(part, self.shape)
        return images, round_up(rows, self.lead.tile), round_up(columns, self.lead.tile), channels

    def _inputs_of(self, phase: Phase, row: int, part: Part) -> tuple[range, range]:
        rows, columns = self.methods[phase].reach(*self._in_whole_tiles(part)[1:3])
        top, left = row * phase.down.stride - phase.down.pad, -phase.across.pad
        return range(top, top + rows), range(left, left + columns)

    def _multiply(self, blocks: Blocks, loaded: Floats, part: Part) -> Floats:
        size, kept = self._in_whole_tiles(part), None if self.out is None else self.out[part]
        target = kept if kept is not None and kept.shape == size else scratch_maps("out", *size)
        blocks.method.multiply(loaded, blocks.weights(), target)
        _, rows, columns, _ = size_of(part, self.shape)
        values = target[:, :rows, :columns]
        if kept is not None and kept is not target:
            copy(values, kept)
        return values


def _each_member(teams: list[_Team]) -> Iterator[tuple[_Team, int]]:
    """Record one stage, in which each thread that has work is a member of a team."""
    for lane in tape.each_lane():
        member, team = divmod(lane, len(teams))
        if member < teams[team].members:
            yield teams[team], member
