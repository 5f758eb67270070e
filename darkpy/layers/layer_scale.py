"""[layer_scale]: each channel is multiplied by a learnt factor.

At the end of a residual branch, with factors that start near 0, it lets a deep net begin as a
shallow one and bring in each branch as that becomes useful (Touvron et al., 2021).
"""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Site
from darkpy.layers.param import make_vector
from darkpy.ops import Tensor, channel_sums


def forward_layer_scale_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    layer.x = x
    return x * layer.scales


def backward_layer_scale_layer(layer: Layer, dy: Tensor) -> Tensor:
    layer.d_scales[:] = channel_sums(dy * layer.x)  # all pixels share each scale
    return dy * layer.scales


def make_layer_scale_layer(section: Section, site: Site) -> Layer:
    scales = make_vector(site.input.channels, section.number("start", 1e-6))
    return Layer(shape=site.input, params={"scales": scales})
