"""[upsample]: each pixel becomes a block of stride x stride, of copies or of bilinear blends.

A net uses it to bring its deep, coarse maps to the size of earlier, finer ones, or of the picture.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site
from darkpy.layers.windows import MAX_STRIDE
from darkpy.ops import Tensor, interpolate, interpolate_gradient, upsample, upsample_gradient


@dataclass(eq=False, kw_only=True)
class UpsampleLayer(Layer):
    stride: int
    scale: float  # a factor on the values
    is_bilinear: bool


def forward_upsample_layer(layer: UpsampleLayer, x: Tensor, training: bool) -> Tensor:
    enlarge = interpolate if layer.is_bilinear else upsample
    return enlarge(layer.scale * x, layer.stride)


def backward_upsample_layer(layer: UpsampleLayer, dy: Tensor) -> Tensor:
    """A pixel gets the gradients of all that were made from it, each by its share in them."""
    gather = interpolate_gradient if layer.is_bilinear else upsample_gradient
    return layer.scale * gather(dy, layer.stride)


def make_upsample_layer(section: Section, site: Site) -> UpsampleLayer:
    (channels, height, width), stride = site.input, section.integer("stride", 2, 1, MAX_STRIDE)
    is_bilinear = section.choice("interpolation", "nearest", ("nearest", "bilinear")) == "bilinear"
    return UpsampleLayer(
        shape=Shape(channels, stride * height, stride * width),
        detail=f"{stride}x" + ", bilinear" * is_bilinear,
        is_bilinear=is_bilinear,
        stride=stride,
        scale=section.number("scale", 1),
    )
