"""[softmax]: scores become probabilities, and in training the loss is their cross-entropy.

    p = e^x / sum(e^x)        loss = -sum(t * ln p)        dx = p - t

Taken together, the two have that simple gradient, with no division by a p that may be 0.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import LossLayer, Shape, Site
from darkpy.ops import Tensor, cross_entropy, cross_entropy_gradient, flatten, softmax, unflatten


@dataclass(eq=False, kw_only=True)
class SoftmaxLayer(LossLayer):
    groups: int
    temperature: float


def forward_softmax_layer(layer: SoftmaxLayer, x: Tensor, training: bool) -> Tensor:
    scores = flatten(x) / layer.temperature
    layer.p = softmax(scores, layer.groups)
    if training:
        layer.losses[:] = cross_entropy(scores, layer.targets, layer.groups)
    return layer.p


def backward_softmax_layer(layer: SoftmaxLayer, weight: float) -> Tensor:
    d_scores = weight * cross_entropy_gradient(layer.p, layer.targets, layer.groups)
    return unflatten(d_scores / layer.temperature, layer.input_shape.for_batch(len(d_scores)))


def make_softmax_layer(section: Section, site: Site) -> SoftmaxLayer:
    groups, temperature = section.integer("groups", 1, minimum=1), section.number("temperature", 1)
    if site.input.size % groups:
        raise section.error(f"{groups} groups do not divide the input, {site.input}", "groups")
    if temperature <= 0:
        raise section.error("`temperature` must be above 0", "temperature")
    return SoftmaxLayer(shape=Shape(site.input.size, 1, 1), groups=groups, temperature=temperature)
