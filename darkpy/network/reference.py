"""The network's forward pass in float64, by the layers' slow and obvious twins."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from darkpy.config import NetOptions
from darkpy.engine.kernels.twins import Doubles, per_channel
from darkpy.layers.layer import Layer, LossLayer
from darkpy.layers.table import function
from darkpy.network.inputs import fill_targets

Values = Mapping[tuple[int, str], Doubles]  # by layer number and parameter name


def outputs(
    layers: list[Layer], net: NetOptions, x: np.ndarray, training: bool, values: Values
) -> list[Doubles]:
    maps = _forward(layers, net, x, training, values)
    return [maps[layer.index] for layer in layers]


def loss(layers: list[Layer], net: NetOptions, x: np.ndarray, labels: Any, values: Values) -> float:
    """The mean loss of one mini-batch in training."""
    layer = next(layer for layer in layers if isinstance(layer, LossLayer))
    targets = np.empty((len(x), layer.shape.size), np.float32)
    fill_targets(labels, net.optimiser.label_smooth_eps, targets)
    scores = _forward(layers[: layer.index], net, x, True, values)[layer.index - 1]
    return float(layer.reference_loss(scores, targets.astype(np.float64)).mean())


def normalised(x: np.ndarray, net: NetOptions) -> Doubles:
    return (x.astype(np.float64) - per_channel(np.array(net.input.mean))) / per_channel(
        np.array(net.input.std)
    )


def values_of(layer: Layer) -> dict[str, Doubles]:
    return {name: param.values.astype(np.float64) for name, param in layer.params.items()}


def before_activation(
    layer: Layer, values: dict[str, Doubles], training: bool, outputs: Mapping[int, Doubles]
) -> Doubles:
    """A layer's sums, given the outputs of the layers before it."""
    linear = copy.copy(layer)
    linear.activation = "linear"
    inputs = (outputs[source] for source in layer.sources)
    return function("reference", layer.kind)(linear, values, training, *inputs)


def _forward(
    layers: list[Layer], net: NetOptions, x: np.ndarray, training: bool, values: Values
) -> dict[int, Doubles]:
    """The outputs by layer number, with the image as number -1."""
    maps = {-1: normalised(x, net)}
    for layer in layers:
        mine = {name: values.get((layer.index, name), v) for name, v in values_of(layer).items()}
        inputs = (maps[source] for source in layer.sources)
        maps[layer.index] = function("reference", layer.kind)(layer, mine, training, *inputs)
    return maps
