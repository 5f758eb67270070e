"""--plain: every pass calls the layers' functions, on ordinary arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkpy.config.options import InputOptions
from darkpy.engine.runtime.threads import using_threads
from darkpy.layers import Layer
from darkpy.layers.layer import loss_layers
from darkpy.layers.optimiser import Optimiser
from darkpy.network.inference import Inference
from darkpy.network.inputs import Images, normalise_images
from darkpy.network.loops import backward_network, forward_network, update_network
from darkpy.ops import Tensor


@contextmanager
def running_eagerly(threads: int) -> Iterator[None]:
    """numpy need not warn of overflow: darkpy looks at the loss, and says where it began."""
    with using_threads(threads), np.errstate(all="ignore"):
        yield


class EagerInference(Inference):
    def run(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        layers = [layer.copy() for layer in self.layers]  # a backward pass may still be due
        with running_eagerly(self.threads):
            x = normalise_images(images, rows, self.input)
            outputs = forward_network(layers, x, training=False)
        return [outputs[end.index] for end in self.ends]


@dataclass
class EagerTraining:
    layers: list[Layer]
    learning: list[Layer]  # the last layers, from the first that learns
    input: InputOptions
    optimiser: Optimiser
    threads: int

    def forward(self, images: Images, rows: np.ndarray) -> None:
        with running_eagerly(self.threads):
            x = normalise_images(images, rows, self.input)
            self.outputs = forward_network(self.layers, x, training=True)

    def backward(self) -> None:
        with running_eagerly(self.threads):
            backward_network(self.learning, loss_weights(self.layers, self.optimiser.options.batch))

    def update(self) -> None:
        with running_eagerly(self.threads):
            update_network(self.learning, self.optimiser)

    def output_of(self, layer: Layer) -> Tensor:
        return self.outputs[layer.index]


def loss_weights(layers: list[Layer], batch: int) -> dict[int, Any]:
    """Where the backward pass starts. The total loss is the mean over the batch's images."""
    return {layer.index: 1 / batch for layer in loss_layers(layers)}


def detached(layer: Layer, dtype: Any = np.float32) -> Layer:
    """A copy of the layer with values and gradients of its own. In float64 it is the oracle."""
    for param in layer.params.values():
        param.initialise()
    twin = layer.copy(lambda array: array.astype(dtype) if array.dtype.kind == "f" else array)
    return with_new_gradients(twin)


def with_new_gradients(layer: Layer) -> Layer:
    for name, param in layer.params.items():
        if param.trainable:
            layer.arrays[f"d_{name}"] = np.zeros(param.array_shape, layer.arrays[name].dtype)
    return layer
