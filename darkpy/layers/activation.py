"""[activation]: an activation function on its own."""

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.twins import Doubles
from darkpy.layers.layer import Layer, Pass, Site, gradient_of, read_activation


def make_activation_layer(section: Section, site: Site) -> Layer:
    return Layer(shape=site.input, activation=read_activation(section, "linear"))


def forward_activation_layer(layer: Layer, run: Pass, x: Maps) -> Maps:
    return Maps(x.values(), x.channels, layer.activation)


def backward_activation_layer(layer: Layer, run: Pass, y: Maps, x: Maps) -> None:
    x.receive(gradient_of(y))  # y has multiplied it by the activation's slope already


def reference_activation_layer(
    layer: Layer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return twins.ACTIVATIONS[layer.activation](x)
