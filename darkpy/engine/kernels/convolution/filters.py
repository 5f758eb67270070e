"""A layer's weights, handed out in the dense blocks that a correlation asks for."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darkpy.engine.kernels.convolution.subconvolutions import Subconvolution
from darkpy.engine.kernels.moves import clear, copy, gather, scatter, transpose
from darkpy.engine.runtime.memory import Floats, scratch
from darkpy.engine.runtime.target import LANES, whole_vectors


class ChannelBlock(NamedTuple):
    """A dense block of the weights: whole vectors of outputs, and the inputs that they read."""

    inputs: slice
    outputs: slice


class ChannelShare(NamedTuple):
    """The output channels of one team of workers, and the inputs that those read."""

    inputs: slice
    outputs: slice
    blocks: list[ChannelBlock]
    weights: int  # in the blocks, for each tap


def length(part: slice) -> int:
    return part.stop - part.start


@dataclass(frozen=True)
class Filters:
    """Weights and gradient are (size, size, channels per group, filters in whole vectors)."""

    weights: Floats
    gradient: Floats | None
    filters: int
    groups: int
    backward: bool = False  # then the correlation's inputs are the filters

    @property
    def sides(self) -> tuple[int, int]:
        """The correlation's inputs and outputs."""
        channels = self.weights.shape[2] * self.groups
        return (self.filters, channels) if self.backward else (channels, self.filters)

    @property
    def depthwise(self) -> bool:
        return self.sides == (self.groups, self.groups) and self.groups > 1

    @property
    def vectors(self) -> range:
        """The channel at which each vector of outputs starts."""
        return range(0, whole_vectors(self.sides[1]), LANES)

    def share(self, vectors: range) -> ChannelShare:
        """A vector that straddles groups gets the inputs of them all, with zeros for the others."""
        inputs, outputs = self.sides
        mine = slice(vectors[0], vectors[-1] + LANES)
        if self.depthwise:
            return ChannelShare(mine, mine, [ChannelBlock(mine, mine)], length(mine))

        def needs(start: int) -> tuple[int, int]:
            ends = (min(c, outputs - 1) for c in (start, start + LANES - 1))
            first, last = (c * self.groups // outputs for c in ends)
            return first * inputs // self.groups, (last + 1) * inputs // self.groups

        runs = [(need, list(starts)) for need, starts in itertools.groupby(vectors, needs)]
        blocks = [
            ChannelBlock(slice(*need), slice(starts[0], starts[-1] + LANES))
            for need, starts in runs
        ]
        read = slice(blocks[0].inputs.start // LANES * LANES, whole_vectors(blocks[-1].inputs.stop))
        return ChannelShare(read, mine, blocks, sum(length(a) * length(b) for a, b in blocks))

    def depth(self, inputs: slice) -> int:
        """How many inputs each of a block's outputs sums over."""
        return 1 if self.depthwise else length(inputs)

    def read(self, subconv: Subconvolution, block: ChannelBlock) -> Floats:
        """The weights from block.inputs to block.outputs, as (rows, columns, inputs, outputs)."""
        dense = self._scratch(subconv, block)
        if self.depthwise:
            copy(self.weights[subconv[0].tap_slice, subconv[1].tap_slice, :, block.outputs], dense)
        elif self.groups > 1:
            gather(self.weights.ravel(), self._positions(subconv, block), dense.ravel())
        elif self.backward:
            stored = self._stored(self.weights, subconv, block)
            if stored.shape[2] < dense.shape[3]:
                clear(dense[..., -LANES:])
            transpose(stored, dense)
        else:
            dense = self.weights[:, :, block.inputs, block.outputs]
        return dense

    @contextmanager
    def write(self, subconv: Subconvolution, block: ChannelBlock) -> Iterator[Floats]:
        """Yield an array like `read`'s. What is put there becomes that part of the gradient."""
        assert self.gradient is not None
        in_place = self.groups == 1 and not self.backward
        dense = (
            self.gradient[:, :, block.inputs, block.outputs]
            if in_place
            else self._scratch(subconv, block)
        )
        yield dense
        if self.depthwise:
            copy(dense, self.gradient[subconv[0].tap_slice, subconv[1].tap_slice, :, block.outputs])
        elif self.groups > 1:
            scatter(dense.ravel(), self._positions(subconv, block), self.gradient.ravel())
        elif self.backward:
            stored = self._stored(self.gradient, subconv, block)
            transpose(dense[..., : stored.shape[2]], stored)

    def _scratch(self, subconv: Subconvolution, block: ChannelBlock) -> Floats:
        taps = len(subconv[0].taps), len(subconv[1].taps)
        return scratch("filters", *taps, self.depth(block.inputs), length(block.outputs))

    def _stored(self, array: Floats, subconv: Subconvolution, block: ChannelBlock) -> Floats:
        return array[subconv[0].tap_slice, subconv[1].tap_slice, block.outputs, block.inputs]

    def _positions(self, subconv: Subconvolution, block: ChannelBlock) -> np.ndarray:
        """Where each entry of a dense block lies among the weights; -1 between different groups."""
        ky, kx, channel, filter = np.ix_(
            subconv[0].taps, subconv[1].taps, *(np.r_[part] for part in block)
        )
        if self.backward:
            channel, filter = filter, channel
        size, _, per_group, _ = self.weights.shape
        group, within = np.divmod(channel, per_group)
        position = ((ky * size + kx) * per_group + within) * whole_vectors(self.filters) + filter
        joined = (filter * self.groups // self.filters == group) & (filter < self.filters)
        return np.where(joined, position, -1).astype(np.int32).ravel()
