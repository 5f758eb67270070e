"""What a class's score owes to the last feature maps, which is what Grad-CAM draws."""

import numpy as np

from darkpy.errors import DarkpyError
from darkpy.layers.layer import loss_layers
from darkpy.network import inputs
from darkpy.network.eager import running_eagerly, with_new_gradients
from darkpy.network.loops import backward_network, forward_network
from darkpy.network.network import Network
from darkpy.ops import Tensor, unflatten
from darkpy.tasks.task import check_indices


def feature_gradient(
    net: Network, images: np.ndarray, classes: np.ndarray
) -> tuple[Tensor, Tensor]:
    """The last maps of more than one pixel, and the gradient there of each image's class's score.

    images is (n, H, W, C); both results are (n, C, H, W). The score is the loss layer's input.
    """
    checked, count = inputs.check_channels_last(images, net.config.net.input), len(images)
    classes = check_indices("classes", classes, count, net.outputs)
    end = max((layer.index for layer in loss_layers(net.layers)), default=0)
    layers = [with_new_gradients(x.copy()) for x in net.layers[:end]]
    spatial = [layer.index for layer in layers if layer.shape.size > layer.shape.channels]
    if not spatial:
        raise DarkpyError("only a net with feature maps before its loss layer can be explained")

    d_scores = np.zeros((count, 1, 1, net.outputs), np.float32)
    d_scores[np.arange(count), 0, 0, classes] = 1
    last, features = layers[-1], spatial[-1]
    with net.lock, running_eagerly(net.threads):
        net.parameters.initialise()
        x = inputs.normalise_images(checked, np.arange(count), net.config.net.input)
        maps = forward_network(layers, x, training=False)[features]
        start = {last.index: unflatten(d_scores, last.shape.for_batch(count))}
        gradient = backward_network(layers[features + 1 :], start).get(features, 0 * maps)
    return maps.transpose(0, 3, 1, 2), gradient.transpose(0, 3, 1, 2)
