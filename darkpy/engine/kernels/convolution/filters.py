"""A layer's weights, handed out in the dense blocks that a correlation asks for.

A convolution, forward or backward, is made of correlations of one simple form: subconvolutions.
Forward there is one. Backward, dx is the correlation of dz with the flipped weights. Under a
stride of s, only every s-th tap reaches a given row of dx, and which ones depends on the row's
remainder. So dx falls into s x s subconvolutions, each at stride 1 and with a few of the taps.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darkpy.engine.kernels.moves import clear, copy, gather, scatter, transpose
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime.memory import Floats, scratch
from darkpy.engine.runtime.target import LANES, whole_vectors


class Axis(NamedTuple):
    """Output j lies at first + j * every, and its window starts at input j * stride - pad."""

    taps: range  # the positions in the layer's window that it uses, in the order of the inputs
    stride: int
    pad: int
    first: int = 0
    every: int = 1

    def count(self, length: int) -> int:
        return len(range(self.first, length, self.every))

    def outputs(self, start: int, count: int) -> slice:
        first = self.first + start * self.every
        return slice(first, first + (count - 1) * self.every + 1, self.every)

    @property
    def tap_slice(self) -> slice:
        stop = self.taps.stop
        return slice(self.taps.start, stop if stop >= 0 else None, self.taps.step)


class Subconvolution(NamedTuple):
    down: Axis
    across: Axis

    @property
    def geometry(self) -> tuple[int, int, int, int]:
        return len(self.down.taps), len(self.across.taps), self.down.stride, self.across.stride

    @property
    def is_empty(self) -> bool:
        """No tap reaches these outputs, as when the stride is larger than the window."""
        return not (self.down.taps and self.across.taps)


def forward_subconvolutions(window: Window) -> list[Subconvolution]:
    strides = window.stride_y, window.stride_x
    return [
        Subconvolution(*(Axis(range(window.size), stride, window.before) for stride in strides))
    ]


def backward_subconvolutions(window: Window) -> list[Subconvolution]:
    def axes(stride: int) -> list[Axis]:
        result = []
        for first in range(stride):
            ahead, tap = divmod(first + window.before, stride)
            taps = range(tap, window.size, stride)[::-1]
            result.append(Axis(taps, 1, len(taps) - 1 - ahead, first, stride))
        return result

    return [Subconvolution(y, x) for y in axes(window.stride_y) for x in axes(window.stride_x)]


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
