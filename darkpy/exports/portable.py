"""A .weights and .cfg pair that leaves Darknet and OpenCV as little as possible to get wrong.

Batchnorm is folded into the weights, and every key is written out, since the programs' defaults
differ. A layer that they lack or misread is rebuilt from layers that they know, if it can be;
otherwise the export is refused.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from darkpy.config.parser import render_section
from darkpy.data.names import imagenet_names
from darkpy.data.pictures.images import View
from darkpy.errors import DarkpyError, log
from darkpy.layers import Layer
from darkpy.network import Network
from darkpy.network.inputs import normalisation
from darkpy.network.weights import encode
from darkpy.ops.normalisation import deviation

HEADING = "# Exported by darkpy. It takes RGB or grey in 0..1.\n"


class Section(NamedTuple):
    kind: str
    keys: dict[str, Any]
    layer: Any  # the one that it is made from


class Portable:
    """The sections and arrays of the new pair, which may have more layers than the original."""

    def __init__(self, net: Network) -> None:
        self.sections: list[Section] = []
        self.arrays: list[np.ndarray] = []
        self.places: list[int] = []  # for each layer, the section that holds its output
        self.layers = net.layers
        self.layer: Any = net.layers[0]  # the one being rebuilt
        self.add_affine(*normalisation(net.config.net.input))
        for self.layer in net.layers:
            self.add_layer(self.layer)
            self.places.append(len(self.sections) - 1)
        self.add_affine(*net.trainer.task.output_scale)

    def add(self, kind: str, *arrays: np.ndarray, **keys: Any) -> None:
        self.sections.append(Section(kind, keys, self.layer))
        self.arrays += arrays

    def add_layer(self, layer: Any) -> None:
        kind, ones = layer.kind, np.ones(layer.input_shape.channels)
        activation = "leaky" if layer.activation == "revleaky" else layer.activation
        sources = [self.places[source] for source in layer.sources if source >= 0]
        if kind == "convolutional":
            window = layer.window
            if window.size == 1 and not window.padding and strides(window) != {"stride": 1}:
                # Darknet would skip the stride.
                self.add("maxpool", size=1, **strides(window), padding=0)
                window = window._replace(stride_x=1, stride_y=1)
            keys = {"size": window.size, **strides(window), "pad": 0, "padding": window.before}
            keys |= {"filters": layer.shape.channels, "groups": layer.groups}
            self.add(kind, *folded(layer), **keys, activation=activation)
        elif kind == "connected":
            self.add(kind, *folded(layer), output=layer.shape.channels, activation=activation)
        elif kind == "batchnorm":
            self.add_affine(*factor_and_offset(layer))
        elif kind == "layer_scale":
            self.add_affine(layer.params["scales"].values, 0 * ones)
        elif kind == "activation":
            self.add_affine(ones, 0 * ones, activation)
        elif kind in ("maxpool", "local_avgpool"):
            window = layer.window
            self.add(kind, size=window.size, **strides(window), padding=window.padding)
        elif kind in ("shortcut", "scale_channels"):
            keys = {"from": sources[1] - len(self.sections)}
            if kind == "shortcut" and not layer.is_plain_sum:  # OpenCV refuses even beta=1
                keys |= keys_of(layer, "alpha", "beta")
            self.add(kind, **keys, activation=activation)
        elif kind == "route":
            self.add(kind, layers=sources)
            if layer.groups > 1:  # take all channels, then pick those of the group
                widths = [self.layers[source].shape.channels for source in layer.sources]
                groups = np.concatenate([np.arange(n) * layer.groups // n for n in widths])
                picks = np.eye(len(groups))[groups == layer.group_id]
                self.add_mixture(picks, np.zeros(len(picks)))
        elif kind == "crop":
            size = {"crop_height": layer.shape.height, "crop_width": layer.shape.width}
            self.add(kind, **size, noadjust=layer.noadjust)
        elif kind == "softmax" and not layer.spatial:  # Darknet reads that key only on a GPU.
            self.add_affine(ones / layer.temperature, 0 * ones)
            self.add(kind, groups=layer.groups)
        elif kind == "logistic":
            self.add_affine(ones, 0 * ones, "logistic")
        elif kind == "upsample" and not layer.is_bilinear:
            self.add_affine(ones * layer.scale, 0 * ones)  # OpenCV would ignore the key
            self.add(kind, stride=layer.stride)
        elif kind == "yolo":
            self.add_head(layer)
        elif kind == "dropout":
            self.add(kind, probability=layer.probability)
        elif kind == "avgpool":
            self.add(kind)
        elif kind != "cost":
            message = "darkpy cannot write this layer in Darknet's sections"
            raise layer.section.error(message, help="export to .onnx")

    def add_head(self, layer: Any) -> None:
        """darkpy's own decoding is that of `new_coords=1`, after a logistic activation."""
        decoding, ones = layer.decoding, np.ones(layer.shape.channels)
        if decoding.is_squared and not decoding.is_activated:
            kind, before, _ = self.sections[-1]
            readers = [x for x in self.layers if layer.index - 1 in x.sources]
            if (kind, before.get("activation"), readers) == ("convolutional", "linear", [layer]):
                before["activation"] = "logistic"
            else:
                self.add_affine(ones, 0 * ones, "logistic")
        keys = keys_of(layer, "mask", "classes", "nms_kind", "beta_nms")
        keys |= {"num": len(layer.anchors), "anchors": [f"{x:.9g}" for x in layer.anchors.flat]}
        self.add("yolo", **keys, scale_x_y=decoding.scale_x_y, new_coords=decoding.is_squared)

    def add_affine(
        self, factor: np.ndarray, offset: np.ndarray, activation: str = "linear"
    ) -> None:
        """activation(x * factor + offset), by channel."""
        if (factor != 1).any() or offset.any() or activation != "linear":
            self.add_mixture(np.diag(factor), offset, activation)

    def add_mixture(
        self, weights: np.ndarray, biases: np.ndarray, activation: str = "linear"
    ) -> None:
        """activation(weights @ x + biases) at every pixel, where x holds the channels."""
        if self.sections and follows_connected(self.layer, self.layers):
            self.add("connected", biases, weights, output=len(biases), activation=activation)
        else:
            keys = {"size": 1, "stride": 1, "pad": 0, "padding": 0, "filters": len(biases)}
            self.add("convolutional", biases, weights, **keys, groups=1, activation=activation)


