"""[upsample]: each pixel becomes a block of stride x stride copies.

A detector uses it to bring its deep, coarse maps to the size of earlier, finer ones.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site
from darkpy.layers.windows import MAX_STRIDE
from darkpy.ops import Tensor, upsample, upsample_gradient


@dataclass(eq=False, kw_only=True)
class UpsampleLayer(Layer):
    stride: int
    scale: float  # a factor on the values


def forward_upsample_layer(layer: UpsampleLayer, x: Tensor, training: bool) -> Tensor:
    return upsample(layer.scale * x, layer.stride)


def backward_upsample_layer(layer: UpsampleLayer, dy: Tensor) -> Tensor:
    """A pixel gets the sum of its copies' gradients."""
    return layer.scale * upsample_gradient(dy, layer.stride)


def make_upsample_layer(section: Section, site: Site) -> UpsampleLayer:
    (channels, height, width), stride = site.input, section.integer("stride", 2, 1, MAX_STRIDE)
    return UpsampleLayer(
        shape=Shape(channels, stride * height, stride * width),
        detail=f"{stride}x",
        stride=stride,
        scale=section.number("scale", 1),
    )
