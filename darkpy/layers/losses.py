"""The losses that judge each output on its own. softmax.py has the one that picks among them."""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import LossLayer, Shape, Site
from darkpy.ops import (
    Tensor,
    activate,
    binary_cross_entropy,
    distance,
    distance_gradient,
    flatten,
    unflatten,
)

# [logistic]: each score becomes a probability of its own, so several can be high at once. The loss
# is binary cross-entropy.
#
#     p = 1 / (1 + e^-x)        loss = -sum(t * ln p + (1 - t) * ln(1 - p))        dx = p - t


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


# [cost]: a loss on the distance between output and target. The output passes through.
# After a softmax it does nothing, for that has a loss of its own.


@dataclass(eq=False, kw_only=True)
class CostLayer(LossLayer):
    type: str
    scale: float


def forward_cost_layer(layer: CostLayer, x: Tensor, training: bool) -> Tensor:
    if training and not layer.is_idle:
        layer.outputs = flatten(x)
        layer.losses[:] = layer.scale * distance(layer.outputs, layer.targets, layer.type)
    return x


def backward_cost_layer(layer: CostLayer, weight: float) -> Tensor:
    dx = weight * layer.scale * distance_gradient(layer.outputs, layer.targets, layer.type)
    return unflatten(dx, layer.shape.for_batch(len(dx)))


def make_cost_layer(section: Section, site: Site) -> CostLayer:
    kind = section.choice("type", "sse", ("sse", "smooth", "masked", "l1"))
    is_idle = bool(site.earlier) and isinstance(site.earlier[-1], LossLayer)
    if is_idle and section.number("scale", 1) != 1:
        section.ignore("scale", "after [softmax], whose own loss is used")
    detail, scale = "unused after a softmax" if is_idle else kind, section.number("scale", 1)
    return CostLayer(shape=site.input, detail=detail, type=kind, scale=scale, is_idle=is_idle)
