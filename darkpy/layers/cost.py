"""[cost]: a loss on the distance between output and target. The output passes through.

After a softmax it does nothing, for that has a loss of its own.
"""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.losses import COSTS, cost
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.reshaping import flatten, unflatten
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import zeros
from darkpy.engine.runtime.target import whole_vectors
from darkpy.layers.layer import LossLayer, Pass, Site


@dataclass(eq=False, kw_only=True)
class CostLayer(LossLayer):
    type: str
    scale: float
    idle: bool

    def reference_loss(self, x: Doubles, targets: Doubles) -> Doubles:
        return self.scale * twins.cost(x.reshape(len(x), -1), targets, self.type).sum(axis=1)


def make_cost_layer(section: Section, site: Site) -> CostLayer:
    kind = section.choice("type", "sse", COSTS)
    idle = bool(site.earlier) and isinstance(site.earlier[-1], LossLayer)
    if idle and section.number("scale", 1) != 1:
        section.ignore("scale", "after [softmax], whose own loss is used")
    detail = "unused after a softmax" if idle else kind
    return CostLayer(
        shape=site.input, detail=detail, type=kind, scale=section.number("scale", 1), idle=idle
    )


def forward_cost_layer(layer: CostLayer, run: Pass, x: Maps) -> Maps:
    if layer.idle or not run.training:
        return x
    dx = zeros(x.shape[0], whole_vectors(layer.shape.size))
    cost(flatten(x), run.targets, COSTS.index(layer.type), layer.scale, run.batch, run.losses, dx)
    return Maps(x.values(), x.channels, saved=dx)


def backward_cost_layer(layer: CostLayer, run: Pass, y: Maps, x: Maps) -> None:
    x.receive(unflatten(y.saved, x))


def reference_cost_layer(
    layer: CostLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return x
