"""Lowering of sums over pixels or channels, and of the arithmetic on what comes of them."""

import math
from contextlib import AbstractContextManager
from typing import Any

from darkpy.engine.kernels import normalisation, pointwise
from darkpy.engine.kernels.maps import Maps, Source, cleared, parallel_strips, per_image
from darkpy.engine.kernels.moves import merge_axes
from darkpy.engine.lowering.context import Lowering, in_memory, lowers, rows_of, vector_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, scratch, zeros
from darkpy.engine.trace import Node


def _small(node: Node) -> Maps:
    """Room for a few numbers a channel. It is never lent on, since the setup tape may fill it."""
    return Maps(zeros(*in_memory(node.shape)))


def _once_if_constant(lowering: Lowering, node: Node) -> AbstractContextManager[None]:
    """What depends on the weights alone goes on the setup tape, if there is one."""
    if not lowering.constants.issuperset(node.inputs):
        return tape.onto(None)
    lowering.constants.add(node)
    return tape.onto(tape.current().setup)


@lowers
def row(lowering: Lowering, node: Node, rows: Maps, index: int) -> Maps:
    return Maps(rows.z[index : index + 1])


@lowers
def moments(lowering: Lowering, node: Node, z: Maps) -> Maps:
    sums = lowering.notes.pop(node, None)  # the convolution may have gathered them
    if sums is None:
        sums = normalisation.make_sums(z.shape[3])
        for part in parallel_strips(z.shape):
            pointwise.add_moments(z.read(part), sums[tape.worker(), :, part[3]])
    normalisation.moments_from_sums(sums, math.prod(z.shape[:3]), rows_of(out := _small(node)))
    return out


@lowers
def move_towards(lowering: Lowering, node: Node, average: Maps, newest: Maps, rate: Maps) -> Any:
    if [x.shape for x in node.args] != [node.args[0].shape[-1:]] * 2 + [(1,)]:
        return NotImplemented
    normalisation.move_towards(*map(vector_of, (average, newest, rate)))


@lowers
def affine_rows(lowering: Lowering, node: Node, *vectors: Maps | None) -> Maps:
    arrays, out = list(map(vector_of, vectors)), _small(node)
    with _once_if_constant(lowering, node):
        normalisation.fill_affine(*arrays, rows_of(out))
    return out


@lowers
def chained_rows(lowering: Lowering, node: Node, first: Maps, second: Maps) -> Maps:
    with _once_if_constant(lowering, node):
        normalisation.chain_affines(*map(rows_of, (first, second, out := _small(node))))
    return out


@lowers
def gradient_sums(
    lowering: Lowering, node: Node, g: Source, z: Maps | None, mean: Maps | None
) -> Maps:
    sums = lowering.notes.pop(node, None)  # the activation's backward step may have gathered them
    if sums is None:
        sums, rows = normalisation.make_sums(g.shape[3]), zeros(3, g.shape[3])
        normalisation.fill_affine(None, vector_of(mean), None, None, rows)
        for part in parallel_strips(g.shape):
            strip, mine = g.read(part), sums[tape.worker(), :, part[3]]
            of_z = z.read(part, "other") if z else strip
            pointwise.activate_backward(strip, None, of_z, rows[:, part[3]], "linear", None, mine)
    normalisation.add_up(sums, rows_of(out := _small(node)))
    return out


@lowers
def divide_by_deviation(lowering: Lowering, node: Node, values: Maps, variance: Maps) -> Maps:
    normalisation.divide_by_deviation(*map(vector_of, (values, variance, out := _small(node))))
    return out


@lowers
def batchnorm_factors(
    lowering: Lowering, node: Node, sums: Maps, mean: Maps, variance: Maps, scales: Maps,
    share: float,
) -> Maps:  # fmt: skip
    vectors = map(vector_of, (mean, variance, scales))
    normalisation.fill_factors(rows_of(sums), *vectors, share, rows_of(out := _small(node)))
    return out


@lowers
def pixel_sums(lowering: Lowering, node: Node, x: Source) -> Maps:
    sums = cleared(*in_memory(node.shape))
    for part in parallel_strips(x.shape, whole_images=True):
        pointwise.add_over_pixels(x.read(part), sums[per_image(part)])
    return Maps(sums)


def _real_channels(node: Node) -> tuple[Floats, float]:
    """`real` and `share`, for the kernels of normalisation.py."""
    real, channels = zeros(in_memory(node.shape)[3]), node.shape[-1]
    real[:channels] = 1
    return real, 1 / channels


@lowers
def standardise(lowering: Lowering, node: Node, x: Maps, rows: Maps | None = None) -> Maps:
    y, channels = lowering.new_maps(node), _real_channels(node)
    for part in parallel_strips(y.shape, whole_pixels=True):
        normalisation.standardise(*merge_axes(x.read(part), y[part]), rows_of(rows), *channels)
    return Maps(y)


@lowers
def standardise_gradient(lowering: Lowering, node: Node, x: Maps, dy: Maps) -> Maps:
    return standardise_backward(lowering, node, x, None, dy)


@lowers
def standardise_backward(
    lowering: Lowering, node: Node, x: Maps, rows: Maps | None, dy: Maps
) -> Maps:
    dx, channels = lowering.new_maps(node), _real_channels(node)
    sums = lowering.notes[node] = normalisation.make_sums(dx.shape[3])
    for part in parallel_strips(dx.shape, whole_pixels=True):
        strips = merge_axes(x.read(part), dy.read(part, "other"), dx[part])
        partial = scratch("sums", 2, dx.shape[3])
        normalisation.standardise_backward(
            *strips, rows_of(rows), *channels, partial, sums[tape.worker()]
        )
    return Maps(dx)


@lowers
def noted_sums(lowering: Lowering, node: Node, dx: Maps) -> Maps:
    normalisation.add_up(lowering.notes[node.args[0]], rows_of(out := _small(node)))
    return out
