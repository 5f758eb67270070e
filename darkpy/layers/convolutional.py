"""[convolutional]: each filter slides over the image, and gives one map of weighted sums.

im2col copies each place of the window into a row of `cols`. Each filter is a column of `weights`.
So one matrix product, cols @ weights, lays every filter on every place.
"""

import math
from dataclasses import dataclass

import numpy as np

from darkpy.config import Section
from darkpy.layers.batchnorm import (
    backward_batchnorm,
    forward_batchnorm,
    make_batchnorm_params,
    update_biases_and_scales,
)
from darkpy.layers.layer import Layer, Site, read_activation
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import Param, make_matrix, make_vector
from darkpy.layers.windows import describe, read_convolution_window, slide
from darkpy.ops import (
    Tensor,
    Window,
    activate,
    activation_gradient,
    add_bias,
    channel_sums,
    col2im,
    empty,
    gemm,
    im2col,
)


@dataclass(eq=False, kw_only=True)
class ConvolutionalLayer(Layer):
    window: Window  # its size, strides and padding
    groups: int  # channels and filters are cut into so many blocks, which do not meet; usually 1
    flipped: bool  # only for reading .weights files: they hold this layer's matrix transposed


def forward_convolutional_layer(layer: ConvolutionalLayer, x: Tensor, training: bool) -> Tensor:
    layer.cols = im2col(x, layer.window, layer.groups)
    (M, K), N = layer.cols.shape, layer.shape.channels  # places, numbers in the window, filters
    z = empty(layer.shape.for_batch(len(x)), like=x)
    # z (places, filters) = cols (places, window) @ weights (window, filters)
    gemm(0, 0, M, N, K, 1, layer.cols, K, layer.weights, N, 0, z, N, layer.groups)
    if layer.batch_normalize:
        z = forward_batchnorm(layer, z, training)
    layer.z = add_bias(z, layer.biases)
    return activate(layer.z, layer.activation)


def backward_convolutional_layer(layer: ConvolutionalLayer, dy: Tensor) -> Tensor:
    """Take the loss's gradient by y, store those by the parameters, and return that by x."""
    (M, K), N = layer.cols.shape, layer.shape.channels
    dz = activation_gradient(layer.z, layer.activation, dy)
    layer.d_biases[:] = channel_sums(dz)  # all places share each bias
    if layer.batch_normalize:
        dz = backward_batchnorm(layer, dz)
    # d_weights (window, filters) = cols.T (window, places) @ dz (places, filters)
    gemm(1, 0, K, N, M, 1, layer.cols, K, dz, N, 0, layer.d_weights, N, layer.groups)
    d_cols = empty((M, K), like=dz)
    # d_cols (places, window) = dz (places, filters) @ weights.T (filters, window)
    gemm(0, 1, M, K, N, 1, dz, N, layer.weights, N, 0, d_cols, K, layer.groups)
    return col2im(d_cols, layer.input_shape.for_batch(len(dy)), layer.window, layer.groups)


def update_convolutional_layer(layer: ConvolutionalLayer, optimiser: Optimiser) -> None:
    optimiser.step(layer, "weights", decays=True)  # `decay` pulls them towards 0
    update_biases_and_scales(layer, optimiser)  # the scales are batchnorm's


def make_convolutional_layer(section: Section, site: Site) -> ConvolutionalLayer:
    """Read the keys of a [convolutional] section. `site` knows the shape of the input."""
    channels, filters = site.input.channels, site.count(section, "filters")
    groups = section.integer("groups", 1, minimum=1)
    window = read_convolution_window(section, depthwise=1 < groups == channels == filters)
    shape = slide(section, window, site.input, filters)
    if channels % groups or filters % groups:
        message = (
            f"{groups} groups do not divide both the input, {site.input}, and the output, {shape}"
        )
        raise section.error(message, "groups")

    batch_normalize = section.flag("batch_normalize", False)
    batchnorm = make_batchnorm_params(filters) if batch_normalize else {}
    weights = make_filters(section, site, filters, groups, window.size)
    remarks = [f"{groups} groups" if groups > 1 else "", "batchnorm" if batch_normalize else ""]
    return ConvolutionalLayer(
        shape=shape,
        params={"biases": make_vector(filters, 0), **batchnorm, "weights": weights},  # file order
        activation=read_activation(section, "logistic"),  # Darknet's default
        batch_normalize=batch_normalize,
        flops=2 * weights.size * shape.height * shape.width,
        detail=", ".join(filter(None, [describe(window), *remarks])),  # for `darkpy summary`
        window=window,
        groups=groups,
        flipped=section.flag("flipped", False),
    )


def make_filters(section: Section, site: Site, filters: int, groups: int, size: int) -> Param:
    """Random weights. With `identity_init`, filter i starts by passing channel i on as it is,
    unless the layer is the first or has no batchnorm."""
    inputs = site.input.channels // groups, size, size  # what one filter sees
    scale = site.weight_scale(section, math.prod(inputs))
    is_hidden = bool(site.earlier) and section.flag("batch_normalize", False)
    starts_as_identity = site.net.start.identity_init and is_hidden

    def draw(rng: np.random.Generator) -> Tensor:
        w = rng.standard_normal((groups, filters // groups, *inputs), np.float32)
        if starts_as_identity:
            copying, middle = np.arange(min(w.shape[1:3])), size // 2
            w[:, copying] = 0
            w[:, copying, copying, middle, middle] = math.sqrt(math.prod(inputs) / 2)
        return scale * w.reshape(filters, *inputs)

    return make_matrix((filters, *inputs), inputs, draw)
