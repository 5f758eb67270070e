"""[layernorm]: each pixel's channels are brought to mean 0 and variance 1, then scaled and shifted.

Batchnorm compares a value with the same channel in other images. This layer compares it with the
other channels of its own pixel. So it needs no batch, and does the same in training and inference.
"""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Site
from darkpy.layers.param import make_vector
from darkpy.ops import Tensor, add_bias, channel_sums, standardise, standardise_gradient


def forward_layernorm_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    layer.x, layer.standardised = x, standardise(x)
    return add_bias(layer.standardised * layer.scales, layer.biases)


def backward_layernorm_layer(layer: Layer, dy: Tensor) -> Tensor:
    layer.d_biases[:] = channel_sums(dy)  # all pixels share each bias, and each scale
    layer.d_scales[:] = channel_sums(dy * layer.standardised)
    return standardise_gradient(layer.x, dy * layer.scales)


def make_layernorm_layer(section: Section, site: Site) -> Layer:
    channels = site.input.channels
    if channels == 1:
        raise section.error("[layernorm] compares a pixel's channels, but its input has only one")
    params = {"biases": make_vector(channels, 0), "scales": make_vector(channels, 1)}
    return Layer(shape=site.input, params=params)
