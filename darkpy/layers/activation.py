"""[activation]: an activation function on its own."""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Site, read_activation
from darkpy.ops import Tensor, activate, activation_gradient


def forward_activation_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    layer.z = x
    return activate(layer.z, layer.activation)


def backward_activation_layer(layer: Layer, dy: Tensor) -> Tensor:
    return activation_gradient(layer.z, layer.activation, dy)


def make_activation_layer(section: Section, site: Site) -> Layer:
    return Layer(shape=site.input, activation=read_activation(section, "linear"))
