"""Writing an ONNX graph as one writes arithmetic, and each activation in that form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    """`graph("Mul", x, 2.0)` adds a node and returns the name of its output."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.scope = "input"  # names say which layer a node belongs to

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{self.scope}/{operator}{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def split(self, x: str, count: int) -> list[str]:
        """Equal slices of the channels."""
        name = self("Split", x, axis=1)
        self.nodes[-1].output[:] = parts = [f"{name}.{i}" for i in range(count)]
        return parts

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"{self.scope}/constant{len(self.constants)}"
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def affine(g: Graph, x: str, factor: np.ndarray, offset: np.ndarray) -> str:
    """x * factor + offset, by channel."""
    if (factor == 1).all() and (offset == 0).all():
        return x
    zeros, ones = np.zeros_like(factor), np.ones_like(factor)
    return g("BatchNormalization", x, factor, offset, zeros, ones - 1e-5, epsilon=1e-5)


def gelu(g: Graph, x: str) -> str:
    inner = g("Mul", x, g("Add", g("Mul", g("Mul", x, x), 0.035677), 0.797885))
    return g("Mul", g("Mul", x, 0.5), g("Add", g("Tanh", inner), 1.0))


def gelu_exact(g: Graph, x: str) -> str:
    return g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)), 0.5)


def plse(g: Graph, x: str) -> str:
    steep_part = g("Mul", g("Clip", x, -4.0, 4.0), 0.125 - 0.01)
    return g("Add", g("Add", g("Mul", x, 0.01), steep_part), 0.5)


def stair(g: Graph, x: str) -> str:
    steps = g("Floor", g("Mul", x, 0.5))
    return g("Add", steps, g("Relu", g("Sub", x, g("Add", g("Mul", steps, 2.0), 1.0))))


ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "linear": lambda g, x: x,
    "relu": lambda g, x: g("Relu", x),
    "leaky": lambda g, x: g("LeakyRelu", x, alpha=0.1),
    "revleaky": lambda g, x: g("LeakyRelu", x, alpha=0.1),
    "relie": lambda g, x: g("LeakyRelu", x, alpha=0.01),
    "ramp": lambda g, x: g("Add", g("Relu", x), g("Mul", x, 0.1)),
    "relu6": lambda g, x: g("Clip", x, 0.0, 6.0),
    "hardtan": lambda g, x: g("Clip", x, -1.0, 1.0),
    "lhtan": lambda g, x: g("Add", g("Mul", x, 0.001), g("Mul", g("Clip", x, 0.0, 1.0), 0.999)),
    "logistic": lambda g, x: g("Sigmoid", x),
    "loggy": lambda g, x: g("Tanh", g("Mul", x, 0.5)),
    "tanh": lambda g, x: g("Tanh", x),
    "elu": lambda g, x: g("Elu", x, alpha=1.0),
    "selu": lambda g, x: g("Mul", g("Elu", x, alpha=1.6732), 1.0507),
    "swish": lambda g, x: g("Mul", x, g("Sigmoid", x)),
    "mish": lambda g, x: g("Mul", x, g("Tanh", g("Softplus", x))),
    "hard_mish": lambda g, x: g("Mul", x, g("HardSigmoid", x, alpha=0.5, beta=1.0)),
    "gelu": gelu,
    "gelu_exact": gelu_exact,
    "plse": plse,
    "stair": stair,
}
