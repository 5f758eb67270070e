"""What a class's score owes to the last feature maps, which is what Grad-CAM draws."""

import numpy as np

from darkpy.engine.kernels.maps import Maps
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats
from darkpy.errors import DarkpyError
from darkpy.layers.layer import Pass
from darkpy.network import inputs, plan
from darkpy.network.network import Network


def feature_gradient(
    net: Network, images: np.ndarray, classes: np.ndarray
) -> tuple[Floats, Floats]:
    """The last maps of more than one pixel, and the gradient there of each image's class's score.

    images is (n, H, W, C); both results are (n, C, H, W). The score is the softmax's input.
    """
    checked, count = inputs.check_channels_last(images, net.config.net), len(images)
    classes = inputs.check_indices("classes", classes, count, net.outputs)
    softmax = next((layer for layer in net.layers if layer.kind == "softmax"), None)
    spatial = [
        layer
        for layer in net.layers[: softmax.index if softmax else 0]
        if layer.shape.size > layer.shape.channels
    ]
    if softmax is None or not spatial:
        raise DarkpyError("only a net with feature maps before a [softmax] can be explained")

    with net.lock:
        net.parameters.initialise()
        net.parameters.allocate_for_training()
        entrance = inputs.Entrance(net.config.net, net.layers[0], count, net.threads)
        run = Pass(training=False, plain=net.plain, keep=True)
        with tape.record(net.threads) as recorded:
            outputs, _ = plan.record_forward(net.layers, run, entrance.maps)
            features = outputs[spatial[-1].index]
            d_scores = outputs[softmax.index].saved  # where the loss's gradient would be
            d_scores[np.arange(count), classes] = 1
            plan.record_backward(net.layers, run, outputs, features)
        entrance.fill(checked, np.arange(count))
        recorded.run()
        assert features.gradient is not None
        return features.to_nchw(), Maps(features.gradient, features.channels).to_nchw()
