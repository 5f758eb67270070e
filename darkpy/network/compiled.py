"""The fast mode: the network's loops are traced once, and the engine's program runs in their place.

The classes here do what those of eager.py do.
"""

import numpy as np

from darkpy.config.options import InputOptions
from darkpy.engine.checked import edited
from darkpy.engine.program import Program, Workspace
from darkpy.engine.runtime.target import round_up
from darkpy.engine.trace import Trace
from darkpy.layers.layer import Heads, Layer
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import Version
from darkpy.layers.table import KINDS
from darkpy.network.eager import loss_weights
from darkpy.network.inference import Inference
from darkpy.network.inputs import FULL_SCALE, Images, normalisation
from darkpy.network.loops import backward_network, forward_network, update_network
from darkpy.network.tracing import stand_in
from darkpy.ops import Tensor


class CompiledInference(Inference):
    def __init__(
        self, heads: Heads, input: InputOptions, threads: int, version: Version, precision: int
    ) -> None:
        super().__init__(heads, input, threads)
        self.version = version
        self.normalisations = _normalisations(input)
        self.workspace, self.precision = Workspace(), precision
        self.is_stock = not edited() and all(layer.kind in KINDS for layer in self.layers)
        self.settings = version.settings  # those that the programs hold
        self.programs: dict[int, Program] = {}  # by the number of images
        self.set_up_for: dict[int, int] = {}  # the version of the weights that each has packed

    def run(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        # Rounding up by at most a quarter keeps the programs few, whatever the caller asks for.
        count = round_up(len(rows), 1 << max(len(rows).bit_length() - 3, 0))
        count = count if self.is_stock else len(rows)  # other code might notice further images
        if self.settings != self.version.settings:
            self.settings, self.programs, self.set_up_for = self.version.settings, {}, {}
        program = self.programs.get(count) or self.compile(count)
        if self.set_up_for.get(count) != self.version.number:
            program.setup.run()
            self.set_up_for[count] = self.version.number
        program.feeder.fill(*images, rows, self.normalisations[images.array.dtype.char])
        program.tape.run()
        return [result[: len(rows)] for result in program.results]

    def compile(self, count: int) -> Program:
        trace = Trace()
        layers = [stand_in(layer, trace, self.threads) for layer in self.layers]
        x = trace.images(layers[0].input_shape.for_batch(count))
        outputs = forward_network(layers, x, training=False)
        results = [outputs[end.index] for end in self.ends]
        self.programs[count] = Program(
            trace, self.threads, results, workspace=self.workspace, precision=self.precision
        )
        return self.programs[count]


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
        self.normalisations = _normalisations(input)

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


def _normalisations(input: InputOptions) -> dict[str, Tensor]:
    return {dtype: normalisation(input, dtype).astype(np.float32) for dtype in FULL_SCALE}
