"""[cost]: a loss on the distance between output and target. The output passes through.

After a softmax it does nothing, for that has a loss of its own.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import LossLayer, Site
from darkpy.ops import Tensor, distance, distance_gradient, flatten, unflatten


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
