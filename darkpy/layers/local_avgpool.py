"""[local_avgpool]: the mean of each window, over those of its cells that lie inside the image."""

from darkpy.config import Section
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import clear
from darkpy.engine.kernels.pooling import average_pool, pooling_strips
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import scratch_maps
from darkpy.layers.layer import Pass, Site, gradient_of
from darkpy.layers.windows import PoolLayer, make_pool_layer


def make_local_avgpool_layer(section: Section, site: Site) -> PoolLayer:
    return make_pool_layer(section, site)


def forward_local_avgpool_layer(layer: PoolLayer, run: Pass, x: Maps) -> Maps:
    y = layer.new_maps(x.shape[0])
    for whole, pooled in pooling_strips(x.shape, layer.window):
        average_pool(x.read(whole), y[pooled], window=layer.window, backward=False)
    return Maps(y, x.channels)


def backward_local_avgpool_layer(layer: PoolLayer, run: Pass, y: Maps, x: Maps) -> None:
    dy, receive = gradient_of(y), x.receiver()
    for whole, pooled in pooling_strips(x.shape, layer.window):
        clear(dx := scratch_maps("out", *x.size_of(whole)))
        average_pool(dx, dy[pooled], window=layer.window, backward=True)
        receive(whole, dx)


def reference_local_avgpool_layer(
    layer: PoolLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return twins.average_pool(x, layer.window)
