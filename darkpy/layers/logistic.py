"""[logistic]: each score becomes a probability of its own, and the loss is binary cross-entropy.

    p = 1 / (1 + e^-x)        loss = -sum(t * ln p + (1 - t) * ln(1 - p))        dx = p - t

Unlike those of [softmax], the probabilities need not add up to 1, so several can be high at once.
"""

from darkpy.config import Section
from darkpy.layers.layer import LossLayer, Shape, Site
from darkpy.ops import Tensor, activate, binary_cross_entropy, flatten, unflatten


def forward_logistic_layer(layer: LossLayer, x: Tensor, training: bool) -> Tensor:
    scores = flatten(x)
    layer.p = activate(scores, "logistic")
    if training:
        layer.losses[:] = binary_cross_entropy(scores, layer.targets)
    return layer.p


def backward_logistic_layer(layer: LossLayer, weight: float) -> Tensor:
    d_scores = weight * (layer.p - layer.targets)
    return unflatten(d_scores, layer.input_shape.for_batch(len(d_scores)))


def make_logistic_layer(section: Section, site: Site) -> LossLayer:
    return LossLayer(shape=Shape(site.input.size, 1, 1))
