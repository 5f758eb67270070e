"""Where a training step's time goes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

from darkpy.network.network import Network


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
    net.prepare_training()  # first, as it refuses a batch that does not fit
    options, rng = net.config.net, np.random.default_rng(0)
    x = rng.random(
        (
            options.optimiser.batch,
            options.input.channels,
            options.input.height,
            options.input.width,
        ),
        np.float32,
    )
    labels, start = rng.integers(net.outputs, size=options.optimiser.batch), net.state()

    def step() -> None:
        net.forward_train(x, labels)
        net.backward()
        net.update()

    step()
    recorded = net.training
    stages = [*recorded.forward_stages.values(), *recorded.backward_stages.values()]
    (step_seconds,) = _medians([step], seconds / 2)
    net.restore(start)  # random labels may have driven it to NaN
    *times, update = _medians(
        [*(partial(recorded.tape.run, *s) for s in stages), recorded.update.run], seconds / 2
    )
    backward = dict(zip(recorded.backward_stages, times[len(net.layers) :]))

    rows = []
    for layer, forward in zip(net.layers, times):
        products = 1 + (layer.index in backward) * (
            1 + any(i in backward for i in range(layer.index))
        )
        both = (
            forward * options.optimiser.subdivisions,
            backward.get(layer.index, 0.0) * options.optimiser.subdivisions,
        )
        rows.append(
            LayerTime(
                layer.index,
                layer.kind,
                layer.algorithm,
                *both,
                layer.flops * products * options.optimiser.batch,
            )
        )
    return Profile(rows, update, step_seconds, options.optimiser.batch / step_seconds)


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
