"""The network as an ONNX model: float32 (n, C, H, W) in 0..1 goes in, as `forward` takes it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

import darkpy
from darkpy.data.pictures.images import View, least_side
from darkpy.export.folding import factor_and_offset, folded, input_factor_and_offset
from darkpy.export.onnx_graph import ACTIVATIONS, Graph
from darkpy.export.replacing import check_replaceable, digest
from darkpy.files import write_atomically
from darkpy.network import Network

OPSET, IR_VERSION = 13, 7  # old, with plain operators only, so that OpenCV 4.6 reads it too


def write_onnx(net: Network, names: list[str] | None, out: Path, force: bool) -> list[Path]:
    if not force:
        check_replaceable(out, is_untouched)
    g = Graph()
    y = all_layers(g, net, "images")
    if net.config.net.input.test_flip:
        g.scope = "mirror"
        mirrored = g("Gather", "images", np.arange(net.config.net.input.width)[::-1], axis=3)
        y = g("Mul", g("Add", y, all_layers(g, net, mirrored)), 0.5)

    last = net.layers[-1]
    flat = last.shape[1:] == (1, 1)
    name = "probabilities" if any(layer.kind == "softmax" for layer in net.layers) else "output"
    g.nodes.append(helper.make_node("Flatten" if flat else "Identity", [y], [name]))
    graph = helper.make_graph(
        g.nodes,
        net.config.name,
        [batch_of("images", net.layers[0].input_shape)],
        [batch_of(name, [net.outputs] if flat else last.shape)],
        g.constants,
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="darkpy",
        producer_version=darkpy.__version__,
    )
    view = View.of(net.config.net)
    metadata = {key: str(value) for key, value in asdict(view).items()}
    metadata["jpeg_side"] = str(least_side(view))
    if names:
        metadata["classes"] = json.dumps(names, ensure_ascii=False)
    helper.set_model_props(model, metadata)
    content = model.SerializeToString()
    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(out) as file:
        file.writelines([content, seal(content)])
    return [out]


def seal(content: bytes) -> bytes:
    """The file's last bytes: one more entry of metadata, with the digest of all before it.

    Protocol buffers read two messages in a row as one, and join their lists.
    """
    ending = ModelProto()
    helper.set_model_props(ending, {"sha256": digest(content)})
    return ending.SerializeToString()


def is_untouched(file: bytes) -> bool:
    return file.endswith(seal(file[: -len(seal(b""))]))


def all_layers(g: Graph, net: Network, images: str) -> str:
    outputs = {-1: affine(g, images, *input_factor_and_offset(net))}
    for layer in net.layers:
        if layer.kind not in LAYERS or layer.activation not in ACTIVATIONS:
            raise layer.section.error("darkpy cannot write this layer in ONNX's operators")
        g.scope = f"{layer.index}_{layer.kind}"
        y = LAYERS[layer.kind](g, layer, *(outputs[source] for source in layer.sources))
        outputs[layer.index] = ACTIVATIONS[layer.activation](g, y)
    return outputs[len(net.layers) - 1]


def batch_of(name: str, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *map(int, shape)])


def affine(g: Graph, x: str, factor: np.ndarray, offset: np.ndarray) -> str:
    """x * factor + offset, by channel."""
    if (factor == 1).all() and (offset == 0).all():
        return x
    zeros, ones = np.zeros_like(factor), np.ones_like(factor)
    return g("BatchNormalization", x, factor, offset, zeros, ones - 1e-5, epsilon=1e-5)


def convolutional(g: Graph, layer: Any, x: str) -> str:
    biases, weights = folded(layer)
    return g("Conv", x, weights, biases, group=layer.groups, **geometry(layer))


def connected(g: Graph, layer: Any, x: str) -> str:
    biases, weights = folded(layer)
    y = g("Gemm", g("Flatten", x), weights, biases, transB=1)
    return g("Reshape", y, [-1, *layer.shape])


def geometry(layer: Any) -> dict[str, list[int]]:
    """Padding that no pooling window reaches is left out: runtimes are quicker without any."""
    window = layer.window
    strides, after = [window.stride_y, window.stride_x], [window.before] * 2
    if layer.kind != "convolutional":
        ends = (np.array(layer.shape[1:]) - 1) * strides + window.size - window.before
        after = np.maximum(ends - layer.input_shape[1:], 0).tolist()
    pads = [window.before, window.before, *after]
    return {"kernel_shape": [window.size] * 2, "strides": strides, "pads": pads}


def shortcut(g: Graph, layer: Any, x: str, other: str) -> str:
    """Where the shapes differ, the smaller map meets every so many pixels of the larger."""
    shape, other_shape = layer.shape, layer.other
    channels, height, width = layer.shared
    step, other_step = shape[2] // width, other_shape[2] // width
    if other_shape != (channels, height, width):
        ends = [channels, height * other_step, width * other_step]
        other = g("Slice", other, [0, 0, 0], ends, [1, 2, 3], [1, other_step, other_step])
    if step > 1:  # spreads the pixels out, with zeros between them
        spread = np.eye(channels)[:, :, None, None]
        other = g("ConvTranspose", other, spread, kernel_shape=[1, 1], strides=[step, step])
    covered = channels, (height - 1) * step + 1, (width - 1) * step + 1
    if covered != shape:
        other = g("Pad", other, [0] * 5 + [full - part for full, part in zip(shape, covered)])
    if layer.alpha != 1:
        factors = np.ones((1, *shape))
        factors[0, :channels, : covered[1] : step, : covered[2] : step] = layer.alpha
        x = g("Mul", x, factors)
    return g("Add", x, other if layer.beta == 1 else g("Mul", other, float(layer.beta)))


def route(g: Graph, layer: Any, *inputs: str) -> str:
    if layer.groups > 1:
        inputs = tuple(g.split(x, layer.groups)[layer.group_id] for x in inputs)
    return g("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]


def crop(g: Graph, layer: Any, x: str) -> str:
    size = np.array(layer.shape[1:])
    corner = (layer.input_shape[1:] - size) // 2
    x = g("Slice", x, corner, corner + size, [2, 3])
    return x if layer.noadjust else g("Add", g("Mul", x, 2.0), -1.0)


def softmax(g: Graph, layer: Any, x: str) -> str:
    x = g("Reshape", x, [-1, layer.shape.size // layer.groups])
    x = x if layer.temperature == 1 else g("Mul", x, 1 / layer.temperature)
    return g("Reshape", g("Softmax", x, axis=1), [-1, *layer.shape])


LAYERS: dict[str, Any] = {
    "convolutional": convolutional,
    "connected": connected,
    "batchnorm": lambda g, layer, x: affine(g, x, *factor_and_offset(layer)),
    "maxpool": lambda g, layer, x: g("MaxPool", x, **geometry(layer)),
    "local_avgpool": lambda g, layer, x: g("AveragePool", x, **geometry(layer)),
    "avgpool": lambda g, layer, x: g("GlobalAveragePool", x),
    "shortcut": shortcut,
    "route": route,
    "scale_channels": lambda g, layer, gate, x: g("Mul", x, gate),
    "crop": crop,
    "softmax": softmax,
    **dict.fromkeys(["activation", "dropout", "cost"], lambda g, layer, x: x),
}
