"""[shortcut]: y = activation(alpha * x + beta * f), where f is an earlier layer's output.

The gradient goes to both unchanged, which is what lets very deep nets train. Between unequal
shapes Darknet's rule holds: the larger map is sampled at even steps from its corner, the channels
that both have are added, and the rest of x passes as it is.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Shape, Site, read_activation
from darkpy.ops import Tensor, activate, activation_gradient, resample


@dataclass(eq=False, kw_only=True)
class ShortcutLayer(Layer):
    alpha: float
    beta: float
    other: Shape  # the shape of f

    @property
    def is_plain_sum(self) -> bool:
        return self.other == self.shape and self.alpha == self.beta == 1


def forward_shortcut_layer(layer: ShortcutLayer, x: Tensor, f: Tensor, training: bool) -> Tensor:
    layer.z = times_alpha(layer, x) + layer.beta * resample(f, x.shape)
    return activate(layer.z, layer.activation)


def backward_shortcut_layer(layer: ShortcutLayer, dy: Tensor) -> tuple[Tensor, Tensor]:
    dz = activation_gradient(layer.z, layer.activation, dy)
    return times_alpha(layer, dz), layer.beta * resample(dz, layer.other.for_batch(len(dz)))


def times_alpha(layer: ShortcutLayer, x: Tensor) -> Tensor:
    """alpha * x where f reaches, and x elsewhere."""
    if layer.alpha == 1:
        return x
    reached = resample(resample(x, layer.other.for_batch(len(x))), x.shape)
    return x + (layer.alpha - 1) * reached


def make_shortcut_layer(section: Section, site: Site) -> ShortcutLayer:
    if len(section.integers("from")) > 1:
        raise section.error(
            "darkpy does not support a shortcut from several layers",
            "from",
            "chain one [shortcut] for each",
        )
    source, x = site.refer(section, "from", section.integer("from")), site.input
    f = source.shape
    if (f.width // x.width, x.width // f.width) != (f.height // x.height, x.height // f.height):
        message = (
            f"cannot add layer {source.index}, which is {f}, to {x}: "
            "the sides differ by unequal factors"
        )
        raise section.error(message, "from")
    return ShortcutLayer(
        shape=x,
        sources=(len(site.earlier) - 1, source.index),
        activation=read_activation(section, "linear"),
        detail=f"from {source.index}",
        alpha=section.number("alpha", 1),
        beta=section.number("beta", 1),
        other=f,
    )
