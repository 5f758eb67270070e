"""At inference, batchnorm is a fixed factor and offset per channel, so weights can absorb it."""

import numpy as np

from darkpy.layers import Layer
from darkpy.network import Network
from darkpy.network.inputs import normalisation
from darkpy.ops.normalisation import deviation


def factor_and_offset(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """(channels,) each: what the layer does to its sums is sums * factor + offset."""
    values = {name: p.values.astype(float) for name, p in layer.params.items() if name != "weights"}
    if "scales" not in values:
        return np.ones_like(values["biases"]), values["biases"]
    factor = values["scales"] / deviation(values["rolling_variance"])
    return factor, values["biases"] - factor * values["rolling_mean"]


def folded(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """The biases and weights of a layer that needs no batchnorm to give the same output."""
    factor, offset = factor_and_offset(layer)
    return offset, (layer.params["weights"].values.T * factor).T.astype(np.float32)


def input_factor_and_offset(net: Network) -> tuple[np.ndarray, np.ndarray]:
    """The input's normalisation, (x - mean) / std, as x * factor + offset."""
    factor, offset = normalisation(net.config.net.input, "f")
    return factor, offset
