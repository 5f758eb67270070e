"""[scale_channels]: the previous layer gives a factor for each channel of an earlier one."""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site, read_activation
from darkpy.ops import Tensor, activate, activation_gradient, pixel_sums


def forward_scale_channels_layer(layer: Layer, gate: Tensor, x: Tensor, training: bool) -> Tensor:
    layer.gate, layer.x, layer.z = gate, x, x * gate  # the gate has one pixel for each image
    return activate(layer.z, layer.activation)


def backward_scale_channels_layer(layer: Layer, dy: Tensor) -> tuple[Tensor, Tensor]:
    dz = activation_gradient(layer.z, layer.activation, dy)
    return pixel_sums(dz * layer.x), dz * layer.gate


def make_scale_channels_layer(section: Section, site: Site) -> Layer:
    source = site.refer(section, "from", section.integer("from"))
    needed = Shape(source.shape.channels, 1, 1)
    if site.input != needed:
        message = (
            f"to scale layer {source.index}, which is {source.shape}, "
            f"the previous layer must be {needed}, not {site.input}"
        )
        raise section.error(message, "from")
    return Layer(
        shape=source.shape,
        sources=(len(site.earlier) - 1, source.index),
        activation=read_activation(section, "linear"),
        detail=f"from {source.index}",
    )
