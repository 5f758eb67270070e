"""Layer types made only of darkpy's operations, in ways that darkpy's own layers do not use."""

import re
from pathlib import Path

import darkpy
from darkpy import ops
from darkpy.layers import Layer, Param, Shape, make_vector

PAGE = (Path(__file__).parents[2] / "docs/layers.md").read_text(encoding="utf-8")
exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])  # [prelu]


def matrix(rows, columns):
    return Param((rows, columns), lambda rng: rng.normal(0, 0.3, (rows, columns)))


def make_mixing_layer(section, site):
    """A product for each pixel, on matrices, with transposed weights and a factor."""
    outputs = section.integer("outputs", 5)
    params = {"mix": matrix(outputs, site.input.channels), "shifts": make_vector(outputs, 0.1)}
    return Layer(shape=site.input._replace(channels=outputs), params=params, pure=True)


def forward_mixing_layer(layer, x, training):
    N, K = layer.mix.shape
    layer.x = x.reshape(-1, K)
    z = ops.empty((len(layer.x), N), like=x)
    ops.gemm(0, 1, len(z), N, K, 0.5, layer.x, K, layer.mix, K, 0, z, N)
    return (z + layer.shifts).reshape(*x.shape[:3], N)


def backward_mixing_layer(layer, dy):
    (N, K), M = layer.mix.shape, len(layer.x)
    layer.d_shifts = ops.channel_sums(dy)
    ops.gemm(1, 0, N, K, M, 0.5, dy, N, layer.x, K, 0, layer.d_mix, K)
    dx = ops.empty((*dy.shape[:3], K), like=dy)
    ops.gemm(0, 0, M, K, N, 0.25, dy, N, layer.mix, K, 0, dx, K)
    ops.gemm(0, 0, M, K, N, 0.25, dy, N, layer.mix, K, 1, dx, K)
    return dx


def make_projecting_layer(section, site):
    return make_mixing_layer(section, site)


def forward_projecting_layer(layer, x, training):
    """Biases straight after transposed weights, which cannot absorb them column by column."""
    (N, K), layer.x = layer.mix.shape, x
    z = ops.empty((*x.shape[:3], N), like=x)
    ops.gemm(0, 1, z.size // N, N, K, 1, x, K, layer.mix, K, 0, z, N)
    return ops.add_bias(z, layer.shifts)


def backward_projecting_layer(layer, dy):
    (N, K), dx = layer.mix.shape, ops.empty(layer.x.shape, like=dy)
    layer.d_shifts = ops.channel_sums(dy)
    ops.gemm(1, 0, N, K, dy.size // N, 1, dy, N, layer.x, K, 0, layer.d_mix, K)
    ops.gemm(0, 0, dy.size // N, K, N, 1, dy, N, layer.mix, K, 0, dx, K)
    return dx


def make_patches_layer(section, site):
    channels, height, width = site.input
    return Layer(shape=Shape(4 * channels, height // 2, width // 2), pure=True)


def forward_patches_layer(layer, x, training):
    return ops.im2col(x, ops.Window(2, 2, 2, 0)).reshape(layer.shape.for_batch(len(x)))


def backward_patches_layer(layer, dy):
    d_cols, shape = dy.reshape(-1, dy.shape[3]), layer.input_shape.for_batch(len(dy))
    return ops.col2im(d_cols, shape, ops.Window(2, 2, 2, 0))


def make_gated_layer(section, site):
    return Layer(shape=site.input, params={"gain": make_vector(1, 1.5)}, pure=True)


def forward_gated_layer(layer, x, training):
    layer.x, layer.gate = x, ops.activate(x, "logistic")
    return x * layer.gate * layer.gain - 1


def backward_gated_layer(layer, dy):
    sums = ops.channel_sums(dy * layer.x * layer.gate)
    layer.d_gain[:] = ops.channel_sums(sums.reshape(-1, 1))
    dy = dy * layer.gain
    return dy * layer.gate + ops.activation_gradient(layer.x, "logistic", dy * layer.x)


def register():
    darkpy.load_layers(__file__)


KINDS = ["prelu", "mixing", "mixing] outputs=16 [mixing", "projecting", "patches", "gated"]


def cfg(kind, first=False):
    before = "" if first else "[conv] filters=6 size=3 pad=1 batch_normalize=1 activation=linear"
    return (
        f"[net] batch=3 width=6 height=4 channels=2 {before} [{kind}] "
        "[conv] filters=4 activation=leaky [connected] output=3 activation=linear [softmax]"
    )
