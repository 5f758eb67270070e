"""A team's weights for one phase, laid out for its method, and the gradient that goes with them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from darkpy.kernels import tape
from darkpy.kernels.convolution.filters import Band, Filters, Sector, length
from darkpy.kernels.convolution.method import Block, Method
from darkpy.kernels.convolution.phases import Phase
from darkpy.kernels.memory import LINE, Floats, scratch, staggered
from darkpy.kernels.moves import copy
from darkpy.kernels.target import LANES, round_up
from darkpy.kernels.tile import PANEL_VECTORS

PIECE_FLOATS = 1 << 14  # of weights rearranged at a time
FLEETING_FLOATS = 1 << 17  # of a block that is packed, used and forgotten while in cache


@dataclass
class Blocks:
    """Either every block is packed before the strips and unpacked after them; or, when there is
    only one strip, each is `fleeting`: packed into scratch just as it is used."""

    filters: Filters
    phase: Phase
    method: Method
    sector: Sector
    fleeting: bool
    packed: list[Block] = field(default_factory=list)
    sums: list[list[Block]] = field(default_factory=list)  # a gradient for each member of the team
    started: set[int] = field(default_factory=set)  # the members whose gradient holds a sum

    def allocate(self, allocate: Callable[..., Floats]) -> Iterator[Block]:
        matrices, taps = self.method.layout
        for inputs, outputs in self.sector.bands:
            depth, step = self.filters.depth(inputs), length(outputs)
            if self.fleeting:
                step = round_up(
                    max(1, FLEETING_FLOATS // (matrices * taps * depth)), PANEL_VECTORS * LANES
                )
            for first in range(outputs.start, outputs.stop, step):
                for run, width in self.method.panel_runs(min(step, outputs.stop - first)):
                    size = taps * depth * length(run)
                    panels = allocate(matrices, staggered(size))[:, :size]
                    yield Block(
                        _moved(inputs, -self.sector.inputs.start),
                        _moved(run, first - self.sector.outputs.start),
                        panels.reshape(matrices, -1, taps, depth, width),
                    )

    def weights(self) -> Iterator[Block]:
        yield from self.packed
        for block in self._in_scratch():
            self._pack(block, 0, 1)
            yield block

    def gradient(self, member: int) -> Iterator[Block]:
        self.started.add(member)
        yield from self.sums[member] if self.sums else []
        for block in self._in_scratch():
            yield block
            self._unpack([block], 0, 1)

    def pack(self, member: int, members: int) -> None:
        for block in self.packed:
            self._pack(block, member, members)

    def unpack(self, member: int, members: int) -> None:
        if not self.started:  # the maps are too small to have this phase, so its taps did nothing
            for block in self.sums[0] if self.sums else self._in_scratch():
                for _, band in self._pieces(block, member, members):
                    with self.filters.write(self.phase, band) as gradient:
                        copy(None, gradient)
        elif self.sums:
            for blocks in zip(*(self.sums[other] for other in sorted(self.started))):
                self._unpack(list(blocks), member, members)

    def _in_scratch(self) -> Iterator[Block]:
        return self.allocate(lambda *shape: scratch("block", *shape)) if self.fleeting else iter(())

    def _pack(self, block: Block, member: int, members: int) -> None:
        for rows, band in self._pieces(block, member, members):
            self.method.pack(self.filters.read(self.phase, band), block.panels[:, :, :, rows])

    def _unpack(self, blocks: list[Block], member: int, members: int) -> None:
        for rows, band in self._pieces(blocks[0], member, members):
            total, *others = (block.panels[:, :, :, rows] for block in blocks)
            for other in others:
                shape = (*total.shape[:3], -1)
                copy(other.reshape(shape), total.reshape(shape, copy=False), add=True)
            with self.filters.write(self.phase, band) as gradient:
                self.method.unpack(total, gradient)

    def _pieces(self, block: Block, member: int, members: int) -> Iterator[tuple[slice, Band]]:
        """A member's share of a block's inputs, a few at a time: in the block, and in the layer."""
        depth, outputs = block.panels.shape[3], _moved(block.outputs, self.sector.outputs.start)
        mine = tape.share(range(0, depth, LANES), member, members)
        step = round_up(
            max(1, PIECE_FLOATS // (math.prod(self.phase.geometry[:2]) * length(outputs))), LINE
        )
        for first in range(mine.start, mine.stop, step) if mine else ():
            rows = slice(first, min(first + step, mine.stop, depth))
            yield rows, Band(_moved(rows, self.sector.inputs.start + block.inputs.start), outputs)


def _moved(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)
