"""One training step on a batch, in its three parts: forward, backward and update."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from darkpy.config import Config
from darkpy.config.schedule import SIZE_STEP, largest_size, rate_at, share_of
from darkpy.engine.program import Program
from darkpy.engine.runtime.memory import padded_zeros
from darkpy.errors import DarkpyError
from darkpy.layers.layer import HeadLayer, Layer, LossLayer, heads_of, loss_layers
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.table import build_layers
from darkpy.network import footprint
from darkpy.network.inputs import Images, normalise_images
from darkpy.network.loops import (
    backward_network,
    forward_network,
    loss_weights,
    running_eagerly,
    update_network,
)
from darkpy.network.parameters import Parameters
from darkpy.network.tracing import trace_forward
from darkpy.ops import Tensor
from darkpy.tasks import task_of

SLOWEST_ROLLING_RATE = 0.01


class OutputStatistics(NamedTuple):
    """Of one layer's output. The last four describe its finite values, if it has any."""

    layer: int
    kind: str
    not_finite: int
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    std: float | None = None


class Diverged(DarkpyError):
    """The loss, an output or a parameter is no longer a finite number."""

    statistics: Sequence[OutputStatistics] = ()  # of the training pass, if it happened in one


def output_statistics(layer: Layer) -> OutputStatistics:
    output = layer.output
    finite = output[np.isfinite(output)].astype(np.float64)
    measures = (np.min, np.max, np.mean, np.std) if finite.size else ()
    figures = (float(measure(finite)) for measure in measures)
    return OutputStatistics(layer.index, layer.kind, output.size - finite.size, *figures)


