"""[connected]: z = x @ weights, so every output sees every input."""

import numpy as np

from darkpy.config import Section
from darkpy.engine.kernels.gemm import gemm
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.reshaping import without_padding
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import borrow
from darkpy.engine.runtime.target import whole_vectors
from darkpy.layers import channelwise
from darkpy.layers.channelwise import ChannelwiseLayer
from darkpy.layers.layer import Pass, Shape, Site, read_activation
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import Param, make_vector


def make_connected_layer(section: Section, site: Site) -> ChannelwiseLayer:
    channels, height, width = site.input
    inputs, outputs = site.input.size, site.count(section, "output")
    scale = site.weight_scale(section, inputs)
    weights = Param(
        (outputs, inputs),
        (height, width, channels, whole_vectors(outputs)),  # a row for each input, as maps lie
        lambda stored: stored[..., :outputs].transpose(3, 2, 0, 1),
        lambda rng: scale * (2 * rng.random((outputs, inputs), np.float32) - 1),
    )
    batch_normalize = section.flag("batch_normalize", False)
    batchnorm = channelwise.make_batchnorm_params(outputs) if batch_normalize else {}
    return ChannelwiseLayer(
        shape=Shape(outputs, 1, 1),
        params={"biases": make_vector(outputs, 0), "weights": weights, **batchnorm},
        activation=read_activation(section, "logistic"),
        flops=2 * inputs * outputs,
        detail="batchnorm" * batch_normalize,
        algorithm="gemm",
        batch_normalize=batch_normalize,
    )


def forward_connected_layer(layer: ChannelwiseLayer, run: Pass, x: Maps) -> Maps:
    w, z = layer.params["weights"].value, layer.new_maps(x.shape[0])
    batch, inputs, outputs = len(z), layer.input_shape.size, z.shape[3]
    rows = without_padding(x)
    # (batch, outputs) = (batch, inputs) @ (inputs, outputs)
    gemm(0, 0, batch, outputs, inputs, 1, rows, inputs, w, outputs, 0, z, outputs)
    y = channelwise.forward_channelwise(layer, run, z)
    y.saved = rows if run.keep else None
    return y


def backward_connected_layer(layer: ChannelwiseLayer, run: Pass, y: Maps, x: Maps) -> None:
    w, dz = layer.params["weights"], channelwise.backward_channelwise(layer, run, y).values()
    batch, inputs, outputs = len(dz), layer.input_shape.size, dz.shape[3]
    # (inputs, outputs) = (batch, inputs).T @ (batch, outputs)
    gemm(1, 0, inputs, outputs, batch, 1, y.saved, inputs, dz, outputs, 0, w.grad, outputs)
    if x.senders:
        dx = borrow(*x.shape[:3], x.channels)
        # (batch, inputs) = (batch, outputs) @ (inputs, outputs).T
        gemm(0, 1, batch, inputs, outputs, 1, dz, outputs, w.value, outputs, 0, dx, inputs)
        x.receive(dx)


def update_connected_layer(layer: ChannelwiseLayer, optimiser: Optimiser) -> None:
    optimiser.step(layer.params["weights"], layer.learning_rate, decays=True)
    channelwise.update_channelwise(layer, optimiser)


def reference_connected_layer(
    layer: ChannelwiseLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    z = x.reshape(len(x), -1) @ values["weights"].T
    return channelwise.reference_channelwise(layer, values, training, z[:, :, None, None])
