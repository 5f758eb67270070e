"""[crop]: cut a window out of the image, at random in training and from the centre otherwise.

As in Darknet, one place serves a whole mini-batch, and values become 2x - 1 unless noadjust=1.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site
from darkpy.ops import Tensor, crop, crop_gradient


@dataclass(eq=False, kw_only=True)
class CropLayer(Layer):
    flip: bool
    noadjust: bool
    random: bool = True


def forward_crop_layer(layer: CropLayer, x: Tensor, training: bool) -> Tensor:
    layer.draw = layer.seed if training else None
    y = crop(x, layer.shape.height, layer.shape.width, layer.draw, layer.flip)
    return y if layer.noadjust else 2 * y - 1


def backward_crop_layer(layer: CropLayer, dy: Tensor) -> Tensor:
    shape = layer.input_shape.for_batch(len(dy))
    return crop_gradient(shape, layer.draw, layer.flip, dy if layer.noadjust else 2 * dy)


def make_crop_layer(section: Section, site: Site) -> CropLayer:
    height = section.integer("crop_height", 1, minimum=1, maximum=site.input.height)
    width = section.integer("crop_width", 1, minimum=1, maximum=site.input.width)
    flip, noadjust = section.flag("flip", False), section.flag("noadjust", False)
    return CropLayer(shape=Shape(site.input.channels, height, width), flip=flip, noadjust=noadjust)
