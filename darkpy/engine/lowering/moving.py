"""Lowering of pooling, and of what only moves numbers. Where a view will do, nothing is copied."""

from typing import Any

import numpy as np

from darkpy.engine.graph import Graph
from darkpy.engine.kernels import pooling
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.maps import (
    ALL,
    Maps,
    Sink,
    cleared,
    parallel_strips,
    part_within,
    per_image,
    size_of,
)
from darkpy.engine.kernels.moves import clear, copy
from darkpy.engine.kernels.normalisation import SCALE
from darkpy.engine.kernels.pooling import Unpooled, pooling_strips
from darkpy.engine.kernels.window import Window, meeting_slices
from darkpy.engine.lowering.context import Lowering, Stream, in_memory, lowers, rows_of
from darkpy.engine.runtime.memory import borrow, scratch_maps
from darkpy.engine.runtime.target import LANES, whole_vectors
from darkpy.engine.trace import Node, Shape


@lowers
def reshape(lowering: Lowering, node: Node, x: Maps, shape: Shape) -> Any:
    channels = node.args[0].shape[-1], shape[-1]
    if channels[0] == channels[1] or not any(count % LANES for count in channels):
        return Maps(x.values().reshape(in_memory(shape)))
    return NotImplemented


@lowers
def repeat_pixels(lowering: Lowering, node: Node, x: Maps, height: int, width: int) -> Maps:
    return Maps(np.broadcast_to(x.values(), in_memory(node.shape)))


@lowers
def upsample(lowering: Lowering, node: Node, x: Maps, stride: int) -> Maps:
    y = lowering.new_maps(node)
    for part in parallel_strips(x.shape):
        strip = x.read(part)
        for row, column in np.ndindex(stride, stride):
            copy(strip, y[:, row::stride, column::stride][part])
    return Maps(y)


@lowers
def upsample_gradient(lowering: Lowering, node: Node, dy: Maps, stride: int) -> Any:
    if node.args[0].shape[1] % stride or node.args[0].shape[2] % stride:
        return NotImplemented
    blocks = dy.values() if dy.stored() is None else dy.z
    dx = lowering.new_maps(node)
    for part in parallel_strips(dx.shape):
        for row, column in np.ndindex(stride, stride):
            copy(blocks[:, row::stride, column::stride][part], dx[part], add=row + column > 0)
    return Maps(dx)


@lowers
def take_channels(lowering: Lowering, node: Node, x: Maps, first: int, count: int) -> Maps:
    reaches_the_end = first + count == node.args[0].shape[-1]
    if first % LANES == 0 and (count % LANES == 0 or reaches_the_end):
        mine = slice(first, first + whole_vectors(count))
        return Maps(x.z[..., mine], None if x.affine is None else x.affine[:, mine], x.activation)
    y = lowering.new_maps(node)
    for part in parallel_strips(y.shape, whole_pixels=True):
        clear(y[part][..., -LANES:])
        copy(x.read((*part[:3], ALL))[..., first : first + count], y[part][..., :count])
    return Maps(y)


@lowers
def place_channels(lowering: Lowering, node: Node, x: Maps, first: int, channels: int) -> Maps:
    y, count = cleared(*in_memory(node.shape)), node.args[0].shape[-1]
    for part in parallel_strips(x.shape, whole_pixels=True):
        copy(x.read(part)[..., :count], y[part[:3]][..., first : first + count])
    return Maps(y)


@lowers
def resample(lowering: Lowering, node: Node, x: Maps, shape: Shape) -> Maps:
    old, y = node.args[0].shape, cleared(*in_memory(shape))
    *source, channels = meeting_slices(old, shape)
    target = y[meeting_slices(shape, old)[:3]][..., : whole_vectors(channels.stop)]
    for part in parallel_strips(target.shape, whole_pixels=True):
        strip = x.read(part_within((*source, ALL), part, target.shape))  # type: ignore[arg-type]
        copy(strip[..., channels], target[part][..., channels])
    return Maps(y)


