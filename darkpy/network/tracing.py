"""Stand-ins for the layers, with which the network's loops can run on the engine's symbols.

A stand-in calls its layer's own functions. If those need real numbers, as numpy does, it has the
program call them eagerly, between two stretches of machine code.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from darkpy.engine.trace import Node, Symbol, Trace
from darkpy.errors import DarkpyError
from darkpy.layers.layer import Layer, LayerType, LossLayer
from darkpy.layers.optimiser import Optimiser
from darkpy.network.eager import running_eagerly


def stand_in(layer: Layer, trace: Trace, threads: int = 1) -> Layer:
    twin, functions = layer.copy(trace.array), _Functions(layer, trace, threads)
    twin.functions = LayerType(
        layer.functions.make, functions.forward, functions.backward, functions.update
    )
    return twin


class _Functions:
    def __init__(self, layer: Layer, trace: Trace, threads: int) -> None:
        self.layer, self.trace, self.threads = layer, trace, threads

    def forward(self, twin: Layer, *inputs: Symbol, training: bool) -> Any:
        layer, self.shapes = self.layer, [x.shape for x in inputs]
        self.trace.label, shape = ("forward", layer.index), layer.shape.for_batch(len(inputs[0]))

        def both_ways(probe: Layer, trace: Trace) -> None:
            probe.forward(*map(trace.images, self.shapes), training=training)
            if training:
                probe.backward(1.0 if isinstance(layer, LossLayer) else trace.images(shape))

        self.is_traced = _can_be_traced(layer, both_ways)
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
        def symbolic(trace: Trace) -> Optimiser:
            return replace(optimiser, schedule=trace.array(optimiser.schedule))

        self.trace.label = "update", self.layer.index
        if _can_be_traced(self.layer, lambda probe, trace: probe.update(symbolic(trace))):
            self.layer.functions.update(twin, symbolic(self.trace))
        else:
            self._call(partial(self.layer.update, optimiser), [], [])

    def _call(self, function: Callable[..., Any], args: Any, shapes: list[Any]) -> list[Any]:
        return self.trace.call(running_eagerly(self.threads)(function), args, shapes)


def _can_be_traced(layer: Layer, run: Callable[[Layer, Trace], None]) -> bool:
    """Whether the functions take symbols, and do the same each time. They would not if they drew
    random numbers or counted their calls, and a trace would keep only the first outcome."""
    trace = Trace()
    probe, outcomes = layer.copy(trace.array), []
    for _ in range(2):
        start = len(trace.nodes)
        try:
            run(probe, trace)
        except DarkpyError as error:
            if error.__cause__ is None:  # a fault in the cfg, not an exception in a user's function
                raise
            return False
        except Exception:  # if the function is at fault, it will fail on real arrays too
            return False
        numbers = [x for x in vars(probe).values() if isinstance(x, int | float | np.number)]
        outcomes.append((numbers, [_constants(node) for node in trace.nodes[start:]]))
    return outcomes[0] == outcomes[1]


def _constants(node: Node) -> tuple[Any, ...]:
    return node.op, node.shape, [x for x in node.args if not isinstance(x, Node | np.ndarray)]
