"""The poolings: each shrinks the maps, channel by channel, and learns nothing."""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site
from darkpy.layers.windows import MAX_SMALL_WINDOW, describe, read_strides, slide
from darkpy.ops import (
    Tensor,
    Window,
    average_pool,
    average_pool_gradient,
    max_pool,
    max_pool_gradient,
    pixel_sums,
    repeat_pixels,
)


@dataclass(eq=False, kw_only=True)
class PoolLayer(Layer):
    window: Window


# [maxpool]: keep the largest value in each window. Only that one gets a gradient.


def forward_maxpool_layer(layer: PoolLayer, x: Tensor, training: bool) -> Tensor:
    layer.x, layer.y = x, max_pool(x, layer.window)
    return layer.y


def backward_maxpool_layer(layer: PoolLayer, dy: Tensor) -> Tensor:
    return max_pool_gradient(layer.x, layer.window, layer.y, dy)


def make_maxpool_layer(section: Section, site: Site) -> PoolLayer:
    strides = read_strides(section)
    size = section.integer("size", section.integer("stride", 1), minimum=1)
    if size > MAX_SMALL_WINDOW:
        help = "[avgpool] averages a whole map of any size"
        raise section.error(
            f"a pooling window can be at most {MAX_SMALL_WINDOW} wide", "size", help
        )
    # Darknet's `padding` is that of both sides together. By default no pixel is left out.
    window = Window(size, *strides, section.integer("padding", size - 1, 0, 2 * size - 2))
    shape = slide(section, window, site.input, site.input.channels)
    return PoolLayer(shape=shape, window=window, detail=describe(window))


# [local_avgpool]: the mean of each window, over those of its cells that lie inside the image.


def forward_local_avgpool_layer(layer: PoolLayer, x: Tensor, training: bool) -> Tensor:
    return average_pool(x, layer.window)


def backward_local_avgpool_layer(layer: PoolLayer, dy: Tensor) -> Tensor:
    return average_pool_gradient(layer.input_shape.for_batch(len(dy)), layer.window, dy)


def make_local_avgpool_layer(section: Section, site: Site) -> PoolLayer:
    return make_maxpool_layer(section, site)


# [avgpool]: each channel's mean over the whole map. Every pixel gets an equal share back.


def forward_avgpool_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    _, height, width = layer.input_shape
    return pixel_sums(x) / (height * width)


def backward_avgpool_layer(layer: Layer, dy: Tensor) -> Tensor:
    _, height, width = layer.input_shape
    return repeat_pixels(dy / (height * width), height, width)


def make_avgpool_layer(section: Section, site: Site) -> Layer:
    return Layer(shape=Shape(site.input.channels, 1, 1))
