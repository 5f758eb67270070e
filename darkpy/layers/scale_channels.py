"""[scale_channels]: the previous layer gives a factor for each channel of an earlier one."""

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.pointwise import add_over_pixels, multiply_elements
from darkpy.engine.kernels.reshaping import cleared
from darkpy.engine.kernels.strips import parallel_strips, per_image
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import scratch_maps
from darkpy.layers.layer import Layer, Pass, Shape, Site, gradient_of, read_activation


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


def forward_scale_channels_layer(layer: Layer, run: Pass, gate: Maps, x: Maps) -> Maps:
    z, factors = layer.new_maps(x.shape[0]), gate.values()
    for part in parallel_strips(x.shape):
        multiply_elements(x.read(part), factors[per_image(part)], z[part])
    return Maps(z, x.channels, layer.activation)


def backward_scale_channels_layer(layer: Layer, run: Pass, y: Maps, gate: Maps, x: Maps) -> None:
    dz, factors, d_factors = gradient_of(y), gate.values(), cleared(*gate.shape)
    receive = x.receiver() if x.senders else None
    for part in parallel_strips(x.shape, whole_images=True):
        product = scratch_maps("out", *x.size_of(part))
        multiply_elements(dz[part], x.read(part), product)
        add_over_pixels(product, 1.0, d_factors[per_image(part)])
        if receive:
            multiply_elements(dz[part], factors[per_image(part)], product)
            receive(part, product)
    gate.receive(d_factors)


def reference_scale_channels_layer(
    layer: Layer, values: dict[str, Doubles], training: bool, gate: Doubles, x: Doubles
) -> Doubles:
    return twins.ACTIVATIONS[layer.activation](gate * x)
