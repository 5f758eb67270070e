"""[maxpool]: keep the largest value in each window. Only that one gets a gradient."""

from darkpy.config import Section
from darkpy.layers.layer import Site
from darkpy.layers.windows import PoolLayer, make_pool_layer
from darkpy.ops import Tensor, max_pool, max_pool_gradient


def forward_maxpool_layer(layer: PoolLayer, x: Tensor, training: bool) -> Tensor:
    layer.x, layer.y = x, max_pool(x, layer.window)
    return layer.y


def backward_maxpool_layer(layer: PoolLayer, dy: Tensor) -> Tensor:
    return max_pool_gradient(layer.x, layer.window, layer.y, dy)


def make_maxpool_layer(section: Section, site: Site) -> PoolLayer:
    return make_pool_layer(section, site)
