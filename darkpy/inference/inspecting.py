"""What each layer makes of one image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkpy.network import Network
from darkpy.network.eager import running_eagerly
from darkpy.network.inputs import check_channels_last
from darkpy.network.loops import forward_network
from darkpy.ops import Tensor, activation_gradient

FLAT = 0.005  # a slope that lets next to no gradient through; leaky's least is 0.1


@dataclass(frozen=True)
class Look:
    """A look at one layer's output, or at the input. Figures that are not finite are None."""

    index: int | None
    kind: str
    maps: np.ndarray  # (channels, height, width)
    mean: float | None
    std: float | None
    dead: float | None  # the share of units where the activation is flat; None without one


def look_inside(net: Network, pixels: np.ndarray) -> Iterator[Look]:
    """pixels is (H, W, C), preprocessed. The first Look is at the normalised input."""
    input, layers = net.config.net.input, [layer.copy() for layer in net.layers]
    x = check_channels_last(pixels[None], input).normalised(np.arange(1), input)
    net.parameters.initialise()
    with running_eagerly(net.threads):
        outputs = forward_network(layers, x, training=False)
    yield _look(None, "input", x, None)
    for layer in layers:
        y, dead = outputs[layer.index], None
        if layer.activation != "linear" and hasattr(layer, "z") and np.isfinite(y).all():
            dead = dead_share(layer.z, layer.activation)
        yield _look(layer.index, layer.kind, y, dead)


def dead_share(z: Tensor, activation: str) -> float:
    return float(np.mean(np.abs(activation_gradient(z, activation, np.ones_like(z))) < FLAT))


def _look(index: int | None, kind: str, y: Tensor, dead: float | None) -> Look:
    maps = y[0].transpose(2, 0, 1).astype(np.float64)
    if not np.isfinite(maps).all():
        return Look(index, kind, maps, None, None, dead)
    return Look(index, kind, maps, float(maps.mean()), float(maps.std()), dead)
