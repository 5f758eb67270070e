"""A net's trace in ONNX's operators. So any layer that is made of darkpy's operations exports.

A trace has its channels last, and ONNX has them second. The value of a node here is either the name
of an (n, C, H, W) tensor in the graph or, if it depends only on the weights, an array.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from darkpy.engine import rewrite
from darkpy.engine.trace import Node, Shape
from darkpy.layers import Layer
from darkpy.layers.layer import HeadLayer, heads_of
from darkpy.network.tracing import trace_forward
from darkpy.ops import Window
from darkpy.ops.detection import Decoding
from darkpy.ops.moves import meeting_slices
from darkpy.ops.normalisation import LAYER_EPSILON, deviation

IMAGES = 7  # any number would do: the graph takes them all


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


def write_layers(g: Graph, layers: list[Layer], images: str) -> str:
    copies = [layer.copy() for layer in layers]
    for layer in copies:
        layer.pure = True  # as `check_faithful` has seen
    trace, _, outputs = trace_forward(copies, IMAGES)
    ends = [outputs[layer.index].node for layer in heads_of(layers).layers]
    operations = rewrite.Graph(trace.nodes, ends, [])
    rewrite.simplify(operations)

    values: dict[Node, Any] = _constants(operations.nodes) | {outputs[-1].node: images}
    for node in operations.nodes:
        if node in values:
            continue
        layer = layers[node.label[1] if isinstance(node.label, tuple) else 0]
        g.scope = f"{layer.index}_{layer.kind}"
        gives_no_maps = node.op == "decode_boxes" and not isinstance(layer, HeadLayer)
        if node.op not in OPERATORS or gives_no_maps:
            raise _cannot_write(layer, node)
        args, following = _arguments(node, values), operations.sole_reader(node)
        try:
            if following and _absorbs(node, following, values):
                scale, shift = values[following.args[1]]
                args[1] = args[1] * scale
                values[following] = OPERATORS[node.op](g, node, *args, shift=shift)
            else:
                values[node] = OPERATORS[node.op](g, node, *args)
        except NotImplementedError:
            raise _cannot_write(layer, node) from None
    results = [values[result] for result in operations.results]
    return results[0] if len(results) == 1 else g("Concat", *results, axis=1)


def _constants(nodes: list[Node]) -> dict[Node, np.ndarray]:
    """The values that depend only on the weights."""
    values: dict[Node, np.ndarray] = {}
    for node in nodes:
        fold = FOLDED.get(node.op, None if node.has_effect else node.eager)
        if fold and all(x in values for x in node.inputs):
            values[node] = fold(*_arguments(node, values))
    return values


def _arguments(node: Node, values: dict[Node, Any]) -> list[Any]:
    return [values[arg] if isinstance(arg, Node) else arg for arg in node.args]


def _absorbs(node: Node, following: Node, values: dict[Node, Any]) -> bool:
    """Weights with a column for each channel take up a scale that follows, such as batchnorm's."""
    if node.op not in ("convolve", "product") or following.op != "affine":
        return False
    weights, rows = values[node.args[1]], values.get(following.args[1])
    if not (isinstance(weights, np.ndarray) and isinstance(rows, np.ndarray)):
        return False
    if node.op == "convolve":
        return True
    _, _, _, TB, _, N, _, _ = node.args
    return not TB and N == weights.shape[-1] == node.shape[-1]


def _cannot_write(layer: Layer, node: Node) -> Exception:
    message = f"darkpy cannot write this layer in ONNX, which has no form for this `{node.op}`"
    return layer.section.error(message, help="keep it out of the forward function, or to training")


def _constant(value: Any) -> np.ndarray:
    if isinstance(value, str):
        raise NotImplementedError
    return value


def _affine_rows(biases: Any, mean: Any, variance: Any, scales: Any) -> np.ndarray:
    if scales is None:
        return np.array([np.ones_like(biases), biases], float)
    if variance is None:
        return np.array([scales, 0 * scales if biases is None else biases], float)
    scale = scales / deviation(variance.astype(float))
    return np.array([scale, (0 if biases is None else biases) - scale * mean])


def _as_maps(shape: Shape) -> tuple[int, int, int]:
    """(height, width, channels). A matrix has one pixel for each of its rows."""
    return (shape[1], shape[2], shape[3]) if len(shape) == 4 else (1, 1, shape[-1])


def _operand(value: Any) -> Any:
    """A constant with its channels second, so that it broadcasts as it did with them last."""
    if isinstance(value, str):
        return value
    return np.moveaxis(value.reshape((1,) * (4 - value.ndim) + value.shape), 3, 1)


