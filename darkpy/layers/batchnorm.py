"""[batchnorm]: batch normalisation on its own. The arithmetic is in channelwise.py."""

from darkpy.config import Section
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.twins import Doubles
from darkpy.layers import channelwise
from darkpy.layers.channelwise import ChannelwiseLayer
from darkpy.layers.layer import Pass, Site
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.param import make_vector


def make_batchnorm_layer(section: Section, site: Site) -> ChannelwiseLayer:
    channels = site.input.channels
    params = {"biases": make_vector(channels, 0), **channelwise.make_batchnorm_params(channels)}
    return ChannelwiseLayer(shape=site.input, params=params, batch_normalize=True)


def forward_batchnorm_layer(layer: ChannelwiseLayer, run: Pass, x: Maps) -> Maps:
    return channelwise.forward_channelwise(layer, run, x.values())


def backward_batchnorm_layer(layer: ChannelwiseLayer, run: Pass, y: Maps, x: Maps) -> None:
    dz = channelwise.backward_channelwise(layer, run, y)
    if x.senders:
        x.receive(dz.values())


def update_batchnorm_layer(layer: ChannelwiseLayer, optimiser: Optimiser) -> None:
    channelwise.update_channelwise(layer, optimiser)


def reference_batchnorm_layer(
    layer: ChannelwiseLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return channelwise.reference_channelwise(layer, values, training, x)
