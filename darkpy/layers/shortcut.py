"""[shortcut]: y = activation(alpha * x + beta * f), where f is an earlier layer's output.

The gradient goes to both unchanged, which is what lets very deep nets train. Between unequal
shapes Darknet's rule holds: the larger map is sampled at even steps from its corner, the channels
that both have are added, and the rest of x passes as it is.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.pointwise import mix
from darkpy.engine.kernels.reshaping import cleared
from darkpy.engine.kernels.strips import ALL, Part, parallel_strips, part_within
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import Floats, borrow, zeros
from darkpy.engine.runtime.target import whole_vectors
from darkpy.layers.layer import Layer, Pass, Shape, Site, gradient_of, read_activation


@dataclass(eq=False, kw_only=True)
class ShortcutLayer(Layer):
    alpha: float
    beta: float
    other: Shape  # f's

    @property
    def is_plain_sum(self) -> bool:
        return self.other == self.shape and self.alpha == self.beta == 1

    @property
    def shared(self) -> Shape:
        """The elements that x and f both have."""
        return Shape(*map(min, self.shape, self.other))

    def meeting(self, shape: Shape) -> Part:
        """Where those lie in maps of x's or f's shape."""
        channels, height, width = self.shared
        step = shape.width // width
        return (
            ALL,
            slice(0, height * step, step),
            slice(0, width * step, step),
            slice(0, whole_vectors(channels)),
        )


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


def forward_shortcut_layer(layer: ShortcutLayer, run: Pass, x: Maps, f: Maps) -> Maps:
    z = layer.new_maps(x.shape[0])
    for part in parallel_strips(z.shape):
        x.write(part, z[part], plus=f.read(part) if layer.is_plain_sum else None)
    if not layer.is_plain_sum:
        sum, factors = z[layer.meeting(layer.shape)], _factors(layer, layer.alpha, 1, layer.beta)
        for part in parallel_strips(sum.shape):
            other = f.read(part_within(layer.meeting(layer.other), part, sum.shape))
            mix(sum[part], other, factors[:, part[3]], sum[part])
    return Maps(z, x.channels, layer.activation)


def backward_shortcut_layer(layer: ShortcutLayer, run: Pass, y: Maps, x: Maps, f: Maps) -> None:
    dx = df = dz = gradient_of(y)
    in_x, in_f = layer.meeting(layer.shape), layer.meeting(layer.other)
    if layer.alpha != 1:
        dx = borrow(*x.shape)
        for part in parallel_strips(x.shape):
            Maps(dz, x.channels).write(part, dx[part])
        _scale(dz[in_x], _factors(layer, layer.alpha, 1), dx[in_x])
    if not layer.is_plain_sum and f.senders:
        df = cleared(*f.shape)
        _scale(dz[in_x], _factors(layer, layer.beta, 0), df[in_f])
    x.receive(dx)
    f.receive(df)


def reference_shortcut_layer(
    layer: ShortcutLayer, values: dict[str, Doubles], training: bool, x: Doubles, f: Doubles
) -> Doubles:
    channels, z = slice(layer.shared.channels), x.copy()
    in_x, in_f = (
        (ALL, channels, *layer.meeting(shape)[1:3]) for shape in (layer.shape, layer.other)
    )
    z[in_x] = layer.alpha * x[in_x] + layer.beta * f[in_f]
    return twins.ACTIVATIONS[layer.activation](z)


def _factors(layer: ShortcutLayer, first: float, beyond: float, second: float = 0) -> Floats:
    """For `mix`: the factors of two maps in the shared channels, and the first's beyond them."""
    channels = layer.shared.channels
    factors = zeros(3, whole_vectors(channels))
    factors[0], factors[0, :channels], factors[1, :channels] = beyond, first, second
    return factors


def _scale(source: Floats, factors: Floats, target: Floats) -> None:
    for part in parallel_strips(source.shape):
        mix(source[part], source[part], factors[:, part[3]], target[part])
