"""All that is fused, so that maps cross memory as seldom as possible. `--plain` turns it off.

1. Bias, batchnorm and activation run inside the layer that reads them (kernels/maps.py).
2. Batchnorm's statistics are gathered from each strip of a convolution while it is in cache.
3. Max pooling moves into the convolution before it, which `fuse_pooling` decides.
4. A route that a later route takes whole is written into its place there, by `nest_routes`.

kernels/convolution/choice.py picks each convolution's method.
"""

from collections import Counter
from itertools import pairwise

from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.runtime.target import LANES
from darkpy.layers.convolutional import ConvolutionalLayer
from darkpy.layers.layer import Layer
from darkpy.layers.route import RouteLayer
from darkpy.layers.windows import PoolLayer


def fuse(layers: list[Layer]) -> None:
    fuse_pooling(layers)
    nest_routes(layers)


def fuse_pooling(layers: list[Layer]) -> None:
    """Pooling z before it is normalised and activated picks the same winners, with a quarter of
    the work left to do, provided that the activation keeps their order."""
    readers = Counter(source for layer in layers for source in layer.sources)
    for layer, following in pairwise(layers):
        if isinstance(layer, ConvolutionalLayer) and isinstance(following, PoolLayer):
            following.fused = (
                following.kind == "maxpool"
                and following.window.tiles(layer.shape.height, layer.shape.width)
                and readers[layer.index] == 1
                and ACTIVATIONS[layer.activation].rising
            )
            if following.fused:
                layer.pool, following.algorithm = following.window, "fused"


def nest_routes(layers: list[Layer]) -> None:
    """A DenseNet adds a few channels to the last route, again and again. Nested, all those routes
    are views of the widest, and each copies only what is new."""
    free = {
        layer.index: layer
        for layer in layers
        if isinstance(layer, RouteLayer)
        and len(layer.sources) > 1 == layer.groups
        and not any(layers[source].shape.channels % LANES for source in layer.sources)
    }
    for outer in reversed(list(free.values())):
        widths = [layers[source].shape.channels for source in outer.sources]
        if places := [i for i, source in enumerate(outer.sources) if source in free]:
            outer.inner = i = max(places, key=widths.__getitem__)
            before, after = outer.margins
            inner = free.pop(outer.sources[i])
            inner.margins = before + sum(widths[:i]), after + sum(widths[i + 1 :])
