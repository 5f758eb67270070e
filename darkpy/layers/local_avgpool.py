"""[local_avgpool]: the mean of each window, over those of its cells that lie inside the image."""

from darkpy.config import Section
from darkpy.layers.layer import Site
from darkpy.layers.windows import PoolLayer, make_pool_layer
from darkpy.ops import Tensor, average_pool, average_pool_gradient


def forward_local_avgpool_layer(layer: PoolLayer, x: Tensor, training: bool) -> Tensor:
    return average_pool(x, layer.window)


def backward_local_avgpool_layer(layer: PoolLayer, dy: Tensor) -> Tensor:
    return average_pool_gradient(layer.input_shape.for_batch(len(dy)), layer.window, dy)


def make_local_avgpool_layer(section: Section, site: Site) -> PoolLayer:
    return make_pool_layer(section, site)
