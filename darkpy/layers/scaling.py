"""The layers that multiply each channel by a factor."""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site, read_activation
from darkpy.layers.param import make_vector
from darkpy.ops import Tensor, activate, activation_gradient, channel_sums, pixel_sums

# [layer_scale]: the factors are learnt. At the end of a residual branch, and starting near 0, they
# let a deep net begin as a shallow one, and bring in each branch as that becomes useful (Touvron et
# al., 2021).


def forward_layer_scale_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    layer.x = x
    return x * layer.scales


def backward_layer_scale_layer(layer: Layer, dy: Tensor) -> Tensor:
    layer.d_scales[:] = channel_sums(dy * layer.x)  # all pixels share each scale
    return dy * layer.scales


def make_layer_scale_layer(section: Section, site: Site) -> Layer:
    scales = make_vector(site.input.channels, section.number("start", 1e-6))
    return Layer(shape=site.input, params={"scales": scales})


# [scale_channels]: the previous layer gives the factors, and an earlier one the maps.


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
