"""A team's weights for one subconvolution, laid out for its method, and their gradient."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from darkpy.engine.kernels.convolution.filters import (
    ChannelBlock,
    ChannelShare,
    Filters,
    Subconvolution,
    length,
)
from darkpy.engine.kernels.convolution.method import Method, PackedBlock, quantised_length
from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.quantise import measure_weights, quantise_columns
from darkpy.engine.kernels.tile import PANEL_VECTORS
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import (
    LINE,
    Floats,
    borrow,
    padded_zeros,
    scratch,
    staggered,
    zeros,
)
from darkpy.engine.runtime.target import LANES, round_up

PIECE_FLOATS = 1 << 14  # of weights rearranged at a time
STREAMED_FLOATS = 1 << 16  # of packed weights, beyond which they are fetched ahead of their use
ON_THE_FLY_FLOATS = 1 << 17  # of a block that is packed, used and forgotten while in cache


def find_balance(filters: Filters, method: Method) -> Floats | None:
    """Record a stage that measures the weights of each input, if they are to be quantised."""
    if not method.is_quantised:
        return None
    weights = filters.weights.reshape(-1, *filters.weights.shape[2:])
    key, inputs = (weights.ctypes.data, filters.backward), filters.sides[0]
    balance = tape.current().packed.setdefault(key, padded_zeros(2, inputs))
    with tape.onto(tape.current().setup):
        for mine in tape.parallel_slices(inputs, LINE):
            some = weights[..., mine] if filters.backward else weights[:, mine]
            measure_weights(some, balance[:, mine], of_filters=filters.backward)
    return balance


@dataclass
class PackedWeights:
    """Packed weights can be several times larger than the weights, and are slow to move between
    cores. So in training each member of the team packs its own, and unpacks its own gradient.

    A team of one worker with one strip can pack `on_the_fly`: each block goes into scratch just
    before it is used, and never reaches memory.
    """

    filters: Filters
    subconv: Subconvolution
    method: Method
    channels: ChannelShare
    on_the_fly: bool
    balance: Floats | None  # from `find_balance`
    packed: list[list[PackedBlock]] = field(default_factory=list)  # for each member, or one for all
    sums: list[list[PackedBlock]] = field(default_factory=list)  # each member's gradient
    unpacked: list[list[Floats]] = field(default_factory=list)  # the same, laid out as weights
    started: set[int] = field(default_factory=set)  # the members whose gradient holds a sum

    def make_room_for_weights(self, members: int, training: bool) -> None:
        """Inference packs weights once, for all members and for batches of any size."""
        if training and not self.on_the_fly:
            self.packed = [list(self._allocate(borrow, True)) for _ in range(members)]
        elif not training:
            shared, outputs = tape.current().packed, self.channels.outputs
            key = self.filters.weights.ctypes.data, self.method, outputs.start, outputs.stop
            if key not in shared:
                shared[key] = [list(self._allocate(zeros, True))]
            self.packed = shared[key]

    def make_room_for_gradients(self, members: int) -> None:
        if not self.on_the_fly:
            self.sums = [list(self._allocate(borrow, False)) for _ in range(members)]
        if members > 1:
            taps = self.subconv.geometry[:2]
            shapes = [(*taps, b.panels.shape[3], length(b.outputs)) for b in self.sums[0]]
            self.unpacked = [[borrow(*shape) for shape in shapes] for _ in range(members)]

    def _allocate(
        self, allocate: Callable[..., Floats], for_weights: bool
    ) -> Iterator[PackedBlock]:
        matrices, taps = self.method.layout
        balance = None if self.balance is None else self.balance[0]
        is_heavy = self.method.packed_size * self.channels.weights > STREAMED_FLOATS
        is_streamed = is_heavy and not self.on_the_fly
        for dense in self.channels.blocks:
            inputs = _moved(dense.inputs, -self.channels.inputs.start)
            outputs = _moved(dense.outputs, -self.channels.outputs.start)
            depth, step = self.filters.depth(inputs), length(outputs)
            if self.on_the_fly:
                fitting = max(1, ON_THE_FLY_FLOATS // (matrices * taps * depth))
                step = round_up(fitting, PANEL_VECTORS * LANES)
            for first in range(outputs.start, outputs.stop, step):
                for run, width in self.method.panel_runs(min(step, outputs.stop - first)):
                    rows = taps, depth
                    if for_weights and self.method.is_quantised:
                        rows = 1, quantised_length(taps * depth)
                    size = math.prod(rows) * length(run)
                    panels = allocate(matrices, staggered(size))[:, :size]
                    panels = panels.reshape(matrices, -1, *rows, width)
                    yield PackedBlock(inputs, _moved(run, first), panels, is_streamed, balance)

    def pack(self, member: int, members: int) -> None:
        """The member's own blocks, or its share of the common ones."""
        copies = len(self.packed)
        for block in self.packed[member % copies] if copies else []:
            self._pack(block, member // copies, members // copies)

    def weights(self, member: int) -> Iterator[PackedBlock]:
        yield from self.packed[member % len(self.packed)] if self.packed else []
        for block in self._in_scratch(True):
            self._pack(block, 0, 1)
            yield block

    def gradient(self, member: int) -> Iterator[PackedBlock]:
        self.started.add(member)
        yield from self.sums[member] if self.sums else []
        for block in self._in_scratch(False):
            yield block
            self._unpack(block)

    def unpack(self, member: int) -> None:
        """After a member's last strip. A lone member's sums are the gradient itself."""
        for number, block in enumerate(self.sums[member] if self.sums else []):
            if member in self.started and self.unpacked:
                self.method.unpack(block.panels, self.unpacked[member][number])
            elif member in self.started:
                self._unpack(block)

    @property
    def needs_adding_up(self) -> bool:
        return bool(self.unpacked) or not self.started

    def add_up(self, member: int, members: int) -> None:
        """Write a share of the gradient. Maps may be too small to have these taps: then it is 0."""
        if not self.needs_adding_up:
            return
        for number, block in enumerate(self.sums[0] if self.sums else self._in_scratch(False)):
            for rows, dense in self._pieces(block, member, members):
                terms = [self.unpacked[m][number][:, :, rows] for m in sorted(self.started)]
                with self.filters.write(self.subconv, dense) as gradient:
                    copy(terms[0] if terms else None, gradient)
                    for term in terms[1:]:
                        copy(term, gradient, add=True)

    def _in_scratch(self, for_weights: bool) -> Iterator[PackedBlock]:
        return (
            self._allocate(partial(scratch, "block"), for_weights) if self.on_the_fly else iter(())
        )

    def _pack(self, block: PackedBlock, member: int, members: int) -> None:
        if not self.method.is_quantised:
            self._pack_floats(block, member, members)
            return
        (matrices, taps), (_, panels, _, _, width) = self.method.layout, block.panels.shape
        rows = taps * length(block.inputs)
        factors = scratch("factors", taps, length(block.inputs))
        copy(np.broadcast_to(self.balance[1], factors.shape), factors)  # type: ignore[index]
        for panel in tape.share(range(panels), member, members):  # a scale needs whole columns
            floats = scratch("unrounded", matrices, staggered(rows * width))[:, : rows * width]
            outputs = _moved(slice(0, width), block.outputs.start + panel * width)
            unrounded = floats.reshape(matrices, 1, taps, -1, width)
            self._pack_floats(PackedBlock(block.inputs, outputs, unrounded), 0, 1)
            quantise_columns(floats[:, :1], width, rows, 0, factors.ravel(), block.panels[:, panel])

    def _pack_floats(self, block: PackedBlock, member: int, members: int) -> None:
        for rows, dense in self._pieces(block, member, members):
            self.method.pack(self.filters.read(self.subconv, dense), block.panels[:, :, :, rows])

    def _unpack(self, block: PackedBlock) -> None:
        for rows, dense in self._pieces(block, 0, 1):
            with self.filters.write(self.subconv, dense) as gradient:
                self.method.unpack(block.panels[:, :, :, rows], gradient)

    def _pieces(
        self, block: PackedBlock, member: int, members: int
    ) -> Iterator[tuple[slice, ChannelBlock]]:
        """A member's share of a block's inputs, a few at a time: in the block, and in the layer."""
        depth = block.panels.shape[3]
        outputs = _moved(block.outputs, self.channels.outputs.start)
        first_input = self.channels.inputs.start + block.inputs.start
        mine = tape.share(range(0, depth, LANES), member, members)
        per_row = math.prod(self.subconv.geometry[:2]) * length(outputs)
        step = round_up(max(1, PIECE_FLOATS // per_row), LINE)
        for first in range(mine.start, mine.stop, step) if mine else ():
            rows = slice(first, min(first + step, mine.stop, depth))
            yield rows, ChannelBlock(_moved(rows, first_input), outputs)


def _moved(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)
