"""One loop serves every fast convolution, forward and backward. It goes strip by strip:

    read a strip of the source, with its padding, into scratch    (any pending activation runs here)
    multiply it by the weights, and hand the result to `emit`     (statistics, pooling, gradients)
    multiply it by the same strip of `partner`, for the gradient of the weights

A strip is small enough to stay in cache through all of this, so each map crosses memory once.
The loop runs in Python only while the tape is recorded.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from darkpy.kernels import tape
from darkpy.kernels.convolution.choice import CACHED_FLOATS, choose_method, choose_teams
from darkpy.kernels.convolution.filters import Band, Filters, length
from darkpy.kernels.convolution.method import Allocate, Method, Store, inputs_of
from darkpy.kernels.convolution.phases import Phase
from darkpy.kernels.lookahead import wish_for
from darkpy.kernels.memory import Floats, borrow, scratch_maps, zeros
from darkpy.kernels.moves import clear, copy
from darkpy.kernels.strips import Part, Source, cut_strips, read_padded
from darkpy.kernels.target import LANES, round_up, whole_vectors

STRIP_FLOATS = 1 << 15  # of input, output and workspace together
MIN_TILES = 32  # per strip, so that weights from beyond the cache are worth fetching
WEIGHT_BLOCK = 1 << 13  # floats of weights rearranged at a time


@dataclass
class _Job:
    """One team's work on one band. The lists have an entry for each phase."""

    band: Band
    members: int
    weights: list[Store] = field(default_factory=list)
    gradients: list[list[Store]] = field(default_factory=list)  # [member][phase]
    started: set[tuple[int, int]] = field(default_factory=set)  # the gradients that hold a sum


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

    def record(self) -> str:
        """Record the whole correlation, and return the name of its method."""
        self.empty = [phase for phase in self.phases if not (phase[0].taps and phase[1].taps)]
        self.active = [phase for phase in self.phases if phase not in self.empty]
        whole = self.source.shape[3] % LANES == 0
        self.methods = [
            choose_method(phase, self.filters, self.shape, whole, self.training)
            for phase in self.active
        ]
        self.lead = max(self.methods, key=lambda method: method.matrices)
        self.step = math.lcm(
            self.lead.tile, self.row_step, self.partner.row_step if self.partner else 1
        )
        self.rows = self.phases[0][0].count(self.shape[1])
        self.width = self.phases[0][1].count(self.shape[2])
        self.units = self.shape[0] * -(-self.rows // self.step)
        teams = self._make_jobs()

        if self.emit:
            with tape.onto(tape.current().setup):
                for job, member in self._each_member(teams):
                    self._pack(job, member)
        for lane in tape.each_lane():
            member, team = divmod(lane, len(teams))
            if member < teams[team][0].members:
                strips = list(self._strips(teams[team], member))
                for (images, rows), following in zip_longest(strips, strips[1:]):
                    if following:
                        wish_for(self._memory_of(*following))
                    for job in teams[team]:
                        self._run_strip(job, member, images, rows)
        if self.partner:
            for job, member in self._each_member(teams):
                self._unpack(job, member)
        return self.lead.name

    def _make_jobs(self) -> list[list[_Job]]:
        threads, units = tape.free_lanes(), self.units
        teams = choose_teams(
            self.lead,
            self.filters,
            units,
            self.step * self.width,
            self.shape[3],
            threads,
            self.training,
        )

        def make_job(band: Band) -> _Job:
            def stores(allocate: Allocate) -> list[Store]:
                sides = self.filters.depth(band), length(band.outputs)
                return [method.make_store(*sides, allocate) for method in self.methods]

            job = _Job(band, min(threads // len(teams), units))
            if self.emit:
                job.weights = stores(borrow if self.training else zeros)
            if self.partner:
                job.gradients = [stores(borrow) for _ in range(job.members)]
            return job

        return [[make_job(band) for band in bands] for bands in teams]

    def _each_member(self, teams: list[list[_Job]]) -> Iterator[tuple[_Job, int]]:
        for lane in tape.each_lane():
            member, team = divmod(lane, len(teams))
            yield from ((job, member) for job in teams[team] if member < job.members)

    def _blocks(self, job: _Job, member: int) -> Iterator[tuple[slice, Band]]:
        """A member's share of a band's weights: rows of the store, and the block that they hold."""
        depth, start = self.filters.depth(job.band), job.band.inputs.start
        mine = tape.share(range(0, depth, LANES), member, job.members)
        size = round_up(max(1, WEIGHT_BLOCK // (self.lead.matrices * length(job.band.outputs))), 16)
        for first in range(mine.start, mine.stop, size):
            stop = min(first + size, mine.stop, depth)
            if first < stop:
                yield slice(first, stop), Band(slice(start + first, start + stop), job.band.outputs)

    def _pack(self, job: _Job, member: int) -> None:
        for rows, block in self._blocks(job, member):
            for phase, method, store in zip(self.active, self.methods, job.weights, strict=True):
                method.pack(self.filters.read(phase, block), inputs_of(store, rows))

    def _unpack(self, job: _Job, member: int) -> None:
        for rows, block in self._blocks(job, member):
            for index, (phase, method) in enumerate(zip(self.active, self.methods, strict=True)):
                sums = [job.gradients[m][i] for m, i in sorted(job.started) if i == index]
                total, *others = (inputs_of(store, rows) for store in sums)
                for other in others:
                    for (_, source), (_, target) in zip(other, total, strict=True):
                        copy(source, target, add=True)
                with self.filters.write(phase, block) as gradient:
                    method.unpack(total, gradient)

    def _strips(self, jobs: list[_Job], member: int) -> Iterator[tuple[slice, slice]]:
        inputs = max(length(job.band.inputs) for job in jobs)
        outputs = max(length(job.band.outputs) for job in jobs)
        method = self.lead
        floats = (
            inputs * method.stride_y * method.stride_x + outputs + method.workspace(inputs, outputs)
        )
        pixels = int(STRIP_FLOATS / floats)
        if method.mixes_channels and method.matrices * inputs * outputs > CACHED_FLOATS // 2:
            pixels = max(pixels, MIN_TILES * method.tile**2)
        rows = max(1, pixels // round_up(self.width, method.tile))
        return cut_strips(
            tape.share(range(self.units), member, jobs[0].members), self.rows, self.step, rows
        )

    def _memory_of(self, images: slice, rows: slice) -> list[Floats]:
        """Roughly what a strip will read and write."""
        arrays = [
            *self.source.arrays(),
            *(self.partner.arrays() if self.partner else []),
            *self.touched,
        ]
        return [
            array[
                images,
                rows.start * len(array[0]) // self.rows : rows.stop * len(array[0]) // self.rows
                + 1,
            ]
            for array in (*arrays, self.out)
            if array is not None and array.flags.c_contiguous
        ]

    def _run_strip(self, job: _Job, member: int, images: slice, rows: slice) -> None:
        _, height, width, _ = self.shape
        tile, outputs = self.lead.tile, job.band.outputs
        top, bottom = rows.start, rows.start + round_up(length(rows), tile)
        needs = [
            (y.inputs(top, bottom), x.inputs(0, round_up(x.count(width), tile)))
            for y, x in self.active
        ]
        spans = [
            range(min(r.start for r in axis), max(r.stop for r in axis))
            for axis in zip(*needs, strict=True)
        ]
        channels = slice(job.band.inputs.start, whole_vectors(job.band.inputs.stop))
        strip = read_padded(self.source, images, spans[0], spans[1], channels)

        for down, across in self.phases:
            count_y, count_x = min(rows.stop, down.count(height)) - top, across.count(width)
            if count_y <= 0:
                continue
            part = (images, down.outputs(top, top + count_y), across.outputs(0, count_x), outputs)
            size = (
                length(images),
                round_up(count_y, tile),
                round_up(count_x, tile),
                length(outputs),
            )
            if (down, across) in self.empty:
                clear(zero := scratch_maps("out", *size))
                if self.emit:
                    self.emit(part, zero)
                continue
            index = self.active.index((down, across))
            method = self.methods[index]
            y, x = (
                slice(r.start - span.start, r.stop - span.start)
                for r, span in zip(needs[index], spans, strict=True)
            )
            loaded = method.load(strip[:, y, x])
            if self.partner:
                partner = self.partner.read_into_corner(part, size)
                method.accumulate(
                    loaded, partner, job.gradients[member][index], (member, index) in job.started
                )
                job.started.add((member, index))
            if self.emit:
                self.emit(part, self._multiply(method, loaded, job.weights[index], part, size))

    def _multiply(
        self, method: Method, loaded: Floats, weights: Store, part: Part, size: tuple[int, ...]
    ) -> Floats:
        kept = None if self.out is None else self.out[part]
        if kept is not None and kept.shape == size:
            method.multiply(loaded, weights, kept)
            return kept
        whole_tiles = scratch_maps("out", *size)
        method.multiply(loaded, weights, whole_tiles)
        _, rows, columns, _ = (
            len(range(*p.indices(n))) for p, n in zip(part, self.shape, strict=True)
        )
        values = whole_tiles[:, :rows, :columns]
        if kept is not None:
            copy(values, kept)
        return values
