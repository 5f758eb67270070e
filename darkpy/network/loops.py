"""The three loops over the layers: forward, backward and update.

With --plain they run on arrays, in every step. Otherwise they run once, on symbols, and the engine
makes a program of what they did. inference.py and trainer.py have both ways.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from darkpy.engine.runtime.threads import using_threads
from darkpy.layers.layer import Layer, loss_layers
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


def loss_weights(layers: list[Layer], batch: int) -> dict[int, Any]:
    """Where the backward pass starts. The total loss is the mean over the batch's images."""
    return {layer.index: 1 / batch for layer in loss_layers(layers)}


@contextmanager
def running_eagerly(threads: int) -> Iterator[None]:
    """numpy need not warn of overflow: darkpy looks at the loss, and says where it began."""
    with using_threads(threads), np.errstate(all="ignore"):
        yield
