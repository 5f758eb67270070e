"""Where a training step's time goes."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from statistics import median
from typing import Any

import numpy as np

from darkpy.layers import Layer, LossLayer
from darkpy.network import Network
from darkpy.network.loops import running_eagerly
from darkpy.network.trainer import CompiledTraining, EagerTraining

Part = tuple[Any, Callable[[], Any]]  # of a step: (verb, layer number), and how to run it


@dataclass(frozen=True)
class LayerTime:
    index: int
    kind: str
    algorithm: str
    forward_seconds: float  # for one whole batch
    backward_seconds: float
    flops: int  # of both, as direct multiplication would count them

    @property
    def gflops(self) -> float:
        seconds = self.forward_seconds + self.backward_seconds
        return self.flops / seconds / 1e9 if seconds else 0.0


@dataclass(frozen=True)
class Profile:
    layers: list[LayerTime]
    update_seconds: float
    step_seconds: float  # of whole steps, timed apart from the layers
    images_per_second: float


def profile(net: Network, seconds: float = 2.0) -> Profile:
    """Time training steps on random images, for about that long. It changes the net's weights."""
    passes = net.trainer.prepare()  # first, as it refuses a batch that does not fit
    options, rng = net.config.net.optimiser, np.random.default_rng(0)
    x = rng.random((options.batch, *net.layers[0].input_shape), np.float32)
    labels = net.heads.random_labels(rng, options.batch)
    start = net.trainer.state()

    def step() -> None:
        net.forward_train(x, labels)
        net.backward()
        net.update()

    step()
    (step_seconds,) = _medians([step], seconds / 2)
    net.trainer.restore(start)  # random labels may have driven it to NaN
    parts = _stages(passes) if isinstance(passes, CompiledTraining) else _calls(passes)
    times: defaultdict[Any, float] = defaultdict(float)
    for (label, _), taken in zip(parts, _medians([part for _, part in parts], seconds / 2)):
        times[label] += taken

    rows, methods = [], passes.program.methods if isinstance(passes, CompiledTraining) else {}
    first = next(
        (layer.index for layer in net.layers if layer.params and not layer.frozen), math.inf
    )
    fused: list[Layer] = []  # A fused layer runs within the next product, and counts there.
    for layer in net.layers:
        eager = {"convolutional": "im2col", "connected": "gemm"}.get(layer.kind, "")
        method, together = (
            methods.get(("forward", layer.index), eager if net.plain else ""),
            [layer],
        )
        if method.endswith("fused"):
            together, fused = [], [*fused, layer]
        elif layer.flops:
            together, fused = [*fused, layer], []
        forward, backward = (
            options.subdivisions * sum(times[verb, each.index] for each in together)
            for verb in ("forward", "backward")
        )
        # There is a product for y, one for d_weights, and one for dx.
        flops = sum(x.flops * (1 + (x.index >= first) + (x.index > first)) for x in together)
        rows.append(
            LayerTime(layer.index, layer.kind, method, forward, backward, flops * options.batch)
        )
    update = sum(times["update", layer.index] for layer in net.layers)
    return Profile(rows, update, step_seconds, options.batch / step_seconds)


def _stages(passes: CompiledTraining) -> list[Part]:
    """The stretches of the tape that each serve one function of one layer."""
    tape, parts = passes.program.tape, []
    for label, group in groupby(range(len(tape.labels)), tape.labels.__getitem__):
        stages = list(group)
        parts.append((label, partial(tape.run, stages[0], stages[-1] + 1)))
    return parts  # type: ignore[return-value]


def _calls(passes: EagerTraining) -> list[Part]:
    """The layers' functions. Any dy takes the same time, so each layer's output stands in."""
    outputs = passes.outputs
    parts: list[Part] = []
    for layer in passes.layers:
        inputs = (outputs[source] for source in layer.sources)
        parts.append((("forward", layer.index), partial(layer.forward, *inputs, training=True)))
    for layer in reversed(passes.learning):
        if not getattr(layer, "is_idle", False):
            dy = 1.0 if isinstance(layer, LossLayer) else outputs[layer.index]
            parts.append((("backward", layer.index), partial(layer.backward, dy)))
    parts.append((("update", 0), passes.update))
    return [(label, running_eagerly(passes.threads)(part)) for label, part in parts]


def _medians(actions: list[Callable[[], None]], seconds: float) -> list[float]:
    """Run the actions in order, so that each finds the cache as it would be in a real step."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([])
        for action in actions:
            start = time.perf_counter()
            action()
            rounds[-1].append(time.perf_counter() - start)
    return [median(column) for column in zip(*rounds)]
