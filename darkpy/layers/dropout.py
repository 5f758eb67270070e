"""[dropout]: in training, zero each value at random, so that no unit can rely on another.

The survivors are scaled up to keep the mean, so inference has nothing to do.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Site
from darkpy.ops import Tensor, dropout_mask


@dataclass(eq=False, kw_only=True)
class DropoutLayer(Layer):
    probability: float
    random: bool = True


def forward_dropout_layer(layer: DropoutLayer, x: Tensor, training: bool) -> Tensor:
    layer.mask = dropout_mask(x, layer.seed, layer.probability) if training else 1
    return x * layer.mask


def backward_dropout_layer(layer: DropoutLayer, dy: Tensor) -> Tensor:
    return dy * layer.mask


def make_dropout_layer(section: Section, site: Site) -> DropoutLayer:
    if "probability" not in section:
        section.warn("[dropout] has no `probability`, so it is 0.5; Darknet's forks differ on this")
        section.correct("probability", 0.5)
    probability = section.number("probability", 0.5, minimum=0)
    if probability >= 1:
        raise section.error("`probability` must be below 1", "probability")
    return DropoutLayer(shape=site.input, probability=probability, detail=f"p = {probability:g}")
