"""Networks for the peer tests: small ones for each kind of layer, with random parameters."""

import numpy as np

from darkpy.config import parse_config
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.network import Network

STEM = "[conv] filters=6 size=3 pad=1 batch_normalize=1 activation=leaky"
HEAD = "[connected] output=5 activation=linear [softmax]"
BODIES = {
    "groups": "[conv] filters=9 groups=3 size=4 stride=2 padding=1 activation=relu",
    "strided 1x1": "[conv] filters=4 stride=2 activation=linear",
    "padded 1x1": "[conv] filters=4 padding=1 activation=linear",
    "unequal strides": "[conv] filters=4 size=3 stride_x=2 [maxpool] size=2 stride_y=2",
    "maxpool": "[maxpool] size=2 stride=2 [maxpool] size=3 stride=2 [maxpool] size=2 stride=1",
    "maxpool padding": "[maxpool] size=3 stride=2 padding=0 [maxpool] size=2 stride=2 padding=2",
    "avgpool": "[avgpool] [dropout] probability=.5 [conv] filters=7 activation=tanh",
    "local_avgpool": "[local_avgpool] size=3 stride=2 [local_avgpool] size=2 stride=1",
    "connected": "[connected] output=7 batch_normalize=1 activation=leaky [dropout] probability=.1",
    "after connected": "[connected] output=7 [batchnorm] [activation] activation=tanh",
    "conv after connected": "[connected] output=7 [conv] filters=4",
    "standalone": "[batchnorm] [activation] activation=relu",
    "layernorm": "[layernorm] [conv] filters=4 activation=linear [avgpool] [layernorm]",
    "layer_scale": "[conv] filters=6 activation=linear [layer_scale] [shortcut] from=0",
    "shortcut": "[conv] filters=6 [shortcut] from=0 activation=leaky",
    "weighted shortcut": "[conv] filters=6 [shortcut] from=-2 alpha=.5 beta=2",
    "shortcut from larger": "[conv] filters=9 size=3 stride=2 [shortcut] from=0 alpha=3",
    "shortcut from smaller": "[conv] filters=8 size=3 stride=2 [route] layers=0 [shortcut] from=1",
    "upsample": "[upsample] stride=3 scale=.5 [conv] filters=2 stride=2 size=3",
    "bilinear": "[upsample] stride=3 scale=.5 interpolation=bilinear [conv] filters=2 stride=2",
    "route": "[conv] filters=4 [route] layers=-1,0",
    "route groups": "[conv] filters=4 [route] layers=-1,0 groups=2 group_id=1",
    "route to larger": "[maxpool] stride=2 [route] layers=0",
    "scale_channels": "[avgpool] [conv] filters=6 [scale_channels] from=0",
    "excitation": "[avgpool] [conv] filters=6 [scale_channels] from=0 activation=leaky [avgpool]",
}
SMALL_NETS = {
    **{name: f"{STEM} {body} {HEAD}" for name, body in BODIES.items()},
    **{name: f"{STEM} [conv] filters=8 activation={name} {HEAD}" for name in ACTIVATIONS},
    "crop": f"[crop] crop_width=8 crop_height=7 {STEM} {HEAD}",
    "mean and std": f"mean=.4,.5,.6 std=.2,.3,.4 {STEM} [conv] filters=4 [route] layers=0,1 {HEAD}",
    "temperature": f"{STEM} {HEAD} temperature=3 [cost]",
    "softmax groups": f"{STEM} [connected] output=6 activation=linear [softmax] groups=2",
    "softmax of maps": f"{STEM} [maxpool] size=8 stride=8 [softmax]",
    "logistic loss": f"{STEM} [connected] output=5 activation=linear [logistic]",
    "logistic loss of maps": f"{STEM} [avgpool] [conv] filters=4 activation=linear [logistic]",
    "masks": f"{STEM} [conv] filters=2 activation=linear [softmax] spatial=1 dice=2",
    "enlarged masks": f"{STEM} [upsample] stride=4 interpolation=bilinear [softmax] spatial=1",
    "mlp": f"mean=.5 std=.3 [connected] output=9 activation=relu {HEAD}",
    "backbone": f"{STEM} [maxpool] stride=2",
}
ONNX_ONLY = ("layernorm", "bilinear", "masks", "enlarged masks")


def small_network(name):
    """Each word of a description is a line of its cfg."""
    words = f"[net] width=13 height=11 channels=3 batch=4 {SMALL_NETS[name]}".split()
    return randomised(Network(parse_config("\n".join(words))))


def randomised(net, scale=6):
    """Random biases and statistics. A `scale` of 6 reaches every piece of every activation."""
    rng = np.random.default_rng(0)
    ranges = {
        "biases": (-0.2, 0.2),
        "scales": (0.5 * scale, scale),
        "rolling_mean": (-0.2, 0.2),
        "rolling_variance": (0.5, 1.5),
    }
    for layer in net.layers:
        for name, param in layer.params.items():
            if name in ranges:
                param.values = rng.uniform(*ranges[name], param.shape)
    return net


def images_for(net, count):
    return np.random.default_rng(1).random((count, *net.layers[0].input_shape), np.float32)


def relative_error(ours, theirs):
    return np.abs(np.ravel(ours) - np.ravel(theirs)).max() / np.abs(theirs).max()