def _geometry(node: Node, window: Window, pools: bool = False) -> dict[str, list[int]]:
    """Padding that no pooling window reaches is left out: runtimes are quicker without any."""
    strides, after = [window.stride_y, window.stride_x], [window.before] * 2
    if pools:
        ends = (np.array(node.shape[1:3]) - 1) * strides + window.size - window.before
        after = np.maximum(ends - node.args[0].shape[1:3], 0).tolist()
    pads = [window.before, window.before, *after]
    return {"kernel_shape": [window.size] * 2, "strides": strides, "pads": pads}


def convolve(
    g: Graph, node: Node, x: str, weights: Any, window: Window, groups: int, shift: Any = None
) -> str:
    filters = weights.reshape(window.size, window.size, -1, weights.shape[-1]).transpose(3, 2, 0, 1)
    biases = [] if shift is None else [shift]
    return g("Conv", x, filters, *biases, group=groups, **_geometry(node, window))


def im2col(g: Graph, node: Node, x: str, window: Window, groups: int) -> str:
    """A convolution whose filters each pick one cell of the window."""
    picks = np.tile(np.eye(node.shape[1] // groups), groups)
    maps = convolve(g, node, x, picks, window, groups)
    return g("Reshape", g("Transpose", maps, perm=[0, 2, 3, 1]), [-1, node.shape[1], 1, 1])


def product(
    g: Graph, node: Node, x: str, weights: Any, TA: int, TB: int, M: int, N: int, K: int,
    groups: int, shift: Any = None,
) -> str:  # fmt: skip
    (height, width, channels), weights = _as_maps(node.args[0].shape), _constant(weights)
    if TA or groups > 1 or not isinstance(x, str):
        raise NotImplementedError
    weights = weights.reshape(N, K).T if TB else weights.reshape(K, N)
    if height * width * channels == K:
        matrix = weights.reshape(height, width, channels, N).transpose(3, 2, 0, 1).reshape(N, K)
        y = g("Gemm", g("Flatten", x), matrix, np.zeros(N) if shift is None else shift, transB=1)
        return _reshape(g, g("Reshape", y, [-1, N, 1, 1]), (1, 1, N), _as_maps(node.shape))
    if channels != K:
        raise NotImplementedError
    y = convolve(g, node, x, weights, Window(1, 1, 1, 0), 1, shift)
    return _reshape(g, y, (height, width, N), _as_maps(node.shape))


def _reshape(g: Graph, x: str, old: tuple[int, ...], new: tuple[int, ...]) -> str:
    if old == new:
        return x
    channels_last = g("Reshape", g("Transpose", x, perm=[0, 2, 3, 1]), [-1, *new])
    return g("Transpose", channels_last, perm=[0, 3, 1, 2])


def scale(g: Graph, node: Node, x: str, factor: float, shift: float) -> str:
    x = x if factor == 1 else g("Mul", x, float(factor))
    return x if shift == 0 else g("Add", x, float(shift))


def take_channels(g: Graph, node: Node, x: str, first: int, count: int) -> str:
    channels = node.args[0].shape[-1]
    if channels % count or first % count:
        return g("Slice", x, [first], [first + count], [1])
    return g.split(x, channels // count)[first // count]  # which old runtimes get right too


def place_channels(g: Graph, node: Node, x: str, first: int, channels: int) -> str:
    return g("Pad", x, [0, first, 0, 0, 0, channels - first - node.args[0].shape[-1], 0, 0])


def resample(g: Graph, node: Node, x: str, shape: Shape) -> str:
    old = node.args[0].shape
    (_, rows, columns, taken), step = meeting_slices(old, shape), meeting_slices(shape, old)[1].step
    _, height, width, channels = map(min, old, shape)
    if old[1:] != (height, width, channels):
        ends = [taken.stop, rows.stop, columns.stop]
        x = g("Slice", x, [0, 0, 0], ends, [1, 2, 3], [1, rows.step, columns.step])
    if step > 1:  # spreads the pixels out, with zeros between them
        spread = np.eye(channels)[:, :, None, None]
        x = g("ConvTranspose", x, spread, kernel_shape=[1, 1], strides=[step, step])
    covered = channels, (height - 1) * step + 1, (width - 1) * step + 1
    missing = [full - part for full, part in zip((shape[3], *shape[1:3]), covered)]
    return g("Pad", x, [0] * 5 + missing) if any(missing) else x


def crop(g: Graph, node: Node, x: str, height: int, width: int, seed: Any, flip: bool) -> str:
    if seed is not None:
        raise NotImplementedError
    corner = (np.array(node.args[0].shape[1:3]) - (height, width)) // 2
    return g("Slice", x, corner, corner + (height, width), [2, 3])


def softmax(g: Graph, node: Node, x: str, groups: int) -> str:
    size = math.prod(node.shape[1:])
    x = g("Reshape", _reshape(g, x, _as_maps(node.shape), (1, 1, size)), [-1, size // groups])
    y = g("Reshape", g("Softmax", x, axis=1), [-1, size, 1, 1])
    return _reshape(g, y, (1, 1, size), _as_maps(node.shape))


def pixel_sums(g: Graph, node: Node, x: str) -> str:
    return scale(g, node, g("GlobalAveragePool", x), math.prod(node.args[0].shape[1:3]), 0)


def standardise(g: Graph, node: Node, x: str) -> str:
    centred = g("Sub", x, g("ReduceMean", x, axes=[1]))
    variance = g("ReduceMean", g("Mul", centred, centred), axes=[1])
    return g("Div", centred, g("Sqrt", g("Add", variance, LAYER_EPSILON)))


def upsample(g: Graph, node: Node, x: str, stride: int) -> str:
    factors = np.array([1.0, 1, stride, stride])
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g("Resize", x, "", factors, mode="nearest", **nearest)


def interpolate(g: Graph, node: Node, x: str, stride: int) -> str:
    factors = np.array([1.0, 1, stride, stride])
    return g("Resize", x, "", factors, mode="linear", coordinate_transformation_mode="half_pixel")


def decode_boxes(g: Graph, node: Node, x: str, decoding: Decoding) -> str:
    """(n, slots, 5 + classes), as a head's part of the net's output."""
    (_, rows, columns, channels), anchors = node.shape, len(decoding.anchors)
    row, column, anchor = np.indices((rows, columns, anchors)).reshape(3, 1, -1)
    cell, size = np.array([1 / columns, 1 / rows]), channels // anchors
    scores = g("Reshape", g("Transpose", x, perm=[0, 2, 3, 1]), [-1, row.size, size])
    p = scores if decoding.is_activated else g("Sigmoid", scores)

    def part(x: str, first: int, stop: int) -> str:
        return g("Slice", x, [first], [stop], [2])

    starts = (np.dstack([column, row]) + (1 - decoding.scale_x_y) / 2) * cell
    centres = g("Add", g("Mul", part(p, 0, 2), decoding.scale_x_y * cell[None, None]), starts)
    if decoding.is_squared:
        half = part(p, 2, 4)
        sizes = g("Mul", g("Mul", half, half), 4 * decoding.anchors[anchor])
    else:
        sizes = g("Mul", g("Exp", part(scores, 2, 4)), decoding.anchors[anchor])
    return g("Concat", centres, sizes, part(p, 4, size), axis=2)


def activate(g: Graph, node: Node, z: str, name: str) -> str:
    if name not in ACTIVATIONS:
        raise NotImplementedError
    return ACTIVATIONS[name](g, z)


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
FOLDED: dict[str, Callable[..., np.ndarray]] = {
    "array": lambda array: array,
    "affine_rows": _affine_rows,
    "affine": lambda z, rows: z * rows[0] + rows[1],
    "scale": lambda x, factor, shift: x * factor + shift,
}
OPERATORS: dict[str, Callable[..., str]] = {
    **{f.__name__: f for f in (convolve, im2col, product, scale, take_channels, place_channels)},
    **{f.__name__: f for f in (resample, crop, softmax, pixel_sums, standardise)},
    **{f.__name__: f for f in (upsample, interpolate, decode_boxes, activate)},
    "result": lambda g, node, x: x,
    "pixel_softmax": lambda g, node, x: g("Softmax", x, axis=1),
    "affine": lambda g, node, z, rows: affine(g, z, *_constant(rows)),
    "add": lambda g, node, a, b: g("Add", _operand(a), _operand(b)),
    "multiply": lambda g, node, a, b: g("Mul", _operand(a), _operand(b)),
    "max_pool": lambda g, node, x, window: g("MaxPool", x, **_geometry(node, window, True)),
    "average_pool": lambda g, node, x, window: g("AveragePool", x, **_geometry(node, window, True)),
    "concatenate": lambda g, node, *maps: g("Concat", *maps, axis=1),
    "repeat_pixels": lambda g, node, x, height, width: g("Tile", x, [1, 1, height, width]),
    "flatten": lambda g, node, x: g("Reshape", x, [-1, node.shape[3], 1, 1]),
    "unflatten": lambda g, node, x, shape: g("Reshape", x, [-1, shape[3], *shape[1:3]]),
    "reshape": lambda g, node, x, new: _reshape(g, x, _as_maps(node.args[0].shape), _as_maps(new)),
}
