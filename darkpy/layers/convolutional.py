"""[convolutional]: each filter slides over the image, and gives one map of weighted sums.

With every window laid out as a row by im2col, that is one matrix product:

    z (pixels, filters) = cols (pixels, size*size*channels) @ weights (size*size*channels, filters)

`--plain` runs just that. Otherwise kernels/convolution finds a faster way to the same numbers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.convolution import fast
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.gemm import gemm
from darkpy.engine.kernels.im2col import record_col2im, record_im2col
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import clear
from darkpy.engine.kernels.pooling import max_pool, pooled_part
from darkpy.engine.kernels.strips import Part
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime.memory import Floats, borrow
from darkpy.engine.runtime.target import whole_vectors
from darkpy.layers import channelwise
from darkpy.layers.layer import Pass, Site, read_activation
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import Param, make_vector
from darkpy.layers.windows import MAX_UNROLLED, MAX_WINDOW, describe, read_strides, slide

COLUMN_FLOATS = 1 << 20  # im2col takes as many images at a time as fit in this


@dataclass(eq=False, kw_only=True)
class ConvolutionalLayer(channelwise.ChannelwiseLayer):
    window: Window
    groups: int  # channels and filters are cut into so many blocks, which do not meet
    flipped: bool  # a .weights file holds this layer's matrix transposed
    pool: Window | None = None  # the next layer's max pooling, if network/fusion.py moved it here


def make_convolutional_layer(section: Section, site: Site) -> ConvolutionalLayer:
    channels, filters = site.input.channels, site.count(section, "filters")
    size = section.integer("size", 1, 1, MAX_WINDOW)
    groups = section.integer("groups", 1, minimum=1)
    padding = section.integer("padding", 0, 0, MAX_WINDOW)
    if section.flag("pad", False):
        padding = size // 2
    window = Window(size, *read_strides(section), 2 * padding)
    shape = slide(section, window, site.input, filters)
    if channels % groups or filters % groups:
        message = (
            f"{groups} groups do not divide both the input, {site.input}, and the output, {shape}"
        )
        raise section.error(message, "groups")
    if size > MAX_UNROLLED and 1 < groups == channels == filters:
        raise section.error(f"a depthwise window can be at most {MAX_UNROLLED} wide", "size")

    darknet_shape = (filters, channels // groups, size, size)
    inputs = math.prod(darknet_shape[1:])
    scale = site.weight_scale(section, inputs)
    batch_normalize = section.flag("batch_normalize", False)
    copies_input = site.net.start.identity_init and batch_normalize and bool(site.earlier)

    def draw(rng: np.random.Generator) -> Floats:
        w = rng.standard_normal(darknet_shape, np.float32)
        if copies_input:
            _start_as_identity(w.reshape(groups, -1, *darknet_shape[1:]), math.sqrt(inputs / 2))
        return scale * w

    weights = Param(
        darknet_shape,
        (size, size, channels // groups, whole_vectors(filters)),
        lambda stored: stored[..., :filters].transpose(3, 2, 0, 1),
        draw,
    )
    batchnorm = channelwise.make_batchnorm_params(filters) if batch_normalize else {}
    remarks = f", {groups} groups" * (groups > 1) + ", batchnorm" * batch_normalize
    return ConvolutionalLayer(
        shape=shape,
        params={"biases": make_vector(filters, 0), **batchnorm, "weights": weights},
        activation=read_activation(section, "logistic"),
        flops=2 * inputs * shape.size,
        detail=describe(window) + remarks,
        batch_normalize=batch_normalize,
        window=window,
        groups=groups,
        flipped=section.flag("flipped", False),
    )


def forward_convolutional_layer(layer: ConvolutionalLayer, run: Pass, x: Maps) -> Maps:
    if not run.plain:
        return _forward_fused(layer, run, x)
    layer.algorithm = "im2col"
    z, w = layer.new_maps(x.shape[0]), layer.params["weights"].value
    clear(z)
    ld = z.shape[3]  # from row to row, in z and in the weights
    for images, _, f, cols, M, N, K in _columns(layer, x.values()):
        # (pixels, filters) = (pixels, window) @ (window, filters)
        gemm(0, 0, M, N, K, 1, cols, K, w.ravel()[f:], ld, 0, z[images].ravel()[f:], ld)
    return channelwise.forward_channelwise(layer, run, z)


def backward_convolutional_layer(layer: ConvolutionalLayer, run: Pass, y: Maps, x: Maps) -> None:
    weights = layer.params["weights"]
    pending = channelwise.backward_channelwise(layer, run, y, layer.pool)  # dz, not yet computed
    if not run.plain:
        fast.convolve_backward(x, _filters(layer, weights.grad), layer.window, pending)
        return
    dz, dx, w, dw = pending.values(), borrow(*x.shape), weights.value.ravel(), weights.grad.ravel()
    clear(dx)
    ld = dz.shape[3]
    for images, channels, f, cols, M, N, K in _columns(layer, x.values()):
        d = dz[images].ravel()[f:]
        # (window, filters) += (pixels, window).T @ (pixels, filters)
        gemm(1, 0, K, N, M, 1, cols, K, d, ld, images.start > 0, dw[f:], ld)
        if x.senders:
            # (pixels, window) = (pixels, filters) @ (window, filters).T
            gemm(0, 1, M, K, N, 1, d, ld, w[f:], ld, 0, cols, K)
            record_col2im(cols, layer.window, dx[images, ..., channels])
    x.receive(dx)


def update_convolutional_layer(layer: ConvolutionalLayer, optimiser: Optimiser) -> None:
    optimiser.step(layer.params["weights"], layer.learning_rate, decays=True)
    channelwise.update_channelwise(layer, optimiser)


def reference_convolutional_layer(
    layer: ConvolutionalLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    z = twins.convolve(x, values["weights"], layer.window, layer.groups)
    return channelwise.reference_channelwise(layer, values, training, z)


def _start_as_identity(w: Floats, one: float) -> None:
    """Have filter i pass channel i on as it is. w is (groups, filters, channels, size, size)."""
    copying, middle = np.arange(min(w.shape[1:3])), w.shape[3] // 2
    w[:, copying] = 0
    w[:, copying, copying, middle, middle] = one


def _columns(
    layer: ConvolutionalLayer, x: Floats
) -> Iterator[tuple[slice, slice, int, Floats, int, int, int]]:
    """im2col on a few images and one group at a time.

    Yields the images, the group's channels and first filter, the columns, and gemm's M, N and K.
    """
    _, depth, size, _ = layer.params["weights"].shape
    filters, height, width = layer.shape
    N, K = filters // layer.groups, size * size * depth
    at_once = min(len(x), max(1, COLUMN_FLOATS // (height * width * K)))
    space = borrow(at_once, height, width, size, size, depth)
    for first in range(0, len(x), at_once):
        images, cols = slice(first, first + at_once), space[: len(x) - first]
        for group in range(layer.groups):
            channels = slice(group * depth, (group + 1) * depth)
            record_im2col(x[images, ..., channels], layer.window, cols)
            yield images, channels, group * N, cols, len(cols) * height * width, N, K


def _filters(layer: ConvolutionalLayer, gradient: Floats | None = None) -> Filters:
    return Filters(layer.params["weights"].value, gradient, layer.shape.channels, layer.groups)


def _forward_fused(layer: ConvolutionalLayer, run: Pass, x: Maps) -> Maps:
    """The fast product. While a strip of z is in cache, batchnorm and pooling take their look."""
    images, pool = x.shape[0], layer.pool
    shape = layer.shape.in_memory(images)
    statistics = channelwise.Statistics(layer, run, shape)
    z = borrow(*shape) if run.keep or not pool else None
    kept = borrow(images, *pool.output(*shape[1:3]), shape[3]) if pool else z
    assert kept is not None

    def each_strip(part: Part, values: Floats) -> None:
        statistics.add(part, values)
        if pool:  # the largest z gives the largest y, or the smallest does if the scale is negative
            signs = layer.params["scales"].value[part[3]] if layer.batch_normalize else None
            max_pool(values, signs, kept[pooled_part(part, pool)], window=pool)

    row_step = pool.size if pool else 1
    layer.algorithm = fast.convolve(
        x, _filters(layer), layer.window, run.training, z, each_strip, row_step
    )
    y = channelwise.forward_channelwise(layer, run, kept, statistics)
    y.unpooled = z if pool else None
    return y
