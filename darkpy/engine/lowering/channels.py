"""Lowering of sums over pixels or channels, and of the arithmetic on what comes of them."""

import math
from typing import Any

from darkpy.engine.kernels import batchnorm, layernorm, pointwise
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import merge_axes
from darkpy.engine.kernels.strips import Source, cleared, parallel_strips, per_image
from darkpy.engine.lowering.context import Lowering, in_memory, lowers, rows_of, vector_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import zeros
from darkpy.engine.trace import Node


def _small(node: Node) -> Maps:
    """Room for a few numbers a channel. It is never lent on, since the setup tape may fill it."""
    return Maps(zeros(*in_memory(node.shape)))


@lowers
def row(lowering: Lowering, node: Node, rows: Maps, index: int) -> Maps:
    return Maps(rows.z[index : index + 1])


@lowers
def moments(lowering: Lowering, node: Node, z: Maps) -> Maps:
    sums = lowering.notes.pop(node, None)  # the convolution may have gathered them
    if sums is None:
        sums = batchnorm.make_sums(z.shape[3])
        for part in parallel_strips(z.shape):
            pointwise.add_moments(z.read(part), sums[tape.worker(), :, part[3]])
    batchnorm.moments_from_sums(sums, math.prod(z.shape[:3]), rows_of(out := _small(node)))
    return out


@lowers
def move_towards(lowering: Lowering, node: Node, average: Maps, newest: Maps, rate: Maps) -> Any:
    if [x.shape for x in node.args] != [node.args[0].shape[-1:]] * 2 + [(1,)]:
        return NotImplemented
    batchnorm.move_towards(*map(vector_of, (average, newest, rate)))


@lowers
def affine_rows(lowering: Lowering, node: Node, *vectors: Maps | None) -> Maps:
    arrays, out = list(map(vector_of, vectors)), _small(node)
    with tape.onto(tape.current().setup if lowering.constants.issuperset(node.inputs) else None):
        batchnorm.fill_affine(*arrays, rows_of(out))
    return out


@lowers
def gradient_sums(
    lowering: Lowering, node: Node, g: Source, z: Maps | None, mean: Maps | None
) -> Maps:
    sums = lowering.notes.pop(node, None)  # the activation's backward step may have gathered them
    if sums is None:
        sums, rows = batchnorm.make_sums(g.shape[3]), zeros(3, g.shape[3])
        batchnorm.fill_affine(None, vector_of(mean), None, None, rows)
        for part in parallel_strips(g.shape):
            strip, mine = g.read(part), sums[tape.worker(), :, part[3]]
            of_z = z.read(part, "other") if z else strip
            pointwise.activate_backward(strip, None, of_z, rows[:, part[3]], "linear", None, mine)
    batchnorm.add_up(sums, rows_of(out := _small(node)))
    return out


@lowers
def divide_by_deviation(lowering: Lowering, node: Node, values: Maps, variance: Maps) -> Maps:
    batchnorm.divide_by_deviation(*map(vector_of, (values, variance, out := _small(node))))
    return out


@lowers
def batchnorm_factors(
    lowering: Lowering, node: Node, sums: Maps, mean: Maps, variance: Maps, scales: Maps,
    share: float,
) -> Maps:  # fmt: skip
    vectors = map(vector_of, (mean, variance, scales))
    batchnorm.fill_factors(rows_of(sums), *vectors, share, rows_of(out := _small(node)))
    return out


@lowers
def pixel_sums(lowering: Lowering, node: Node, x: Source) -> Maps:
    sums = cleared(*in_memory(node.shape))
    for part in parallel_strips(x.shape, whole_images=True):
        pointwise.add_over_pixels(x.read(part), sums[per_image(part)])
    return Maps(sums)


def _along_channels(kernel: Any, lowering: Lowering, node: Node, *inputs: Maps) -> Maps:
    """Run a kernel of layernorm.py."""
    out, channels = lowering.new_maps(node), node.shape[-1]
    real = zeros(out.shape[3])
    real[:channels] = 1
    for part in parallel_strips(out.shape, whole_pixels=True):
        read = (x.read(part, space) for x, space in zip(inputs, ("read", "other")))
        *strips, target = merge_axes(*read, out[part])
        kernel(*strips, real, 1 / channels, target)
    return Maps(out)


@lowers
def standardise(lowering: Lowering, node: Node, x: Maps) -> Maps:
    return _along_channels(layernorm.standardise, lowering, node, x)


@lowers
def standardise_gradient(lowering: Lowering, node: Node, x: Maps, dy: Maps) -> Maps:
    return _along_channels(layernorm.standardise_backward, lowering, node, x, dy)
