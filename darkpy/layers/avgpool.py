"""[avgpool]: each channel's mean over the whole map. Every pixel gets an equal share back."""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site
from darkpy.ops import Tensor, pixel_sums, repeat_pixels


def forward_avgpool_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    _, height, width = layer.input_shape
    return pixel_sums(x) / (height * width)


def backward_avgpool_layer(layer: Layer, dy: Tensor) -> Tensor:
    _, height, width = layer.input_shape
    return repeat_pixels(dy / (height * width), height, width)


def make_avgpool_layer(section: Section, site: Site) -> Layer:
    return Layer(shape=Shape(site.input.channels, 1, 1))
