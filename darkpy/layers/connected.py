"""[connected]: z = x @ weights, so every output sees every input."""

import numpy as np

from darkpy.config import Section
from darkpy.layers.batchnorm import (
    backward_batchnorm,
    forward_batchnorm,
    make_batchnorm_params,
    update_biases_and_scales,
)
from darkpy.layers.layer import Layer, Shape, Site, read_activation
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import make_matrix, make_vector
from darkpy.ops import Tensor, activate, activation_gradient, add_bias, channel_sums, empty, gemm


def forward_connected_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    layer.x = x
    M, (K, N) = len(x), layer.weights.shape  # images, inputs, outputs
    z = empty(layer.shape.for_batch(M), like=x)
    # z (images, outputs) = x (images, inputs) @ weights (inputs, outputs)
    gemm(0, 0, M, N, K, 1, x, K, layer.weights, N, 0, z, N)
    if layer.batch_normalize:
        z = forward_batchnorm(layer, z, training)
    layer.z = add_bias(z, layer.biases)
    return activate(layer.z, layer.activation)


def backward_connected_layer(layer: Layer, dy: Tensor) -> Tensor:
    """Take the loss's gradient by y, store those by the parameters, and return that by x."""
    M, (K, N) = len(dy), layer.weights.shape
    dz = activation_gradient(layer.z, layer.activation, dy)
    layer.d_biases[:] = channel_sums(dz)  # all images share each bias
    if layer.batch_normalize:
        dz = backward_batchnorm(layer, dz)
    # d_weights (inputs, outputs) = x.T (inputs, images) @ dz (images, outputs)
    gemm(1, 0, K, N, M, 1, layer.x, K, dz, N, 0, layer.d_weights, N)
    dx = empty(layer.x.shape, like=dz)
    # dx (images, inputs) = dz (images, outputs) @ weights.T (outputs, inputs)
    gemm(0, 1, M, K, N, 1, dz, N, layer.weights, N, 0, dx, K)
    return dx


def update_connected_layer(layer: Layer, optimiser: Optimiser) -> None:
    optimiser.step(layer, "weights", decays=True)
    update_biases_and_scales(layer, optimiser)


def make_connected_layer(section: Section, site: Site) -> Layer:
    inputs, outputs = site.input.size, site.count(section, "output")
    scale = site.weight_scale(section, inputs)
    weights = make_matrix(
        (outputs, inputs),
        site.input,
        draw=lambda rng: scale * (2 * rng.random((outputs, inputs), np.float32) - 1),
    )
    batch_normalize = section.flag("batch_normalize", False)
    batchnorm = make_batchnorm_params(outputs) if batch_normalize else {}
    return Layer(
        shape=Shape(outputs, 1, 1),
        params={"biases": make_vector(outputs, 0), "weights": weights, **batchnorm},
        activation=read_activation(section, "logistic"),
        batch_normalize=batch_normalize,
        flops=2 * inputs * outputs,
        detail="batchnorm" * batch_normalize,
    )
