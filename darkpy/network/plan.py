"""The forward, backward and update loops over the layers. Each runs once, to be recorded."""

from collections.abc import Iterator
from contextlib import contextmanager

from darkpy.engine.kernels.maps import Maps
from darkpy.engine.runtime import tape
from darkpy.layers.layer import Layer, LossLayer, Pass
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.table import function

Stages = dict[int, tuple[int, int]]  # where on the tape each layer starts and stops


def record_forward(layers: list[Layer], run: Pass, image: Maps) -> tuple[dict[int, Maps], Stages]:
    """Returns the outputs by layer number. Unless `run.keep`, each goes after its last reader."""
    outputs = {layers[0].index - 1: image}
    stages: Stages = {}
    last_reader = {source: layer.index for layer in layers for source in layer.sources}
    for layer in layers:
        with _marking(stages, layer):
            y = function("forward", layer.kind)(layer, run, *(outputs[i] for i in layer.sources))
            if run.plain:
                y.y = y.values()
        outputs[layer.index] = y
        if not run.keep:
            outputs = {
                i: maps
                for i, maps in outputs.items()
                if last_reader.get(i, i) > layer.index or i == layer.index
            }
    return outputs, stages


def record_backward(
    layers: list[Layer], run: Pass, outputs: dict[int, Maps], wanted: Maps | None = None
) -> Stages:
    """From the loss back to the first layer that learns, or just to the maps that are `wanted`."""
    # A layer that only handed its input on has nothing to do.
    working = [layer for layer in layers if outputs[layer.index] is not outputs[layer.sources[0]]]
    needs_gradient = {wanted} if wanted else set()
    for layer in working:
        learns = layer.params and not layer.frozen and not wanted
        if learns or any(outputs[i] in needs_gradient for i in layer.sources):
            needs_gradient.add(outputs[layer.index])

    reached = []
    for layer in reversed(working):
        y = outputs[layer.index]
        if y in needs_gradient and y is not wanted and (y.senders or isinstance(layer, LossLayer)):
            reached.append(layer)
            for i in layer.sources:
                outputs[i].senders += outputs[i] in needs_gradient

    if wanted:
        wanted.senders += 1  # never sent, so its gradient stops short of its own activation
    stages: Stages = {}
    for layer in reached:
        y = outputs[layer.index]
        with _marking(stages, layer):
            function("backward", layer.kind)(layer, run, y, *(outputs[i] for i in layer.sources))
        y.gradient = None  # its memory can hold the next one
    return stages


def record_update(layers: list[Layer], optimiser: Optimiser) -> None:
    for _ in tape.each_lane():
        for layer in layers:
            if layer.params and not layer.frozen:
                function("update", layer.kind)(layer, optimiser)


@contextmanager
def _marking(stages: Stages, layer: Layer) -> Iterator[None]:
    start = len(tape.current())
    yield
    stages[layer.index] = start, len(tape.current())
