"""The network's forward pass in float64, by the layers' slow and obvious twins."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from darkpy.config import NetOptions
from darkpy.kernels.twins import Doubles, per_channel
from darkpy.layers.layer import Layer, LossLayer
from darkpy.layers.table import function
from darkpy.network.inputs import fill_targets

Values = Mapping[tuple[int, str], Doubles]  # by layer number and parameter name


def outputs(
    layers: list[Layer], net: NetOptions, x: np.ndarray, training: bool, values: Values
) -> list[Doubles]:
    return _forward(layers, net, x, training, values)[:-1]


def loss(layers: list[Layer], net: NetOptions, x: np.ndarray, labels: Any, values: Values) -> float:
    """The mean loss of one mini-batch in training."""
    layer = next(layer for layer in layers if isinstance(layer, LossLayer))
    targets = np.empty((len(x), layer.shape.size), np.float32)
    fill_targets(labels, net.label_smooth_eps, targets)
    scores = _forward(layers[: layer.index], net, x, True, values)[layer.index - 1]
    return float(layer.reference_loss(scores, targets.astype(np.float64)).mean())


def _forward(
    layers: list[Layer], net: NetOptions, x: np.ndarray, training: bool, values: Values
) -> list[Doubles]:
    """The layers' outputs and then the normalised image, which is thus at index -1."""
    maps = [
        (x.astype(np.float64) - per_channel(np.array(net.mean))) / per_channel(np.array(net.std))
    ]
    for layer in layers:
        mine = {
            name: values[layer.index, name]
            if (layer.index, name) in values
            else param.values.astype(np.float64)
            for name, param in layer.params.items()
        }
        maps.insert(
            -1,
            function("reference", layer.kind)(
                layer, mine, training, *(maps[i] for i in layer.sources)
            ),
        )
    return maps
