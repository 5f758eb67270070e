"""All that is fused, so that maps cross memory as seldom as possible. `--plain` turns it off.

1. Bias, batchnorm and activation run inside the layer that reads them (kernels/maps.py).
2. Batchnorm's statistics are gathered from each strip of a convolution while it is in cache.
3. Max pooling moves into the convolution before it, which `fuse_pooling` decides.

kernels/convolution/choice.py picks each convolution's method.
"""

from collections import Counter
from itertools import pairwise

from darkpy.kernels.activations import ACTIVATIONS
from darkpy.layers.convolutional import ConvolutionalLayer
from darkpy.layers.layer import Layer
from darkpy.layers.windows import PoolLayer


def fuse_pooling(layers: list[Layer], enabled: bool) -> None:
    """Pooling z before it is normalised and activated picks the same winners, with a quarter of
    the work left to do, provided that the activation keeps their order."""
    readers = Counter(source for layer in layers for source in layer.sources)
    for layer, following in pairwise(layers):
        if isinstance(layer, ConvolutionalLayer) and isinstance(following, PoolLayer):
            following.fused = (
                enabled
                and following.kind == "maxpool"
                and following.window.tiles(layer.shape.height, layer.shape.width)
                and readers[layer.index] == 1
                and ACTIVATIONS[layer.activation].rising
            )
            layer.pool = following.window if following.fused else None
            following.algorithm = "fused" if following.fused else ""
