"""The network as an ONNX model: float32 (n, C, H, W) in 0..1 goes in, as `forward` takes it."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import darkpy
from darkpy.data.pictures.images import View, least_side
from darkpy.exports.onnx_operations import Graph, affine, write_layers
from darkpy.network import Network
from darkpy.network.inputs import normalisation

OPSET, IR_VERSION = 13, 7  # old, with plain operators only, so that OpenCV 4.6 reads it too


def onnx_bytes(net: Network, names: list[str] | None) -> bytes:
    g = Graph()
    net.parameters.initialise()
    y = all_layers(g, net, "images")
    if net.config.net.input.test_flip:
        g.scope = "mirror"
        mirrored = g("Gather", "images", np.arange(net.config.net.input.width)[::-1], axis=3)
        y = g("Mul", g("Add", y, all_layers(g, net, mirrored)), 0.5)

    last, task = net.layers[-1], net.trainer.task
    g.scope = "units"
    factor, offset = task.output_scale
    if (factor != 1).any() or offset.any():
        y = g("Add", g("Mul", y, factor.reshape(1, *last.shape)), offset.reshape(1, *last.shape))
    name, shape = task.output_name, net.heads.shape
    g.nodes.append(helper.make_node("Flatten" if len(shape) == 1 else "Identity", [y], [name]))
    graph = helper.make_graph(
        g.nodes,
        net.config.name,
        [batch_of("images", net.layers[0].input_shape)],
        [batch_of(name, shape)],
        g.constants,
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="darkpy",
        producer_version=darkpy.__version__,
    )
    view = View.for_answers(net.config.net)
    metadata = {key: str(value) for key, value in asdict(view).items()}
    metadata["jpeg_side"] = str(least_side(view))
    metadata["tile"] = str(net.config.net.input.tile)
    metadata |= {"task": task.name, "output": name}
    metadata |= {key: json.dumps(value) for key, value in task.metadata().items()}
    if names:
        metadata["classes"] = json.dumps(names, ensure_ascii=False)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def all_layers(g: Graph, net: Network, images: str) -> str:
    factor, offset = normalisation(net.config.net.input)
    return write_layers(g, net.layers, affine(g, images, factor, offset))


def batch_of(name: str, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *map(int, shape)])
