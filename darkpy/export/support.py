"""What the original Darknet and OpenCV's dnn module refuse or, worse, silently misread."""

from collections.abc import Iterator
from typing import Any

from darkpy.layers import Layer

DARKNET, OPENCV, BOTH = "Darknet", "OpenCV", "Darknet and OpenCV"
OPENCV_ACTIVATIONS = {"linear", "relu", "leaky", "logistic", "tanh", "swish", "mish"}
FORK_ACTIVATIONS = {"relu6", "swish", "mish", "hard_mish", "gelu"}  # AlexeyAB's; else run as relu
UNKNOWN_TO = {"local_avgpool": BOTH, "scale_channels": DARKNET, "crop": OPENCV}


def obstacles(
    kind: str, keys: dict[str, Any], layer: Any, layers: list[Layer]
) -> Iterator[tuple[str, str]]:
    """Who would get a section of the portable cfg wrong, and why. `layer` is where it came from."""
    activation = keys.get("activation", "linear")
    if activation in FORK_ACTIVATIONS:
        yield DARKNET, f"activation={activation}"
    if activation not in OPENCV_ACTIVATIONS:
        yield OPENCV, f"activation={activation}"
    if kind in UNKNOWN_TO:
        yield UNKNOWN_TO[kind], "an unknown section"
    if "stride_x" in keys:
        yield BOTH, "unequal strides"
    if kind == "convolutional" and keys["size"] == 1 and keys["padding"]:
        yield DARKNET, "padding round a 1x1 convolution"
    if kind == "shortcut" and not layer.is_plain_sum:
        yield OPENCV, "unequal shapes, `alpha` or `beta`"
    if kind == "connected" and opencv_lost_the_size(layers[: layer.index]):
        yield OPENCV, "it loses track of the input's size at an earlier [route] or [scale_channels]"
    if kind == "softmax" and (layer.groups > 1 or layer.input_shape[1:] != (1, 1)):
        yield OPENCV, "`groups`, or an input larger than 1x1"
    if kind not in ("connected", "dropout", "softmax") and follows_connected(layer, layers):
        yield OPENCV, "it needs maps, and [connected] gives none"


def follows_connected(layer: Layer, layers: list[Layer]) -> bool:
    sources = [layers[index] for index in layer.sources if index >= 0]
    return any(
        source.kind == "connected"
        or (
            source.kind in ("dropout", "batchnorm", "activation")
            and follows_connected(source, layers)
        )
        for source in sources
    )


def opencv_lost_the_size(earlier: list[Layer]) -> bool:
    """OpenCV takes these two layers to keep the width and height of the layer before."""
    lost = False
    for before, layer in zip(earlier, earlier[1:]):
        if layer.kind in ("route", "scale_channels") and layer.shape[1:] != before.shape[1:]:
            lost = True
        elif layer.kind == "avgpool":
            lost = False
    return lost
