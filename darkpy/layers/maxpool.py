"""[maxpool]: keep the largest value in each window. Only that one gets a gradient."""

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import clear
from darkpy.engine.kernels.pooling import max_pool, max_unpool, pooling_strips
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import scratch_maps
from darkpy.layers.layer import Pass, Site, gradient_of
from darkpy.layers.windows import PoolLayer, make_pool_layer


def make_maxpool_layer(section: Section, site: Site) -> PoolLayer:
    return make_pool_layer(section, site)


def forward_maxpool_layer(layer: PoolLayer, run: Pass, x: Maps) -> Maps:
    if layer.fused:
        return x
    y = layer.new_maps(x.shape[0])
    for whole, pooled in pooling_strips(x.shape, layer.window):
        max_pool(x.read(whole), None, y[pooled], window=layer.window)
    return Maps(y, x.channels)


def backward_maxpool_layer(layer: PoolLayer, run: Pass, y: Maps, x: Maps) -> None:
    dy, receive = gradient_of(y), x.receiver()
    add = not layer.window.tiles(*x.shape[1:3])  # a pixel may win several windows, or lie in none
    for whole, pooled in pooling_strips(x.shape, layer.window):
        dx = scratch_maps("out", *x.size_of(whole))
        if add:
            clear(dx)
        max_unpool(x.read(whole), y.z[pooled], dy[pooled], None, dx, window=layer.window, add=add)
        receive(whole, dx)


def reference_maxpool_layer(
    layer: PoolLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return twins.max_pool(x, layer.window)
