"""[softmax]: scores become probabilities, and in training the loss is their cross-entropy.

    p = e^x / sum(e^x)        loss = -sum(t * ln p)        dx = p - t

Taken together, the two have that simple gradient, with no division by a p that may be 0.
"""

from dataclasses import dataclass

import numpy as np

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.losses import cross_entropy, softmax
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.reshaping import flatten, unflatten
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import zeros
from darkpy.engine.runtime.tape import parallel_slices
from darkpy.layers.layer import LossLayer, Pass, Shape, Site


@dataclass(eq=False, kw_only=True)
class SoftmaxLayer(LossLayer):
    groups: int
    temperature: float

    def reference_loss(self, x: Doubles, targets: Doubles) -> Doubles:
        return -(targets * _log_probabilities(self, x)).sum(axis=1)


def make_softmax_layer(section: Section, site: Site) -> SoftmaxLayer:
    groups, temperature = section.integer("groups", 1, minimum=1), section.number("temperature", 1)
    if site.input.size % groups:
        raise section.error(f"{groups} groups do not divide the input, {site.input}", "groups")
    if temperature <= 0:
        raise section.error("`temperature` must be above 0", "temperature")
    return SoftmaxLayer(shape=Shape(site.input.size, 1, 1), groups=groups, temperature=temperature)


def forward_softmax_layer(layer: SoftmaxLayer, run: Pass, x: Maps) -> Maps:
    scores, shape = flatten(x), layer.shape.in_memory(x.shape[0])
    p, dx = zeros(shape[0], shape[3]), zeros(shape[0], shape[3])
    log_sums = zeros(shape[0], layer.groups, dtype=np.float64)
    for rows in parallel_slices(len(p)):
        softmax(
            scores[rows], layer.shape.size, layer.groups, layer.temperature, p[rows], log_sums[rows]
        )
        if run.training:
            cross_entropy(
                scores[rows], p[rows], log_sums[rows], run.targets[rows], layer.temperature,
                run.batch, run.losses[rows], dx[rows],
            )  # fmt: skip
    return Maps(p.reshape(shape), layer.shape.channels, saved=dx)


def backward_softmax_layer(layer: SoftmaxLayer, run: Pass, y: Maps, x: Maps) -> None:
    x.receive(unflatten(y.saved, x))


def reference_softmax_layer(
    layer: SoftmaxLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return np.exp(_log_probabilities(layer, x))[:, :, None, None]


def _log_probabilities(layer: SoftmaxLayer, x: Doubles) -> Doubles:
    groups = x.reshape(len(x), layer.groups, -1)
    return twins.log_softmax(groups / layer.temperature).reshape(len(x), -1)
