"""Stand-ins for the layers, with which the network's loops can run on the engine's symbols.

A stand-in calls its layer's own functions. A trace holds the operations of one pass, so it would
freeze a random number or a counter. Only a layer that is known to be pure is traced. The program
calls any other eagerly, between two stretches of machine code.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from darkpy.engine.checked import is_checked
from darkpy.engine.trace import NeedsNumbers, Node, Shape, Symbol, Trace, Unchecked
from darkpy.errors import DarkpyError, log
from darkpy.layers.layer import Layer, LossLayer
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.table import KINDS
from darkpy.network.inputs import normalise_images
from darkpy.network.loops import backward_network, forward_network, running_eagerly, update_network
from darkpy.network.parameters import detached


def can_compile_loops() -> bool:
    """Whether the functions that run round the layers are as the engine knows them."""
    loops = normalise_images, forward_network, backward_network, update_network
    edited = [function.__name__ for function in loops if not is_checked(function)]
    for name in edited:
        _say_it_is_slower(name)
    return not edited


@cache
def _say_it_is_slower(name: str) -> None:
    log.warning("`%s`, or something that it uses, is edited: it runs as written, and slower", name)


def trace_forward(
    layers: list[Layer], images: int, threads: int = 1, optimiser: Optimiser | None = None
) -> tuple[Trace, list[Any], dict[int, Any]]:
    """The trace, the stand-ins and each one's output. With an optimiser, the pass is training's."""
    trace = Trace()
    stand_ins: list[Any] = [StandIn(layer, trace, threads, optimiser) for layer in layers]
    x = trace.images(layers[0].input_shape.for_batch(images))
    return trace, stand_ins, forward_network(stand_ins, x, training=optimiser is not None)


class StandIn:
    """Has as much of a layer as the loops use. `optimiser` is the one that will update it."""

    def __init__(
        self, layer: Layer, trace: Trace, threads: int, optimiser: Optimiser | None = None
    ) -> None:
        self.layer, self.trace, self.threads, self.optimiser = layer, trace, threads, optimiser
        self.index, self.sources, self.twin = layer.index, layer.sources, layer.copy(trace.array)

    def forward(self, *inputs: Any, training: bool) -> Any:
        self.trace.label = "forward", self.index
        layer, self.shapes = self.layer, [x.shape for x in inputs]
        self.is_traced = _can_be_traced(layer, self.shapes, training, self.optimiser)
        if self.is_traced:
            return self.twin.forward(*inputs, training=training)

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            return [(layer if training else layer.copy()).forward(*arrays, training=training)]

        return self._call(run, inputs, [layer.shape.for_batch(len(inputs[0]))])[0]

    def backward(self, dy: Any) -> list[Any]:
        self.trace.label = "backward", self.index
        if self.is_traced:
            return self.twin.backward(dy)
        return self._call(self.layer.backward, [dy], self.shapes)

    def update(self, optimiser: Optimiser) -> None:
        self.trace.label = "update", self.index
        if self.is_traced:
            self.twin.update(replace(optimiser, schedule=self.trace.array(optimiser.schedule)))
        else:
            self._call(partial(self.layer.update, optimiser), [], [])

    def _call(self, function: Callable[..., Any], args: Any, shapes: list[Any]) -> list[Any]:
        @running_eagerly(self.threads)
        def call(*given: Any) -> Any:
            """The engine leaves gaps between the rows of a stored array, and gemm refuses those."""
            return function(*(np.ascontiguousarray(x) if np.ndim(x) else x for x in given))

        return self.trace.call(call, args, shapes)


def _can_be_traced(
    layer: Layer, shapes: list[Shape], training: bool, optimiser: Optimiser | None
) -> bool:
    if layer.kind not in KINDS and not layer.pure:
        return False
    try:
        for function in layer.functions[1 : 4 if training else 2]:
            if not (layer.pure or is_checked(function)):
                raise Unchecked(function.__name__)
        probe(layer, shapes, training, optimiser)
    except Unchecked as name:
        _say_it_is_slower(str(name))
        return False
    except NeedsNumbers:
        return False
    return True


def probe(
    layer: Layer, shapes: list[Shape], training: bool, optimiser: Optimiser | None = None
) -> list[Node]:
    """The operations of one layer, for inputs of these shapes. Raises NeedsNumbers unless a trace
    can stand for it. With an optimiser, that goes for its update too."""
    trace = Trace()
    twin = layer.copy(trace.array)
    try:
        results = _run(twin, trace.images, shapes, training)
        passes = list(trace.nodes)
        if optimiser:
            twin.update(replace(optimiser, schedule=trace.array(optimiser.schedule)))
    except Exception as error:  # if the function is at fault, it will fail on real arrays too
        if isinstance(error, DarkpyError) and not error.__cause__:  # a fault in the cfg
            raise
        cause = error.__cause__ or error
        raise (cause if isinstance(cause, NeedsNumbers) else NeedsNumbers()) from None
    update = trace.nodes[len(passes) :]
    if not all(isinstance(x, Symbol) for x in results) or _depends_on_order(twin, passes, update):
        raise NeedsNumbers
    if layer.kind not in KINDS:
        with np.errstate(all="ignore"):  # on arrays, operations refuse what does not fit
            _run(detached(layer), lambda shape: np.ones(shape, np.float32), shapes, training)
    return passes


def _run(
    layer: Layer, make: Callable[[Shape], Any], shapes: list[Shape], training: bool
) -> list[Any]:
    y = layer.forward(*map(make, shapes), training=training)
    if not training:
        return [y]
    return [y, *layer.backward(1.0 if isinstance(layer, LossLayer) else make(y.shape))]


def _depends_on_order(twin: Layer, passes: list[Node], update: list[Node]) -> bool:
    """The engine reorders reads and writes. So the passes must not change a parameter, nor read a
    gradient or an array that they write; and the update must only call the optimiser."""
    written = {node.args[0] for node in passes if node.has_effect}
    read = {x for node in passes for x in (node.inputs[1:] if node.has_effect else node.inputs)}
    arrays: dict[str, Any] = twin.arrays
    trained = {arrays[name].node for name, param in twin.params.items() if param.trainable}
    gradients = {symbol.node for name, symbol in arrays.items() if name.startswith("d_")}
    is_own_update = any(node.op == "store" for node in update)
    return bool(written & (read | trained) or read & gradients or is_own_update)
