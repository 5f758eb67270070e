"""The walk over a graph, and the values that its nodes have while a tape is recorded."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from darkpy.engine.kernels.maps import Computed, Maps, Sink, Source
from darkpy.engine.kernels.moves import copy
from darkpy.engine.rewrite import Graph
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, borrow, padded
from darkpy.engine.runtime.target import whole_vectors
from darkpy.engine.trace import Node, Shape

LOWERINGS: dict[str, Callable[..., Any]] = {}
STRIPWISE = {"add", "activation_gradient"}  # these can take an argument strip by strip
# The readers for which the result of an operation need not be stored first.
FUSED_INTO = {
    "mix": {"convolve_backward"},
    "unpool": {"convolve_backward"},
    "standardise": {"convolve", "convolve_and_finish", "convolve_backward", "expand"},
    "interpolate": {"pixel_softmax", "class_sums", "mask_loss_gradient"},
    "pixel_softmax": set(),
    "mask_loss_gradient": {"interpolate_gradient"},
    "multiply": STRIPWISE | {"pixel_sums", "gradient_sums"},
    "convolve_backward": STRIPWISE,
    "max_pool_gradient": STRIPWISE,
    "average_pool_gradient": STRIPWISE,
}


def lowers(function: Callable[..., Any], *ops: str) -> Callable[..., Any]:
    """Have a function lower these operations, or else the one of its own name."""
    LOWERINGS.update(dict.fromkeys(ops or [function.__name__], function))
    return function


class Stream(Source):
    """Maps that come in the strips that their producer chooses, and so can only be sent."""

    def __init__(self, node: Node, produce: Callable[[Sink], None]) -> None:
        self.shape, self.label, self.produce = in_memory(node.shape), node.label, produce

    def send_to(self, sink: Sink) -> None:
        with tape.labelled(self.label):
            self.produce(sink)

    def values(self) -> Floats:
        values = borrow(*self.shape)
        self.send_to(Sink(lambda part, strip: copy(strip, values[part]), [values]))
        return values


def in_memory(shape: Shape) -> Shape:
    """Every value is kept as maps. A vector is one pixel, and a matrix one pixel for each row."""
    *outer, channels = shape or (1,)
    pixels = outer if len(outer) == 3 else [math.prod(outer), 1, 1]
    return *pixels, whole_vectors(channels)


def rows_of(value: Maps | None) -> Any:
    """A value as a matrix, with padded rows."""
    return None if value is None else value.values().reshape(-1, value.shape[3])


def vector_of(value: Maps | None) -> Any:
    return None if value is None else rows_of(value)[0]


def as_array(values: Floats, shape: Shape) -> Floats:
    """A view of stored maps without their padding, in a node's own shape."""
    return values[..., : shape[-1]].reshape(shape)


class Lowering:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[Node, Any] = {}  # a value's memory is lent on once it is dropped here
        self.notes: dict[Node, Any] = {}  # what one node's lowering leaves for another's
        self.methods: dict[Any, str] = {}  # by label, for `darkpy bench`
        self.constants: set[Node] = set()  # nodes that change only when the weights do

    def record(self) -> None:
        graph = self.graph
        unread = Counter({node: len(readers) for node, readers in graph.readers.items()})
        for node in graph.nodes:
            if node.op == "array":
                self.values[node] = self._wrap(node)
        for node in graph.nodes:
            if node not in self.values:  # a fused operation got its value from its producer
                with tape.labelled(node.label):
                    self.values[node] = self._lower(node)
            unread.subtract(node.inputs)
            for done in {node, *node.inputs} - graph.kept:
                if not unread[done] and done.op != "result":
                    del self.values[done]

    def new_maps(self, node: Node) -> Floats:
        return borrow(*in_memory(node.shape))

    def _wrap(self, node: Node) -> Any:
        (array,) = node.args
        self.constants.add(node)
        if array.dtype != np.float32:
            return array
        return Maps(padded(array).reshape(in_memory(node.shape)))

    def _lower(self, node: Node) -> Any:
        args = [self.values[arg] if isinstance(arg, Node) else arg for arg in node.args]
        value = LOWERINGS[node.op](self, node, *args) if node.op in LOWERINGS else NotImplemented
        if value is NotImplemented:
            value = self._call_python(node, args)
        if isinstance(value, Computed | Stream) and not self._is_fused(node):
            value = Maps(value.values())
        return value

    def _is_fused(self, node: Node) -> bool:
        """Whether all its readers take it strip by strip. A sum does so for its latest term."""
        takers, position = FUSED_INTO.get(node.op), self.graph.position
        if takers is None or any(reader.op not in takers for reader in self.graph.readers[node]):
            return False
        if not takers & STRIPWISE:
            return True
        if not (reader := self.graph.sole_reader(node)) or reader.op not in STRIPWISE:
            return reader is not None and node is reader.args[0]
        terms = reader.inputs[1:] if reader.op == "activation_gradient" else reader.inputs
        alike = all(term.shape == node.shape for term in terms)
        return alike and node is max(terms, key=position.__getitem__)

    def _call_python(self, node: Node, args: list[Any]) -> Any:
        """Have the tape stop here, and call the node's eager form on ordinary arrays."""
        function, is_call = node.eager, node.op == "call"
        assert function, f"{node.op} has neither a lowering nor an eager form"
        self.methods[node.label] = "eager"
        lent = [i for i, arg in enumerate(node.args) if isinstance(arg, Node) and arg.op != "array"]
        for i, arg in enumerate(node.args):
            if isinstance(arg, Node):
                args[i] = as_array(args[i].values(), arg.shape) if i in lent else arg.args[0]
        outputs = self.graph.readers[node] if is_call else [node] * (not node.has_effect)
        maps = [self.new_maps(output) for output in outputs]
        self.values.update(zip(outputs, map(Maps, maps)))
        unleased = tape.current().unleased
        args = [unleased(arg) if i in lent else arg for i, arg in enumerate(args)]
        targets = [(output, unleased(values)) for output, values in zip(outputs, maps)]

        def call() -> None:
            result = function(*(arg.copy() if i in lent else arg for i, arg in enumerate(args)))
            for output, values in targets:
                values[..., output.shape[-1] :] = 0
                as_array(values, output.shape)[:] = result[output.args[1]] if is_call else result

        tape.current().add_python(call)
        return self.values.get(node)


@lowers
def same(lowering: Lowering, node: Node, x: Maps) -> Maps:
    return x


@lowers
def result(lowering: Lowering, node: Node, x: Maps) -> Floats:
    return as_array(x.values(), node.shape)


@lowers
def store(lowering: Lowering, node: Node, target: Maps, x: Maps) -> None:
    copy(x.values(), target.z)
