"""The oracle: the layers' own functions, run eagerly in float64."""

import numpy as np

from darkpy import ops
from darkpy.layers.layer import loss_layers
from darkpy.network.inputs import Images, normalisation, normalise_images
from darkpy.network.loops import backward_network, forward_network, loss_weights
from darkpy.network.parameters import detached
from darkpy.network.weights import weights_bytes


def save_weights(net, path):
    path.write_bytes(weights_bytes(net))


def run(net, x, training):
    layers = [detached(layer, np.float64) for layer in net.layers]
    images = Images(np.float32(x), True, normalisation(net.config.net.input))
    x = normalise_images(images, np.arange(len(x)))
    outputs = forward_network(layers, x, training)
    return layers, [outputs[layer.index].transpose(0, 3, 1, 2) for layer in layers]


def outputs(net, x):
    """Each layer's output in inference, as (n, C, H, W)."""
    return run(net, x, False)[1]


def training_pass(net, x):
    """The latest `forward_train` again: each output, the loss, and gradients by (layer, name)."""
    layers, maps = run(net, x, True)
    backward_network(layers, loss_weights(layers, len(x)))
    gradients = {
        (layer.index, name): param.read(layer.arrays[f"d_{name}"])
        for layer in layers
        for name, param in layer.params.items()
        if param.trainable
    }
    return maps, sum(layer.losses.mean() for layer in loss_layers(layers)), gradients


def convolve(x, weights, window, groups, dz):
    """z, dx and d_weights, for maps with their channels last and weights of (window, filters)."""
    cols, z = ops.im2col(x, window, groups), np.empty_like(dz)
    (M, K), N, d_cols, d_weights = cols.shape, dz.shape[3], 0 * cols, 0 * weights
    ops.gemm(0, 0, M, N, K, 1, cols, K, weights, N, 0, z, N, groups)
    ops.gemm(1, 0, K, N, M, 1, cols, K, dz, N, 0, d_weights, N, groups)
    ops.gemm(0, 1, M, K, N, 1, dz, N, weights, N, 0, d_cols, K, groups)
    return z, ops.col2im(d_cols, x.shape, window, groups), d_weights
