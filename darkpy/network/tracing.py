"""Stand-ins for the layers, with which the network's loops can run on the engine's symbols.

A stand-in calls its layer's own functions. If those need real numbers, as numpy does, it has the
program call them eagerly, between two stretches of machine code.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from darkpy.engine.trace import Symbol, Trace
from darkpy.layers.layer import Layer, LayerType
from darkpy.layers.optimiser import Optimiser
from darkpy.network.eager import running_eagerly
from darkpy.network.traceable import can_be_traced


def stand_in(
    layer: Layer, trace: Trace, threads: int = 1, optimiser: Optimiser | None = None
) -> Layer:
    """`optimiser` is the one that will update the layer, if any will."""
    twin, functions = layer.copy(trace.array), _Functions(layer, trace, threads, optimiser)
    twin.functions = LayerType(
        layer.functions.make, functions.forward, functions.backward, functions.update
    )
    return twin


class _Functions:
    def __init__(
        self, layer: Layer, trace: Trace, threads: int, optimiser: Optimiser | None
    ) -> None:
        self.layer, self.trace, self.threads, self.optimiser = layer, trace, threads, optimiser

    def forward(self, twin: Layer, *inputs: Symbol, training: bool) -> Any:
        layer, self.shapes = self.layer, [x.shape for x in inputs]
        self.trace.label, shape = ("forward", layer.index), layer.shape.for_batch(len(inputs[0]))

        self.is_traced = can_be_traced(layer, self.shapes, training, self.optimiser)
        if self.is_traced:
            return layer.functions.forward(twin, *inputs, training=training)

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            return [(layer if training else layer.copy()).forward(*arrays, training=training)]

        return self._call(run, inputs, [shape])[0]

    def backward(self, twin: Layer, dy: Any) -> Any:
        self.trace.label = "backward", self.layer.index
        if self.is_traced:
            return self.layer.functions.backward(twin, dy)
        return self._call(self.layer.backward, [dy], self.shapes)

    def update(self, twin: Layer, optimiser: Optimiser) -> None:
        self.trace.label = "update", self.layer.index
        if self.is_traced:
            schedule = self.trace.array(optimiser.schedule)
            self.layer.functions.update(twin, replace(optimiser, schedule=schedule))
        else:
            self._call(partial(self.layer.update, optimiser), [], [])

    def _call(self, function: Callable[..., Any], args: Any, shapes: list[Any]) -> list[Any]:
        return self.trace.call(running_eagerly(self.threads)(function), args, shapes)