class Trainer:
    def __init__(
        self, config: Config, layers: list[Layer], parameters: Parameters, seed: int, threads: int,
        plain: bool,
    ) -> None:  # fmt: skip
        self.config, self.all_layers, self.parameters = config, layers, parameters
        self.seed, self.threads, self.plain = seed, threads, plain
        self.task = task_of(config)(config, heads_of(layers).outputs)  # it makes the targets
        self.optimiser = Optimiser(config.net.optimiser, padded_zeros(3))
        self.share = share_of(config.net)  # of each batch; under MPI, only a part of it
        self.rate = 0.0  # of the latest update
        self.updates = 0  # since the optimiser's state, and any new rolling statistics, began
        self.is_new = np.ones(len(layers), bool)  # whose rolling statistics were not loaded
        self._seeds = np.array([(0, layer.index) for layer in layers], np.int64)
        self._rolling_rates = padded_zeros(len(layers), 1)
        for layer, seeds, rate in zip(layers, self._seeds, self._rolling_rates):
            layer.arrays |= {"seed": seeds, "rolling_rate": rate}
        self.use(layers)

    def use(self, layers: list[Layer]) -> None:
        """Train these layers from now on. They are compiled when the next step needs them."""
        self.layers = layers
        self.passes: EagerTraining | CompiledTraining | None = None
        self._size = layers[0].input_shape[
            1:
        ]  # the images' height and width, which `random` varies
        self._thaws = sorted({layer.frozen_for for layer in layers})
        self._is_backward_due = False

    @property
    def iteration(self) -> int:
        """The updates done so far, which is the position in the schedule."""
        return self.parameters.seen // self.config.net.optimiser.batch

    def prepare(self) -> EagerTraining | CompiledTraining:
        """Allocate and compile what the next step needs, unless that has been done."""
        iteration = self.iteration
        needed = self._size, self.parameters.version.settings, bisect(self._thaws, iteration)
        if self.passes is None or needed != self._prepared:
            self.passes = None  # It frees its memory for the new one.
            self._allocate()
            layers = self.layers
            if self._size != layers[0].input_shape[1:]:
                layers = resized(self.config, layers, *self._size)
            learning = [x for x in layers if not x.frozen and x.frozen_for <= iteration]
            while learning and not learning[0].params:  # nothing there needs a gradient
                del learning[0]
            args = layers, learning, self.optimiser, self.threads
            settings = self.share.mini_batch, self.config.net.engine.precision
            self.passes = EagerTraining(*args) if self.plain else CompiledTraining(*args, *settings)
            self._prepared: tuple[Any, ...] = needed
        return self.passes

    def _allocate(self) -> None:
        last, count = self.layers[-1], self.share.mini_batch
        if not isinstance(last, LossLayer):
            raise last.section.error(
                "the net has no loss to train on", help="end it with [softmax]"
            )
        self.config.check_trainable()
        footprint.check_training_fits(self.config, self.layers, self.share.place, self.plain)
        self.parameters.initialise()
        self._gradients = self.parameters.allocate_for_training()
        if self.share.subdivisions > 1:
            self._earlier_gradients = np.zeros_like(self._gradients)
        self._losses = padded_zeros(len(loss_layers(self.layers)), count)
        self._targets = []  # each loss layer, with its targets for the batch and for a mini-batch
        for layer, losses in zip(loss_layers(self.layers), self._losses):
            size = layer.target_size if isinstance(layer, HeadLayer) else layer.shape.size
            if size != self.task.outputs and not isinstance(layer, HeadLayer):
                message = f"this loss has {size} outputs, but the last has {self.task.outputs}"
                raise layer.section.error(message, help="all losses learn from the same targets")
            whole, part = np.zeros((self.share.images, size), np.float32), padded_zeros(count, size)
            layer.arrays |= {"targets": part[:, None, None], "losses": losses}
            self._targets.append((layer, whole, part))

    def forward(self, images: Images, rows: np.ndarray, labels: Any) -> float:
        """Returns the loss on images[rows], over the size of the whole batch.

        With `subdivisions`, all mini-batches but the last go backward here as well, since each
        takes the memory of the one before.
        """
        self._size = images.array.shape[2:] if images.planar else images.array.shape[1:3]
        passes, options, count = self.prepare(), self.config.net.optimiser, self.share.mini_batch
        try:
            labels = np.asarray(labels)
        except ValueError:
            raise DarkpyError("the labels are not all one shape") from None
        for layer, targets, _ in self._targets:
            if isinstance(layer, HeadLayer):
                layer.fill_targets(labels, targets)
            else:
                self.task.fill_targets(labels, layer, targets)
        self.parameters.note_change()  # the rolling statistics will move
        total = 0.0
        for part in range(self.share.subdivisions):
            if part:
                self._backward(part - 1)
                self._earlier_gradients[:] = self._gradients
            mine = slice(part * count, (part + 1) * count)
            for _, targets, mini_targets in self._targets:
                mini_targets[:] = targets[mine]
            self._start_mini_batch(part)
            passes.forward(images, rows[mine])
            total += np.add.reduce(self._losses, None, np.float64)
            if not math.isfinite(total):
                break
        self._is_backward_due, self._latest = True, (images, rows)
        return float(total) / options.batch

    def _start_mini_batch(self, part: int) -> None:
        parts, seed = self.share.subdivisions, self.seed + self.share.place.rank
        step = self.iteration * parts + part
        self._seeds[:, 0] = (seed * 0x9E3779B97F4A7C15 + step * 0xD1B54A32D192ED03) % (1 << 63)
        # New rolling statistics start at the rate 1, so they keep nothing of their made-up values.
        steady, seen = self.config.net.optimiser.rolling_rate, self.updates * parts + part
        early = SLOWEST_ROLLING_RATE / (1 - (1 - SLOWEST_ROLLING_RATE) ** (seen + 1))
        self._rolling_rates.fill(steady)
        self._rolling_rates[self.is_new] = max(early, steady)

    def check_loss(self, loss: float) -> None:
        """Raise Diverged, with the first layer that went bad, unless the loss is finite."""
        if math.isfinite(loss):
            return
        layers, (images, rows) = self.layers, self._latest
        statistics = [output_statistics(layer) for layer in layers]
        bad = next((layer for layer, row in zip(layers, statistics) if row.not_finite), layers[-1])
        help = "lower `learning_rate`, add `burn_in`, or set `batch_normalize=1`"
        if not np.isfinite(images.array[rows]).all():
            help = "the input itself holds NaN or infinity"
        elif self.config.net.start.init_scale > 1:
            help = "set `init_scale` back to 1, or " + help
        message = (
            f"training diverged in iteration {self.iteration + 1}: the loss is not finite, and "
            f"layer {bad.index}, [{bad.kind}], is the first whose output went bad"
        )
        error = Diverged(str(bad.section.error(message, help=help)))
        error.statistics = statistics
        raise error

    def backward(self) -> None:
        """Find the gradient of every parameter."""
        if not self._is_backward_due:
            raise DarkpyError("backward() needs a forward_train() before it")
        self._is_backward_due = False
        self._backward(self.share.subdivisions - 1)

    def _backward(self, part: int) -> None:
        (self.passes or self.prepare()).backward()
        if part:
            self._gradients += self._earlier_gradients

    def update(self) -> None:
        """Move the parameters, now that no gradient depends on them any more."""
        passes, iteration = self.passes or self.prepare(), self.iteration + 1
        self.updates += 1
        self.rate = rate_at(self.config.net.schedule, iteration, self.seed)
        self.optimiser.set_rate(self.rate, self.updates)
        passes.update()
        self.parameters.seen = iteration * self.config.net.optimiser.batch
        self.parameters.note_change()

    def state(self) -> dict[str, np.ndarray]:
        """All that training needs to go on exactly, as arrays by name."""
        counters = {"seen": self.parameters.seen, "updates": self.updates, "fresh": self.is_new}
        return self.parameters.state() | {key: np.array(value) for key, value in counters.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.parameters.restore(state)
        self.parameters.seen, self.updates = int(state["seen"]), int(state["updates"])
        for layer, is_new in zip(self.all_layers, state["fresh"]):
            self.mark_statistics(layer, bool(is_new))

    def mark_statistics(self, layer: Layer, is_new: bool) -> None:
        """Training starts new rolling statistics from its first batch, and goes on from loaded
        ones. `keep_statistics` is only for those, since a new layer has none to normalise by."""
        self.is_new[layer.index] = is_new
        layer.keep_statistics = self.config.net.start.keep_statistics and not is_new


def resized(config: Config, layers: list[Layer], height: int, width: int) -> list[Layer]:
    """For `random`: the layers for an input of another size. They share all their arrays."""
    net = replace(config.net, input=replace(config.net.input, width=width, height=height))
    try:
        twins = build_layers(replace(config, net=net), heads_of(layers).outputs)
        fits = _param_shapes(twins) == _param_shapes(layers)
    except DarkpyError:  # as when a [route] finds maps of two sizes
        fits = False
    if not fits:
        message = f"`random` varies the input's size, but the net cannot take {width}x{height}"
        raise config.layers[-1].error(message, "random", "write `random=0`")
    for twin, layer in zip(twins, layers):
        twin.params, twin.arrays = layer.params, layer.arrays
        twin.frozen, twin.keep_statistics = layer.frozen, layer.keep_statistics
    return twins


def check_resizable(config: Config, layers: list[Layer]) -> None:
    """Before a run starts. A net that takes two neighbouring sizes takes the others too."""
    if config.net.framing.random:
        width, height = largest_size(config.net)
        for step in (0, SIZE_STEP):
            resized(config, layers, height + step, width + step)


def _param_shapes(layers: list[Layer]) -> list[tuple[int, ...]]:
    return [param.array_shape for layer in layers for param in layer.params.values()]


# The two ways to run a step's loops: as they are written (--plain), or as the engine's program


@dataclass
class EagerTraining:
    layers: list[Layer]
    learning: list[Layer]  # the last layers, from the first that learns
    optimiser: Optimiser
    threads: int

    def forward(self, images: Images, rows: np.ndarray) -> None:
        with running_eagerly(self.threads):
            x = normalise_images(images, rows)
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
        self, layers: list[Layer], learning: list[Layer], optimiser: Optimiser, threads: int,
        images: int, precision: int,
    ) -> None:  # fmt: skip
        trace, stand_ins, self.outputs = trace_forward(layers, images, threads, optimiser)
        stand_ins = stand_ins[len(layers) - len(learning) :]
        backward_network(stand_ins, loss_weights(layers, optimiser.options.batch))
        update_network(stand_ins, optimiser)
        kept = [self.outputs[layer.index] for layer in layers]
        self.program = Program(trace, threads, kept=kept, precision=precision)

        verbs = [label and label[0] for label in self.program.tape.labels]  # type: ignore[index]
        self.update_start = [*verbs, "update"].index("update")
        self.backward_start = [*verbs[: self.update_start], "backward"].index("backward")

    def forward(self, images: Images, rows: np.ndarray) -> None:
        self.program.feeder.fill(images.array, images.planar, rows, images.normalisation)
        self.program.tape.run(0, self.backward_start)

    def backward(self) -> None:
        self.program.tape.run(self.backward_start, self.update_start)

    def update(self) -> None:
        self.program.tape.run(self.update_start)

    def output_of(self, layer: Layer) -> Tensor:
        return self.program.look_at(self.outputs[layer.index])
