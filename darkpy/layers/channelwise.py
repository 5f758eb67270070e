"""What follows the product in a layer with weights: bias or batchnorm, then the activation.

    y = activation(z + bias)
    y = activation(scale * (z - mean) / deviation + bias)     with batch_normalize=1

Training takes the mean and deviation from the batch, and inference from their rolling averages.
Both forms are activation(z * a + b), with an a and a b for each channel, which Maps can hold.
"""

import math
from dataclasses import dataclass

import numpy as np

from darkpy.engine.kernels import batchnorm, twins
from darkpy.engine.kernels.maps import Maps, ZGradient, make_sums
from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.pointwise import add_moments
from darkpy.engine.kernels.strips import Part, parallel_strips
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, zeros
from darkpy.layers.layer import Layer, Pass
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import Param, make_vector

BATCHNORM = ("scales", "biases", "rolling_mean", "rolling_variance")
COUNTLESS = 1 << 62  # rolling statistics act like those of so many values that none matters


@dataclass(eq=False, kw_only=True)
class ChannelwiseLayer(Layer):
    batch_normalize: bool

    def uses_batch_statistics(self, training: bool) -> bool:
        return self.batch_normalize and training and not (self.frozen or self.keep_statistics)


def make_batchnorm_params(channels: int) -> dict[str, Param]:
    return {
        "scales": make_vector(channels, 1),
        "rolling_mean": make_vector(channels, 0, trainable=False),
        "rolling_variance": make_vector(channels, 1, trainable=False),
    }


class Statistics:
    """Gathers each channel's mean and variance from strips of z, if the layer needs them."""

    def __init__(self, layer: ChannelwiseLayer, run: Pass, shape: tuple[int, ...]) -> None:
        self.count = math.prod(shape[:3])
        self.sums = make_sums(shape[3]) if layer.uses_batch_statistics(run.training) else None
        if self.sums is not None and self.count == 1:
            message = "batchnorm cannot train on one value per channel"
            raise layer.section.error(
                message, "batch_normalize", "make batch / subdivisions at least 2"
            )

    def add(self, part: Part, z: Floats) -> None:
        if self.sums is not None:
            add_moments(z, self.sums[tape.lane(), :, part[3]])


def forward_channelwise(
    layer: ChannelwiseLayer, run: Pass, z: Floats, gathered: Statistics | None = None
) -> Maps:
    statistics = gathered or Statistics(layer, run, z.shape)
    affine = batchnorm.identity_affine(zeros(4, z.shape[3]))
    vectors = [layer.params[name].value for name in BATCHNORM if name in layer.params]
    if statistics.sums is not None:
        if not gathered:
            for part in parallel_strips(z.shape):
                statistics.add(part, z[part])
        rate = run.rolling_rates[layer.index :]
        batchnorm.affine_from_batch(statistics.sums, statistics.count, *vectors, rate, affine)
    else:
        with tape.onto(tape.current().setup):
            if layer.batch_normalize:
                batchnorm.affine_from_rolling(*vectors, affine)
            else:
                copy(layer.params["biases"].value, affine[1])
    return Maps(z, layer.shape.channels, layer.activation, affine)


def backward_channelwise(
    layer: ChannelwiseLayer, run: Pass, y: Maps, pool: Window | None = None
) -> ZGradient:
    """Store the gradients of biases and scales, and return that of z."""
    d_biases, d_scales, factors = layer.params["biases"].grad, None, None
    if layer.batch_normalize:
        d_scales, factors = layer.params["scales"].grad, zeros(3, y.shape[3])
    dz = ZGradient(y, factors, pool)
    count = math.prod(dz.shape[:3]) if layer.uses_batch_statistics(run.training) else COUNTLESS
    batchnorm.gradients_from_sums(y.sums, count, y.affine, d_biases, d_scales, factors)
    return dz


def update_channelwise(layer: ChannelwiseLayer, optimiser: Optimiser) -> None:
    """As in Darknet, neither biases nor scales decay."""
    bias_rate = optimiser.net.optimiser.bias_rate if layer.batch_normalize else 1
    optimiser.step(layer.params["biases"], layer.learning_rate * bias_rate, decays=False)
    if layer.batch_normalize:
        optimiser.step(layer.params["scales"], layer.learning_rate, decays=False)


def reference_channelwise(
    layer: ChannelwiseLayer, values: dict[str, Doubles], training: bool, z: Doubles
) -> Doubles:
    if layer.uses_batch_statistics(training):
        z = twins.normalise(z, z.mean(axis=(0, 2, 3)), z.var(axis=(0, 2, 3)))
    elif layer.batch_normalize:
        z = twins.normalise(z, values["rolling_mean"], values["rolling_variance"])
    scales = values.get("scales", np.ones(1))
    return twins.ACTIVATIONS[layer.activation](
        z * twins.per_channel(scales) + twins.per_channel(values["biases"])
    )
