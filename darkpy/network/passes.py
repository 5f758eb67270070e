"""The two ways to run a training step's loops: as written (--plain), or as the engine's program."""

from dataclasses import dataclass

import numpy as np

from darkpy.config.options import InputOptions
from darkpy.engine.program import Program
from darkpy.engine.trace import Trace
from darkpy.layers.layer import Layer
from darkpy.layers.optimiser import Optimiser
from darkpy.network.inputs import Images, normalisations, normalise_images
from darkpy.network.loops import (
    backward_network,
    forward_network,
    loss_weights,
    running_eagerly,
    update_network,
)
from darkpy.network.tracing import stand_in
from darkpy.ops import Tensor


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


class CompiledTraining:
    def __init__(
        self, layers: list[Layer], learning: list[Layer], input: InputOptions,
        optimiser: Optimiser, threads: int, images: int, precision: int,
    ) -> None:  # fmt: skip
        trace = Trace()
        twins = [stand_in(layer, trace, threads, optimiser) for layer in layers]
        x = trace.images(layers[0].input_shape.for_batch(images))
        self.outputs = forward_network(twins, x, training=True)
        twins = twins[len(layers) - len(learning) :]
        backward_network(twins, loss_weights(layers, optimiser.options.batch))
        update_network(twins, optimiser)
        self.program = Program(
            trace, threads, kept=[self.outputs[each.index] for each in layers], precision=precision
        )
        self.normalisations = normalisations(input)

        verbs = [label and label[0] for label in self.program.tape.labels]  # type: ignore[index]
        self.update_start = [*verbs, "update"].index("update")
        self.backward_start = [*verbs[: self.update_start], "backward"].index("backward")

    def forward(self, images: Images, rows: np.ndarray) -> None:
        self.program.feeder.fill(*images, rows, self.normalisations[images.array.dtype.char])
        self.program.tape.run(0, self.backward_start)

    def backward(self) -> None:
        self.program.tape.run(self.backward_start, self.update_start)

    def update(self) -> None:
        self.program.tape.run(self.update_start)

    def output_of(self, layer: Layer) -> Tensor:
        return self.program.look_at(self.outputs[layer.index])