@lowers
def concatenate(lowering: Lowering, node: Node, *maps: Maps) -> Maps:
    """A DenseNet adds a few channels to its last concatenation, again and again. So each is written
    into its place in the widest one, and copies only what is new."""
    graph, (*pixels, channels) = lowering.graph, in_memory(node.shape)
    inner = _nested_in(graph, node)
    if inner in lowering.notes:
        wide, start = lowering.notes.pop(inner)
        start -= _offset(node, inner)
    else:
        start, outermost = 0, node
        while outer := _nesting(graph, outermost):
            start, outermost = start + _offset(outer, outermost), outer
        wide = borrow(*pixels, in_memory(outermost.shape)[3])
    if _nesting(graph, node):
        lowering.notes[node] = wide, start

    y = wide[..., start : start + channels]
    starts = np.cumsum([0, *(x.shape[-1] for x in node.args)]).tolist()
    in_place = node.args.index(inner) if inner else None
    for part in parallel_strips(y.shape, whole_pixels=True):
        whole = (*part[:3], ALL)
        if node.shape[-1] < channels:
            clear(y[part][..., -LANES:])
        for i, (x, first, stop) in enumerate(zip(maps, starts, starts[1:])):
            if i != in_place and first + x.shape[3] <= channels:  # the next covers its padding
                x.write(whole, y[part][..., first : first + x.shape[3]])
            elif i != in_place:
                copy(x.read(whole)[..., : stop - first], y[part][..., first:stop])
    return Maps(y)


def _can_nest(node: Node) -> bool:
    return node.op == "concatenate" and not any(x.shape[-1] % LANES for x in node.args)


def _nested_in(graph: Graph, outer: Node) -> Node | None:
    """The widest argument that is itself a concatenation, and that no earlier one has taken."""
    inners = [x for x in outer.args if _can_nest(x) and graph.reader(x, "concatenate") is outer]
    return max(inners, key=lambda x: x.shape[-1], default=None) if _can_nest(outer) else None


def _nesting(graph: Graph, inner: Node) -> Node | None:
    outer = graph.reader(inner, "concatenate")
    return outer if outer and _nested_in(graph, outer) is inner else None


def _offset(outer: Node, inner: Node | None) -> int:
    return sum(x.shape[-1] for x in outer.args[: outer.args.index(inner)])


@lowers
def max_pool(lowering: Lowering, node: Node, x: Maps, window: Window) -> Maps:
    y = lowering.new_maps(node)
    if ACTIVATIONS[x.activation].rising and not lowering.graph.reader(node, "max_pool_gradient"):
        # The winners in z are the same, so the steps that wait in x can go on waiting.
        for part in parallel_strips(y.shape):
            signs = None if x.affine is None else x.affine[SCALE, part[3]]
            pooling.max_pool(x.z[per_image(part)], signs, y[part], part[1].start, window=window)
        return Maps(y, x.affine, x.activation)
    for whole, pooled in pooling_strips(x.shape, window):
        pooling.max_pool(x.read(whole), None, y[pooled], 0, window=window)
    return Maps(y)


@lowers
def max_pool_gradient(
    lowering: Lowering, node: Node, x: Maps, window: Window, y: Maps, dy: Maps
) -> Stream:
    add = not window.tiles(*x.shape[1:3])  # a pixel may win several windows, or lie in none

    def produce(sink: Sink) -> None:
        for whole, pooled in pooling_strips(x.shape, window):
            dx = scratch_maps("out", *x.size_of(whole))
            if add:
                clear(dx)
            strips = x.read(whole), y.read(pooled, "pooled"), dy.read(pooled, "gradient")
            pooling.max_unpool(*strips, None, dx, window=window, add=add)
            sink.take(whole, dx)

    return Stream(node, produce)


@lowers
def unpool(
    lowering: Lowering, node: Node, z: Maps, pooled: Maps, g: Maps, window: Window,
    factors: Maps | None,
) -> Unpooled:  # fmt: skip
    return Unpooled(z.z, pooled.z, g.values(), window, rows_of(factors))


@lowers
def average_pool(lowering: Lowering, node: Node, x: Maps, window: Window) -> Maps:
    y = lowering.new_maps(node)
    for whole, pooled in pooling_strips(x.shape, window):
        pooling.average_pool(x.read(whole), y[pooled], window=window, backward=False)
    return Maps(y)


@lowers
def average_pool_gradient(
    lowering: Lowering, node: Node, shape: tuple[int, ...], window: Window, dy: Maps
) -> Stream:
    def produce(sink: Sink) -> None:
        for whole, pooled in pooling_strips(in_memory(shape), window):
            clear(dx := scratch_maps("out", *size_of(whole, in_memory(shape))))
            pooling.average_pool(dx, dy.read(pooled), window=window, backward=True)
            sink.take(whole, dx)

    return Stream(node, produce)
