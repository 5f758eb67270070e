"""A float64 forward pass that takes the same turns as the latest float32 training pass.

Among a million sums, a few lie so near a ReLU's kink or a pooling tie that float32 and float64
fall on different sides. Both gradients are then right, yet they differ. So each layer here adds
constants, no larger than rounding errors, that put it where the real pass was. Constants change
no derivative.
"""

import numpy as np

from darkpy.engine.kernels.twins import ACTIVATIONS, Doubles
from darkpy.layers.layer import LossLayer
from darkpy.network import Network
from darkpy.network.inputs import fill_targets
from darkpy.network.reference import before_activation, normalised, values_of

ROUNDING = 1e-4  # of a layer's largest output: a larger gap is a fault, and is not hidden
NEAR, CLEAR = 1e-3, 1e-6  # distances from a kink


class AnchoredPass:
    def __init__(self, net: Network, x: np.ndarray, labels: np.ndarray) -> None:
        self.last = next(layer for layer in net.layers if isinstance(layer, LossLayer))
        self.layers = net.layers[: self.last.index]
        self.values = [values_of(layer) for layer in self.layers]
        self.targets = np.empty((len(x), net.outputs), np.float32)
        fill_targets(labels, net.config.net.optimiser.label_smooth_eps, self.targets)
        self.outputs = {-1: normalised(x, net.config.net)}
        self.shifts = []  # for each layer: before its activation, and after
        for layer in self.layers:
            z = before_activation(layer, self.values[layer.index], True, self.outputs)
            real = layer.output
            moved = onto_real_side(z, real, layer.activation)
            y = ACTIVATIONS[layer.activation](moved)
            limit = ROUNDING * np.abs(y).max()
            self.shifts.append((moved - z, np.clip(real - y, -limit, limit)))
            self.outputs[layer.index] = y + self.shifts[-1][1]

    def loss(self, index: int, name: str, change: Doubles) -> float:
        """The mean loss, had `change` been added to one parameter array of layer `index`."""
        outputs = dict(self.outputs)
        for layer in self.layers[index:]:
            values, (before, after) = self.values[layer.index], self.shifts[layer.index]
            if layer.index == index:
                values = values | {name: values[name] + change}
            z = before_activation(layer, values, True, outputs) + before
            outputs[layer.index] = ACTIVATIONS[layer.activation](z) + after
        scores, targets = outputs[self.last.index - 1], self.targets.astype(np.float64)
        return float(self.last.reference_loss(scores, targets).mean())


def onto_real_side(z: Doubles, real: np.ndarray, activation: str) -> Doubles:
    """z, with each sum near a kink moved to the side that the real output shows."""
    if activation == "linear":
        return z
    f, kink = ACTIVATIONS[activation], np.rint(z)  # every activation's kinks are whole numbers
    above = np.sign(real - f(kink).astype(np.float32)) == np.sign(f(kink + NEAR) - f(kink))
    moved = np.where(above, np.maximum(z, kink + CLEAR), np.minimum(z, kink - CLEAR))
    return np.where(np.abs(z - kink) < NEAR, moved, z)
