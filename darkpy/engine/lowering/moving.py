"""Lowering of max pooling, and of what only moves numbers. A view serves where it can."""

from typing import Any

import numpy as np

from darkpy.engine.kernels import maps, pooling
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.maps import ALL, Computed, Maps, Part, Sink, cleared, parallel_strips
from darkpy.engine.kernels.moves import clear, copy
from darkpy.engine.kernels.normalisation import SCALE
from darkpy.engine.kernels.pooling import pooling_strips
from darkpy.engine.kernels.window import Window, meeting_slices
from darkpy.engine.lowering.context import Lowering, Stream, in_memory, lowers, rows_of
from darkpy.engine.rewrite import Graph
from darkpy.engine.runtime.memory import Floats, scratch_maps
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
def take_channels(lowering: Lowering, node: Node, x: Maps, first: int, count: int) -> Maps:
    reaches_the_end = first + count == node.args[0].shape[-1]
    if first % LANES == 0 and (count % LANES == 0 or reaches_the_end):
        return x.view((ALL, ALL, ALL, slice(first, first + whole_vectors(count))))
    y = cleared(*in_memory(node.shape))
    maps.copy_channels(x, slice(first, first + count), y[..., :count])
    return Maps(y)


@lowers
def place_channels(lowering: Lowering, node: Node, x: Maps, first: int, channels: int) -> Maps:
    y, count = cleared(*in_memory(node.shape)), node.args[0].shape[-1]
    maps.copy_channels(x, slice(count), y[..., first : first + count])
    return Maps(y)


@lowers
def resample(lowering: Lowering, node: Node, x: Maps, shape: Shape) -> Maps:
    old, y = node.args[0].shape, cleared(*in_memory(shape))
    images, rows, columns, channels = meeting_slices(old, shape)
    met = x.view((images, rows, columns, ALL))
    maps.copy_channels(met, channels, y[meeting_slices(shape, old)])
    return Maps(y)


@lowers
def concatenate(lowering: Lowering, node: Node, *pieces: Maps) -> Maps:
    y, channels = _place_of(lowering, node), in_memory(node.shape)[3]
    starts = np.cumsum([0, *(x.shape[-1] for x in node.args)]).tolist()
    in_place = [node.args.index(x) for x in node.args if _outer(lowering.graph, x) is node]
    del lowering.notes[node]
    for part in parallel_strips(y.shape, whole_pixels=True):
        whole = (*part[:3], ALL)
        if node.shape[-1] < channels:
            clear(y[part][..., -LANES:])
        for i, (x, first, stop) in enumerate(zip(pieces, starts, starts[1:])):
            if i not in in_place and first + x.shape[3] <= channels:  # the next covers its padding
                x.write(whole, y[part][..., first : first + x.shape[3]])
            elif i not in in_place:
                copy(x.read(whole)[..., : stop - first], y[part][..., first:stop])
    return Maps(y)


def _place_of(lowering: Lowering, node: Node) -> Floats:
    """A DenseNet adds a few channels to its last concatenation, again and again. So each is written
    into its place in the next one, which copies only what is new."""
    if node not in lowering.notes and (outer := _outer(lowering.graph, node)):
        start = sum(x.shape[-1] for x in outer.args[: outer.args.index(node)])
        lowering.notes[node] = _place_of(lowering, outer)[..., start : start + node.shape[-1]]
    elif node not in lowering.notes:
        lowering.notes[node] = lowering.new_maps(node)
    return lowering.notes[node]


def _outer(graph: Graph, inner: Node) -> Node | None:
    """The first concatenation that takes another, if it is made of whole vectors."""
    outer = graph.reader(inner, "concatenate") if inner.op == "concatenate" else None
    return None if not outer or any(x.shape[-1] % LANES for x in outer.args) else outer


@lowers
def max_pool(lowering: Lowering, node: Node, x: Maps, window: Window) -> Maps:
    y = lowering.new_maps(node)
    if ACTIVATIONS[x.activation].rising and not lowering.graph.reader(node, "max_pool_gradient"):
        # The winners in z are the same, so the steps that wait in x can go on waiting.
        for part in parallel_strips(y.shape):
            signs = None if x.affine is None else x.affine[SCALE, part[3]]
            whole = x.z[maps.per_image(part)]
            pooling.max_pool(whole, signs, y[part], part[1].start, window=window)
        return Maps(y, x.affine, x.activation)
    for part, pooled in pooling_strips(x.shape, window):
        pooling.max_pool(x.read(part), None, y[pooled], 0, window=window)
    return Maps(y)


@lowers
def max_pool_gradient(
    lowering: Lowering, node: Node, x: Maps, window: Window, y: Maps, dy: Maps
) -> Stream:
    add = not window.tiles(*x.shape[1:3])  # a pixel may win several windows, or lie in none

    def produce(sink: Sink) -> None:
        for whole, pooled in pooling_strips(x.shape, window):
            dx = scratch_maps("out", *maps.size_of(whole, x.shape))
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
) -> Computed:  # fmt: skip
    """The gradient g of `pooled`, sent back to the winners in z; `factors` are batchnorm's."""
    dy, rows = g.values(), rows_of(factors)

    def fill(part: Part, out: Floats) -> None:
        small, mine = pooling.pooled_part(part, window), maps.channels_of(rows, part)
        strips = z.z[part], pooled.z[small], dy[small]
        pooling.max_unpool(*strips, mine, out, window=window, add=False)

    return Computed(z.shape, fill, [dy, z.z, pooled.z], window.size)
