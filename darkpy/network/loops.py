"""The three loops over the layers: forward, backward and update.

With --plain they run on arrays, in every step (eager.py). Otherwise they run once, on symbols, and
the engine makes a program of what they did (compiled.py).
"""

from typing import Any

from darkpy.layers.layer import Layer
from darkpy.layers.optimiser import Optimiser
from darkpy.ops import Tensor


def forward_network(layers: list[Layer], x: Tensor, training: bool) -> dict[int, Tensor]:
    """Returns each layer's output, by its number."""
    outputs = {layers[0].index - 1: x}
    for layer in layers:
        inputs = [outputs[source] for source in layer.sources]
        outputs[layer.index] = layer.forward(*inputs, training=training)
    return outputs


def backward_network(layers: list[Layer], gradients: dict[int, Any]) -> dict[int, Tensor]:
    """Pass `gradients`, by layer number, back through the layers. Returns those that come out."""
    gradients = dict(gradients)
    for layer in reversed(layers):
        if layer.index in gradients:
            dy = gradients.pop(layer.index)
            for source, dx in zip(layer.sources, layer.backward(dy)):
                # An output that several layers read gets the sum of their gradients.
                gradients[source] = gradients[source] + dx if source in gradients else dx
    return gradients


def update_network(layers: list[Layer], optimiser: Optimiser) -> None:
    for layer in layers:
        layer.update(optimiser)
