"""Lowering of pooling, forward and backward."""

from darkpy.engine.kernels import pooling
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.batchnorm import SCALE
from darkpy.engine.kernels.maps import Maps, Unpooled
from darkpy.engine.kernels.moves import clear
from darkpy.engine.kernels.pooling import pooling_strips
from darkpy.engine.kernels.strips import Sink, parallel_strips, per_image, size_of
from darkpy.engine.kernels.window import Window
from darkpy.engine.lowering.context import Lowering, Stream, in_memory, lowers, rows_of
from darkpy.engine.runtime.memory import scratch_maps
from darkpy.engine.trace import Node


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
