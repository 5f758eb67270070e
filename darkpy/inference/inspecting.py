"""What each layer makes of one image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkpy.engine.kernels.twins import ACTIVATIONS, Doubles
from darkpy.network import Network
from darkpy.network.reference import before_activation, normalised, values_of

FLAT = 0.005  # a slope that lets next to no gradient through; leaky's least is 0.1
STEP = 1e-6


@dataclass(frozen=True)
class Look:
    """At one layer's output, or at the input. Figures that are not finite are None."""

    index: int | None
    kind: str
    maps: np.ndarray  # (channels, height, width)
    mean: float | None
    std: float | None
    dead: float | None  # the share of units where the activation is flat; None without one


def look_inside(net: Network, pixels: np.ndarray) -> Iterator[Look]:
    """pixels is (H, W, C), preprocessed. The first Look is at the normalised input."""
    net.forward_images(pixels[None])
    x = pixels[None].transpose(0, 3, 1, 2) / np.iinfo(pixels.dtype).max
    outputs = {-1: normalised(x, net.config.net)}
    yield _look(None, "input", outputs[-1][0], None)
    for layer in net.layers:
        outputs[layer.index], dead = layer.output.astype(np.float64), None
        if layer.activation != "linear" and np.isfinite(outputs[layer.index]).all():
            z = before_activation(layer, values_of(layer), False, outputs)
            dead = dead_share(z, layer.activation)
        yield _look(layer.index, layer.kind, outputs[layer.index][0], dead)


def dead_share(z: Doubles, activation: str) -> float:
    """The slope is taken from the left, since a ReLU at exactly 0 passes no gradient either."""
    f = ACTIVATIONS[activation]
    step = STEP * np.maximum(np.abs(z), 1)
    return float(np.mean(np.abs(f(z) - f(z - step)) < FLAT * step))


def _look(index: int | None, kind: str, maps: Doubles, dead: float | None) -> Look:
    if not np.isfinite(maps).all():
        return Look(index, kind, maps, None, None, dead)
    return Look(index, kind, maps, float(maps.mean()), float(maps.std()), dead)