def factor_and_offset(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """At inference, a layer makes its sums into sums * factor + offset, by channel."""
    values = {name: p.values.astype(float) for name, p in layer.params.items() if name != "weights"}
    if "scales" not in values:
        return np.ones_like(values["biases"]), values["biases"]
    factor = values["scales"] / deviation(values["rolling_variance"])
    return factor, values["biases"] - factor * values["rolling_mean"]


def folded(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """The biases and weights of a layer that needs no batchnorm to give the same output."""
    factor, offset = factor_and_offset(layer)
    return offset, (layer.params["weights"].values.T * factor).T.astype(np.float32)


def keys_of(layer: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in names}


def strides(window: Any) -> dict[str, int]:
    if window.stride_x == window.stride_y:
        return {"stride": window.stride_x}
    return keys_of(window, "stride_x", "stride_y")


def portable_pair(
    net: Network, names: list[str] | None, program: str | None
) -> tuple[bytes, bytes]:
    """What the .weights file and the .cfg file hold."""
    portable, input = Portable(net), net.config.net.input
    is_detector = portable.sections[-1].kind == "yolo"
    check_support(net, portable.sections, program, is_detector)
    if input.tile:
        log.warning("other programs ignore `tile`, so give them windows of %d pixels", input.tile)
    parts = [HEADING + f"# {SINGLE_VIEW}\n" * input.test_flip]
    parts.append(render_section("net", net_keys(net, names, is_detector)))
    parts += [render_section(kind, keys) for kind, keys, _ in portable.sections]
    return encode(portable.arrays, net.seen), "\n".join(parts).encode()


def net_keys(net: Network, names: list[str] | None, is_detector: bool) -> dict[str, Any]:
    """The new [net] section: the input's size, and what darkpy needs to prepare pictures."""
    options = {"batch": 1, **keys_of(net.config.net.input, "width", "height", "channels", "resize")}
    if is_detector and options.pop("resize") == "letterbox":
        options["letter_box"] = 1  # which Darknet reads too
    view = View.of(net.config.net)
    options |= {"interpolation": view.interpolation} if view.interpolation != "bilinear" else {}
    options |= {} if view.antialias else {"antialias": 0}
    options |= {"crop_fraction": view.crop_fraction} if view.crop_fraction < 1 else {}
    options |= {"tile": tile} if (tile := net.config.net.input.tile) else {}
    options |= {"names": "imagenet"} if names == imagenet_names() else {}
    return options


# What the programs would refuse or, worse, silently misread


DARKNET, OPENCV, BOTH = "Darknet", "OpenCV", "Darknet and OpenCV"
ORIGINAL = "The original Darknet"  # Most detectors are for AlexeyAB's, so this only gets a warning.
OPENCV_ACTIVATIONS = {"linear", "relu", "leaky", "logistic", "tanh", "swish", "mish"}
FORK_ACTIVATIONS = {"relu6", "swish", "mish", "hard_mish", "gelu"}  # AlexeyAB's; else run as relu
UNKNOWN_TO = {"local_avgpool": BOTH, "scale_channels": DARKNET, "crop": OPENCV}
SOFTMAX_OF_MAP = "its input is larger than 1x1"  # OpenCV runs this, but over each pixel alone
SINGLE_VIEW = "this is the single-view model: without `test_flip`, its answers differ from darkpy's"


def check_support(
    net: Network, sections: list[Section], program: str | None, is_detector: bool
) -> None:
    """Raise unless `program` runs these sections as darkpy runs `net`.

    If none is named, Darknet must run them right, and OpenCV must run them right or refuse them.
    """
    if net.config.net.input.test_flip and program is None:
        raise DarkpyError(
            "Darknet and OpenCV would give other answers than darkpy: they lack `test_flip`\n"
            "help: export to .onnx, which has it. Or add --for darknet or --for opencv, for the "
            "model that looks at each picture only once"
        )
    # For each program and each cause, the first such layer.
    faults: dict[str, dict[str, str]] = {DARKNET: {}, OPENCV: {}, ORIGINAL: {}}
    for kind, keys, layer in sections:
        for programs, cause in obstacles(kind, keys, layer, net.layers, is_detector):
            for name in [DARKNET, OPENCV] if programs == BOTH else [programs]:
                fault = f"{name} would get layer {layer.index}, [{layer.kind}], wrong: {cause}"
                faults[name].setdefault(cause, fault)

    reader, other = (OPENCV, DARKNET) if program == "opencv" else (DARKNET, OPENCV)
    if program is None and not faults[DARKNET] and SOFTMAX_OF_MAP in faults[OPENCV]:
        reader, other = OPENCV, DARKNET
    if faults[reader]:
        instead = "" if faults[other] else f", or for {other} alone with --for {other.lower()}"
        raise DarkpyError("\n".join([*faults[reader].values(), f"help: export to .onnx{instead}"]))
    if net.config.net.input.test_flip:
        log.warning(SINGLE_VIEW)
    for fault in faults[ORIGINAL].values() if reader == DARKNET else ():
        log.warning("use AlexeyAB's Darknet for these files. %s", fault)
    if program is None:
        for fault in faults[OPENCV].values():
            log.warning("these files are for Darknet only. %s", fault)


def obstacles(
    kind: str, keys: dict[str, Any], layer: Any, layers: list[Layer], is_detector: bool
) -> Iterator[tuple[str, str]]:
    """The programs that would get one exported section wrong, and why. It was made from `layer`."""
    activation = keys.get("activation", "linear")
    if activation in FORK_ACTIVATIONS and is_detector:
        yield ORIGINAL, f"activation={activation}"
    elif activation in FORK_ACTIVATIONS or activation == "gelu_exact":
        yield DARKNET, f"activation={activation}"
    if kind == "yolo" and (keys["new_coords"] or keys["scale_x_y"] != 1):
        yield ORIGINAL, "`new_coords`" if keys["new_coords"] else "`scale_x_y`"
    if activation not in OPENCV_ACTIVATIONS:
        yield OPENCV, f"activation={activation}"
    if kind in UNKNOWN_TO:
        yield UNKNOWN_TO[kind], "an unknown section"
    if "stride_x" in keys:
        yield BOTH, "unequal strides"
    if kind == "convolutional" and keys["size"] == 1 and keys["padding"]:
        yield DARKNET, "padding round a 1x1 convolution"
    if kind == "shortcut" and not layer.is_plain_sum:
        # A detector may well be run in AlexeyAB's, which has other rules for these.
        yield BOTH if is_detector else OPENCV, "unequal shapes, `alpha` or `beta`"
    if kind == "connected" and opencv_lost_the_size(layers[: layer.index]):
        yield OPENCV, "it loses track of the input's size at an earlier [route] or [scale_channels]"
    if kind == "softmax" and layer.groups > 1:
        yield OPENCV, "`groups`"
    if kind == "softmax" and layer.input_shape[1:] != (1, 1):
        yield OPENCV, SOFTMAX_OF_MAP
    if kind not in ("connected", "dropout", "softmax") and follows_connected(layer, layers):
        yield OPENCV, "it needs maps, and [connected] gives none"


def follows_connected(layer: Layer, layers: list[Layer]) -> bool:
    """Whether a layer reads the flat output of a [connected], directly or value by value."""
    sources = [layers[index] for index in layer.sources if index >= 0]
    return any(
        source.kind == "connected"
        or (
            source.kind in ("dropout", "batchnorm", "activation", "logistic", "cost")
            and follows_connected(source, layers)
        )
        for source in sources
    )


def opencv_lost_the_size(earlier: list[Layer]) -> bool:
    """OpenCV assumes that [route] and [scale_channels] keep the previous layer's map size."""
    lost = False
    for before, layer in zip(earlier, earlier[1:]):
        if layer.kind in ("route", "scale_channels") and layer.shape[1:] != before.shape[1:]:
            lost = True
        elif layer.kind == "avgpool":
            lost = False
    return lost
