"""Lowering of sums over pixels or channels, and of the arithmetic on what comes of them."""

import math
from typing import Any

from darkpy.engine.kernels import normalisation, pointwise
from darkpy.engine.kernels.maps import (
    Computed,
    Maps,
    Part,
    Source,
    cleared,
    parallel_strips,
    per_image,
)
from darkpy.engine.lowering.context import (
    Lowering,
    in_memory,
    lowers,
    rows_of,
    vector_of,
)
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, zeros
from darkpy.engine.trace import Node


def _small(node: Node) -> Maps:
    """Room for a few numbers a channel. It is never lent on, since the setup tape may fill it."""
    return Maps(zeros(*in_memory(node.shape)))


def _by_channel(lowering: Lowering, node: Node, *args: Any) -> Maps:
    """Run the operation's namesake among the kernels. What depends on the weights alone goes on
    the setup tape, if there is one."""
    out = _small(node)

    def array(value: Any, of: Any) -> Any:
        if not isinstance(value, Maps):
            return value
        return vector_of(value) if len(of.shape) == 1 else rows_of(value)

    arrays = list(map(array, (*args, out), (*node.args, node)))
    if lowering.constants.issuperset(node.inputs):
        lowering.constants.add(node)
    with tape.onto(tape.current().setup if node in lowering.constants else None):
        getattr(normalisation, node.op)(*arrays)
    return out


lowers(_by_channel, "affine_rows", "chained_rows", "batchnorm_factors")


@lowers
def row(lowering: Lowering, node: Node, rows: Maps, index: int) -> Maps:
    return Maps(rows.z[index : index + 1])


@lowers
def moments(lowering: Lowering, node: Node, z: Maps) -> Maps:
    sums = lowering.notes.pop(node, None)  # the convolution may have gathered them
    if sums is None:
        sums = normalisation.make_sums(z.shape[3])
        for part in parallel_strips(z.shape):
            pointwise.add_moments(z.read(part), *normalisation.own_sums(sums, part[3]))
    normalisation.moments_from_sums(sums, math.prod(z.shape[:3]), rows_of(out := _small(node)))
    return out


@lowers
def move_towards(lowering: Lowering, node: Node, average: Maps, newest: Maps, rate: Maps) -> Any:
    if [x.shape for x in node.args] != [node.args[0].shape[-1:]] * 2 + [(1,)]:
        return NotImplemented
    normalisation.move_towards(*map(vector_of, (average, newest, rate)))


@lowers
def gradient_sums(
    lowering: Lowering, node: Node, g: Source, z: Maps | None, mean: Maps | None
) -> Maps:
    sums = lowering.notes.pop(node, None)  # the activation's backward step may have gathered them
    if sums is None:
        sums, rows = normalisation.make_sums(g.shape[3]), zeros(3, g.shape[3])
        normalisation.affine_rows(None, vector_of(mean), None, None, rows)
        for part in parallel_strips(g.shape):
            strip, mine = g.read(part), normalisation.own_sums(sums, part[3])
            of_z = z.read(part, "other") if z else strip
            pointwise.activate_backward(strip, None, of_z, rows[:, part[3]], "linear", None, *mine)
    normalisation.add_up(sums, rows_of(out := _small(node)))
    return out


@lowers
def pixel_sums(lowering: Lowering, node: Node, x: Source) -> Maps:
    sums = cleared(*in_memory(node.shape))
    for part in parallel_strips(x.shape, whole_images=True):
        pointwise.add_over_pixels(x.read(part), sums[per_image(part)])
    return Maps(sums)


def _real_channels(node: Node) -> tuple[Floats, float]:
    """`real` and `share`, for the kernels of layer normalisation."""
    real, channels = zeros(in_memory(node.shape)[3]), node.shape[-1]
    real[:channels] = 1
    return real, 1 / channels


@lowers
def standardise(lowering: Lowering, node: Node, x: Maps, rows: Maps | None = None) -> Computed:
    constants = rows_of(rows), *_real_channels(node)

    def fill(part: Part, out: Floats) -> None:
        pointwise.standardise(x.read(part, "to standardise"), out, *constants)

    return Computed(x.shape, fill, x.arrays, whole_pixels=True)


@lowers
def standardise_backward(
    lowering: Lowering, node: Node, x: Maps, rows: Maps | None, dy: Maps
) -> Maps:
    dx, channels = lowering.new_maps(node), _real_channels(node)
    sums = lowering.notes[node] = normalisation.make_sums(dx.shape[3])
    for part in parallel_strips(dx.shape, whole_pixels=True):
        strips = x.read(part), dy.read(part, "other"), dx[part]
        mine = normalisation.own_sums(sums, part[3])
        pointwise.standardise_backward(*strips, rows_of(rows), *channels, *mine)
    return Maps(dx)


@lowers
def noted_sums(lowering: Lowering, node: Node, dx: Maps) -> Maps:
    normalisation.add_up(lowering.notes[node.args[0]], rows_of(out := _small(node)))
    return out
