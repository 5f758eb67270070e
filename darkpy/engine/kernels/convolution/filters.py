"""A layer's weights, handed out in the dense blocks that a correlation asks for."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darkpy.engine.kernels.convolution.phases import Phase
from darkpy.engine.kernels.moves import clear, copy, gather, scatter, transpose
from darkpy.engine.runtime.memory import Floats, scratch
from darkpy.engine.runtime.target import LANES, whole_vectors


class Band(NamedTuple):
    """Some whole vectors of a correlation's outputs, and the inputs that they depend on."""

    inputs: slice
    outputs: slice


class Sector(NamedTuple):
    """The part of a correlation that gives some of its outputs. Both slices are whole vectors."""

    inputs: slice
    outputs: slice
    bands: list[Band]
    weights: int  # in the bands, for each tap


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

    def sector(self, vectors: range) -> Sector:
        """A vector that straddles groups gets the inputs of them all, with zeros for the others."""
        inputs, outputs = self.sides
        mine = slice(vectors[0], vectors[-1] + LANES)
        if self.depthwise:
            return Sector(mine, mine, [Band(mine, mine)], length(mine))

        def needs(start: int) -> tuple[int, int]:
            ends = (min(c, outputs - 1) for c in (start, start + LANES - 1))
            first, last = (c * self.groups // outputs for c in ends)
            return first * inputs // self.groups, (last + 1) * inputs // self.groups

        runs = [(need, list(starts)) for need, starts in itertools.groupby(vectors, needs)]
        bands = [Band(slice(*need), slice(starts[0], starts[-1] + LANES)) for need, starts in runs]
        read = slice(bands[0].inputs.start // LANES * LANES, whole_vectors(bands[-1].inputs.stop))
        return Sector(read, mine, bands, sum(length(a) * length(b) for a, b in bands))

    def depth(self, inputs: slice) -> int:
        """How many inputs each of a band's outputs sums over."""
        return 1 if self.depthwise else length(inputs)

    def read(self, phase: Phase, block: Band) -> Floats:
        """The weights from block.inputs to block.outputs, as (rows, columns, inputs, outputs)."""
        dense = self._scratch(phase, block)
        if self.depthwise:
            copy(self.weights[phase[0].tap_slice, phase[1].tap_slice, :, block.outputs], dense)
        elif self.groups > 1:
            gather(self.weights.ravel(), self._positions(phase, block), dense.ravel())
        elif self.backward:
            stored = self._stored(self.weights, phase, block)
            if stored.shape[2] < dense.shape[3]:
                clear(dense[..., -LANES:])
            transpose(stored, dense)
        else:
            dense = self.weights[:, :, block.inputs, block.outputs]
        return dense

    @contextmanager
    def write(self, phase: Phase, block: Band) -> Iterator[Floats]:
        """Yield an array like `read`'s. What is put there becomes that part of the gradient."""
        assert self.gradient is not None
        in_place = self.groups == 1 and not self.backward
        dense = (
            self.gradient[:, :, block.inputs, block.outputs]
            if in_place
            else self._scratch(phase, block)
        )
        yield dense
        if self.depthwise:
            copy(dense, self.gradient[phase[0].tap_slice, phase[1].tap_slice, :, block.outputs])
        elif self.groups > 1:
            scatter(dense.ravel(), self._positions(phase, block), self.gradient.ravel())
        elif self.backward:
            stored = self._stored(self.gradient, phase, block)
            transpose(dense[..., : stored.shape[2]], stored)

    def _scratch(self, phase: Phase, block: Band) -> Floats:
        taps = len(phase[0].taps), len(phase[1].taps)
        return scratch("filters", *taps, self.depth(block.inputs), length(block.outputs))

    def _stored(self, array: Floats, phase: Phase, block: Band) -> Floats:
        return array[phase[0].tap_slice, phase[1].tap_slice, block.outputs, block.inputs]

    def _positions(self, phase: Phase, block: Band) -> np.ndarray:
        """Where each entry of a dense block lies among the weights; -1 between different groups."""
        ky, kx, channel, filter = np.ix_(
            phase[0].taps, phase[1].taps, *(np.r_[part] for part in block)
        )
        if self.backward:
            channel, filter = filter, channel
        size, _, per_group, _ = self.weights.shape
        group, within = np.divmod(channel, per_group)
        position = ((ky * size + kx) * per_group + within) * whole_vectors(self.filters) + filter
        joined = (filter * self.groups // self.filters == group) & (filter < self.filters)
        return np.where(joined, position, -1).astype(np.int32).ravel()
