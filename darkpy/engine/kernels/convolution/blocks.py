"""A team's weights for one phase, laid out for its method, and the gradient that goes with them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from darkpy.engine.kernels.convolution.filters import Band, Filters, Sector, length
from darkpy.engine.kernels.convolution.method import Block, Method
from darkpy.engine.kernels.convolution.phases import Phase
from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.tile import PANEL_VECTORS
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import LINE, Floats, borrow, scratch, staggered, zeros
from darkpy.engine.runtime.target import LANES, round_up

PIECE_FLOATS = 1 << 14  # of weights rearranged at a time
FLEETING_FLOATS = 1 << 17  # of a block that is packed, used and forgotten while in cache


@dataclass
class Blocks:
    """Blocks are several times larger than the weights, and moving them between cores is slow. So
    in training each member packs its own, and unpacks its own gradient before those are added up.

    When a team is one thread with one strip, blocks can be `fleeting`: each is packed into scratch
    just as it is used, and never reaches memory.
    """

    filters: Filters
    phase: Phase
    method: Method
    sector: Sector
    fleeting: bool
    packed: list[list[Block]] = field(default_factory=list)  # for each member, or one for all
    sums: list[list[Block]] = field(default_factory=list)  # each member's gradient
    unpacked: list[list[Floats]] = field(default_factory=list)  # the same, laid out as weights
    started: set[int] = field(default_factory=set)  # the members whose gradient holds a sum

    def make_room_for_weights(self, members: int, training: bool) -> None:
        if not self.fleeting:
            copies, allocate = (members, borrow) if training else (1, zeros)
            self.packed = [list(self._allocate(allocate)) for _ in range(copies)]

    def make_room_for_gradients(self, members: int) -> None:
        if not self.fleeting:
            self.sums = [list(self._allocate(borrow)) for _ in range(members)]
        if members > 1:
            taps = self.phase.geometry[:2]
            deep, wide = self.method.splits
            shapes = [
                (*taps, b.panels.shape[3] * deep, length(b.outputs) * wide) for b in self.sums[0]
            ]
            self.unpacked = [[borrow(*shape) for shape in shapes] for _ in range(members)]

    def _allocate(self, allocate: Callable[..., Floats]) -> Iterator[Block]:
        matrices, taps = self.method.layout
        deep, wide = self.method.splits
        for band in self.sector.bands:
            inputs = _scaled(_moved(band.inputs, -self.sector.inputs.start), over=deep)
            outputs = _scaled(_moved(band.outputs, -self.sector.outputs.start), over=wide)
            depth, step = self.filters.depth(inputs), length(outputs)
            if self.fleeting:
                step = round_up(
                    max(1, FLEETING_FLOATS // (matrices * taps * depth)), PANEL_VECTORS * LANES
                )
            for first in range(outputs.start, outputs.stop, step):
                for run, width in self.method.panel_runs(min(step, outputs.stop - first)):
                    size = taps * depth * length(run)
                    panels = allocate(matrices, staggered(size))[:, :size]
                    panels = panels.reshape(matrices, -1, taps, depth, width)
                    yield Block(inputs, _moved(run, first), panels)

    def pack(self, member: int, members: int) -> None:
        """The member's own blocks, or its share of the common ones."""
        copies = len(self.packed)
        for block in self.packed[member % copies] if copies else []:
            self._pack(block, member // copies, members // copies)

    def weights(self, member: int) -> Iterator[Block]:
        yield from self.packed[member % len(self.packed)] if self.packed else []
        for block in self._in_scratch():
            self._pack(block, 0, 1)
            yield block

    def gradient(self, member: int) -> Iterator[Block]:
        self.started.add(member)
        yield from self.sums[member] if self.sums else []
        for block in self._in_scratch():
            yield block
            self._unpack(block)

    def unpack(self, member: int) -> None:
        """After a member's last strip. A lone member's sums are the gradient itself."""
        for number, block in enumerate(self.sums[member] if self.sums else []):
            if member in self.started and self.unpacked:
                self.method.unpack(block.panels, self.unpacked[member][number])
            elif member in self.started:
                self._unpack(block)

    def add_up(self, member: int, members: int) -> None:
        """Write a share of the gradient. Maps may be too small to have this phase: then it is 0."""
        if self.started and not self.unpacked:
            return
        for number, block in enumerate(self.sums[0] if self.sums else self._in_scratch()):
            for rows, band in self._pieces(block, member, members):
                inputs = _scaled(rows, self.method.splits[0])
                terms = [self.unpacked[m][number][:, :, inputs] for m in sorted(self.started)]
                with self.filters.write(self.phase, band) as gradient:
                    copy(terms[0] if terms else None, gradient)
                    for term in terms[1:]:
                        copy(term, gradient, add=True)

    def _in_scratch(self) -> Iterator[Block]:
        return self._allocate(partial(scratch, "block")) if self.fleeting else iter(())

    def _pack(self, block: Block, member: int, members: int) -> None:
        for rows, band in self._pieces(block, member, members):
            self.method.pack(self.filters.read(self.phase, band), block.panels[:, :, :, rows])

    def _unpack(self, block: Block) -> None:
        for rows, band in self._pieces(block, 0, 1):
            with self.filters.write(self.phase, band) as gradient:
                self.method.unpack(block.panels[:, :, :, rows], gradient)

    def _pieces(self, block: Block, member: int, members: int) -> Iterator[tuple[slice, Band]]:
        """A member's share of a block's inputs, a few at a time: in the block, and in the layer."""
        depth, (deep, wide) = block.panels.shape[3], self.method.splits
        outputs = _moved(_scaled(block.outputs, wide), self.sector.outputs.start)
        first_input = self.sector.inputs.start + block.inputs.start * deep
        mine = tape.share(range(0, depth, LANES), member, members)
        per_row = math.prod(self.phase.geometry[:2]) * deep * length(outputs)
        step = round_up(max(1, PIECE_FLOATS // per_row), LINE)
        for first in range(mine.start, mine.stop, step) if mine else ():
            rows = slice(first, min(first + step, mine.stop, depth))
            yield rows, Band(_moved(_scaled(rows, deep), first_input), outputs)


def _moved(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)


def _scaled(part: slice, times: int = 1, over: int = 1) -> slice:
    """Between a layer's channels and a Block's, which differ by the method's `splits`."""
    return slice(part.start * times // over, part.stop * times // over)
