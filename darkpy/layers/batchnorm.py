"""Batch normalisation, as a step of other layers, and on its own as [batchnorm].

    y = scales * (z - mean) / deviation        with one of each for every channel

Training takes the mean and variance from the batch, and inference from their rolling averages.
"""

from darkpy.config import Section
from darkpy.layers.layer import Layer, Site
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import Param, make_vector
from darkpy.ops import (
    Tensor,
    add_bias,
    channel_sums,
    moments,
    move_towards,
    normalise,
    normalise_gradient,
    scales_gradient,
)


def forward_batchnorm(layer: Layer, z: Tensor, training: bool) -> Tensor:
    layer.from_batch = training and uses_batch_statistics(layer)
    if layer.from_batch:
        count = z.size // z.shape[-1]  # of the values in each channel
        if count == 1:
            message = "batchnorm cannot train on one value per channel"
            help = "make batch / subdivisions at least 2"
            raise layer.section.error(message, "batch_normalize", help)
        mean, variance = moments(z)
        move_towards(layer.rolling_mean, mean, layer.rolling_rate)
        move_towards(layer.rolling_variance, variance * (count / (count - 1)), layer.rolling_rate)
    else:
        mean, variance = layer.rolling_mean, layer.rolling_variance
    layer.normalised = z, mean, variance
    return normalise(z, mean, variance, layer.scales)


def backward_batchnorm(layer: Layer, dy: Tensor) -> Tensor:
    z, mean, variance = layer.normalised
    layer.d_scales[:] = scales_gradient(z, mean, variance, dy)
    return normalise_gradient(z, mean, variance, layer.scales, dy, layer.from_batch)


def update_biases_and_scales(layer: Layer, optimiser: Optimiser) -> None:
    """As in Darknet, neither decays."""
    if layer.batch_normalize:
        optimiser.step(layer, "biases", factor=optimiser.options.bias_rate)
        optimiser.step(layer, "scales")
    else:
        optimiser.step(layer, "biases")


def uses_batch_statistics(layer: Layer) -> bool:
    return layer.batch_normalize and not (layer.frozen or layer.keep_statistics)


def make_batchnorm_params(channels: int) -> dict[str, Param]:
    return {
        "scales": make_vector(channels, 1),
        "rolling_mean": make_vector(channels, 0, trainable=False),
        "rolling_variance": make_vector(channels, 1, trainable=False),
    }


def forward_batchnorm_layer(layer: Layer, x: Tensor, training: bool) -> Tensor:
    return add_bias(forward_batchnorm(layer, x, training), layer.biases)


def backward_batchnorm_layer(layer: Layer, dy: Tensor) -> Tensor:
    layer.d_biases[:] = channel_sums(dy)
    return backward_batchnorm(layer, dy)


def update_batchnorm_layer(layer: Layer, optimiser: Optimiser) -> None:
    update_biases_and_scales(layer, optimiser)


def make_batchnorm_layer(section: Section, site: Site) -> Layer:
    channels = site.input.channels
    params = {"biases": make_vector(channels, 0), **make_batchnorm_params(channels)}
    return Layer(shape=site.input, params=params, batch_normalize=True)
