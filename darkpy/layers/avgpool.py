"""[avgpool]: each channel's mean over the whole map. Every pixel gets an equal share back."""

import numpy as np

from darkpy.config import Section
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.pointwise import add_over_pixels
from darkpy.engine.kernels.reshaping import cleared
from darkpy.engine.kernels.strips import parallel_strips, per_image
from darkpy.engine.kernels.twins import Doubles
from darkpy.layers.layer import Layer, Pass, Shape, Site, gradient_of


def make_avgpool_layer(section: Section, site: Site) -> Layer:
    return Layer(shape=Shape(site.input.channels, 1, 1))


def forward_avgpool_layer(layer: Layer, run: Pass, x: Maps) -> Maps:
    images, height, width, _ = x.shape
    y = cleared(*layer.shape.in_memory(images))
    for part in parallel_strips(x.shape, whole_images=True):
        add_over_pixels(x.read(part), 1 / (height * width), y[per_image(part)])
    return Maps(y, x.channels)


def backward_avgpool_layer(layer: Layer, run: Pass, y: Maps, x: Maps) -> None:
    _, height, width, _ = x.shape
    share = cleared(*y.shape)
    add_over_pixels(gradient_of(y), 1 / (height * width), share)
    x.receive(np.broadcast_to(share, x.shape))


def reference_avgpool_layer(
    layer: Layer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return x.mean(axis=(2, 3), keepdims=True)
